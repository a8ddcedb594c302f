import java.io.FileNotFoundException;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.TreeSet;
import java.util.concurrent.Callable;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FSDataInputStream;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FileContext;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.FileUtil;
import org.apache.hadoop.fs.LocatedFileStatus;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RemoteIterator;
import org.apache.hadoop.fs.permission.FsPermission;

/** Uses only the FileSystem API. */
public class FileOperations {
  private static void printResult(String label, Callable<Object> operation) {
    try {
      System.out.println(label + ": " + operation.call());
    } catch (Exception error) {
      System.out.println(label + ": "
          + (error instanceof FileNotFoundException ? "not found"
                  : error instanceof IOException    ? "I/O error"
                                                    : error));
    }
  }

  public static void main(String[] arguments) throws Exception {
    Configuration configuration = new Configuration();
    FileSystem fs = FileSystem.get(configuration);
    Path root = new Path("output/FileOperations");
    Path file = new Path(root, "a b/file");
    try (FSDataOutputStream output = fs.create(file)) {
      output.writeUTF("first");
      output.hflush();
      output.writeLong(42);
    }
    try (FSDataInputStream input = fs.open(file)) {
      input.seek(7);
      System.out.println(input.readLong() + " " + input.read() + " " + input.getPos());
      byte[] bytes = new byte[5];
      input.readFully(2, bytes);
      System.out.println(new String(bytes));
    }
    printResult("create existing", () -> fs.create(file, false));
    printResult("create below file", () -> fs.create(new Path(file, "child")));
    printResult("open missing", () -> fs.open(new Path("missing")));
    printResult("list missing", () -> fs.listStatus(new Path("missing")));
    printResult("delete missing", () -> fs.delete(new Path("missing"), true));
    printResult("delete non-empty", () -> fs.delete(root, false));
    printResult("mkdirs existing", () -> fs.mkdirs(root));
    printResult("copy",
        ()
            -> FileUtil.copy(
                fs, new Path("input/text"), fs, new Path(root, "copy"), false, configuration));
    printResult("rename into directory", () -> fs.rename(file, new Path(root, "copy")));
    printResult("glob", () -> fs.globStatus(new Path(root, "*/{a,b}.t?t")).length);
    printResult("file count", () -> fs.getContentSummary(new Path("input/weather")).getFileCount());
    printResult(
        "blocks", () -> fs.getFileBlockLocations(new Path("input/text/a.txt"), 0, 1).length);
    printResult("non-recursive create", () -> {
      fs.createNonRecursive(new Path(root, "direct"), false, 4096, (short) 1, 1 << 20, null)
          .close();
      return true;
    });
    printResult("builder", () -> {
      fs.createFile(new Path(root, "built")).build().close();
      return true;
    });
    printResult("FileContext",
        ()
            -> FileContext.getFileContext(configuration)
                .getFileStatus(new Path("input/text/a.txt"))
                .getLen());
    fs.copyFromLocalFile(new Path("local.txt"), new Path(root, "uploaded"));
    fs.copyToLocalFile(new Path(root, "uploaded"), new Path("downloaded.txt"));
    System.out.println(Files.readString(Paths.get("downloaded.txt")));
    fs.setPermission(new Path(root, "uploaded"), new FsPermission("640"));
    System.out.println(fs.getFileStatus(new Path(root, "uploaded")).getPermission());
    TreeSet<String> names = new TreeSet<>();
    for (RemoteIterator<LocatedFileStatus> files = fs.listFiles(root, true); files.hasNext();) {
      names.add(files.next().getPath().getName());
    }
    System.out.println(names);
  }
}
