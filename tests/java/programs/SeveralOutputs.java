import java.io.IOException;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.Reducer;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;
import org.apache.hadoop.mapreduce.lib.output.LazyOutputFormat;
import org.apache.hadoop.mapreduce.lib.output.MultipleOutputs;
import org.apache.hadoop.mapreduce.lib.output.TextOutputFormat;

/** MultipleOutputs in maps and reduces: named outputs, subdirectories and an absolute path. */
public class SeveralOutputs {
  public static class CopyingMapper extends Jobs.WordMapper {
    private MultipleOutputs<Text, IntWritable> outputs;

    @Override
    protected void setup(Context context) {
      outputs = new MultipleOutputs<>(context);
    }

    @Override
    protected void map(Object offset, Text line, Context context)
        throws IOException, InterruptedException {
      outputs.write("lines", offset, line);
      super.map(offset, line, context);
    }

    @Override
    protected void cleanup(Context context) throws IOException, InterruptedException {
      outputs.close();
    }
  }

  public static class RoutingReducer extends Reducer<Text, IntWritable, Text, IntWritable> {
    private MultipleOutputs<Text, IntWritable> outputs;

    @Override
    protected void setup(Context context) {
      outputs = new MultipleOutputs<>(context);
    }

    @Override
    protected void reduce(Text word, Iterable<IntWritable> counts, Context context)
        throws IOException, InterruptedException {
      Path output = FileOutputFormat.getOutputPath(context);
      for (IntWritable count : counts) {
        outputs.write(word, count, "by length/" + word.getLength() + "/part");
        outputs.write(word, count, output + "/absolute/part");
        outputs.write(word, count, output.getParent() + "/sibling/part");
      }
    }

    @Override
    protected void cleanup(Context context) throws IOException, InterruptedException {
      outputs.close();
    }
  }

  public static void main(String[] arguments) throws Exception {
    Job job = Jobs.createWordCount("input/text", "SeveralOutputs/job");
    job.setMapperClass(CopyingMapper.class);
    job.setReducerClass(RoutingReducer.class);
    job.setNumReduceTasks(2);
    LazyOutputFormat.setOutputFormatClass(job, TextOutputFormat.class);
    MultipleOutputs.addNamedOutput(
        job, "lines", TextOutputFormat.class, LongWritable.class, Text.class);
    MultipleOutputs.setCountersEnabled(job, true);
    Jobs.runJob(job);
    System.out.println(
        job.getCounters().findCounter(MultipleOutputs.class.getName(), "lines").getValue());
  }
}
