import java.io.IOException;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.TaskCounter;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormat;
import org.apache.hadoop.mapreduce.lib.output.FileOutputCommitter;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;
import org.apache.hadoop.mapreduce.lib.output.NullOutputFormat;

/** No jar, no output directory, no success marker, a file in the work output path, local mode. */
public class JobSettings {
  public static class SideEffectMapper extends Jobs.WordMapper {
    @Override
    protected void setup(Context context) throws IOException, InterruptedException {
      FileSystem fs = FileSystem.get(context.getConfiguration());
      Path directory = FileOutputFormat.getWorkOutputPath(context);
      try (FSDataOutputStream output = fs.create(new Path(directory, "side-effect"))) {
        output.writeLong(fs.getFileStatus(new Path("input/text/b.txt")).getLen());
      }
    }
  }

  public static void main(String[] arguments) throws Exception {
    Job discarding = Job.getInstance();
    discarding.setMapperClass(Jobs.WordMapper.class);
    discarding.setOutputKeyClass(Text.class);
    discarding.setOutputValueClass(IntWritable.class);
    discarding.setOutputFormatClass(NullOutputFormat.class);
    FileInputFormat.setInputPaths(discarding, "input/text");
    Jobs.runJob(discarding);
    System.out.println(
        discarding.getCounters().findCounter(TaskCounter.REDUCE_OUTPUT_RECORDS).getValue());

    Job unmarked = Jobs.createWordCount("input/text/a.txt", "JobSettings/unmarked");
    unmarked.getConfiguration().setBoolean(
        FileOutputCommitter.SUCCESSFUL_JOB_OUTPUT_DIR_MARKER, false);
    unmarked.setMapperClass(SideEffectMapper.class);
    Jobs.runJob(unmarked);

    Job local = Jobs.createWordCount("input/text", "JobSettings/local");
    local.getConfiguration().set("mapreduce.framework.name", "local");
    local.getConfiguration().set("mapreduce.jobtracker.staging.root.dir", "${java.io.tmpdir}");
    Jobs.runJob(local);
  }
}
