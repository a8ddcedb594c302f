import java.util.List;
import org.apache.hadoop.mapreduce.lib.jobcontrol.ControlledJob;
import org.apache.hadoop.mapreduce.lib.jobcontrol.JobControl;

/** JobControl submits a job once its dependency has succeeded. */
public class JobGraph {
  public static void main(String[] arguments) throws Exception {
    ControlledJob first =
        new ControlledJob(Jobs.createWordCount("input/text", "JobGraph/first"), null);
    ControlledJob second = new ControlledJob(
        Jobs.createWordCount("output/JobGraph/first", "JobGraph/second"), List.of(first));
    JobControl control = new JobControl("graph");
    control.addJobCollection(List.of(first, second));
    Thread thread = new Thread(control);
    thread.start();
    while (!control.allFinished()) {
      thread.join(200);
    }
    control.stop();
    System.out.println(first.getJobState() + " " + second.getJobState());
  }
}
