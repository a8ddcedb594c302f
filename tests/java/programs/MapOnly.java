import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.lib.chain.ChainMapper;
import org.apache.hadoop.mapreduce.lib.input.NLineInputFormat;
import org.apache.hadoop.mapreduce.lib.map.InverseMapper;

/** No reducers, splits within files, and a ChainMapper. */
public class MapOnly {
  public static void main(String[] arguments) throws Exception {
    Job job = Jobs.createJob(new Configuration(), "input/text", "MapOnly");
    job.setInputFormatClass(NLineInputFormat.class);
    NLineInputFormat.setNumLinesPerSplit(job, 2);
    ChainMapper.addMapper(job, Jobs.WordMapper.class, Object.class, Text.class, Text.class,
        IntWritable.class, new Configuration(false));
    ChainMapper.addMapper(job, InverseMapper.class, Text.class, IntWritable.class,
        IntWritable.class, Text.class, new Configuration(false));
    job.setNumReduceTasks(0);
    Jobs.runJob(job);
  }
}
