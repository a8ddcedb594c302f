import java.io.IOException;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.mapreduce.Reducer;

/** Over a hundred spills, and a combiner whose failure the mapper catches. */
public class ManySpills {
  public static class PaddingMapper extends Mapper<Object, Text, IntWritable, Text> {
    @Override
    public void run(Context context) throws InterruptedException {
      Text padding = new Text("x".repeat(10_000));
      for (int index = 0; index < 5000; index++) {
        try {
          context.write(new IntWritable(index % 37), padding);
        } catch (IOException error) {
          context.getCounter("Test", "caught").increment(1);
        }
      }
    }
  }

  public static class LengthReducer extends Reducer<IntWritable, Text, IntWritable, IntWritable> {
    @Override
    protected void reduce(IntWritable key, Iterable<Text> values, Context context)
        throws IOException, InterruptedException {
      int length = 0;
      for (Text value : values) {
        length += value.getLength();
      }
      context.write(key, new IntWritable(length));
    }
  }

  private static Job createJob(String output) throws IOException {
    Configuration configuration = new Configuration();
    configuration.setInt("mapreduce.task.io.sort.mb", 1);
    Job job = Jobs.createJob(configuration, "input/text", output);
    job.setMapperClass(PaddingMapper.class);
    job.setReducerClass(LengthReducer.class);
    job.setOutputKeyClass(IntWritable.class);
    job.setMapOutputValueClass(Text.class);
    job.setNumReduceTasks(2);
    job.setMaxMapAttempts(1);
    return job;
  }

  public static void main(String[] arguments) throws Exception {
    Jobs.runJob(createJob("ManySpills"));
    Job job = createJob("ManySpillsFailure");
    job.setCombinerClass(LengthReducer.class); // It writes the wrong value class.
    System.out.println("succeeded " + job.waitForCompletion(false));
  }
}
