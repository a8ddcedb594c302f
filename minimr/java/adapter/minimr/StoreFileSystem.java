package minimr;

import java.io.BufferedOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.net.URI;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.EnumSet;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.BlockLocation;
import org.apache.hadoop.fs.CreateFlag;
import org.apache.hadoop.fs.FSDataInputStream;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.util.Progressable;
import org.apache.hadoop.util.StringUtils;

/** The store as `hdfs://`. minimr/java/file_service.py implements each operation. */
public class StoreFileSystem extends FileSystem {
  static final int CHUNK_BYTES = 1 << 20;

  private final Set<OutputStream> openWriters = ConcurrentHashMap.newKeySet();
  private URI uri;
  private Path workingDirectory;
  private long blockSize;
  private short replication;

  @Override
  public void initialize(URI name, Configuration configuration) throws IOException {
    super.initialize(name, configuration);
    setConf(configuration);
    // The authority appears in qualified paths, but no connection is made to it.
    uri = URI.create("hdfs://"
        + Objects.requireNonNullElse(name.getAuthority(), System.getProperty("minimr.address")));
    Bridge.Reply defaults = Bridge.call("get_defaults");
    blockSize = defaults.nextLong();
    replication = (short) defaults.nextInt();
    workingDirectory = getHomeDirectory();
  }

  @Override
  public String getScheme() {
    return "hdfs";
  }

  @Override
  public URI getUri() {
    return uri;
  }

  @Override
  public String getCanonicalServiceName() {
    return null; // No delegation tokens, and no DNS lookup of the authority.
  }

  @Override
  protected void checkPath(Path path) {
    if (!"hdfs".equals(path.toUri().getScheme())) {
      super.checkPath(path);
    }
  }

  @Override
  public Path getWorkingDirectory() {
    return workingDirectory;
  }

  @Override
  public void setWorkingDirectory(Path directory) {
    workingDirectory = makeQualified(directory);
  }

  @Override
  @SuppressWarnings("deprecation") // The overload with a path calls this one.
  public long getDefaultBlockSize() {
    return blockSize;
  }

  @Override
  @SuppressWarnings("deprecation")
  public short getDefaultReplication() {
    return replication;
  }

  private String resolve(Path path) {
    return makeQualified(path).toUri().getPath();
  }

  private FileStatus parseStatus(Bridge.Reply reply) {
    Path path = new Path(uri.getScheme(), uri.getAuthority(), reply.nextString());
    statistics.incrementReadOps(1);
    return new FileStatus(reply.nextLong(), reply.nextBoolean(), reply.nextInt(), reply.nextLong(),
        reply.nextLong(), 0, new FsPermission((short) reply.nextInt()), reply.nextString(),
        reply.nextString(), path);
  }

  @Override
  public FileStatus getFileStatus(Path path) throws IOException {
    return parseStatus(Bridge.call("get_status", resolve(path)));
  }

  @Override
  public FileStatus[] listStatus(Path path) throws IOException {
    List<FileStatus> statuses = new ArrayList<>();
    for (Bridge.Reply reply = Bridge.call("list_directory", resolve(path)); reply.hasNext();) {
      statuses.add(parseStatus(reply));
    }
    return statuses.toArray(FileStatus[] ::new);
  }

  @Override
  public BlockLocation[] getFileBlockLocations(FileStatus file, long start, long length)
      throws IOException {
    List<BlockLocation> blocks = new ArrayList<>();
    Bridge.Reply reply = Bridge.call("list_blocks", resolve(file.getPath()), start, length);
    while (reply.hasNext()) {
      blocks.add(new BlockLocation(StringUtils.getTrimmedStrings(reply.nextString()),
          StringUtils.getTrimmedStrings(reply.nextString()), reply.nextLong(), reply.nextLong()));
    }
    return blocks.toArray(BlockLocation[] ::new);
  }

  @Override
  public boolean mkdirs(Path path, FsPermission permission) throws IOException {
    Bridge.call("make_directory", resolve(path));
    return true;
  }

