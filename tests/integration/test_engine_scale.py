"""One reducer processes far more data than fits in `task_memory`."""

import contextlib
import threading

import psutil
import pytest
from helpers import write_job

from minimr.client import Cluster

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

CODE = """
import pyarrow as pa, pyarrow.compute as pc, numpy as np

def records(numbers):
    scrambled = numbers.to_numpy().astype("uint64") * np.uint64(0x9E3779B97F4A7C15)
    return pc.utf8_rpad(pa.array(scrambled).cast("string"), 99, "."), None

def one_key(i):
    yield "all", i

def total(key, values):
    yield key, sum(values)
"""


@contextlib.contextmanager
def measure_peak_memory(cluster):
    """Measure the largest resident memory of any task process."""
    peak, done = [0], threading.Event()
    workers = [cluster.launcher.find_process(name) for name in cluster.launcher.list_worker_names()]

    def sample_memory():
        while not done.wait(0.05):
            for process in (child for worker in workers for child in worker.children(True)):
                with contextlib.suppress(psutil.Error):
                    peak[0] = max(peak[0], process.memory_info().rss)

    (thread := threading.Thread(target=sample_memory)).start()
    try:
        yield peak
    finally:
        done.set()
        thread.join()


@pytest.mark.parametrize("count", [2_500_000, 25_000_000])
def test_sorting_stays_within_task_memory(tmp_path, count):
    with Cluster.embedded(2, slots=1, replication=1) as cluster:
        file = write_job(tmp_path, CODE, batch_mapper="job.py:records", reducers=0)
        cluster.submit(file, {"range": count}, "in", split_size=400_000).wait()
        with measure_peak_memory(cluster) as peak:
            status = cluster.submit({}, "in", "out").wait()
        print(f"\nSorted {count:,} records in {status.seconds} s and {peak[0] >> 20} MiB")
        last, lines = b"", 0
        with cluster.fs.open("out/part-r-00000") as part:
            for line in part:
                assert line > last
                last, lines = line, lines + 1
    assert lines == count and peak[0] < 512 << 20


@pytest.mark.parametrize("count", [5_000_000, 50_000_000])
def test_one_key_stays_within_task_memory(tmp_path, count):
    file = write_job(tmp_path, CODE, mapper="job.py:one_key", reducer="job.py:total")
    with Cluster.embedded(2, slots=1) as cluster, measure_peak_memory(cluster) as peak:
        job = cluster.submit(file, {"range": count})
        print(f"\nReduced {count:,} values in {job.wait().seconds} s and {peak[0] >> 20} MiB")
        assert job.read() == b"all\t%d\n" % (count * (count - 1) // 2)
    assert peak[0] < 512 << 20
