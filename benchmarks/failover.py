"""Times failovers and metadata replication: `uv run benchmarks/failover.py`."""

import contextlib
import functools
import shutil
import statistics
import time
from pathlib import Path

import click
import others
import psutil
from classroom import MAPPER, TEXT, measure_seconds
from timing import MINIMR

from minimr.client import Cluster
from minimr.metadata.database import FILE_NAME, Database
from minimr.stubs.metadata_pb2 import WriteBatch
from minimr.stubs.records_pb2 import ClusterRecord, InodeRecord
from minimr.stubs.store_pb2 import Empty

FILE_COUNT = 100_000


def count_synced_followers(cluster):
    status = cluster.connection.call_unary(cluster.connection.cluster.Status, Empty())
    return sum(follower.is_in_sync for follower in status.followers)


def wait_for_followers(cluster):
    while count_synced_followers(cluster) < 2:
        time.sleep(0.05)


def measure_failover(repeat):
    """Print the seconds from the leader's death or freeze to the end of the next write."""
    with Cluster.embedded(2, lambda message: None, masters=3, replication=2) as cluster:
        for name, stop_process in (
            ("death", psutil.Process.kill),
            ("freeze", psutil.Process.suspend),
        ):
            times = []
            for _ in range(repeat):
                wait_for_followers(cluster)
                stop_process(psutil.Process(cluster.status().master.pid))
                times.append(measure_seconds(lambda: cluster.fs.write_bytes("file", b"data")))
                cluster.heal()
            median = statistics.median(times)
            print(f"A write after the leader's {name}: {median:.2f} s, at most {max(times):.2f} s")


def measure_overhead(repeat):
    """Print the time of small commands with each kind of replication, in turns."""
    variants = {"no replicas": {"metadata_replicas": 0}, "default": {}, "3 masters": {"masters": 3}}
    with contextlib.ExitStack() as stack:
        clusters = [stack.enter_context(Cluster.embedded(3, **each)) for each in variants.values()]
        directory = Path(clusters[0].config.data_dir, "job")
        directory.mkdir()
        (directory / "in").write_bytes(TEXT)
        (directory / "job.py").write_text(MAPPER)
        (directory / "job.yaml").write_text("input: in\nmapper: job.py:mapper\nreducer: sum\n")

        def run_command(cluster, *arguments):
            others.run_command(MINIMR, "--cluster", cluster.launcher.cluster_file, *arguments)

        for name, action in {
            "minimr fs -put": lambda cluster: run_command(
                cluster, "fs", "-put", "-f", directory / "in"
            ),
            "minimr submit": lambda cluster: run_command(cluster, "submit", directory),
            "fs.write_bytes": lambda cluster: cluster.fs.write_bytes("in", TEXT),
            "Cluster.submit": lambda cluster: cluster.submit(directory).wait(),
        }.items():
            rounds = [
                [measure_seconds(functools.partial(action, c)) for c in clusters]
                for _ in range(repeat)
            ]
            medians = list(map(statistics.median, zip(*rounds, strict=True)))
            cells = (
                f"{v} {s:.3f} s ({s / medians[0] - 1:+.0%})"
                for v, s in zip(variants, medians, strict=True)
            )
            print(f"{name}: {', '.join(cells)}")


def add_empty_files(database_file):
    """Write the rows directly, because creating the files one by one would take minutes."""
    with contextlib.closing(Database(database_file)) as database:
        cluster = ClusterRecord.FromString(dict(database.read_rows("cluster"))[""])
        batch = WriteBatch(position=database.read_identity()[1])
        for index in range(FILE_COUNT):
            cluster.last_inode += 1
            record = InodeRecord(
                id=cluster.last_inode,
                parent=1,
                name=f"file-{index}",
                owner="ann",
                group="supergroup",
                mode=0o644,
                replication=3,
                block_size=1 << 25,
                modified_ms=1 << 40,
            )
            batch.writes.add(table="inodes", key=str(record.id), record=record.SerializeToString())
        batch.writes.add(table="cluster", record=cluster.SerializeToString())
        database.apply_batches([batch])


def measure_catch_up():
    """Print how long an empty follower takes to catch up, and the slowest change meanwhile."""
    with Cluster.embedded(2, lambda message: None) as cluster:
        launcher = cluster.launcher
        launcher.stop_daemons(["master", "worker-1", "worker-2"])
        add_empty_files(launcher.get_directory("master") / FILE_NAME)
        for name in ("worker-1", "worker-2"):
            shutil.rmtree(launcher.get_directory(name) / "metadata", ignore_errors=True)
        launcher.start_cluster()
        wait_for_followers(cluster)
        launcher.stop_daemons(["worker-2"])
        shutil.rmtree(launcher.get_directory("worker-2") / "metadata")
        cluster.fs.mkdir("/first")
        launcher.restart_daemon("worker-2")
        start_time, times = time.perf_counter(), []
        while not times or count_synced_followers(cluster) < 2:
            times.append(measure_seconds(lambda: cluster.fs.mkdir(f"/new-{len(times)}")))
        seconds = time.perf_counter() - start_time
        print(
            f"A follower caught up on {FILE_COUNT:,} files in {seconds:.2f} s. "
            f"The slowest of {len(times)} changes meanwhile took {max(times):.3f} s."
        )


@click.command()
@click.option(
    "--repeat", default=5, help="Failovers of each kind. Small commands run 4 times as often."
)
def main(repeat):
    measure_failover(repeat)
    measure_overhead(4 * repeat + 1)
    measure_catch_up()


if __name__ == "__main__":
    main()
