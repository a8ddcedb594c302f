"""Daemons' data directories: permissions, and behaviour when one is deleted, read-only or full."""

import contextlib
import os
import shutil
import subprocess
import sys

import pytest
from helpers import (
    MINIMR,
    ROOT,
    filter_alive,
    get_replica_counts,
    run_minimr,
    wait_until,
    write_job,
)

from minimr.client import Cluster
from minimr.client.local.launcher import LocalClusterLauncher
from minimr.util import permissions

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX modes and deletion")


def get_worker(cluster, name):
    return next((w for w in cluster.status().workers if w.name == name), None)


def wait_for_state(cluster, name, state):
    wait_until(lambda: (worker := get_worker(cluster, name)) and worker.state == state)


def list_exposed_paths(*roots):
    paths = [path for root in roots for path in (root, *root.rglob("*"))]
    exposed = []
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            if path.stat().st_mode & 0o077:
                exposed.append(path)
    return exposed


def test_directory_shared_with_other_programs_keeps_its_mode(tmp_path):
    for name in ("blocks/1.0", "notes/a.txt"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    for path in (tmp_path, *tmp_path.rglob("*")):
        path.chmod(0o755)
    (tmp_path / "blocks" / "link").symlink_to(tmp_path / "notes" / "a.txt")
    permissions.restrict_directory(tmp_path, ["blocks"])
    exposed = {path.name for path in list_exposed_paths(tmp_path)}
    assert exposed == {tmp_path.name, "notes", "a.txt", "link"}


@pytest.mark.slow
def test_existing_data_and_new_files_are_owner_only(persistent_cluster, tmp_path, barrier):
    data = persistent_cluster.directory / "data"
    shutil.copytree(ROOT / "tests" / "fixtures" / "data-v1", data)
    for path in data.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)
    persistent_cluster("up", umask=0o022)
    code = f"""
    def mapper(line):
        yield line, 1
    def reducer(key, values):
        open("scratch", "w").close()
        {barrier.code}
    """
    with Cluster.connect(persistent_cluster.directory / "cluster.yaml") as cluster:
        cluster.fs.write_bytes("in", b"secret\n")
        cluster.submit(write_job(tmp_path, code), "in")
        barrier.wait_for(1)
        assert list(data.glob("workers/*/jobs/*/*.out"))
        assert not list_exposed_paths(data / "master", data / "ui", *data.glob("workers/*"))


@pytest.mark.slow
@pytest.mark.minimr(workers=2, slots=1, replication=2)
def test_wiped_worker_is_unhealthy_reports_the_cause_and_recovers(
    minimr_cluster, tmp_path, barrier
):
    cluster, directory = minimr_cluster, minimr_cluster.launcher.get_directory("worker-1")
    option = "--cluster", cluster.launcher.cluster_file
    cluster.fs.write_bytes("in", b"a\nb\nc\nd\n")
    code = f"def mapper(line): {barrier.code}; yield line, 1"
    job = cluster.submit(write_job(tmp_path, code, split_size=2, max_attempts=1), "in")
    barrier.wait_for(2)
    directory.rename(tmp_path / "removed")
    shutil.rmtree(tmp_path / "removed")
    wait_for_state(cluster, "worker-1", "unhealthy")
    barrier.open()
    job.wait(timeout=60)
    assert job.read() == b"a\t1\nb\t1\nc\t1\nd\t1\n"
    assert [a.state for a in job.attempts() if a.worker == "worker-1"] == ["LOST"]
    assert get_worker(cluster, "worker-1").blocks == 0
    expected = f"worker-1 accepts no tasks: {directory} is missing"
    assert expected in run_minimr("status", *option).out
    assert expected in run_minimr("doctor", *option, expect=1).out

    directory.mkdir()
    wait_for_state(cluster, "worker-1", "live")
    wait_until(lambda: get_replica_counts(cluster) == {2})
    assert "usable again" in (directory / "daemon.log").read_text()
    assert "in use" in run_minimr("worker", *option, "--name", "worker-1", expect=1).err


@pytest.mark.slow
def test_down_stops_a_worker_whose_directory_was_deleted(persistent_cluster):
    persistent_cluster("up")
    process = LocalClusterLauncher(persistent_cluster.directory / "cluster.yaml").find_process(
        "worker-1"
    )
    (persistent_cluster.directory / "data" / "workers" / "worker-1").rename(
        persistent_cluster.directory / "removed"
    )
    assert "run `minimr down` first" in persistent_cluster("up", expect=1).err
    assert "worker-1" in persistent_cluster("down").out
    assert not filter_alive([process])


