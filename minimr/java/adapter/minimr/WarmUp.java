package minimr;

import java.io.File;
import java.io.IOException;
import java.net.InetAddress;
import java.net.Proxy;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.file.Files;
import java.util.List;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapreduce.Counters;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormat;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;
import org.apache.hadoop.util.GenericOptionsParser;
import org.apache.hadoop.util.RunJar;

/**
 * Loads the Hadoop classes that every job uses. An idle task JVM does this while it waits, and a
 * run of `main` records the classes in a class data sharing archive.
 */
public final class WarmUp {
  private WarmUp() {}

  static void loadClasses() throws IOException {
    JobConf configuration = new JobConf();
    configuration.set("fs.defaultFS", "file:///"); // The store is not available yet.
    FileSystem.getLocal(configuration);
    Job.getInstance(configuration);
    CounterNames.encodeCounters(new Counters());
    FileSystem.closeAll();
  }

  /** Runs an identity job in Hadoop's local mode, in the working directory. */
  public static void main(String[] arguments) throws Exception {
    System.setProperty("minimr.address", "unused"); // Hadoop's shuffle parses `fs.defaultFS`.
    loadClasses();
    for (Class<?> type : List.of(Bridge.class, ClusterProvider.class, RunJar.class,
             SegmentMerger.class, ShuffleReader.class, SortBuffer.class, SortingCollector.class,
             StoreInputStream.class, Submission.class)) {
      type.getDeclaredMethods(); // Links the class, which the archive requires.
    }
    try (ServerSocket server = new ServerSocket(0, 1, InetAddress.getLoopbackAddress());
        Socket socket = new Socket(Proxy.NO_PROXY)) {
      socket.connect(server.getLocalSocketAddress());
    }
    JobConf configuration = new JobConf();
    configuration.set("fs.defaultFS", "file:///");
    configuration.set("mapreduce.framework.name", "local");
    configuration.setInt("mapreduce.task.io.sort.mb", 1);
    configuration.set(
        "mapreduce.jobtracker.staging.root.dir", TaskMain.toPath("staging").toString());
    Files.writeString(new File("input").toPath(), "line");
    Job job =
        Job.getInstance(new GenericOptionsParser(configuration, arguments).getConfiguration());
    FileInputFormat.addInputPath(job, new Path("input"));
    FileOutputFormat.setOutputPath(job, new Path("output"));
    job.waitForCompletion(true);
  }
}
