import java.io.File;
import java.io.IOException;
import java.io.InputStream;
import java.net.URI;
import java.nio.file.Files;
import java.util.List;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.Mapper;

/** Reads distributed cache files by link, by local path and by URI. */
public class CacheFiles {
  public static class CacheMapper extends Mapper<Object, Text, Text, IntWritable> {
    @Override
    @SuppressWarnings("deprecation")
    public void run(Context context) throws IOException, InterruptedException {
      FileSystem fs = FileSystem.get(context.getConfiguration());
      try (InputStream input = fs.open(new Path(context.getCacheFiles()[0].getPath()))) {
        context.write(new Text(input.readAllBytes()), new IntWritable(0));
      }
      for (String path : List.of("link", "2.tsv", context.getLocalCacheFiles()[1].toUri().getPath(),
               "archive.zip/nested/member.txt")) {
        context.write(new Text(Files.readString(new File(path).toPath())), new IntWritable(1));
      }
    }
  }

  public static void main(String[] arguments) throws Exception {
    Job job = Jobs.createJob(new Configuration(), "input/text/a.txt", "CacheFiles");
    job.addCacheFile(new URI("input/weather/1.tsv#link"));
    job.addCacheFile(FileSystem.get(job.getConfiguration())
            .makeQualified(new Path("input/weather/2.tsv"))
            .toUri());
    job.addCacheArchive(new URI("input/archive.zip"));
    job.setMapperClass(CacheMapper.class);
    job.setNumReduceTasks(0);
    Jobs.runJob(job);
  }
}
