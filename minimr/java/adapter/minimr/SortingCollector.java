package minimr;

import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.io.Writable;
import org.apache.hadoop.mapred.Counters;
import org.apache.hadoop.mapred.IFileOutputStream;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapred.MapOutputFile;
import org.apache.hadoop.mapred.MapTask;
import org.apache.hadoop.mapred.Task;
import org.apache.hadoop.mapreduce.TaskCounter;

/**
 * Sorts and combines a map's output if `SortBuffer` supports the job, and otherwise leaves that to
 * its superclass. It writes the same files, except that the reducers merge the spills: each spill
 * appends one segment, and one index entry, for each partition.
 */
public final class SortingCollector extends MapTask.MapOutputBuffer<Object, Object> {
  private static final String SORT_MEGABYTES = "mapreduce.task.io.sort.mb";
  private static final int RECORD_OVERHEAD_BYTES = 16; // As in Hadoop, to spill where it does.
  private static final int WRITE_BYTES = 1 << 16;
  private static final byte[] END_MARKER = {-1, -1};

  private Task.TaskReporter reporter;
  private Task.CombinerRunner<Object, Object> combiner;
  private SortBuffer buffer; // Null if the superclass is in use.
  private Counters.Counter recordCounter;
  private Counters.Counter byteCounter;
  private FSDataOutputStream dataFile;
  private FSDataOutputStream indexFile;
  private Class<?> keyClass;
  private Class<?> valueClass;
  private int partitionCount;
  private long maxBufferedBytes;
  private long bufferedBytes;
  private Throwable spillError; // Fails the attempt even if the mapper catches it.

  @Override
  public void init(Context context) throws IOException, ClassNotFoundException {
    JobConf job = context.getJobConf();
    long heapBytes = Runtime.getRuntime().maxMemory();
    long sortBytes = job.getLong(SORT_MEGABYTES, 0) << 20;
    if (!SortBuffer.isJobSupported(job)) {
      JobConf limited = new JobConf(job);
      limited.setLong(SORT_MEGABYTES, Math.min(sortBytes, heapBytes / 2) >> 20);
      super.init(new Context(context.getMapTask(), limited, context.getReporter()));
      return;
    }
    reporter = context.getReporter();
    recordCounter = reporter.getCounter(TaskCounter.MAP_OUTPUT_RECORDS);
    byteCounter = reporter.getCounter(TaskCounter.MAP_OUTPUT_BYTES);
    keyClass = job.getMapOutputKeyClass();
    valueClass = job.getMapOutputValueClass();
    partitionCount = job.getNumReduceTasks();
    combiner = Task.CombinerRunner.create(job, context.getMapTask().getTaskID(),
        reporter.getCounter(TaskCounter.COMBINE_INPUT_RECORDS), reporter, null);
    buffer = SortBuffer.getInstance(job);
    // The arrays can take four times the buffered bytes. Hadoop spills at 80% of `sortBytes`.
    maxBufferedBytes = Math.min(Math.min(heapBytes / 6, 1 << 29), sortBytes * 4 / 5);
    FileSystem disk = FileSystem.getLocal(job).getRaw();
    MapOutputFile files = context.getMapTask().getMapOutputFile();
    dataFile = disk.create(files.getOutputFileForWrite(0));
    indexFile = disk.create(files.getOutputIndexFileForWrite(0));
  }

  @Override
  public synchronized void collect(Object key, Object value, int partition) throws IOException {
    if (buffer == null) {
      super.collect(key, value, partition);
      return;
    }
    requireNoSpillError();
    requireClass(key, keyClass, "Type mismatch in key from map: expected %2$s, received %1$s");
    requireClass(
        value, valueClass, "Type mismatch in value from map: expected %2$s, received %1$s");
    if (partition < 0 || partition >= partitionCount) {
      throw new IOException("Illegal partition for " + key + " (" + partition + ")");
    }
    reporter.progress();
    int size = buffer.addPair((Writable) key, (Writable) value, partition);
    recordCounter.increment(1);
    byteCounter.increment(size);
    bufferedBytes += size + RECORD_OVERHEAD_BYTES;
    if (bufferedBytes > maxBufferedBytes) {
      try {
        spillBuffer();
      } catch (Throwable error) {
        spillError = error;
      }
    }
  }

  private void requireNoSpillError() throws IOException {
    if (spillError != null) {
      throw new IOException("Spill failed", spillError);
    }
  }

  /** The messages are Hadoop's, so that a search for them finds the usual answers. */
  private static void requireClass(Object object, Class<?> expected, String format)
      throws IOException {
    if (object.getClass() != expected) {
      throw new IOException(format.formatted(object.getClass().getName(), expected.getName()));
    }
  }

  private void spillBuffer() throws IOException, InterruptedException {
    SortBuffer.SortedRecords sorted = buffer.takeSortedRecords(partitionCount);
    long spilledCount = combiner == null ? sorted.count() : 0;
    for (int partition = 0; partition < partitionCount; partition++) {
      int start = sorted.offsets()[partition];
      int length = sorted.offsets()[partition + 1] - start;
      long segmentOffset = dataFile.getPos();
      IFileOutputStream segment = new IFileOutputStream(dataFile);
      if (combiner == null) {
        // In pieces, because the JVM copies each write to native memory.
        for (int position = 0; position < length; position += WRITE_BYTES) {
          segment.write(sorted.data(), start + position, Math.min(WRITE_BYTES, length - position));
        }
      } else if (length > 0) {
        spilledCount +=
            combineRecords(new ByteArrayInputStream(sorted.data(), start, length), segment);
      }
      segment.write(END_MARKER);
      long rawLength = dataFile.getPos() - segmentOffset;
      segment.finish();
      indexFile.writeLong(segmentOffset);
      indexFile.writeLong(rawLength);
      indexFile.writeLong(dataFile.getPos() - segmentOffset);
    }
    reporter.incrCounter(TaskCounter.SPILLED_RECORDS, spilledCount);
    reporter.getCounter(TaskCounter.MAP_OUTPUT_MATERIALIZED_BYTES).setValue(dataFile.getPos());
    bufferedBytes = 0;
  }

  /** Returns the number of records that it wrote to `segment`. */
  private long combineRecords(InputStream records, OutputStream segment)
      throws IOException, InterruptedException {
    Counters.Counter counter = reporter.getCounter(TaskCounter.COMBINE_OUTPUT_RECORDS);
    long initialCount = counter.getValue();
    RecordBuffer combined = new RecordBuffer();
    try {
      combiner.combine(new RecordIterator(records), (key, value) -> {
        requireClass(key, keyClass, "wrong key class: class %s is not class %s");
        requireClass(value, valueClass, "wrong value class: class %s is not class %s");
        combined.appendRecord((Writable) key, (Writable) value);
        counter.increment(1);
        reporter.progress();
        if (combined.length > WRITE_BYTES) {
          segment.write(combined.data, 0, combined.length);
          combined.length = 0;
        }
      });
    } catch (ClassNotFoundException error) {
      throw new IOException(error);
    }
    segment.write(combined.data, 0, combined.length);
    return counter.getValue() - initialCount;
  }

  @Override
  public void flush() throws IOException, InterruptedException, ClassNotFoundException {
    if (buffer == null) {
      super.flush();
      return;
    }
    requireNoSpillError();
    if (bufferedBytes > 0 || dataFile.getPos() == 0) {
      spillBuffer();
    }
    dataFile.close();
    indexFile.close();
  }
}
