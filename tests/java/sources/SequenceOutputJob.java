import java.util.List;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.SequenceFile.CompressionType;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormat;
import org.apache.hadoop.mapreduce.lib.output.SequenceFileOutputFormat;

/** Copies the lines of `input` to two SequenceFiles, without and with compression. */
public class SequenceOutputJob {
  public static void main(String[] arguments) throws Exception {
    for (CompressionType type : List.of(CompressionType.NONE, CompressionType.BLOCK)) {
      Job job = Job.getInstance();
      job.setJarByClass(SequenceOutputJob.class);
      job.setNumReduceTasks(2);
      job.setOutputKeyClass(LongWritable.class);
      job.setOutputValueClass(Text.class);
      job.setOutputFormatClass(SequenceFileOutputFormat.class);
      FileInputFormat.setInputPaths(job, "input");
      SequenceFileOutputFormat.setOutputPath(job, new Path(type.name()));
      SequenceFileOutputFormat.setCompressOutput(job, type != CompressionType.NONE);
      SequenceFileOutputFormat.setOutputCompressionType(job, type);
      job.waitForCompletion(false);
    }
  }
}
