package minimr;

import java.io.IOException;
import java.lang.reflect.Proxy;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.mapred.TIPStatus;
import org.apache.hadoop.mapred.TaskID;
import org.apache.hadoop.mapreduce.Cluster;
import org.apache.hadoop.mapreduce.ClusterMetrics;
import org.apache.hadoop.mapreduce.JobID;
import org.apache.hadoop.mapreduce.JobPriority;
import org.apache.hadoop.mapreduce.JobStatus;
import org.apache.hadoop.mapreduce.TaskCompletionEvent;
import org.apache.hadoop.mapreduce.TaskReport;
import org.apache.hadoop.mapreduce.TaskTrackerInfo;
import org.apache.hadoop.mapreduce.TaskType;
import org.apache.hadoop.mapreduce.protocol.ClientProtocol;
import org.apache.hadoop.mapreduce.protocol.ClientProtocolProvider;
import org.apache.hadoop.security.authorize.AccessControlList;
import org.apache.hadoop.util.ReflectionUtils;

/** Connects a driver's `Job` objects to the master, in place of YARN. */
public final class ClusterProvider extends ClientProtocolProvider {
  private static final AtomicInteger PROVISIONAL_IDS = new AtomicInteger();
  private static final Map<String, Submission> UNFINISHED_JOBS = new ConcurrentHashMap<>();

  @Override
  public ClientProtocol create(Configuration configuration) {
    if ("local".equals(configuration.get("mapreduce.framework.name"))) {
      return null;
    }
    return (ClientProtocol) Proxy.newProxyInstance(ClientProtocol.class.getClassLoader(),
        new Class<?>[] {ClientProtocol.class},
        (proxy, method, arguments) -> dispatchCall(method.getName(), arguments, configuration));
  }

  @Override
  public ClientProtocol create(InetSocketAddress address, Configuration configuration) {
    return create(configuration);
  }

  @Override
  public void close(ClientProtocol client) {}

  private static Object dispatchCall(String method, Object[] arguments, Configuration configuration)
      throws IOException, InterruptedException {
    return switch (method) {
      case "getSystemDir", "getStagingAreaDir" -> createStagingPath();
      case "getNewJobID" ->
        new org.apache.hadoop.mapred.JobID("new", PROVISIONAL_IDS.incrementAndGet());
      case "getQueueAdmins" -> new AccessControlList("*");
      case "submitJob" -> submitJob((JobID) arguments[0], (String) arguments[1], configuration);
      case "getJobStatus" -> getJobStatus((JobID) arguments[0], true);
      case "getJobCounters" ->
        CounterNames.decodeCounters(Bridge.call("get_counters", arguments[0]));
      case "killJob" -> Bridge.call("kill_job", arguments[0]);
      case "setJobPriority" -> null;
      case "getTaskReports" -> getTaskReports((JobID) arguments[0], (TaskType) arguments[1]);
      // Python prints failed attempts, as it does for every job.
      case "getTaskCompletionEvents" -> TaskCompletionEvent.EMPTY_ARRAY;
      case "getTaskDiagnostics" -> new String[0];
      case "getClusterMetrics" -> getClusterMetrics();
      case "getActiveTrackers", "getBlacklistedTrackers" -> new TaskTrackerInfo[0];
      case "getJobTrackerStatus" -> Cluster.JobTrackerStatus.RUNNING;
      case "getTaskTrackerExpiryInterval" -> 0L;
      case "getFilesystemName" -> configuration.get("fs.defaultFS");
      default ->
        throw new UnsupportedOperationException(
            "minimr does not implement ClientProtocol." + method);
    };
  }

  /** Returns a local path that does not exist yet, so that Hadoop checks no owner or mode. */
  private static String createStagingPath() throws IOException {
    return new org.apache.hadoop.fs
        .Path(Files.createTempDirectory("job").resolve("staging").toUri())
        .toString();
  }

  private static JobStatus submitJob(JobID id, String directory, Configuration configuration)
      throws IOException, InterruptedException {
    Submission submission = new Submission(id, directory, configuration.getClassLoader());
    // The master assigns the id only now. The driver's `Job` holds `id`, so it is updated in place.
    ReflectionUtils.copy(configuration, JobID.forName(submission.submit()), id);
    UNFINISHED_JOBS.put(id.toString(), submission);
    return getJobStatus(id, false);
  }

  private static JobStatus getJobStatus(JobID id, boolean waitForEnd) throws IOException {
    Bridge.Reply reply = Bridge.call("get_job_status", id, waitForEnd);
    JobStatus.State state = JobStatus.State.valueOf(reply.nextString());
    Submission ended =
        state == JobStatus.State.RUNNING ? null : UNFINISHED_JOBS.remove(id.toString());
    if (ended != null) {
      ended.finish(state);
    }
    return new JobStatus(id, 1, Float.parseFloat(reply.nextString()),
        Float.parseFloat(reply.nextString()), 1, state, JobPriority.NORMAL, reply.nextString(),
        reply.nextString(), "", "minimr job status " + id) {
      {
        setStartTime(reply.nextLong());
        setFinishTime(reply.nextLong());
        setFailureInfo(reply.nextString());
      }
    };
  }

  private static TaskReport[] getTaskReports(JobID id, TaskType type) throws IOException {
    List<TaskReport> reports = new ArrayList<>();
    for (Bridge.Reply reply = Bridge.call("list_finished_tasks", id, type); reply.hasNext();) {
      reports.add(new TaskReport(new TaskID(id, type, reply.nextInt()), 1, "SUCCEEDED",
          new String[0], TIPStatus.COMPLETE, reply.nextLong(), reply.nextLong(),
          new org.apache.hadoop.mapreduce.Counters()));
    }
    return reports.toArray(TaskReport[] ::new);
  }

  private static ClusterMetrics getClusterMetrics() throws IOException {
    Bridge.Reply reply = Bridge.call("get_capacity");
    int slotCount = reply.nextInt();
    return new ClusterMetrics(0, 0, 0, 0, 0, 0, slotCount, slotCount, 0, reply.nextInt(), 0, 0);
  }
}
