import java.io.IOException;
import java.util.List;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.mapreduce.Job;

/** An empty directory with and without reducers, an empty file, and rejected submissions. */
public class EmptyInput {
  public static void main(String[] arguments) throws Exception {
    FileSystem fs = FileSystem.get(new Configuration());
    fs.mkdirs(new Path("empty"));
    Jobs.runJob(Jobs.createWordCount("empty", "EmptyInput/directory"));
    Job mapOnly = Jobs.createWordCount("empty", "EmptyInput/map-only");
    mapOnly.setNumReduceTasks(0);
    Jobs.runJob(mapOnly);
    fs.createNewFile(new Path("empty/file"));
    Jobs.runJob(Jobs.createWordCount("empty", "EmptyInput/file"));
    for (Job job : List.of(Jobs.createWordCount("missing", "EmptyInput/missing"),
             Jobs.createWordCount("empty", "EmptyInput/file"))) {
      try {
        job.submit();
      } catch (IOException error) {
        System.out.println(error.getClass().getName());
      }
    }
  }
}
