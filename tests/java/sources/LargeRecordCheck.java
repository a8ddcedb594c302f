package minimr;

import org.apache.hadoop.io.BytesWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapred.JobConf;

/** Buffers and sorts one value of `arguments[0]` MiB. */
public final class LargeRecordCheck {
  public static void main(String[] arguments) throws Exception {
    JobConf job = new JobConf(false);
    job.setMapOutputKeyClass(Text.class);
    BytesWritable value = new BytesWritable(new byte[Integer.parseInt(arguments[0]) << 20]);
    SortBuffer buffer = SortBuffer.getInstance(job);
    buffer.addPair(new Text("key"), value, 0);
    System.out.println(buffer.takeSortedRecords(1).data().length + " " + value.getLength());
  }
}
