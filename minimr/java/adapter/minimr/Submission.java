package minimr;

import java.io.IOException;
import java.net.URI;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.IntStream;
import org.apache.hadoop.fs.FSDataInputStream;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.io.serializer.Deserializer;
import org.apache.hadoop.io.serializer.SerializationFactory;
import org.apache.hadoop.mapred.FileOutputFormat;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapred.JobContextImpl;
import org.apache.hadoop.mapreduce.JobID;
import org.apache.hadoop.mapreduce.JobStatus;
import org.apache.hadoop.mapreduce.OutputCommitter;
import org.apache.hadoop.mapreduce.TaskAttemptID;
import org.apache.hadoop.mapreduce.TaskID;
import org.apache.hadoop.mapreduce.TaskType;
import org.apache.hadoop.mapreduce.lib.output.FileOutputCommitter;
import org.apache.hadoop.mapreduce.split.JobSplit;
import org.apache.hadoop.mapreduce.split.SplitMetaInfoReader;
import org.apache.hadoop.mapreduce.task.TaskAttemptContextImpl;
import org.apache.hadoop.util.ReflectionUtils;

/** Describes a job that Hadoop has staged on the local disk to Python, which submits it. */
final class Submission {
  private static final int DEFAULT_MAX_ATTEMPTS = 4;

  private final JobID id;
  private final Path directory;
  private final JobConf configuration;
  private final JobContextImpl context;
  /** The job's committer, or null if the master's commit is all that the job needs. */
  private OutputCommitter committer;

  Submission(JobID id, String stagingDirectory, ClassLoader loader) throws IOException {
    this.id = id;
    directory = new Path(stagingDirectory);
    configuration = new JobConf(new Path(directory, "job.xml"));
    configuration.setClassLoader(loader);
    configuration.setInt(TaskMain.COMMITTER_ALGORITHM, 2);
    context = new JobContextImpl(configuration, id);
  }

  /** Returns the id that the master assigns. */
  String submit() throws IOException, InterruptedException {
    Path output = FileOutputFormat.getOutputPath(configuration);
    String outputUri = output == null ? "" : qualifyPath(output);
    List<Object> fields = new ArrayList<>(List.of(toLocalPath(directory),
        configuration.getJar() == null ? "" : toLocalPath(new Path(configuration.getJar())),
        configuration.getJobName(), outputUri, configuration.getNumReduceTasks(),
        configuration.getLong("mapreduce.task.timeout", 0), getMaxAttempts(),
        configuration.getMapSpeculativeExecution()
            && configuration.getReduceSpeculativeExecution()));
    try {
      addCacheEntries(fields, "file", context.getCacheFiles());
      addCacheEntries(fields, "archive", context.getCacheArchives());
      addSplits(fields);
      committer = createCommitter();
    } catch (ClassNotFoundException error) {
      throw new IOException(error);
    }
    boolean isStandard =
        committer.getClass().getName().matches("org\\.apache\\.hadoop\\..*\\.FileOutputCommitter");
    if (isStandard && outputUri.startsWith("hdfs:")) {
      committer = null;
    } else {
      committer.setupJob(context);
    }
    return Bridge.call("submit_job", fields.toArray()).nextString();
  }

  /** minimr has one limit for both task types. A limit that the driver has changed wins. */
  private int getMaxAttempts() {
    return IntStream.of(configuration.getMaxMapAttempts(), configuration.getMaxReduceAttempts())
        .filter(limit -> limit != DEFAULT_MAX_ATTEMPTS)
        .max()
        .orElse(DEFAULT_MAX_ATTEMPTS);
  }

  void finish(JobStatus.State state) throws IOException {
    Path output = FileOutputFormat.getOutputPath(configuration);
    if (state == JobStatus.State.SUCCEEDED && output != null
        && !configuration.getBoolean(FileOutputCommitter.SUCCESSFUL_JOB_OUTPUT_DIR_MARKER, true)) {
      // The master's commit always writes the marker.
      Path marker = new Path(output, FileOutputCommitter.SUCCEEDED_FILE_NAME);
      marker.getFileSystem(configuration).delete(marker, false);
    }
    if (committer != null && state == JobStatus.State.SUCCEEDED) {
      committer.commitJob(context);
    } else if (committer != null) {
      committer.abortJob(context, state);
    }
  }

  private OutputCommitter createCommitter()
      throws IOException, InterruptedException, ClassNotFoundException {
    if (!(configuration.getNumReduceTasks() == 0 ? configuration.getUseNewMapper()
                                                 : configuration.getUseNewReducer())) {
      return configuration.getOutputCommitter();
    }
    TaskAttemptID attempt = new TaskAttemptID(new TaskID(id, TaskType.MAP, 0), 0);
    return ReflectionUtils.newInstance(context.getOutputFormatClass(), configuration)
        .getOutputCommitter(new TaskAttemptContextImpl(configuration, attempt));
  }

  private String toLocalPath(Path path) throws IOException {
    return FileSystem.getLocal(configuration).pathToFile(path).getPath();
  }

  /** Returns `hdfs:` and a store path, or a local path. */
  private String qualifyPath(Path path) throws IOException {
    URI uri = path.getFileSystem(configuration).makeQualified(path).toUri();
    return uri.getScheme().equals("hdfs") ? "hdfs://" + uri.getPath() : toLocalPath(path);
  }

  private void addCacheEntries(List<Object> fields, String type, URI[] uris) throws IOException {
    for (URI uri : uris == null ? new URI[0] : uris) {
      fields.addAll(List.of(type,
          qualifyPath(new Path(uri.getScheme(), uri.getAuthority(), uri.getPath())) + "#"
              + TaskMain.getLinkName(uri)));
    }
  }

  /** Adds the text of each split, from which Python takes the byte ranges for data locality. */
  private void addSplits(List<Object> fields) throws IOException, ClassNotFoundException {
    FileSystem disk = FileSystem.getLocal(configuration);
    SerializationFactory serializations = new SerializationFactory(configuration);
    try (FSDataInputStream input = disk.open(new Path(directory, "job.split"))) {
      for (JobSplit.TaskSplitMetaInfo split :
          SplitMetaInfoReader.readSplitMetaInfo(id, disk, configuration, directory)) {
        input.seek(split.getStartOffset());
        Deserializer<?> deserializer =
            serializations.getDeserializer(configuration.getClassByName(Text.readString(input)));
        deserializer.open(input);
        fields.addAll(List.of("split", String.valueOf(deserializer.deserialize(null))));
      }
    }
  }
}
