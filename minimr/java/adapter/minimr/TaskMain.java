package minimr;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.File;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.PrintStream;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.lang.reflect.Proxy;
import java.net.URI;
import java.net.URL;
import java.net.URLClassLoader;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Properties;
import java.util.regex.Pattern;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.mapred.AMFeedback;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapred.MapTask;
import org.apache.hadoop.mapred.ReduceTask;
import org.apache.hadoop.mapred.Task;
import org.apache.hadoop.mapred.TaskAttemptID;
import org.apache.hadoop.mapred.TaskStatus;
import org.apache.hadoop.mapred.TaskUmbilicalProtocol;
import org.apache.hadoop.mapreduce.Counters;
import org.apache.hadoop.mapreduce.split.JobSplit;
import org.apache.hadoop.mapreduce.split.SplitMetaInfoReader;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.util.RunJar;
import org.apache.hadoop.util.StringUtils;

/** A task JVM. It runs attempts of one job with Hadoop's own `MapTask` and `ReduceTask`. */
public final class TaskMain {
  /** Version 2 moves a task's files to their final names when the task commits. */
  static final String COMMITTER_ALGORITHM = "mapreduce.fileoutputcommitter.algorithm.version";
  private static final String COLLECTOR_CLASS = "mapreduce.job.map.output.collector.class";

  private static JobSplit.TaskSplitMetaInfo[] splits;
  private static volatile Counters counters;
  /** Released after a failure, so that an OutOfMemoryError can still be reported. */
  private static byte[] reservedMemory = new byte[4 << 20];

  private TaskMain() {}

  public static void main(String[] arguments) throws Exception {
    WarmUp.loadClasses();
    PrintStream processLog = System.err;
    while (true) {
      Bridge.Reply request = Bridge.call("take_attempt");
      Properties properties = (Properties) System.getProperties().clone();
      List<Object> result;
      try (PrintStream log =
               new PrintStream(new FileOutputStream(request.nextString(), true), true, UTF_8)) {
        System.setOut(log);
        System.setErr(log);
        result = runAttempt(request);
      } catch (Throwable error) {
        reportFailure(error);
        return;
      }
      System.setOut(processLog);
      System.setErr(processLog);
      System.setProperties(properties);
      Bridge.call("complete_attempt", result.toArray());
    }
  }

  private static void reportFailure(Throwable error) throws IOException {
    reservedMemory = null;
    StringWriter trace = new StringWriter();
    error.printStackTrace(new PrintWriter(trace));
    Bridge.call("fail_attempt", trace);
  }

  /** Returns the map output's file and index file, followed by the counters. */
  private static List<Object> runAttempt(Bridge.Reply request) throws Exception {
    System.setProperty("minimr.address", request.nextString());
    UserGroupInformation.setLoginUser(UserGroupInformation.createRemoteUser(request.nextString()));
    TaskAttemptID id = TaskAttemptID.forName(request.nextString());
    File jobDirectory = new File(request.nextString());
    JobConf job = new JobConf(toPath(new File(jobDirectory, "job.xml").getPath()));
    job.setStrings("mapreduce.cluster.local.dir", toPath(request.nextString()).toUri().getPath());
    job.setInt(COMMITTER_ALGORITHM, 2);
    job.set("mapreduce.job.reduce.shuffle.consumer.plugin.class", ShuffleReader.class.getName());
    // Not in mapred-site.xml, because Hadoop's local mode cannot read this collector's files.
    if (MapTask.MapOutputBuffer.class.getName().equals(job.get(COLLECTOR_CLASS))) {
      job.set(COLLECTOR_CLASS, SortingCollector.class.getName());
    }
    job.setJar(new File(System.getProperty("java.io.tmpdir"), "job.jar").getPath());
    // A new class loader for each attempt resets the static fields of the job's classes.
    try (URLClassLoader loader = new URLClassLoader(localizeResources(job))) {
      job.setClassLoader(loader);
      Thread.currentThread().setContextClassLoader(loader);
      Task task = createTask(id, job, jobDirectory);
      task.localizeConfiguration(job);
      task.setConf(job);
      FileSystem.get(job).setWorkingDirectory(job.getWorkingDirectory());
      FileSystem.clearStatistics();
      task.run(job,
          (TaskUmbilicalProtocol) Proxy.newProxyInstance(loader,
              new Class<?>[] {TaskUmbilicalProtocol.class},
              (proxy, method, arguments) -> dispatchCall(method.getName(), arguments)));
      List<Object> result = new ArrayList<>(List.of("", ""));
      if (task.isMapTask() && job.getNumReduceTasks() > 0) {
        result.set(0, FileSystem.getLocal(job).pathToFile(task.getMapOutputFile().getOutputFile()));
        result.set(
            1, FileSystem.getLocal(job).pathToFile(task.getMapOutputFile().getOutputIndexFile()));
      }
      FileSystem.closeAll();
      result.addAll(CounterNames.encodeCounters(counters));
      return result;
    }
  }

