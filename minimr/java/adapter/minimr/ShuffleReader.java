package minimr;

import java.io.IOException;
import java.io.InputStream;
import java.util.ArrayList;
import java.util.List;
import org.apache.hadoop.fs.FSDataInputStream;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.LocalFileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.IOUtils;
import org.apache.hadoop.mapred.IFileInputStream;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapred.Merger;
import org.apache.hadoop.mapred.RawKeyValueIterator;
import org.apache.hadoop.mapred.ShuffleConsumerPlugin;
import org.apache.hadoop.mapreduce.TaskType;

/** Merges the sorted map output segments that Python has fetched into one local file. */
public final class ShuffleReader<K, V> implements ShuffleConsumerPlugin<K, V> {
  private final List<InputStream> inputs = new ArrayList<>();
  private Context<K, V> context;

  @Override
  public void init(Context<K, V> context) {
    this.context = context;
  }

  @Override
  @SuppressWarnings("unchecked")
  public RawKeyValueIterator run() throws IOException {
    JobConf job = context.getJobConf();
    FileSystem disk = ((LocalFileSystem) context.getLocalFS()).getRaw();
    Bridge.Reply reply = Bridge.call("get_segments");
    Path file = TaskMain.toPath(reply.nextString());
    int mapCount = reply.nextInt();
    List<Long> offsets = new ArrayList<>(List.of(0L)); // Of each segment, and of the file's end.
    while (reply.hasNext()) {
      offsets.add(reply.nextLong());
    }
    int segmentCount = offsets.size() - 1;
    context.getReduceShuffleBytes().increment(offsets.get(segmentCount));
    context.getShuffledMapsCounter().increment(mapCount);
    context.getMergedMapOutputsCounter().increment(mapCount);
    context.getCopyPhase().complete();
    // `SegmentMerger` needs a file descriptor and 64 KiB for each segment.
    long maxSegmentCount = Math.min(Runtime.getRuntime().maxMemory() >> 19, 1000);
    if (segmentCount <= maxSegmentCount && SortBuffer.isJobSupported(job)) {
      for (int index = 0; index < segmentCount; index++) {
        FSDataInputStream input = disk.open(file, 1024);
        input.seek(offsets.get(index));
        inputs.add(new IFileInputStream(input, offsets.get(index + 1) - input.getPos(), job));
      }
      return new SegmentMerger(inputs, offsets.get(segmentCount), job.getOutputKeyComparator(),
          context.getSpilledRecordsCounter());
    }
    List<Merger.Segment<K, V>> segments = new ArrayList<>();
    for (int index = 0; index < segmentCount; index++) {
      long offset = offsets.get(index);
      segments.add(new Merger.Segment<>(
          job, disk, file, offset, offsets.get(index + 1) - offset, context.getCodec(), true));
    }
    // With `sortSegments` false, the order of equal keys depends on the map order alone.
    return Merger.merge(job, disk, (Class<K>) job.getMapOutputKeyClass(),
        (Class<V>) job.getMapOutputValueClass(), context.getCodec(), segments,
        Math.max(job.getInt("mapreduce.task.io.sort.factor", 0), 100), new Path("merge"),
        job.getOutputKeyComparator(), context.getReporter(), false,
        context.getSpilledRecordsCounter(), null, context.getMergePhase(), TaskType.REDUCE);
  }

  @Override
  public void close() {
    inputs.forEach(IOUtils::closeStream);
  }
}
