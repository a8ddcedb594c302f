"""No acknowledged byte is lost when workers fail or replicas become corrupt."""

import functools
import itertools
import os
import random

import pytest
from helpers import (
    flip_byte,
    get_replica_counts,
    kill_daemon,
    list_block_files,
    run_minimr,
    wait_until,
)

from minimr.client import Cluster
from minimr.errors import (
    DataCorruptionError,
    InvalidArgumentError,
    PermissionDeniedError,
    StorageUnavailableError,
)

MIB = 1 << 20
DATA = random.Random(1).randbytes(6 * MIB)


def run_fsck(cluster, *arguments, expect=0):
    return run_minimr(
        "hdfs", "fsck", *arguments, "--cluster", cluster.launcher.cluster_file, expect=expect
    ).out


def get_first_block(cluster, path):
    return cluster.fs.get_block_status(path)[0].blocks[0].block.id


@pytest.mark.slow
def test_two_lost_workers_lose_no_data_and_excess_replicas_are_removed_on_return():
    with Cluster.embedded(5, block_size="256KiB", heal_after="500ms") as cluster:
        cluster.fs.write_bytes("f", DATA)
        for name in ("worker-1", "worker-4"):
            kill_daemon(cluster, name)
        assert cluster.fs.read_bytes("f") == DATA
        wait_until(
            lambda: cluster.status().store.copies_made and get_replica_counts(cluster) == {3}
        )
        assert "Under-replicated blocks:\t0 " in run_fsck(cluster)
        cluster.launcher.start_cluster()
        wait_until(
            lambda: len(list_block_files(cluster)) == 3 * 24 and get_replica_counts(cluster) == {3}
        )
        assert cluster.fs.read_bytes("f") == DATA
        cluster.fs.rm("f")
        wait_until(lambda: not list_block_files(cluster))


@pytest.mark.parametrize("offsets", [(0, 30), (-1, -1), (30, -1, 3 * MIB)])
def test_corrupt_replicas_are_never_returned_and_are_repaired(cluster, offsets):
    """The last case corrupts every replica, each in a different chunk."""
    cluster.fs.write_bytes("f", DATA)
    files = list_block_files(cluster, get_first_block(cluster, "f"))
    valid = files[0].read_bytes()
    for file, offset in zip(files, offsets, strict=False):
        flip_byte(file, offset)
    assert cluster.fs.read_bytes("f") == DATA
    for _ in range(40):  # Each read picks a random replica, so the corruption is detected early.
        assert cluster.fs.read_bytes("f") == DATA
    wait_until(lambda: all(file.read_bytes() == valid for file in files), 60)
    wait_until(lambda: get_replica_counts(cluster, "f") == {3})


@pytest.mark.slow
def test_block_scanner_repairs_corrupt_and_missing_replicas():
    with Cluster.embedded(3) as cluster:
        cluster.fs.write_bytes("f", b"precious")
        corrupt_replica, deleted_replica, valid = list_block_files(cluster)
        flip_byte(corrupt_replica)
        deleted_replica.unlink()
        wait_until(
            lambda: deleted_replica.exists() and corrupt_replica.read_bytes() == valid.read_bytes()
        )


@pytest.mark.slow
def test_corrupt_file_is_reported_and_its_last_replica_is_retained():
    with Cluster.embedded(2, replication=1) as cluster:
        cluster.fs.write_bytes("/lost", b"precious")
        (last_replica,) = list_block_files(cluster)
        flip_byte(last_replica)
        with pytest.raises(DataCorruptionError, match="/lost is damaged"):
            cluster.fs.read_bytes("/lost")
        cluster.fs.write_bytes("/other", b"fine")
        assert cluster.fs.read_bytes("/other") == b"fine"
        report = run_fsck(cluster, "/", "-files", "-blocks", "-locations", expect=1)
        assert "CORRUPT 1 blocks of total size 8 B" in report and "(damaged)" in report
        assert report.endswith("The filesystem under path '/' is CORRUPT\n")
        assert run_fsck(cluster, "/other").endswith("is HEALTHY\n")
        assert last_replica.exists()


@pytest.mark.slow
def test_put_and_cat_survive_a_worker_failure():
    with Cluster.embedded(4, block_size="2MiB") as cluster:
        with cluster.fs.open("f", "wb") as file:
            file.write(DATA[: 3 * MIB])
            cluster.launcher.find_process(
                "worker-1"
            ).suspend()  # The master still lists this worker, and calls to it hang.
            file.write(DATA[3 * MIB : 4 * MIB - 1])
            kill_daemon(cluster, "worker-1")
            file.write(DATA[4 * MIB - 1 :])
        cluster.fs.block_size = 64 * MIB
        cluster.fs.write_bytes("big", DATA * 10)
        with cluster.fs.open("big") as file:
            start = file.read(2 * MIB)
            for name in (
                "worker-2",
                "worker-3",
                "worker-4",
            ):  # This includes the worker that serves the current read.
                kill_daemon(cluster, name)
                cluster.launcher.start_daemon(name)
            assert start + file.read() == DATA * 10
        assert cluster.fs.read_bytes("f") == DATA


def test_a_failed_upload_leaves_no_file_and_no_block(cluster):
    cluster.fs.block_size = MIB
    before = set(list_block_files(cluster))
    with pytest.raises(ZeroDivisionError), cluster.fs.open("f", "wb") as file:
        file.write(DATA)
        assert set(list_block_files(cluster)) - before
        raise ZeroDivisionError
    assert not cluster.fs.exists("f")
    wait_until(lambda: set(list_block_files(cluster)) <= before)


