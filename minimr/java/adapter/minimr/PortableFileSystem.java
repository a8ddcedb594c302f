package minimr;

import java.io.File;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.util.Arrays;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.LocalFileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RawLocalFileSystem;
import org.apache.hadoop.fs.permission.FsPermission;

/**
 * The local file system without owners and modes, for which Hadoop would run `chmod`, `ls` or
 * winutils. It writes no `.crc` files.
 */
public final class PortableFileSystem extends LocalFileSystem {
  public PortableFileSystem() {
    super(new Raw());
    setWriteChecksum(false);
  }

  private static final class Raw extends RawLocalFileSystem {
    @Override
    public void setPermission(Path path, FsPermission permission) {}

    @Override
    public FileStatus getFileStatus(Path path) throws IOException {
      File file = pathToFile(path);
      if (!file.exists()) {
        throw new FileNotFoundException("File " + path + " does not exist");
      }
      String user = System.getProperty("user.name");
      return new FileStatus(file.length(), file.isDirectory(), 1, getDefaultBlockSize(path),
          file.lastModified(), 0, null, user, user, makeQualified(path));
    }

    @Override
    public FileStatus[] listStatus(Path path) throws IOException {
      File directory = pathToFile(path);
      String[] names = directory.list();
      if (names == null) {
        return directory.isDirectory() ? super.listStatus(path)
                                       : new FileStatus[] {getFileStatus(path)};
      }
      Arrays.sort(names);
      FileStatus[] statuses = new FileStatus[names.length];
      for (int index = 0; index < names.length; index++) {
        statuses[index] = getFileStatus(new Path(path, new Path(null, null, names[index])));
      }
      return statuses;
    }
  }
}
