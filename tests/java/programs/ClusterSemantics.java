import java.io.IOException;
import java.util.List;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.mapreduce.Job;

/** Prints results in which HDFS and YARN differ from local mode, and checks a committer's abort. */
public class ClusterSemantics {
  public static class ClosingMapper extends Jobs.WordMapper {
    @Override
    protected void setup(Context context) throws IOException {
      FileSystem.get(context.getConfiguration()).close();
    }
  }

  public static class EndlessMapper extends Jobs.WordMapper {
    @Override
    protected void setup(Context context) throws InterruptedException {
      Thread.currentThread().join();
    }
  }

  public static void main(String[] arguments) throws Exception {
    FileSystem fs = FileSystem.get(new Configuration());
    Path file = new Path("appended");
    try (FSDataOutputStream output = fs.create(file)) {
      output.writeBytes("abc");
    }
    try (FSDataOutputStream output = fs.append(file)) {
      output.writeBytes("de");
    }
    for (long start : new long[] {0, 3}) {
      System.out.println("blocks " + List.of(fs.getFileBlockLocations(file, start, 5)));
    }
    System.out.println("rename onto a file " + fs.rename(file, new Path("input/text/a.txt")));
    System.out.println("rename below a missing directory " + fs.rename(file, new Path("no/file")));

    Job failing = Jobs.createWordCount("input/text/a.txt", "failing");
    failing.setMapperClass(ClosingMapper.class);
    failing.setOutputFormatClass(CustomCommitter.ManifestOutputFormat.class);
    failing.setNumReduceTasks(0);
    failing.setMaxMapAttempts(1);
    System.out.println("succeeded " + failing.waitForCompletion(false));
    System.out.println(
        "cause reported " + failing.getStatus().getFailureInfo().contains("FileSystem is closed"));
    for (FileStatus status : fs.listStatus(new Path("output/failing"))) {
      System.out.println("left " + status.getPath().getName());
    }

    Job endless = Jobs.createWordCount("input/text/a.txt", "endless");
    endless.setMapperClass(EndlessMapper.class);
    endless.submit();
    endless.killJob();
    System.out.println(endless.waitForCompletion(false) + " " + endless.getJobState());
  }
}
