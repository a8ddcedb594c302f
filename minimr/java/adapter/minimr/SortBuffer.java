package minimr;

import java.io.IOException;
import java.lang.ref.SoftReference;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Map;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.RawComparator;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.io.Writable;
import org.apache.hadoop.io.WritableUtils;
import org.apache.hadoop.io.serializer.SerializationFactory;
import org.apache.hadoop.io.serializer.WritableSerialization;
import org.apache.hadoop.mapred.JobConf;

/**
 * Buffers a map's pairs, whose order the engine computes in worker/runtimes/jvm/key_sorting.py.
 *
 * <p>A cache of recent keys assigns records to groups, and only each group's key is sorted. A key
 * that recurs after its eviction starts another group, which the stable sort puts after the first.
 */
final class SortBuffer {
  private static final Map<Class<?>, Class<?>> STANDARD_COMPARATORS =
      Map.of(Text.class, Text.Comparator.class, IntWritable.class, IntWritable.Comparator.class,
          LongWritable.class, LongWritable.Comparator.class);
  /** Fewer keys are sorted here in less time than Python needs to import Arrow. */
  private static final int MIN_ENGINE_KEYS = 50_000;
  private static final int CACHE_BITS = 17;

  private static SoftReference<SortBuffer> instance = new SoftReference<>(null);

  private final RecordBuffer records = new RecordBuffer();
  /** Each slot is the hash of a key, then a nonzero tag and a group in 32 bits each. */
  private final long[] cache = new long[2 << CACHE_BITS];
  private final Class<?> keyClass;
  private final RawComparator<?> comparator;
  private byte[] sorted = new byte[0];
  private int[] offsets = new int[1024]; // Of each record, and of the end of the last.
  private int[] groups = new int[1024]; // Of each record.
  private int[] groupOffsets = new int[1024]; // Of each group's first record.
  private int[] groupPartitions = new int[1024];
  private int recordCount;
  private int groupCount;

  /** The records of partition `p` are in `data` from `offsets[p]` to `offsets[p + 1]`. */
  record SortedRecords(byte[] data, int[] offsets, int count) {}

  private SortBuffer(JobConf job) {
    keyClass = job.getMapOutputKeyClass();
    comparator = job.getOutputKeyComparator();
  }

  /** Returns the buffer of this JVM's job. Later maps reuse its arrays, unless memory is short. */
  static SortBuffer getInstance(JobConf job) {
    SortBuffer buffer = instance.get();
    if (buffer == null) {
      instance = new SoftReference<>(buffer = new SortBuffer(job));
    }
    return buffer;
  }

  /** Returns whether the job's map output is uncompressed, and in an order that Python knows. */
  static boolean isJobSupported(JobConf job) {
    Class<?> comparator = STANDARD_COMPARATORS.get(job.getMapOutputKeyClass());
    SerializationFactory factory = new SerializationFactory(job);
    return comparator != null && job.getOutputKeyComparator().getClass() == comparator
        && isWritable(factory, job.getMapOutputKeyClass())
        && isWritable(factory, job.getMapOutputValueClass()) && !job.getCompressMapOutput();
  }

  private static boolean isWritable(SerializationFactory factory, Class<?> type) {
    Object serialization = factory.getSerialization(type);
    return serialization != null && serialization.getClass() == WritableSerialization.class;
  }

  /** Returns the size of the serialized key and value. */
  int addPair(Writable key, Writable value, int partition) throws IOException {
    if (recordCount + 1 == offsets.length) {
      offsets = Arrays.copyOf(offsets, 2 * offsets.length);
      groups = Arrays.copyOf(groups, offsets.length);
    }
    int offset = offsets[recordCount];
    records.length = offset; // Discards the rest of a pair whose `write` threw.
    int size = records.appendRecord(key, value);
    groups[recordCount++] = findGroup(offset, partition);
    offsets[recordCount] = records.length;
    return size;
  }

