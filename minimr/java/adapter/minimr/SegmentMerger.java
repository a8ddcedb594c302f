package minimr;

import java.io.IOException;
import java.io.InputStream;
import java.util.List;
import java.util.PriorityQueue;
import org.apache.hadoop.io.DataInputBuffer;
import org.apache.hadoop.io.RawComparator;
import org.apache.hadoop.mapred.Counters;
import org.apache.hadoop.mapred.RawKeyValueIterator;
import org.apache.hadoop.util.Progress;

/** Merges sorted streams of records in one pass. Equal keys are in the order of the streams. */
final class SegmentMerger implements RawKeyValueIterator {
  private record Segment(RecordIterator reader, int index) {}

  private final PriorityQueue<Segment> queue = new PriorityQueue<>(this::compareSegments);
  private final Progress progress = new Progress();
  private final RawComparator<?> comparator;
  private final Counters.Counter recordCounter;
  private final long totalBytes;
  private Segment current; // Not in `queue`, so a run of equal keys costs one comparison each.
  private long recordCount;
  private long mergedBytes;

  SegmentMerger(List<InputStream> inputs, long totalBytes, RawComparator<?> comparator,
      Counters.Counter recordCounter) throws IOException {
    this.totalBytes = totalBytes;
    this.comparator = comparator;
    this.recordCounter = recordCounter;
    for (int index = 0; index < inputs.size(); index++) {
      RecordIterator reader = new RecordIterator(inputs.get(index));
      if (reader.readKey()) {
        queue.add(new Segment(reader, index));
      }
    }
  }

  private int compareSegments(Segment first, Segment second) {
    int order = first.reader.compareKeys(second.reader, comparator);
    return order != 0 ? order : first.index - second.index;
  }

  @Override
  public boolean next() throws IOException {
    if (current == null || !current.reader.readKey()) {
      current = queue.poll();
    } else if (!queue.isEmpty() && compareSegments(current, queue.peek()) > 0) {
      Segment previous = current;
      current = queue.poll();
      queue.add(previous);
    }
    if (current == null) {
      recordCounter.setValue(recordCount);
      return false;
    }
    current.reader.readValue(); // Only now, so that one large value is in memory at a time.
    mergedBytes += current.reader.getRecordSize();
    if (++recordCount % 64 == 0) {
      progress.set((float) mergedBytes / totalBytes);
    }
    return true;
  }

  @Override
  public DataInputBuffer getKey() {
    return current.reader.getKey();
  }

  @Override
  public DataInputBuffer getValue() {
    return current.reader.getValue();
  }

  @Override
  public Progress getProgress() {
    return progress;
  }

  @Override
  public void close() {} // `ShuffleReader` closes the streams.
}