@pytest.fixture
def small_disk_worker(minimr_cluster, tmp_path):
    """A worker named `small`, on a 96 MiB tmpfs in a mount namespace of its own."""
    if not shutil.which("unshare") or subprocess.call(["unshare", "-rm", "true"]):
        pytest.skip("needs mount namespaces")
    (directory := tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=96m disk "$0" && exec "$@" --data-dir "$0"'
    command = [*MINIMR, "worker", "--name", "small", "--slots", "2"]
    command += ["--cluster", minimr_cluster.launcher.cluster_file]
    with subprocess.Popen(["unshare", "-rm", "sh", "-c", script, directory, *command]) as process:
        try:
            wait_for_state(minimr_cluster, "small", "live")
            yield process
        finally:
            process.terminate()


FILLERS = {
    "working directory": "file = open('data', 'wb')\n    while True: file.write(bytes(1 << 20))",
    "unlinked file": "file = tempfile.TemporaryFile(); file.write(bytes(88 << 20)); sleep(60)",
    "many files": "while True: Path(tempfile.mktemp()).write_bytes(bytes(1 << 20)); sleep(0.01)",
    "map output": "while True: yield line, os.urandom(1 << 16)",
}


@pytest.mark.slow
@pytest.mark.minimr(workers=0, replication=1, task_memory="64MiB", block_size="1MiB")
@pytest.mark.parametrize("filler", FILLERS)
def test_only_the_attempt_that_fills_the_disk_fails(
    minimr_cluster, small_disk_worker, tmp_path, barrier, filler
):
    minimr_cluster.fs.write_bytes("in", b"a\n")
    imports = "import os, tempfile\nfrom pathlib import Path\nfrom time import sleep\n"
    code = f"{imports}def mapper(line):\n    {FILLERS[filler]}"
    with Cluster.connect(minimr_cluster.launcher.cluster_file, "ann") as ann:
        ann.fs.write_bytes("in", b"a\n")
        other_code = f"def mapper(line): {barrier.code}; yield line, 1"
        other = ann.submit(write_job(tmp_path, other_code, max_attempts=1), "in")
        barrier.wait_for(1)
        job = minimr_cluster.submit(write_job(tmp_path / "filler", code, max_attempts=2), "in")
        assert "which filled the disk" in job.wait(timeout=60, check=False).error
        assert [attempt.state for attempt in job.attempts()] == ["FAILED"] * 2
        barrier.open()
        other.wait(timeout=60)
        assert other.read() == b"a\t1\n"
        assert {attempt.state for attempt in other.attempts()} == {"SUCCEEDED"}


@pytest.mark.slow
@pytest.mark.minimr(workers=0, replication=1, block_size="8MiB")
def test_endless_job_output_is_a_counted_failure(minimr_cluster, small_disk_worker, tmp_path):
    minimr_cluster.fs.write_bytes("in", b"a\n")
    code = "def mapper(line):\n    while True: yield line, 'x' * 10_000"
    job = minimr_cluster.submit(write_job(tmp_path, code, reducers=0, max_attempts=1), "in", "out")
    assert "which filled the disk" in job.wait(timeout=90, check=False).error
    assert [attempt.state for attempt in job.attempts()] == ["FAILED"]


@pytest.mark.slow
@pytest.mark.minimr(workers=0, replication=1)
def test_read_only_worker_serves_reads_and_recovers(minimr_cluster, small_disk_worker, tmp_path):
    enter = ["nsenter", "-t", str(small_disk_worker.pid), "-U", "-m", "--preserve-credentials"]
    blocks = os.fspath(tmp_path / "disk" / "blocks")
    minimr_cluster.fs.write_bytes("f", b"data")
    subprocess.run([*enter, "mount", "--bind", "-o", "ro", blocks, blocks], check=True)
    wait_for_state(minimr_cluster, "small", "unhealthy")
    assert "Read-only file system" in get_worker(minimr_cluster, "small").error
    assert minimr_cluster.fs.read_bytes("f") == b"data"
    subprocess.run([*enter, "umount", "--lazy", blocks], check=True)
    wait_for_state(minimr_cluster, "small", "live")
    minimr_cluster.fs.write_bytes("g", b"data")


@pytest.mark.slow
@pytest.mark.parametrize("key_file", ["kept", "restored", "replaced"])
def test_workers_wait_for_the_restored_master(persistent_cluster, key_file):
    data = persistent_cluster.directory / "data"
    persistent_cluster("up")
    persistent_cluster("fs", "-put", "cluster.yaml", "f")
    with Cluster.connect(persistent_cluster.directory / "cluster.yaml") as cluster:
        pids = {worker.pid for worker in cluster.status().workers}
    persistent_cluster("chaos", "kill", "master")
    (data / "master").rename(data / "saved")
    if key_file != "kept":
        (data / "cluster.pem").rename(data / "saved.pem")
    if (
        key_file == "restored"
    ):  # Simulates another machine, where the workers cannot read the new key file.
        text = (persistent_cluster.directory / "cluster.yaml").read_text()
        (persistent_cluster.directory / "other.yaml").write_text(f"{text}key_file: other.pem\n")
    option = ["--cluster", "other.yaml"] if key_file == "restored" else []

    expected = "another key" if key_file == "restored" else "another cluster"
    assert expected in persistent_cluster("up", *option, expect=1, timeout=30).err
    assert (
        expected
        in (data / "workers" / "worker-1" / "daemon.log").read_text()
        + (data / "workers" / "worker-2" / "daemon.log").read_text()
    )

    shutil.rmtree(data / "master")
    (data / "saved").rename(data / "master")
    if key_file == "restored":
        (data / "saved.pem").rename(data / "cluster.pem")
    assert "Started master." in persistent_cluster("up").out
    with Cluster.connect(persistent_cluster.directory / "cluster.yaml") as cluster:
        assert {worker.pid for worker in cluster.status().workers} == pids
        assert (
            cluster.fs.read_bytes("f")
            == (persistent_cluster.directory / "cluster.yaml").read_bytes()
        )
