import java.io.DataInput;
import java.io.DataOutput;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.io.Writable;
import org.apache.hadoop.mapreduce.InputFormat;
import org.apache.hadoop.mapreduce.InputSplit;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.JobContext;
import org.apache.hadoop.mapreduce.RecordReader;
import org.apache.hadoop.mapreduce.RecordWriter;
import org.apache.hadoop.mapreduce.TaskAttemptContext;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;
import org.apache.hadoop.mapreduce.lib.reduce.IntSumReducer;

/** An input format without files, and an output format that writes its own layout. */
public class CustomFormats {
  public static class NumberSplit extends InputSplit implements Writable {
    final IntWritable number = new IntWritable();

    @Override
    public long getLength() {
      return number.get();
    }

    @Override
    public String[] getLocations() {
      return new String[0];
    }

    @Override
    public void write(DataOutput output) throws IOException {
      number.write(output);
    }

    @Override
    public void readFields(DataInput input) throws IOException {
      number.readFields(input);
    }
  }

  public static class CountdownReader extends RecordReader<Text, IntWritable> {
    private int remaining;

    @Override
    public void initialize(InputSplit split, TaskAttemptContext context) {
      remaining = ((NumberSplit) split).number.get();
    }

    @Override
    public boolean nextKeyValue() {
      return remaining-- > 0;
    }

    @Override
    public Text getCurrentKey() {
      return new Text("key" + remaining);
    }

    @Override
    public IntWritable getCurrentValue() {
      return new IntWritable(remaining);
    }

    @Override
    public float getProgress() {
      return Float.NaN;
    }

    @Override
    public void close() {}
  }

  public static class CountdownInputFormat extends InputFormat<Text, IntWritable> {
    @Override
    public List<InputSplit> getSplits(JobContext context) {
      List<InputSplit> splits = new ArrayList<>();
      for (int number : new int[] {2, 5, 3}) {
        NumberSplit split = new NumberSplit();
        split.number.set(number);
        splits.add(split);
      }
      return splits;
    }

    @Override
    public RecordReader<Text, IntWritable> createRecordReader(
        InputSplit split, TaskAttemptContext context) {
      return new CountdownReader();
    }
  }

  public static class IniOutputFormat extends FileOutputFormat<Text, IntWritable> {
    @Override
    public RecordWriter<Text, IntWritable> getRecordWriter(TaskAttemptContext context)
        throws IOException {
      Path path = getDefaultWorkFile(context, ".ini");
      FSDataOutputStream output =
          path.getFileSystem(context.getConfiguration()).create(path, false);
      return new RecordWriter<>() {
        @Override
        public void write(Text key, IntWritable value) throws IOException {
          output.writeBytes(key + "=" + value + " ; offset " + output.getPos() + "\n");
        }

        @Override
        public void close(TaskAttemptContext context) throws IOException {
          output.close();
        }
      };
    }
  }

  public static void main(String[] arguments) throws Exception {
    Job job = Jobs.createJob(new Configuration(), null, "CustomFormats");
    job.setInputFormatClass(CountdownInputFormat.class);
    job.setReducerClass(IntSumReducer.class);
    job.setOutputFormatClass(IniOutputFormat.class);
    Jobs.runJob(job);
  }
}
