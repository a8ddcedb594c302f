import java.io.IOException;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormat;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;
import org.apache.hadoop.mapreduce.lib.reduce.IntSumReducer;

/** What the programs share. They read `input/` and write below `output/PROGRAM/`. */
public class Jobs {
  public static class WordMapper extends Mapper<Object, Text, Text, IntWritable> {
    @Override
    protected void map(Object key, Text line, Context context)
        throws IOException, InterruptedException {
      for (String word : line.toString().split(" ")) {
        context.write(new Text(word), new IntWritable(1));
      }
    }
  }

  static Job createJob(Configuration configuration, String input, String output)
      throws IOException {
    Job job = Job.getInstance(configuration, output);
    job.setJarByClass(Jobs.class);
    if (input != null) {
      FileInputFormat.setInputPaths(job, input);
    }
    FileOutputFormat.setOutputPath(job, new Path("output", output));
    job.setOutputKeyClass(Text.class);
    job.setOutputValueClass(IntWritable.class);
    return job;
  }

  static Job createWordCount(String input, String output) throws IOException {
    Job job = createJob(new Configuration(), input, output);
    job.setMapperClass(WordMapper.class);
    job.setReducerClass(IntSumReducer.class);
    return job;
  }

  static void runJob(Job job) throws Exception {
    if (!job.waitForCompletion(true)) {
      throw new IOException(job.getStatus().getFailureInfo());
    }
  }
}
