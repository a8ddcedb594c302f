import java.io.File;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.io.WritableComparator;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.mapreduce.Reducer;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormat;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;
import org.apache.hadoop.mapreduce.lib.output.MultipleOutputs;
import org.apache.hadoop.mapreduce.lib.output.SequenceFileOutputFormat;
import org.apache.hadoop.util.GenericOptionsParser;

/**
 * A word count whose maps also copy their input to lines/. The property `test.action` selects a
 * fault, and `test.directory` is a local directory for process ids and barrier files.
 */
public class FaultJob {
  /** Records the JVM's process id, then blocks while the barrier file of `phase` exists. */
  static void waitAtBarrier(Configuration configuration, String phase, Runnable reportProgress)
      throws IOException, InterruptedException {
    String directory = configuration.get("test.directory");
    new File(directory, phase + "." + ProcessHandle.current().pid()).createNewFile();
    while (new File(directory, phase).exists()) {
      reportProgress.run();
      Thread.sleep(20);
    }
  }

  public static class ReverseComparator extends Text.Comparator {
    @Override
    public int compare(byte[] a, int aStart, int aLength, byte[] b, int bStart, int bLength) {
      return -super.compare(a, aStart, aLength, b, bStart, bLength);
    }
  }

  public static class WordMapper extends Mapper<LongWritable, Text, Text, IntWritable> {
    private static final List<long[]> ALLOCATIONS = new ArrayList<>();
    private static int setupCount;
    private MultipleOutputs<Text, IntWritable> outputs;

    @Override
    protected void setup(Context context) throws IOException, InterruptedException {
      System.out.println("The mapper has started.");
      context.getCounter("Test", "setups").increment(++setupCount);
      outputs = new MultipleOutputs<>(context);
      waitAtBarrier(context.getConfiguration(), "map", context::progress);
      switch (context.getConfiguration().get("test.action", "")) {
        case "throw" -> throw new IllegalStateException("invalid record");
        case "exit" -> System.exit(7);
        case "allocate" -> {
          while (true) {
            ALLOCATIONS.add(new long[1024]);
          }
        }
        case "loop" -> {
          while (true) {
            Thread.onSpinWait();
          }
        }
        default -> {
        }
      }
    }

    @Override
    protected void map(LongWritable offset, Text line, Context context)
        throws IOException, InterruptedException {
      context.getCounter("Test", "lines").increment(1);
      outputs.write(line, new IntWritable(line.getLength()), "lines/copy");
      for (String word : line.toString().split(" ")) {
        context.write(new Text(word), new IntWritable(1));
      }
    }

    @Override
    protected void cleanup(Context context) throws IOException, InterruptedException {
      outputs.close();
    }
  }

  public static class SumReducer extends Reducer<Text, IntWritable, Text, IntWritable> {
    @Override
    protected void setup(Context context) throws IOException, InterruptedException {
      waitAtBarrier(context.getConfiguration(), "reduce", context::progress);
      if (context.getConfiguration().get("test.action", "").equals("define")) {
        WritableComparator.define(Text.class, new ReverseComparator());
      }
    }

    @Override
    protected void reduce(Text word, Iterable<IntWritable> counts, Context context)
        throws IOException, InterruptedException {
      int sum = 0;
      for (IntWritable count : counts) {
        sum += count.get();
      }
      context.getCounter("Test", "words").increment(1);
      context.write(word, new IntWritable(sum));
    }
  }

  public static void main(String[] arguments) throws Exception {
    GenericOptionsParser parser = new GenericOptionsParser(arguments);
    Job job = Job.getInstance(parser.getConfiguration(), "fault job");
    job.setJarByClass(FaultJob.class);
    job.setMapperClass(WordMapper.class);
    job.setReducerClass(SumReducer.class);
    job.setOutputKeyClass(Text.class);
    job.setOutputValueClass(IntWritable.class);
    if (job.getConfiguration().getBoolean("test.sequence", false)) {
      job.setOutputFormatClass(SequenceFileOutputFormat.class);
    }
    FileInputFormat.addInputPath(job, new Path(parser.getRemainingArgs()[0]));
    FileOutputFormat.setOutputPath(job, new Path(parser.getRemainingArgs()[1]));
    System.exit(job.waitForCompletion(true) ? 0 : 1);
  }
}
