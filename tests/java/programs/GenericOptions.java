import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.List;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.conf.Configured;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.util.Tool;
import org.apache.hadoop.util.ToolRunner;

/** Reads what -D, -files, -archives and -libjars have shipped. */
public class GenericOptions extends Configured implements Tool {
  public static class ResourceMapper extends Mapper<Object, Text, Text, IntWritable> {
    @Override
    public void run(Context context) throws IOException, InterruptedException {
      Configuration configuration = context.getConfiguration();
      for (String text :
          List.of(configuration.get("greeting"), Files.readString(Paths.get("alias")),
              Files.readString(Paths.get("unpacked/nested/member.txt")),
              configuration.getClassByNameOrNull("Library").getName())) {
        context.write(new Text(text), new IntWritable(text.length()));
      }
    }
  }

  @Override
  public int run(String[] arguments) throws Exception {
    System.out.println(List.of(arguments));
    Job job = Jobs.createJob(getConf(), "input/text/a.txt", "GenericOptions");
    job.setMapperClass(ResourceMapper.class);
    Jobs.runJob(job);
    return 0;
  }

  public static void main(String[] arguments) throws Exception {
    ToolRunner.run(new GenericOptions(), arguments);
  }
}