  private static Task createTask(TaskAttemptID id, JobConf job, File jobDirectory)
      throws IOException {
    Path directory = toPath(jobDirectory.getPath());
    String jobFile = new Path(directory, "job.xml").toString();
    int index = id.getTaskID().getId();
    if (id.getTaskType() == org.apache.hadoop.mapreduce.TaskType.REDUCE) {
      return new ReduceTask(jobFile, id, index, job.getNumMapTasks(), 1);
    }
    if (splits == null) {
      splits = SplitMetaInfoReader.readSplitMetaInfo(
          id.getJobID(), FileSystem.getLocal(job), job, directory);
    }
    return new MapTask(jobFile, id, index, splits[index].getSplitIndex(), 1);
  }

  /** Points the job at its cache files in the working directory, and returns its class path. */
  private static URL[] localizeResources(JobConf job) throws IOException {
    File unpacked = new File(System.getProperty("java.io.tmpdir"), "job-jar");
    if (unpacked.mkdirs()) {
      RunJar.unJar(new File(job.getJar()), unpacked, Pattern.compile("(classes|lib)/.*"));
    }
    List<File> classPath =
        new ArrayList<>(List.of(new File(job.getJar()), new File(unpacked, "classes")));
    File[] libraries = new File(unpacked, "lib").listFiles();
    if (libraries != null) {
      Arrays.stream(libraries).sorted().forEach(classPath::add);
    }
    for (String type : List.of("files", "archives")) {
      List<String> localPaths = new ArrayList<>();
      for (URI uri :
          StringUtils.stringToURI(job.getTrimmedStrings("mapreduce.job.cache." + type))) {
        File link = new File(getLinkName(uri)).getAbsoluteFile();
        localPaths.add(toPath(link.getPath()).toUri().getPath());
        if (job.getStringCollection("mapreduce.job.classpath." + type)
                .stream()
                .anyMatch(entry -> new Path(entry).toUri().getPath().equals(uri.getPath()))) {
          classPath.add(link);
        }
      }
      if (!localPaths.isEmpty()) {
        job.setStrings("mapreduce.job.cache.local." + type, localPaths.toArray(String[] ::new));
      }
    }
    classPath.add(new File("").getAbsoluteFile());
    URL[] urls = new URL[classPath.size()];
    for (int index = 0; index < urls.length; index++) {
      urls[index] = classPath.get(index).toURI().toURL();
    }
    return urls;
  }

  /** Handles the calls that a Hadoop task makes to its application master. */
  private static Object dispatchCall(String method, Object[] arguments) throws IOException {
    switch (method) {
      case "statusUpdate" -> {
        if (arguments[1] instanceof TaskStatus status) { // Null is a ping, without progress.
          counters = new Counters(status.getCounters());
          Bridge.call("report_progress", status.getProgress());
        }
        AMFeedback feedback = new AMFeedback();
        feedback.setTaskFound(true);
        return feedback;
      }
      case "canCommit" -> {
        return true; // The files go to a private directory. The master commits one attempt.
      }
      case "fatalError", "fsError", "shuffleError" -> Bridge.call("fail_attempt", arguments[1]);
      default -> {
      }
    }
    return null;
  }

  static String getLinkName(URI cacheFile) {
    return cacheFile.getFragment() != null ? cacheFile.getFragment()
                                           : new Path(cacheFile).getName();
  }

  static Path toPath(String localPath) {
    return new Path(new File(localPath).toURI());
  }
}
