import java.io.IOException;
import java.util.TreeSet;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.JobContext;
import org.apache.hadoop.mapreduce.OutputCommitter;
import org.apache.hadoop.mapreduce.TaskAttemptContext;
import org.apache.hadoop.mapreduce.lib.output.FileOutputCommitter;
import org.apache.hadoop.mapreduce.lib.output.TextOutputFormat;

/** A committer that adds files in each phase, and lists the committed output. */
public class CustomCommitter {
  public static class ManifestCommitter extends FileOutputCommitter {
    private final Path output;
    private final FileSystem fs;

    ManifestCommitter(Path output, TaskAttemptContext context) throws IOException {
      super(output, context);
      this.output = output;
      fs = output.getFileSystem(context.getConfiguration());
    }

    @Override
    public void setupJob(JobContext context) throws IOException {
      super.setupJob(context);
      fs.createNewFile(new Path(output, "_setup"));
    }

    @Override
    public void commitTask(TaskAttemptContext context) throws IOException {
      super.commitTask(context);
      fs.createNewFile(new Path(output, "_task" + context.getTaskAttemptID().getTaskID().getId()));
    }

    @Override
    public void commitJob(JobContext context) throws IOException {
      super.commitJob(context);
      TreeSet<String> names = new TreeSet<>();
      for (FileStatus status : fs.listStatus(output)) {
        names.add(status.getPath().getName() + ":" + status.getLen());
      }
      try (FSDataOutputStream manifest = fs.create(new Path(output, "manifest"))) {
        manifest.writeBytes(names.toString());
      }
    }
  }

  public static class ManifestOutputFormat extends TextOutputFormat<Text, IntWritable> {
    @Override
    public OutputCommitter getOutputCommitter(TaskAttemptContext context) throws IOException {
      return new ManifestCommitter(getOutputPath(context), context);
    }
  }

  public static void main(String[] arguments) throws Exception {
    Job job = Jobs.createWordCount("input/text", "CustomCommitter");
    job.setOutputFormatClass(ManifestOutputFormat.class);
    job.setNumReduceTasks(2);
    Jobs.runJob(job);
  }
}
