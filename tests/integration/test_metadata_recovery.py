"""Loses the master's disk, and recovers from the replicas on the workers."""

import random
import shutil
import subprocess
import threading

import pytest
from helpers import MINIMR, kill_daemon, list_block_files, wait_until

from minimr.client import Cluster
from minimr.errors import MinimrError
from minimr.stubs.store_pb2 import Empty

pytestmark = pytest.mark.slow

SETTINGS = {"workers": 3, "slots": 1, "worker_timeout": "2s"}


def list_synced_followers(cluster):
    status = cluster.connection.call_unary(cluster.connection.cluster.Status, Empty())
    return sorted(follower.name for follower in status.followers if follower.is_in_sync)


def wait_for_followers(cluster):
    """Return the names of the two workers whose replicas are in sync."""
    ids = wait_until(lambda: len(ids := list_synced_followers(cluster)) == 2 and ids)
    return [worker.name for worker in cluster.status().workers if worker.id in ids]


def destroy_daemon(cluster, name):
    kill_daemon(cluster, name)
    shutil.rmtree(cluster.launcher.get_directory(name))


def read_master_log(cluster):
    path = cluster.launcher.get_directory("master") / "daemon.log"
    return path.read_text() if path.exists() else ""


def apply_random_changes(cluster_file, seed, files, uncertain_paths, stop_event):
    """Record each acknowledged change in `files`, until `stop_event` or the first failure."""
    rng = random.Random(seed)
    with Cluster.connect(cluster_file, notify=lambda message: None) as client:
        client.connection.retry_timeout_seconds = 0
        while not stop_event.is_set():
            path, data = f"/f{rng.randrange(30)}", rng.randbytes(rng.randrange(1, 50))
            uncertain_paths[:] = [path]
            try:
                if path in files and rng.random() < 0.3:
                    client.fs.rm(path)
                    del files[path]
                else:
                    client.fs.write_bytes(path, data)
                    files[path] = data
            except MinimrError:
                return
            uncertain_paths.clear()


@pytest.mark.minimr(**SETTINGS)
@pytest.mark.parametrize("seed", range(3))
def test_recovery_keeps_every_acknowledged_write_and_fences_the_old_master(
    minimr_cluster, tmp_path, seed
):
    cluster, launcher = minimr_cluster, minimr_cluster.launcher
    wait_for_followers(cluster)
    files, uncertain_paths, stop_event = {}, [], threading.Event()
    writer = threading.Thread(
        target=apply_random_changes,
        args=(launcher.cluster_file, seed, files, uncertain_paths, stop_event),
    )
    writer.start()
    wait_until(lambda: len(files) >= 12)
    wait_for_followers(cluster)
    kill_daemon(cluster, "master")
    stop_event.set()
    writer.join()
    (tmp_path / "old").mkdir()
    shutil.move(launcher.get_directory("master"), tmp_path / "old" / "master")
    destroy_daemon(cluster, victim := f"worker-{seed + 1}")
    launcher.start_daemon(victim)

    launcher.start_daemon("master", "--recover")
    stored_paths = {entry.path for entry in cluster.fs.ls("/") if not entry.is_directory}
    assert stored_paths - set(uncertain_paths) == files.keys() - set(uncertain_paths)
    for path in files.keys() - set(uncertain_paths):
        assert cluster.fs.read_bytes(path) == files[path]

    cluster.fs.write_bytes("/after", b"recovery")
    kill_daemon(cluster, "master")
    blocks = set(list_block_files(cluster))
    old_file = tmp_path / "old" / "cluster.yaml"
    old_file.write_text(
        f"master: {cluster.config.master}\ndata_dir: .\nkey_file: {cluster.config.key_file}\n"
    )
    for _ in range(2):
        old = subprocess.run(
            [*MINIMR, "master", "--cluster", old_file], capture_output=True, text=True, timeout=60
        )
        assert old.returncode == 1 and "a newer master has taken over" in old.stderr
    launcher.start_daemon("master")
    assert cluster.fs.read_bytes("/after") == b"recovery"
    live_ids = {b.block.id for file in cluster.fs.get_block_status("/") for b in file.blocks}
    assert all(path.exists() for path in blocks if path.name in live_ids)


@pytest.mark.minimr(**SETTINGS)
def test_recovery_names_an_absent_worker_that_may_be_newer_and_waits(minimr_cluster):
    cluster, launcher = minimr_cluster, minimr_cluster.launcher
    stale = wait_for_followers(cluster)[0]
    cluster.fs.write_bytes("/early", b"1")
    kill_daemon(cluster, stale)
    wait_until(lambda: stale not in wait_for_followers(cluster))
    cluster.fs.write_bytes("/late", b"2")
    current = wait_for_followers(cluster)
    for name in current:
        kill_daemon(cluster, name)
    destroy_daemon(cluster, "master")

    launcher.start_daemon(stale)
    launcher.start_daemon("master", "--recover")
    wait_until(lambda: all(name in read_master_log(cluster) for name in [*current, "--force"]))
    for name in current:
        launcher.start_daemon(name)
    assert cluster.fs.read_bytes("/late") == b"2"


@pytest.mark.minimr(**SETTINGS)
def test_forced_recovery_from_a_stale_replica_deletes_no_unknown_block(minimr_cluster):
    cluster, launcher = minimr_cluster, minimr_cluster.launcher
    stale = wait_for_followers(cluster)[0]
    cluster.fs.write_bytes("/early", b"1")
    kill_daemon(cluster, stale)
    wait_until(lambda: stale not in wait_for_followers(cluster))
    cluster.fs.write_bytes("/late", b"2")
    current, blocks = wait_for_followers(cluster), list_block_files(cluster)
    for name in current:
        kill_daemon(cluster, name)
    destroy_daemon(cluster, "master")

    launcher.start_daemon(stale)
    launcher.start_daemon("master", "--recover", "--force")
    assert cluster.fs.read_bytes("/early") == b"1" and not cluster.fs.exists("/late")
    for name in current:
        launcher.start_daemon(name)
    wait_until(lambda: cluster.status().store.unknown == 1)
    replaced = set(wait_for_followers(cluster)) & set(current)
    assert all(path.exists() for path in blocks)
    assert all(
        (launcher.get_directory(name) / "metadata/superseded.db").exists() for name in replaced
    )


@pytest.mark.minimr(**SETTINGS)
def test_empty_master_names_the_recovery_command(minimr_cluster):
    cluster, launcher = minimr_cluster, minimr_cluster.launcher
    cluster.fs.write_bytes("/file", b"data")
    wait_for_followers(cluster)
    destroy_daemon(cluster, "master")
    launcher.start_daemon("master")
    wait_until(lambda: "minimr master --recover" in read_master_log(cluster))
    kill_daemon(cluster, "master")
    launcher.start_daemon("master", "--recover")
    assert cluster.fs.read_bytes("/file") == b"data"
