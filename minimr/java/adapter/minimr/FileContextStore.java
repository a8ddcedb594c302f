package minimr;

import java.io.IOException;
import java.net.URI;
import java.net.URISyntaxException;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.DelegateToFileSystem;
import org.apache.hadoop.fs.Path;

/** The store for the `FileContext` API, which would otherwise connect to a NameNode. */
public final class FileContextStore extends DelegateToFileSystem {
  public FileContextStore(URI uri, Configuration configuration)
      throws IOException, URISyntaxException {
    super(uri, new StoreFileSystem(), configuration, "hdfs", false);
  }

  /** Accepts any authority. StoreFileSystem checks the scheme. */
  @Override
  public void checkPath(Path path) {}
}
