import java.io.IOException;
import java.util.List;
import java.util.StringTokenizer;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.*;
import org.apache.hadoop.mapreduce.*;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormat;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;
import org.apache.hadoop.mapreduce.lib.reduce.IntSumReducer;

/** The benchmarks' programs for Hadoop in local mode: Lab PROGRAM INPUT OUTPUT. */
public class Lab {
  static final IntWritable ONE = new IntWritable(1);

  public static class WordMapper extends Mapper<Object, Text, Text, IntWritable> {
    final Text word = new Text();

    public void map(Object offset, Text line, Context context)
        throws IOException, InterruptedException {
      for (StringTokenizer words = new StringTokenizer(line.toString()); words.hasMoreTokens(); ) {
        word.set(words.nextToken());
        context.write(word, ONE);
      }
    }
  }

  public static class ColumnMapper extends Mapper<Object, Text, IntWritable, IntWritable> {
    final IntWritable number = new IntWritable();
    int column;
    String separator;

    public void setup(Context context) {
      column = context.getConfiguration().getInt("column", 0);
      separator = context.getConfiguration().get("separator");
    }

    public void map(Object offset, Text line, Context context)
        throws IOException, InterruptedException {
      number.set(Integer.parseInt(line.toString().split(separator)[column]));
      context.write(number, ONE);
    }
  }

  /** Splits at single spaces, so that it also counts empty words. */
  public static class SpaceMapper extends Mapper<Object, Text, Text, IntWritable> {
    public void map(Object offset, Text line, Context context)
        throws IOException, InterruptedException {
      for (String word : line.toString().split(" ")) {
        context.write(new Text(word), new IntWritable(1));
      }
    }
  }

  public static class ListLengthMapper extends Mapper<Object, Text, Text, IntWritable> {
    final Text id = new Text();
    final IntWritable count = new IntWritable();

    public void map(Object offset, Text line, Context context)
        throws IOException, InterruptedException {
      String[] fields = line.toString().split(" ");
      id.set(fields[0]);
      count.set(fields[1].split(",").length);
      context.write(id, count);
    }
  }

  public static class CsvMapper extends Mapper<Object, Text, Text, NullWritable> {
    public void map(Object offset, Text line, Context context)
        throws IOException, InterruptedException {
      line.set(line.toString().replace("||", ","));
      context.write(line, NullWritable.get());
    }
  }

  public static class LineMapper extends Mapper<Object, Text, Text, NullWritable> {
    public void map(Object offset, Text line, Context context)
        throws IOException, InterruptedException {
      context.write(line, NullWritable.get());
    }
  }

  public static void main(String[] args) throws Exception {
    Configuration settings = new Configuration();
    int cores = Runtime.getRuntime().availableProcessors();
    settings.setInt("mapreduce.local.map.tasks.maximum", cores);
    settings.setInt("mapreduce.local.reduce.tasks.maximum", cores);
    settings.setInt("mapreduce.task.io.sort.mb", 256);
    settings.setInt("mapreduce.client.completion.pollinterval", 50);
    settings.setInt("mapreduce.client.progressmonitor.pollinterval", 50);
    settings.setInt("column", List.of("second", "cited").contains(args[0]) ? 1 : 0);
    // `citing` and `cited` are `first` and `second` as lab sheets write them: with a regular
    // expression, and always with a combiner.
    settings.set("separator", List.of("citing", "cited").contains(args[0]) ? "\\s+" : " ");

    Job job = Job.getInstance(settings);
    job.setNumReduceTasks(args[0].equals("commas") ? 0 : 2);
    job.setOutputKeyClass(Text.class);
    job.setOutputValueClass(NullWritable.class);
    switch (args[0]) {
      case "words" -> job.setMapperClass(WordMapper.class);
      case "spaces" -> job.setMapperClass(SpaceMapper.class);
      case "lists" -> job.setMapperClass(ListLengthMapper.class);
      case "commas" -> job.setMapperClass(CsvMapper.class);
      case "sort" -> job.setMapperClass(LineMapper.class);
      default -> {
        job.setMapperClass(ColumnMapper.class);
        job.setOutputKeyClass(IntWritable.class);
      }
    }
    if (!args[0].equals("commas") && !args[0].equals("sort")) {
      job.setOutputValueClass(IntWritable.class);
      job.setReducerClass(IntSumReducer.class);
      // Where keys seldom repeat within a split, a combiner only costs time.
      if (List.of("words", "first", "citing", "cited").contains(args[0])) {
        job.setCombinerClass(IntSumReducer.class);
      }
    }
    FileInputFormat.addInputPath(job, new Path(args[1]));
    FileOutputFormat.setOutputPath(job, new Path(args[2]));
    System.exit(job.waitForCompletion(false) ? 0 : 1);
  }
}
