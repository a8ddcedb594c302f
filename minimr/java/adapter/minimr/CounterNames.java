package minimr;

import java.util.ArrayList;
import java.util.List;
import org.apache.hadoop.mapreduce.Counter;
import org.apache.hadoop.mapreduce.CounterGroup;
import org.apache.hadoop.mapreduce.Counters;
import org.apache.hadoop.mapreduce.FileSystemCounter;
import org.apache.hadoop.mapreduce.JobCounter;
import org.apache.hadoop.mapreduce.TaskCounter;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormatCounter;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormatCounter;

/**
 * Converts counters to and from (group, name, value) fields. The master stores Hadoop's built-in
 * counters under their display names, which the counters of Python jobs have too.
 */
final class CounterNames {
  private static final Counters BUILT_IN = new Counters();

  static {
    for (Enum<?>[] keys : new Enum<?>[][] {TaskCounter.values(), JobCounter.values(),
             FileInputFormatCounter.values(), FileOutputFormatCounter.values()}) {
      for (Enum<?> key : keys) {
        BUILT_IN.findCounter(key);
      }
    }
    for (FileSystemCounter key : FileSystemCounter.values()) {
      BUILT_IN.findCounter("FILE", key);
      BUILT_IN.findCounter("HDFS", key);
    }
  }

  private CounterNames() {}

  static List<Object> encodeCounters(Counters counters) {
    List<Object> fields = new ArrayList<>();
    for (CounterGroup group : counters) {
      boolean isBuiltIn = group.getName().startsWith("org.apache.hadoop.mapreduce.");
      for (Counter counter : group) {
        fields.add(isBuiltIn ? group.getDisplayName().strip() : group.getName());
        fields.add(isBuiltIn ? counter.getDisplayName() : counter.getName());
        fields.add(counter.getValue());
      }
    }
    return fields;
  }

  static Counters decodeCounters(Bridge.Reply reply) {
    Counters counters = new Counters();
    while (reply.hasNext()) {
      findCounter(counters, reply.nextString(), reply.nextString()).setValue(reply.nextLong());
    }
    return counters;
  }

  private static Counter findCounter(Counters counters, String groupName, String name) {
    for (CounterGroup group : BUILT_IN) {
      for (Counter counter : group) {
        if (group.getDisplayName().strip().equals(groupName)
            && counter.getDisplayName().equals(name)) {
          return counters.findCounter(group.getName(), counter.getName());
        }
      }
    }
    return counters.findCounter(groupName, name);
  }
}