  /** Returns the cached group with this record's key and partition, or else a new group. */
  private int findGroup(int offset, int partition) {
    int keyStart = getKeyStart(offset);
    int keyLength = getKeyLength(offset);
    long hash = 0; // For a key of up to 8 bytes this is the key itself, so no comparison follows.
    for (int index = 0; index < keyLength; index++) {
      hash = Long.rotateLeft(hash, Byte.SIZE) ^ records.data[keyStart + index] & 0xff;
    }
    int slot = 2 * (int) (hash * 0x9E3779B97F4A7C15L >>> Long.SIZE - CACHE_BITS); // Fibonacci hash.
    int tag = 2 * partition + (keyLength > Long.BYTES ? 2 : 1);
    int group = (int) cache[slot + 1];
    if (cache[slot] == hash && cache[slot + 1] >>> Integer.SIZE == tag
        && (keyLength <= Long.BYTES || compareKeys(groupOffsets[group], offset) == 0)) {
      return group;
    }
    if (groupCount == groupOffsets.length) {
      groupOffsets = Arrays.copyOf(groupOffsets, 2 * groupCount);
      groupPartitions = Arrays.copyOf(groupPartitions, groupOffsets.length);
    }
    groupOffsets[groupCount] = offset;
    groupPartitions[groupCount] = partition;
    cache[slot] = hash;
    cache[slot + 1] = (long) tag << Integer.SIZE | groupCount;
    return groupCount++;
  }

  /** Empties the buffer. The sort is stable. */
  SortedRecords takeSortedRecords(int partitionCount) throws IOException {
    if (sorted.length < offsets[recordCount]) {
      sorted = new byte[records.data.length];
    }
    int[] order = groupCount < MIN_ENGINE_KEYS ? sortInJava() : sortInPython();
    int[] partitionOffsets = new int[partitionCount + 1];
    copyRecords(computeGroupPositions(order, partitionOffsets));
    SortedRecords result = new SortedRecords(sorted, partitionOffsets, recordCount);
    recordCount = groupCount = 0;
    Arrays.fill(cache, 0);
    return result;
  }

  /** Returns the offset of each group in the sorted data, and fills `partitionOffsets`. */
  private int[] computeGroupPositions(int[] order, int[] partitionOffsets) {
    int[] groupSizes = new int[groupCount];
    for (int index = 0; index < recordCount; index++) {
      groupSizes[groups[index]] += offsets[index + 1] - offsets[index];
    }
    int[] positions = groupOffsets; // The keys are no longer needed.
    for (int group : order) {
      positions[group] = partitionOffsets[groupPartitions[group] + 1];
      partitionOffsets[groupPartitions[group] + 1] += groupSizes[group];
    }
    for (int partition = 1; partition < partitionOffsets.length; partition++) {
      partitionOffsets[partition] += partitionOffsets[partition - 1];
    }
    for (int group = 0; group < groupCount; group++) {
      positions[group] += partitionOffsets[groupPartitions[group]];
    }
    return positions;
  }

  private void copyRecords(int[] positions) {
    for (int index = 0; index < recordCount; index++) {
      int size = offsets[index + 1] - offsets[index];
      System.arraycopy(records.data, offsets[index], sorted, positions[groups[index]], size);
      positions[groups[index]] += size;
    }
  }

  private int[] sortInJava() {
    Integer[] order = new Integer[groupCount];
    Arrays.setAll(order, group -> group);
    Arrays.sort(order, (first, second) -> compareKeys(groupOffsets[first], groupOffsets[second]));
    return Arrays.stream(order).mapToInt(group -> group).toArray();
  }

  /** Sends the key of each group as a column, which it builds in `sorted`. */
  private int[] sortInPython() throws IOException {
    boolean isText = keyClass == Text.class;
    ByteBuffer keys = ByteBuffer.wrap(sorted);
    ByteBuffer keyOffsets = ByteBuffer.allocate(isText ? Integer.BYTES * (groupCount + 1) : 0);
    for (int group = 0; group < groupCount; group++) {
      int start = getKeyStart(groupOffsets[group]);
      int end = start + getKeyLength(groupOffsets[group]);
      if (isText) { // A serialized `Text` starts with its length.
        start += WritableUtils.decodeVIntSize(records.data[start]);
        keyOffsets.putInt(Integer.BYTES * (group + 1), keys.position() + end - start);
      }
      keys.put(records.data, start, end - start);
    }
    byte[] reply = Bridge.call("sort_keys", groupCount, keys.flip(), keyOffsets).nextBytes();
    int[] order = new int[groupCount];
    ByteBuffer.wrap(reply).asIntBuffer().get(order);
    return order;
  }

  private int compareKeys(int firstOffset, int secondOffset) {
    return comparator.compare(records.data, getKeyStart(firstOffset), getKeyLength(firstOffset),
        records.data, getKeyStart(secondOffset), getKeyLength(secondOffset));
  }

  private int getKeyStart(int offset) {
    int position = offset + WritableUtils.decodeVIntSize(records.data[offset]);
    return position + WritableUtils.decodeVIntSize(records.data[position]);
  }

  private int getKeyLength(int offset) {
    return RecordIterator.decodeLength(records.data, offset);
  }
}
