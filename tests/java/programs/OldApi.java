import java.io.IOException;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapred.FileInputFormat;
import org.apache.hadoop.mapred.FileOutputFormat;
import org.apache.hadoop.mapred.JobClient;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapred.MapReduceBase;
import org.apache.hadoop.mapred.Mapper;
import org.apache.hadoop.mapred.OutputCollector;
import org.apache.hadoop.mapred.Reporter;
import org.apache.hadoop.mapred.RunningJob;
import org.apache.hadoop.mapred.lib.HashPartitioner;
import org.apache.hadoop.mapred.lib.LongSumReducer;
import org.apache.hadoop.mapred.lib.MultipleTextOutputFormat;

/** The `mapred` API, with a combiner, a partitioner, counters and an output file for each key. */
public class OldApi {
  public static class WordMapper
      extends MapReduceBase implements Mapper<LongWritable, Text, Text, LongWritable> {
    private String fileName;

    @Override
    public void configure(JobConf job) {
      fileName = new Path(job.get("map.input.file")).getName();
    }

    @Override
    public void map(LongWritable offset, Text line, OutputCollector<Text, LongWritable> output,
        Reporter reporter) throws IOException {
      reporter.incrCounter("Lines", fileName, 1);
      for (String word : line.toString().split(" ")) {
        output.collect(new Text(word), new LongWritable(1));
      }
    }
  }

  public static class LengthPartitioner extends HashPartitioner<Text, LongWritable> {
    @Override
    public int getPartition(Text word, LongWritable count, int partitionCount) {
      return word.getLength() % partitionCount;
    }
  }

  public static class LengthOutputFormat extends MultipleTextOutputFormat<Text, LongWritable> {
    @Override
    protected String generateFileNameForKeyValue(Text word, LongWritable count, String name) {
      return "length=" + word.getLength() + "/" + name;
    }
  }

  public static void main(String[] arguments) throws Exception {
    JobConf job = new JobConf(OldApi.class);
    job.setMapperClass(WordMapper.class);
    job.setCombinerClass(LongSumReducer.class);
    job.setReducerClass(LongSumReducer.class);
    job.setPartitionerClass(LengthPartitioner.class);
    job.setOutputFormat(LengthOutputFormat.class);
    job.setOutputKeyClass(Text.class);
    job.setOutputValueClass(LongWritable.class);
    job.setNumReduceTasks(2);
    FileInputFormat.setInputPaths(job, "input/text/*.txt");
    FileOutputFormat.setOutputPath(job, new Path("output/OldApi"));
    RunningJob result = JobClient.runJob(job);
    System.out.println(result.isSuccessful() + " "
        + result.getCounters().findCounter("Lines", "a.txt").getValue());
  }
}
