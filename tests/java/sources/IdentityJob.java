import org.apache.hadoop.fs.Path;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormat;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;
import org.apache.hadoop.util.GenericOptionsParser;

/** Writes each line after its offset, through the default mapper and reducer. */
public class IdentityJob {
  public static void main(String[] arguments) throws Exception {
    GenericOptionsParser parser = new GenericOptionsParser(arguments);
    Job job = Job.getInstance(parser.getConfiguration());
    FileInputFormat.addInputPath(job, new Path(parser.getRemainingArgs()[0]));
    FileOutputFormat.setOutputPath(job, new Path(parser.getRemainingArgs()[1]));
    System.exit(job.waitForCompletion(true) ? 0 : 1);
  }
}