@pytest.mark.slow
def test_put_after_a_master_restart_waits_for_worker_registration():
    with Cluster.embedded(3) as cluster:
        kill_daemon(cluster, "master")
        cluster.launcher.start_daemon("master")
        cluster.fs.write_bytes("f", b"x")
        assert get_replica_counts(cluster) == {3}
        assert cluster.status().store.copies_made == 0


@pytest.mark.slow
def test_under_replicated_write_warns_and_is_replicated_later():
    notices = []
    with Cluster.embedded(1, notices.append, replication=2) as cluster:
        cluster.fs.write_bytes("f", b"x")
        assert "stored on 1 worker, not 2" in notices[-1]
        assert "Target Replicas is 2 but found 1" in run_fsck(cluster)
        cluster.launcher.start_cluster(2)
        wait_until(lambda: get_replica_counts(cluster) == {2})


@pytest.mark.slow
def test_decommission_drains_or_reports_too_few_workers():
    with Cluster.embedded(3, replication=2, block_size="512KiB") as cluster:
        admin = functools.partial(run_minimr, "--cluster", cluster.launcher.cluster_file, "admin")
        cluster.fs.write_bytes("f", DATA)
        with (
            Cluster.connect(cluster.launcher.cluster_file, "student") as student,
            pytest.raises(PermissionDeniedError, match="superuser"),
        ):
            student.admin.decommission("worker-1")
        assert "safe to switch off" in admin("decommission", "worker-1").out
        run_minimr(
            "--cluster", cluster.launcher.cluster_file, "fs", "-setrep", "-w", 2, "f", timeout=30
        )
        kill_daemon(cluster, "worker-1")
        wait_until(lambda: get_replica_counts(cluster) == {2})
        assert "Too few workers remain" in admin("decommission", "worker-2", expect=1).err
        assert [w.state for w in cluster.status().workers] == ["drained", "draining", "live"]
        assert "Decommissioning datanodes (1)" in admin("report").out
        admin("decommission", "--cancel", "worker-2")
        assert cluster.status().workers[1].state == "live"
        with pytest.raises(InvalidArgumentError, match="No live worker"):
            cluster.admin.decommission("worker-9")


def test_master_restored_from_a_backup_retains_unknown_blocks(tmp_path):
    with Cluster.embedded(2, block_size=4) as cluster:
        cluster.fs.write_bytes("before", b"old")
        with cluster.fs.open("during", "wb") as file:
            file.write(b"12345678")
            run_minimr(
                "admin", "backup", tmp_path / "saved", "--cluster", cluster.launcher.cluster_file
            )
        with pytest.raises(InvalidArgumentError, match="exists"):
            cluster.admin.backup(cluster.config.key_file)
        cluster.fs.write_bytes("after", b"new")
        existing = list_block_files(cluster)
        kill_daemon(cluster, "master")
        for file in cluster.launcher.get_directory("master").glob("metadata.db*"):
            file.unlink()

        (tmp_path / "cut").write_bytes((tmp_path / "saved").read_bytes()[:5000])
        options = "--cluster", cluster.launcher.cluster_file
        assert (
            "not a whole"
            in run_minimr("master", *options, "--restore", tmp_path / "cut", expect=1).err
        )
        cluster.launcher.start_daemon("master", "--restore", str(tmp_path / "saved"))
        assert cluster.fs.read_bytes("before") == b"old"
        wait_until(lambda: cluster.status().store.unknown == 3)
        cluster.fs.write_bytes("later", b"new")
        assert len(list_block_files(cluster)) == len(existing) + 2
        assert "Unknown blocks:\t3" in run_fsck(cluster)
        assert (
            cluster.admin.purge() == 2
        )  # The upload that was open during the backup can still be committed.
        wait_until(lambda: len(list_block_files(cluster)) == len(existing))
        assert cluster.fs.read_bytes("before") + cluster.fs.read_bytes("later") == b"oldnew"


@pytest.mark.slow
def test_a_fresh_master_refuses_an_old_workers_directory_and_keeps_its_blocks():
    with Cluster.embedded(1) as cluster:
        cluster.fs.write_bytes("f", b"x")
        cluster.launcher.stop_cluster()
        for file in cluster.launcher.get_directory("master").glob("metadata.db*"):
            os.unlink(file)
        cluster.launcher.restart_daemon("master")
        cluster.launcher.start_daemon("worker-1")
        (refused,) = wait_until(lambda: cluster.status().refused_workers)
        assert (refused.name, cluster.status().workers) == ("worker-1", [])
        output = run_minimr("status", "--cluster", cluster.launcher.cluster_file).out
        assert "belongs to another cluster" in output
        assert len(list_block_files(cluster)) == 1


def test_write_with_all_disks_full_reports_worker_and_directory(monkeypatch):
    monkeypatch.setattr("minimr.rpc.master_client.NOT_READY_TIMEOUT_SECONDS", 0.2)
    with Cluster.embedded(1, min_free_space="1000TiB") as cluster:
        with pytest.raises(StorageUnavailableError, match=r"workers.worker-1 on worker-1"):
            cluster.fs.write_bytes("f", b"x")
        assert not cluster.fs.exists("f")


def test_read_interrupted_after_any_chunk_neither_drops_nor_repeats_data(cluster, monkeypatch):
    cluster.fs.block_size = 2 * MIB
    cluster.fs.write_bytes("f", DATA[:-5])
    chunks, calls = cluster.fs.blocks.read_chunks, itertools.count()

    def read_with_interruptions(peer, ranges):
        for chunk in chunks(peer, ranges):
            yield chunk
            if next(calls) % period == 0:
                raise StorageUnavailableError("broken")

    monkeypatch.setattr(cluster.fs.blocks, "read_chunks", read_with_interruptions)
    for period in (1, 2, 3):
        assert cluster.fs.read_bytes("f") == DATA[:-5], period
