package minimr;

import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import org.apache.hadoop.io.DataInputBuffer;
import org.apache.hadoop.io.RawComparator;
import org.apache.hadoop.io.WritableComparator;
import org.apache.hadoop.io.WritableUtils;
import org.apache.hadoop.mapred.RawKeyValueIterator;
import org.apache.hadoop.util.Progress;

/** Iterates over records in the format of `RecordBuffer`, without copying each one. */
final class RecordIterator implements RawKeyValueIterator {
  private static final int BUFFER_BYTES = 1 << 16;
  private static final int MAX_HEADER_BYTES = 10;

  private final DataInputBuffer key = new DataInputBuffer();
  private final DataInputBuffer value = new DataInputBuffer();
  private final InputStream input;
  private byte[] data = new byte[BUFFER_BYTES];
  private int position; // Of the current key.
  private int limit;
  private int keyLength;
  private int valueLength;

  RecordIterator(InputStream input) {
    this.input = input;
  }

  @Override
  public boolean next() throws IOException {
    if (!readKey()) {
      return false;
    }
    readValue();
    return true;
  }

  /** Starts the next record, without making room for its value. Returns false at the end. */
  boolean readKey() throws IOException {
    position += keyLength + valueLength;
    keyLength = valueLength = 0;
    if (!fillBuffer(MAX_HEADER_BYTES) && position == limit) {
      return false;
    }
    int length = readLength();
    if (length < 0) { // An IFile ends with two lengths of -1.
      position = limit;
      return false;
    }
    keyLength = length;
    valueLength = readLength();
    requireBytes(keyLength);
    return true;
  }

  void readValue() throws IOException {
    requireBytes(keyLength + valueLength);
  }

  static int decodeLength(byte[] data, int position) {
    try {
      return data[position] >= 0 ? data[position] : WritableComparator.readVInt(data, position);
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  private int readLength() {
    int length = decodeLength(data, position);
    position += WritableUtils.decodeVIntSize(data[position]);
    return length;
  }

  private void requireBytes(int count) throws IOException {
    if (!fillBuffer(count)) {
      throw new IOException("The map output ends within a record.");
    }
  }

  /** Returns whether `count` bytes from `position` are in `data`. */
  private boolean fillBuffer(int count) throws IOException {
    if (limit - position < count) {
      int capacity = Math.max(count, BUFFER_BYTES);
      byte[] target = capacity == data.length ? data : new byte[capacity];
      System.arraycopy(data, position, target, 0, limit -= position);
      data = target;
      position = 0;
      limit += input.readNBytes(data, limit, capacity - limit);
      key.reset(data, 0); // Releases the array of an earlier, large record.
      value.reset(data, 0);
    }
    return limit - position >= count;
  }

  int compareKeys(RecordIterator other, RawComparator<?> comparator) {
    return comparator.compare(
        data, position, keyLength, other.data, other.position, other.keyLength);
  }

  int getRecordSize() {
    return 2 + keyLength + valueLength;
  }

  @Override
  public DataInputBuffer getKey() {
    key.reset(data, position, keyLength);
    return key;
  }

  @Override
  public DataInputBuffer getValue() {
    value.reset(data, position + keyLength, valueLength);
    return value;
  }

  @Override
  public Progress getProgress() {
    return null; // A combiner does not report its progress.
  }

  @Override
  public void close() throws IOException {
    input.close();
  }
}