  @Override
  public boolean delete(Path path, boolean recursive) throws IOException {
    return Bridge.call("delete_path", resolve(path), recursive).nextBoolean();
  }

  @Override
  public boolean rename(Path source, Path target) throws IOException {
    return Bridge.call("rename_path", resolve(source), resolve(target)).nextBoolean();
  }

  private void setAttribute(Path path, String name, Object value) throws IOException {
    Bridge.call("set_attribute", resolve(path), name, value);
  }

  @Override
  public void setPermission(Path path, FsPermission permission) throws IOException {
    setAttribute(path, "mode", permission.toShort());
  }

  @Override
  public void setOwner(Path path, String owner, String group) throws IOException {
    if (owner != null) {
      setAttribute(path, "owner", owner);
    }
    if (group != null) {
      setAttribute(path, "group", group);
    }
  }

  @Override
  public void setTimes(Path path, long modifiedMs, long accessedMs) throws IOException {
    if (modifiedMs >= 0) {
      setAttribute(path, "modified_ms", modifiedMs);
    }
  }

  @Override
  public boolean setReplication(Path path, short replicaCount) throws IOException {
    setAttribute(path, "replication", replicaCount);
    return true;
  }

  @Override
  public FSDataInputStream open(Path path, int bufferSize) throws IOException {
    Bridge.Reply reply = Bridge.call("open_reader", resolve(path));
    return new FSDataInputStream(
        new StoreInputStream(reply.nextLong(), reply.nextLong(), statistics));
  }

  @Override
  public FSDataOutputStream create(Path path, FsPermission permission, boolean overwrite,
      int bufferSize, short replicaCount, long fileBlockSize, Progressable progress)
      throws IOException {
    return openWriter(path, overwrite ? "w" : "x", 0);
  }

  @Override
  public FSDataOutputStream createNonRecursive(Path path, FsPermission permission,
      EnumSet<CreateFlag> flags, int bufferSize, short replicaCount, long fileBlockSize,
      Progressable progress) throws IOException {
    getFileStatus(makeQualified(path).getParent()); // Throws if the parent directory is missing.
    return openWriter(path, flags.contains(CreateFlag.OVERWRITE) ? "w" : "x", 0);
  }

  @Override
  public FSDataOutputStream append(Path path, int bufferSize, Progressable progress)
      throws IOException {
    return openWriter(path, "a", getFileStatus(path).getLen());
  }

  private FSDataOutputStream openWriter(Path path, String mode, long position) throws IOException {
    long handle = Bridge.call("open_writer", resolve(path), mode).nextLong();
    statistics.incrementWriteOps(1);
    OutputStream unbuffered = new OutputStream() {
      @Override
      public void write(int value) throws IOException {
        write(new byte[] {(byte) value});
      }

      @Override
      public void write(byte[] data, int offset, int length) throws IOException {
        Bridge.call("write_bytes", handle, ByteBuffer.wrap(data, offset, length));
      }
    };
    OutputStream writer = new BufferedOutputStream(unbuffered, CHUNK_BYTES / 4) {
      private volatile boolean isClosed;

      @Override
      public void write(int value) throws IOException {
        requireOpen();
        super.write(value);
      }

      @Override
      public void write(byte[] data, int offset, int length) throws IOException {
        requireOpen();
        super.write(data, offset, length);
      }

      /** Without this check, the buffer would accept the data and never send it. */
      private void requireOpen() throws IOException {
        if (isClosed) {
          throw new IOException("Cannot write to " + path + ", because the stream or its "
              + "FileSystem is closed. FileSystem.get returns a shared object: do not close it.");
        }
      }

      @Override
      public void close() throws IOException {
        if (openWriters.remove(this)) {
          isClosed = true;
          flush();
          Bridge.call("close_file", handle);
        }
      }
    };
    openWriters.add(writer);
    return new FSDataOutputStream(writer, statistics, position);
  }

  /** Completes the files that the program left open, as HDFS does. A shutdown hook calls this. */
  @Override
  public void close() throws IOException {
    for (OutputStream writer : openWriters) {
      writer.close();
    }
    super.close();
  }
}
