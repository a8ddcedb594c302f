import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.MapFile;
import org.apache.hadoop.io.SequenceFile;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.lib.input.SequenceFileInputFormat;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;
import org.apache.hadoop.mapreduce.lib.output.MapFileOutputFormat;
import org.apache.hadoop.mapreduce.lib.output.SequenceFileOutputFormat;

/** Chains two jobs through a block-compressed SequenceFile, and reads a MapFile in the driver. */
public class SequenceFiles {
  public static void main(String[] arguments) throws Exception {
    Job count = Jobs.createWordCount("input/text", "SequenceFiles/counts");
    count.setOutputFormatClass(SequenceFileOutputFormat.class);
    FileOutputFormat.setCompressOutput(count, true);
    SequenceFileOutputFormat.setOutputCompressionType(count, SequenceFile.CompressionType.BLOCK);
    Jobs.runJob(count);
    Job index =
        Jobs.createJob(new Configuration(), "output/SequenceFiles/counts", "SequenceFiles/index");
    index.setInputFormatClass(SequenceFileInputFormat.class);
    index.setOutputFormatClass(MapFileOutputFormat.class);
    Jobs.runJob(index);
    Path path = new Path("output/SequenceFiles/index/part-r-00000");
    try (MapFile.Reader reader = new MapFile.Reader(path, new Configuration())) {
      System.out.println(reader.get(new Text("river"), new IntWritable()));
      reader.reset();
      for (Text word = new Text(); reader.next(word, new IntWritable());) {
        System.out.println(word);
      }
    }
    // A SequenceFile's sync marker is random, so the files cannot be compared.
    FileSystem fs = FileSystem.get(new Configuration());
    fs.delete(path, true);
    fs.delete(new Path("output/SequenceFiles/counts"), true);
  }
}
