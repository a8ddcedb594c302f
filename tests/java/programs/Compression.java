import java.util.List;
import org.apache.hadoop.io.compress.BZip2Codec;
import org.apache.hadoop.io.compress.CompressionCodec;
import org.apache.hadoop.io.compress.DefaultCodec;
import org.apache.hadoop.io.compress.GzipCodec;
import org.apache.hadoop.io.compress.SnappyCodec;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;

/** Snappy map output and bzip2 job output, then bzip2 input and gzip output. */
public class Compression {
  public static void main(String[] arguments) throws Exception {
    String input = "input/text";
    for (Class<? extends CompressionCodec> codec : List.of(BZip2Codec.class, GzipCodec.class)) {
      String output = "Compression/" + codec.getSimpleName();
      Job job = Jobs.createWordCount(input, output);
      job.getConfiguration().setBoolean("mapreduce.map.output.compress", true);
      job.getConfiguration().setClass("mapreduce.map.output.compress.codec",
          codec == GzipCodec.class ? DefaultCodec.class : SnappyCodec.class,
          CompressionCodec.class);
      job.setNumReduceTasks(2);
      FileOutputFormat.setOutputCompressorClass(job, codec);
      Jobs.runJob(job);
      input = "output/" + output;
    }
  }
}
