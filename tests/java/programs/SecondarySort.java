import java.io.DataInput;
import java.io.DataOutput;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.io.NullWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.io.WritableComparable;
import org.apache.hadoop.io.WritableComparator;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.mapreduce.Partitioner;
import org.apache.hadoop.mapreduce.Reducer;
import org.apache.hadoop.mapreduce.lib.input.KeyValueTextInputFormat;

/** A custom key with a partitioner, a sort comparator and a grouping comparator. */
public class SecondarySort {
  public static class Reading implements WritableComparable<Reading> {
    int year;
    double temperature;

    @Override
    public void write(DataOutput output) throws IOException {
      output.writeInt(year);
      output.writeDouble(temperature);
    }

    @Override
    public void readFields(DataInput input) throws IOException {
      year = input.readInt();
      temperature = input.readDouble();
    }

    @Override
    public int compareTo(Reading other) {
      return Integer.compare(year, other.year);
    }
  }

  public static class YearComparator extends WritableComparator {
    public YearComparator() {
      super(Reading.class, true);
    }
  }

  public static class WarmestFirstComparator extends YearComparator {
    @Override
    @SuppressWarnings("rawtypes")
    public int compare(WritableComparable left, WritableComparable right) {
      int order = super.compare(left, right);
      return order != 0
          ? order
          : Double.compare(((Reading) right).temperature, ((Reading) left).temperature);
    }
  }

  public static class YearPartitioner extends Partitioner<Reading, NullWritable> {
    @Override
    public int getPartition(Reading reading, NullWritable value, int partitionCount) {
      return reading.year % partitionCount;
    }
  }

  public static class ReadingMapper extends Mapper<Text, Text, Reading, NullWritable> {
    @Override
    protected void map(Text year, Text temperature, Context context)
        throws IOException, InterruptedException {
      Reading reading = new Reading();
      reading.year = Integer.parseInt(year.toString());
      reading.temperature = Double.parseDouble(temperature.toString());
      context.write(reading, NullWritable.get());
    }
  }

  public static class ListReducer extends Reducer<Reading, NullWritable, Integer, List<Double>> {
    @Override
    protected void reduce(Reading reading, Iterable<NullWritable> values, Context context)
        throws IOException, InterruptedException {
      List<Double> temperatures = new ArrayList<>();
      values.forEach(value -> temperatures.add(reading.temperature));
      context.write(reading.year, temperatures);
    }
  }

  public static void main(String[] arguments) throws Exception {
    Job job = Jobs.createJob(new Configuration(), "input/weather", "SecondarySort");
    job.setInputFormatClass(KeyValueTextInputFormat.class);
    job.setMapperClass(ReadingMapper.class);
    job.setMapOutputKeyClass(Reading.class);
    job.setMapOutputValueClass(NullWritable.class);
    job.setPartitionerClass(YearPartitioner.class);
    job.setSortComparatorClass(WarmestFirstComparator.class);
    job.setGroupingComparatorClass(YearComparator.class);
    job.setReducerClass(ListReducer.class);
    job.setNumReduceTasks(3);
    Jobs.runJob(job);
  }
}
