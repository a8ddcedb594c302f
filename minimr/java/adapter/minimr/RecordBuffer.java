package minimr;

import java.io.DataOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.util.Arrays;
import org.apache.hadoop.io.Writable;
import org.apache.hadoop.io.WritableUtils;

/**
 * Pairs in the record format of Hadoop's IFile: the key's length and the value's as varints, then
 * the key and the value. Unlike Hadoop's streams, it takes no lock for each write.
 */
final class RecordBuffer extends OutputStream {
  private static final int SPARE_BYTES = 1 << 16;

  byte[] data = new byte[1 << 16];
  int length;

  private final DataOutputStream output = new DataOutputStream(this) {
    @Override
    public void write(byte[] bytes, int offset, int count) throws IOException {
      out.write(bytes, offset, count);
    }
  };

  /** Returns the size of the serialized key and value. */
  int appendRecord(Writable key, Writable value) throws IOException {
    ensureCapacity(2);
    int keyStart = length += 2; // A length below 128 is one byte.
    key.write(output);
    int keyLength = length - keyStart;
    value.write(output);
    int size = length - keyStart;
    if (size < 128) {
      data[keyStart - 2] = (byte) keyLength;
      data[keyStart - 1] = (byte) (size - keyLength);
      return size;
    }
    int shift =
        WritableUtils.getVIntSize(keyLength) + WritableUtils.getVIntSize(size - keyLength) - 2;
    ensureCapacity(shift);
    System.arraycopy(data, keyStart, data, keyStart + shift, size);
    length = keyStart - 2;
    WritableUtils.writeVInt(output, keyLength);
    WritableUtils.writeVInt(output, size - keyLength);
    length += size;
    return size;
  }

  @Override
  public void write(int value) {
    ensureCapacity(1);
    data[length++] = (byte) value;
  }

  @Override
  public void write(byte[] bytes, int offset, int count) {
    ensureCapacity(count);
    System.arraycopy(bytes, offset, data, length, count);
    length += count;
  }

  private void ensureCapacity(int count) {
    if (count > data.length - length) {
      // The spare bytes hold a large record's header, which would otherwise grow `data` again.
      data = Arrays.copyOf(data, Math.max(length + count + SPARE_BYTES, length + length / 2));
    }
  }
}
