import java.io.IOException;
import java.util.List;
import java.util.Random;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.mapreduce.Partitioner;
import org.apache.hadoop.mapreduce.Reducer;
import org.apache.hadoop.mapreduce.TaskCounter;

/** Each key class that the engine sorts, with enough distinct keys that it does. */
public class StandardKeys {
  public static class RandomMapper extends Mapper<Object, Text, Object, Text> {
    @Override
    public void run(Context context) throws IOException, InterruptedException {
      Class<?> keyClass = context.getMapOutputKeyClass();
      Random random = new Random(context.getTaskAttemptID().getTaskID().getId());
      for (int index = 0; index < 130_000; index++) {
        long number = random.nextLong() >> (index % 2 == 0 ? 0 : random.nextInt(Long.SIZE));
        int valueLength = index % 50_000 == 0 ? 70_000 : index % 500 == 0 ? index / 500 : 1;
        context.write(createKey(keyClass, number), new Text("v".repeat(valueLength)));
      }
    }

    /** Texts include the empty one, long ones, shared prefixes, NUL and bytes above 127. */
    private static Object createKey(Class<?> keyClass, long number) {
      if (keyClass != Text.class) {
        return keyClass == IntWritable.class ? new IntWritable((int) number)
                                             : new LongWritable(number);
      }
      String digits = Long.toString(number, 36).replace('0', '\0').replace('z', '\u00e9');
      return new Text(number == 0 ? "" : "prefix--".repeat(number % 97 == 0 ? 20 : 0) + digits);
    }
  }

  /** Sends equal keys to different reducers. */
  public static class LengthPartitioner extends Partitioner<Object, Text> {
    @Override
    public int getPartition(Object key, Text value, int partitionCount) {
      return value.getLength() == 1 ? 0 : partitionCount - 1;
    }
  }

  public static class ConcatenatingReducer extends Reducer<Object, Text, Object, Text> {
    @Override
    protected void reduce(Object key, Iterable<Text> values, Context context)
        throws IOException, InterruptedException {
      StringBuilder result = new StringBuilder();
      values.forEach(result::append);
      context.write(key, new Text(result.toString()));
    }
  }

  public static void main(String[] arguments) throws Exception {
    for (Class<?> keyClass : List.of(Text.class, IntWritable.class, LongWritable.class)) {
      Configuration configuration = new Configuration();
      configuration.setInt("mapreduce.task.io.sort.mb", 16);
      Job job =
          Jobs.createJob(configuration, "input/text", "StandardKeys/" + keyClass.getSimpleName());
      job.setMapperClass(RandomMapper.class);
      job.setReducerClass(ConcatenatingReducer.class);
      job.setOutputKeyClass(keyClass);
      job.setOutputValueClass(Text.class);
      job.setNumReduceTasks(3);
      if (keyClass == IntWritable.class) {
        job.setCombinerClass(ConcatenatingReducer.class);
      } else if (keyClass == LongWritable.class) {
        job.setPartitionerClass(LengthPartitioner.class);
      }
      Jobs.runJob(job);
      for (TaskCounter key : List.of(TaskCounter.MAP_OUTPUT_RECORDS, TaskCounter.MAP_OUTPUT_BYTES,
               TaskCounter.MAP_OUTPUT_MATERIALIZED_BYTES, TaskCounter.COMBINE_INPUT_RECORDS,
               TaskCounter.COMBINE_OUTPUT_RECORDS, TaskCounter.SPILLED_RECORDS,
               TaskCounter.REDUCE_SHUFFLE_BYTES, TaskCounter.SHUFFLED_MAPS,
               TaskCounter.REDUCE_INPUT_GROUPS, TaskCounter.REDUCE_INPUT_RECORDS)) {
        System.out.println(key + " " + job.getCounters().findCounter(key).getValue());
      }
    }
  }
}
