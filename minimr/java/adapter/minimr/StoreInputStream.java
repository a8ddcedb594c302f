package minimr;

import java.io.EOFException;
import java.io.IOException;
import org.apache.hadoop.fs.FSInputStream;
import org.apache.hadoop.fs.FileSystem;

/** Reads a store file through the bridge, one chunk at a time. */
final class StoreInputStream extends FSInputStream {
  private final long handle;
  private final long fileLength;
  private final FileSystem.Statistics statistics;
  private byte[] chunk = new byte[0];
  private long chunkOffset;
  private long position;

  StoreInputStream(long handle, long fileLength, FileSystem.Statistics statistics) {
    this.handle = handle;
    this.fileLength = fileLength;
    this.statistics = statistics;
  }

  @Override
  public int read() throws IOException {
    byte[] value = new byte[1];
    return read(value, 0, 1) < 0 ? -1 : value[0] & 0xff;
  }

  @Override
  public synchronized int read(byte[] buffer, int offset, int length) throws IOException {
    if (length == 0 || position >= fileLength) {
      return length == 0 ? 0 : -1;
    }
    if (position < chunkOffset || position >= chunkOffset + chunk.length) {
      chunk = Bridge.call("read_bytes", handle, position, StoreFileSystem.CHUNK_BYTES).nextBytes();
      chunkOffset = position;
    }
    int start = (int) (position - chunkOffset);
    int count = Math.min(length, chunk.length - start);
    System.arraycopy(chunk, start, buffer, offset, count);
    position += count;
    statistics.incrementBytesRead(count);
    return count;
  }

  @Override
  public synchronized void seek(long offset) throws IOException {
    if (offset < 0 || offset > fileLength) {
      throw new EOFException("Cannot seek to " + offset + " in a file of length " + fileLength);
    }
    position = offset;
  }

  @Override
  public synchronized long getPos() {
    return position;
  }

  @Override
  public synchronized int available() {
    return (int) Math.min(fileLength - position, Integer.MAX_VALUE);
  }

  @Override
  public boolean seekToNewSource(long offset) {
    return false; // The Python reader fails over between replicas.
  }

  @Override
  public void close() throws IOException {
    Bridge.call("close_file", handle);
  }
}
