import java.io.IOException;
import java.util.List;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Counter;
import org.apache.hadoop.mapreduce.Counters;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.TaskCounter;
import org.apache.hadoop.mapreduce.lib.reduce.IntSumReducer;

/** A combiner, two reducers, and counters that the driver reads. */
public class CombinerCounters {
  enum Lines { SHORT, LONG, UNUSED }

  public static class CountingMapper extends Jobs.WordMapper {
    @Override
    protected void map(Object key, Text line, Context context)
        throws IOException, InterruptedException {
      context.getCounter(line.getLength() < 12 ? Lines.SHORT : Lines.LONG).increment(1);
      context.getCounter("First letter", line.toString().substring(0, 1)).increment(-2);
      context.setStatus("At offset " + key);
      super.map(key, line, context);
    }
  }

  public static void main(String[] arguments) throws Exception {
    Job job = Jobs.createWordCount("input/text", "CombinerCounters");
    job.setMapperClass(CountingMapper.class);
    job.setCombinerClass(IntSumReducer.class);
    job.setNumReduceTasks(2);
    Jobs.runJob(job);
    Counters counters = job.getCounters();
    for (Enum<?> key :
        List.<Enum<?>>of(Lines.SHORT, Lines.LONG, Lines.UNUSED, TaskCounter.MAP_INPUT_RECORDS,
            TaskCounter.MAP_OUTPUT_RECORDS, TaskCounter.MAP_OUTPUT_BYTES,
            TaskCounter.COMBINE_INPUT_RECORDS, TaskCounter.COMBINE_OUTPUT_RECORDS,
            TaskCounter.REDUCE_INPUT_GROUPS, TaskCounter.REDUCE_OUTPUT_RECORDS)) {
      System.out.println(key + " " + counters.findCounter(key).getValue());
    }
    for (Counter counter : counters.getGroup("First letter")) {
      System.out.println(counter.getDisplayName() + " " + counter.getValue());
    }
    System.out.println(job.mapProgress() + " " + job.reduceProgress() + " " + job.getJobState());
  }
}
