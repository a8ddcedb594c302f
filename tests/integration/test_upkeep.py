"""`admin balance`, `admin forget` and re-imaged workers, with real processes."""

import functools
import json
import statistics
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import get_replica_counts, list_block_files, run_minimr, wait_until

from minimr.client import Cluster

pytestmark = pytest.mark.slow

WORDS = [f"word{number % 97}" for number in range(150_000)]
TEXT = "".join(f"{word}\n" for word in WORDS).encode()  # About 1 MB.
SETTINGS = {"block_size": "8KiB", "slots": 1, "worker_timeout": 60}


def add_worker(cluster, name):
    cluster.launcher.start_daemon(name)
    cluster.launcher.wait_until_live([name])


def make_command(cluster):
    return functools.partial(run_minimr, env={"MINIMR_CLUSTER": str(cluster.launcher.cluster_file)})


def get_states(cluster):
    return [(worker.name, worker.state) for worker in cluster.status().workers]


def assert_disks_are_even(cluster, worker_count):
    """Compare the block files, once the last deletions have reached the disks."""
    blocks = [block for file in cluster.fs.get_block_status("/") for block in file.blocks]
    replica_count = len(blocks) * cluster.settings.replication

    def list_settled_files():
        return len(paths := list_block_files(cluster)) == replica_count and paths

    sizes = Counter()
    for path in wait_until(list_settled_files):
        sizes[path.parent] += path.stat().st_size
    mean = statistics.mean(sizes.values())
    assert len(sizes) == worker_count
    assert all(abs(size - mean) <= mean / 10 for size in sizes.values()), sizes


@pytest.mark.parametrize("replication", [1, 2])
def test_new_worker_reaches_its_share_while_jobs_run(replication):
    job = {"input": "words", "mapper": lambda line: [(line, 1)], "reducer": "sum"}
    with Cluster.embedded(2, replication=replication, **SETTINGS) as cluster:
        cluster.fs.write_bytes("words", TEXT)
        add_worker(cluster, "worker-3")
        running_job, replica_counts = cluster.submit(job | {"split_size": "128KiB"}), set()

        def record_replica_counts(status):
            replica_counts.update(get_replica_counts(cluster, "words"))

        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(cluster.admin.balance, "256KiB", 5, record_replica_counts)
            while True:
                running_job.wait()
                assert dict(running_job.iter_pairs()) == Counter(WORDS)
                running_job.release()
                if future.done():
                    break
                running_job = cluster.submit(job | {"split_size": "128KiB"})
        assert future.result().is_even and future.result().moved_blocks > 20
        assert min(replica_counts) == replication
        assert_disks_are_even(cluster, worker_count=3)
        assert [entry.action for entry in cluster.admin.read_audit_log()].count("balance") == 1


def test_balance_survives_an_interrupt_a_worker_restart_and_a_failover():
    with Cluster.embedded(2, masters=3, replication=2, **SETTINGS) as cluster:
        cluster.fs.write_bytes("words", TEXT)
        add_worker(cluster, "worker-3")

        def interrupt_call(status):
            raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            cluster.admin.balance("128KiB", on_progress=interrupt_call)
        # The run is longer than its lease, and a new leader's first reply is never the last.
        targets = ["worker-3", "leader"]

        def restart_next_target(status):
            if targets and (status.moved_blocks or len(targets) == 1):
                cluster.restart(targets.pop())

        assert cluster.admin.balance("96KiB", on_progress=restart_next_target).is_even
        assert not targets
        assert_disks_are_even(cluster, worker_count=3)
        assert cluster.fs.read_bytes("words") == TEXT


def test_commands_forget_replace_and_balance_workers():
    with Cluster.embedded(3, replication=2, heal_after="1h", **SETTINGS) as cluster:
        command = make_command(cluster)
        cluster.fs.write_bytes("words", TEXT)
        assert "decommission worker-3" in command("admin", "forget", "worker-3", expect=1).err
        cluster.kill("worker-3")
        wait_until(lambda: ("worker-3", "dead") in get_states(cluster))
        assert "worker-3 is forgotten" in command("admin", "forget", "worker-3").out
        wait_until(lambda: get_replica_counts(cluster) == {2})  # Long before `heal_after`.
        wait_until(lambda: [r.in_sync for r in cluster.status().metadata_replicas] == [True] * 2)
        cluster.wipe("master")
        cluster.heal("master")  # With --recover.
        remaining = [("worker-1", "live"), ("worker-2", "live")]
        wait_until(lambda: get_states(cluster) == remaining)
        assert [entry.action for entry in cluster.admin.read_audit_log(text="worker-3")] == [
            "forget"
        ]

        old_id = cluster.status().workers[1].id
        cluster.wipe("worker-2")
        add_worker(cluster, "worker-2")
        wait_until(lambda: get_states(cluster) == remaining)
        assert cluster.status().workers[1].id != old_id
        cluster.admin.forget(old_id)
        wait_until(lambda: get_replica_counts(cluster) == {2})

        add_worker(cluster, "worker-3")
        assert get_states(cluster) == [*remaining, ("worker-3", "live")]
        assert json.loads(command("admin", "balance", "--json").out)["is_even"]
        result = command("hdfs", "balancer", "-policy", "datanode", "-threshold", "10")
        assert "within 10% of the mean" in result.out
        assert "above 0" in command("admin", "balance", "--bandwidth", "fast", expect=1).err
        assert cluster.fs.read_bytes("words") == TEXT
