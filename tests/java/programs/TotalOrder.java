import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.NullWritable;
import org.apache.hadoop.io.SequenceFile;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.lib.input.CombineTextInputFormat;
import org.apache.hadoop.mapreduce.lib.partition.TotalOrderPartitioner;

/** TotalOrderPartitioner over combined splits, with the driver's partition file. */
public class TotalOrder {
  public static void main(String[] arguments) throws Exception {
    Job job = Jobs.createWordCount("input/text", "TotalOrder");
    Configuration configuration = job.getConfiguration();
    Path partitions = FileSystem.get(configuration).makeQualified(new Path("partitions"));
    try (SequenceFile.Writer writer = SequenceFile.createWriter(configuration,
             SequenceFile.Writer.file(partitions), SequenceFile.Writer.keyClass(Text.class),
             SequenceFile.Writer.valueClass(NullWritable.class))) {
      writer.append(new Text("m"), NullWritable.get());
    }
    TotalOrderPartitioner.setPartitionFile(configuration, partitions);
    job.setPartitionerClass(TotalOrderPartitioner.class);
    job.setInputFormatClass(CombineTextInputFormat.class);
    job.setNumReduceTasks(2);
    Jobs.runJob(job);
  }
}
