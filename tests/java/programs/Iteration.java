import java.io.IOException;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.NullWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;

/** Repeats a job until a counter is zero, and reuses the same two directories. */
public class Iteration {
  public static class HalvingMapper extends Mapper<Object, Text, Text, NullWritable> {
    @Override
    protected void map(Object offset, Text line, Context context)
        throws IOException, InterruptedException {
      int half = Integer.parseInt(line.toString()) / 2;
      context.getCounter("Numbers", "sum").increment(half);
      context.write(new Text(Integer.toString(half)), NullWritable.get());
    }
  }

  public static void main(String[] arguments) throws Exception {
    FileSystem fs = FileSystem.get(new Configuration());
    Path current = new Path("output/Iteration/current");
    try (FSDataOutputStream output = fs.create(new Path(current, "seed"))) {
      output.writeBytes("3\n2\n");
    }
    for (long sum = 1; sum > 0;) {
      Job job = Jobs.createJob(new Configuration(), current.toString(), "Iteration/next");
      job.setMapperClass(HalvingMapper.class);
      job.setOutputValueClass(NullWritable.class);
      Jobs.runJob(job);
      sum = job.getCounters().findCounter("Numbers", "sum").getValue();
      System.out.println(sum + " " + fs.delete(current, true) + " "
          + fs.rename(FileOutputFormat.getOutputPath(job), current));
    }
  }
}
