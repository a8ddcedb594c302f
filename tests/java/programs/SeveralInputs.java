import java.io.IOException;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.mapreduce.lib.input.KeyValueTextInputFormat;
import org.apache.hadoop.mapreduce.lib.input.MultipleInputs;
import org.apache.hadoop.mapreduce.lib.input.TextInputFormat;

/** MultipleInputs, with a format and a mapper for each path. */
public class SeveralInputs {
  public static class YearMapper extends Mapper<Text, Text, Text, IntWritable> {
    @Override
    protected void map(Text year, Text temperature, Context context)
        throws IOException, InterruptedException {
      context.write(year, new IntWritable(100));
    }
  }

  public static void main(String[] arguments) throws Exception {
    Job job = Jobs.createWordCount(null, "SeveralInputs");
    MultipleInputs.addInputPath(
        job, new Path("input/text"), TextInputFormat.class, Jobs.WordMapper.class);
    MultipleInputs.addInputPath(
        job, new Path("input/weather"), KeyValueTextInputFormat.class, YearMapper.class);
    Jobs.runJob(job);
  }
}
