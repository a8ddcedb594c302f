import java.io.IOException;
import java.io.InputStream;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;

/** Uses a class from the jar's `lib/`, and a resource of the jar. */
public class BundledLibrary {
  public static class ReversingMapper extends Jobs.WordMapper {
    @Override
    protected void map(Object key, Text line, Context context)
        throws IOException, InterruptedException {
      try (InputStream resource = getClass().getResourceAsStream("/resource.txt")) {
        super.map(key, new Text(Library.reverseText(line + new String(resource.readAllBytes()))),
            context);
      }
    }
  }

  public static void main(String[] arguments) throws Exception {
    Job job = Jobs.createWordCount("input/text", "BundledLibrary");
    job.setMapperClass(ReversingMapper.class);
    Jobs.runJob(job);
    System.out.println(Library.reverseText("driver"));
  }
}
