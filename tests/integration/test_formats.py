"""Stored data of every released format opens, and data of a newer format is not modified."""

import contextlib
import json
import shutil
import sqlite3
import subprocess

import pytest
from helpers import MINIMR, ROOT, wait_until

from minimr.client import Cluster
from minimr.client.local.launcher import LocalClusterLauncher
from minimr.errors import DataCorruptionError, InvalidArgumentError
from minimr.rpc.credentials import ensure_credentials
from minimr.stubs.store_pb2 import Block
from minimr.worker.blocks import block_file

FIRST_VERSION = ROOT / "tests" / "fixtures" / "data-v1"
FIRST_VERSION_WITH_STAGES = FIRST_VERSION.with_name("data-v1-stages")


@pytest.fixture
def data(persistent_cluster):
    return shutil.copytree(FIRST_VERSION, persistent_cluster.directory / "data")


def test_a_directory_of_the_first_version_opens_whole(persistent_cluster, data):
    persistent_cluster("up")
    assert persistent_cluster("fs", "-cat", "/user/ada/books/a.txt").out == "to be or\nnot to be\n"
    assert persistent_cluster("fs", "-stat", "%u %a %r", "/user/ada/books").out == "ada 775 0\n"
    ended, resumed = json.loads(persistent_cluster("job", "list", "--json").out)
    assert "saw to be or" in persistent_cluster("job", "logs", ended["id"]).out
    persistent_cluster("job", "wait", resumed["id"])
    for directory in ("first", "second"):
        counts = persistent_cluster("fs", "-cat", f"/user/ada/{directory}/*").out
        assert counts == "be\t2\nnot\t1\nor\t1\nto\t2\n"
    assert "is HEALTHY" in persistent_cluster("fsck").out


def test_history_results_and_a_job_between_rounds_of_the_first_version_open(persistent_cluster):
    shutil.copytree(FIRST_VERSION_WITH_STAGES, persistent_cluster.directory / "data")
    persistent_cluster("up")
    with Cluster.connect(persistent_cluster.directory / "cluster.yaml", user="ada") as cluster:
        assert cluster.fs.read_bytes("log") == b"one\ntwo\n"
        assert (cluster.fs.stat("log").mode, cluster.fs.read_bytes("empty")) == (0o600, b"")
        retained, failed, running = (cluster.job(status.id) for status in cluster.jobs())
        assert retained.read().splitlines()[0] == b'{"key": ["ann", 1], "value": [1, "x"]}'
        assert "expected failure" in failed.status().error
        running.wait(timeout=60)
        assert running.read() == b"ann\t1\t[8, 'x']\nbo\tNone\t[16, 'x']\n"


def test_a_backup_of_the_first_version_restores(persistent_cluster):
    data = shutil.copytree(FIRST_VERSION_WITH_STAGES, persistent_cluster.directory / "data")
    shutil.rmtree(data / "master")
    command = [*MINIMR, "master", "--restore", data / "backup.db"]
    with subprocess.Popen(command, cwd=persistent_cluster.directory) as master:
        try:
            wait_until((data / "master" / "port").exists)
            persistent_cluster("up")
            with Cluster.connect(
                persistent_cluster.directory / "cluster.yaml", user="ada"
            ) as cluster:
                assert cluster.fs.read_bytes("log") == b"one\ntwo\n"
                assert not cluster.fs.exists("after-backup")
                assert [status.state for status in cluster.jobs()] == ["SUCCEEDED", "FAILED"]
        finally:
            master.terminate()


def count_replica_files(data):
    return len(list(data.glob("workers/*/metadata/metadata.db")))


@pytest.mark.slow
def test_a_directory_of_the_first_version_gets_replicas_by_itself(persistent_cluster, data):
    persistent_cluster("up")
    wait_until(lambda: count_replica_files(data) == 2)


@pytest.mark.slow
@pytest.mark.parametrize("is_master_lost", [False, True])
def test_accounts_and_replicas_of_the_third_version_open(persistent_cluster, is_master_lost):
    directory = persistent_cluster.directory
    data = shutil.copytree(FIRST_VERSION.with_name("data-v3"), directory / "data")
    with (directory / "cluster.yaml").open("a") as file:
        file.write("superuser: admin\nuser: admin\n")
    ensure_credentials(str(data / "cluster.pem"))
    launcher = LocalClusterLauncher(directory / "cluster.yaml")
    if is_master_lost:
        shutil.rmtree(data / "master")
        launcher.start_daemon("master", "--recover")
    launcher.start_cluster()
    assert persistent_cluster("fs", "-cat", "/user/ada/notes").out == "to be\n"
    with Cluster.connect(directory / "cluster.yaml") as cluster:
        accounts = cluster.admin.list_users()
        assert [(a.name, a.is_revoked) for a in accounts] == [("ada", False), ("eve", True)]
    assert "revoke-user" in persistent_cluster("admin", "audit").out
    launcher.stop_cluster()


def test_a_newer_database_is_refused(persistent_cluster, data):
    with contextlib.closing(sqlite3.connect(data / "master" / "metadata.db")) as db:
        db.execute("PRAGMA user_version = 99")
    before = (data / "master" / "metadata.db").read_bytes()
    assert "has format 99" in persistent_cluster("master", expect=1).err
    assert (data / "master" / "metadata.db").read_bytes() == before


def test_a_newer_worker_directory_is_refused(persistent_cluster, data):
    (data / "workers" / "worker-1" / "worker.json").write_text('{"format": 99}')
    assert "has format 99" in persistent_cluster("worker", "--name", "worker-1", expect=1).err


def test_newer_block_format_is_refused_and_not_reported_as_corrupt(tmp_path):
    (tmp_path / "b.0").write_bytes(block_file.encode_header(Block(id="b.0", length=1), version=99))
    with pytest.raises(InvalidArgumentError, match="newer format 99"):
        list(block_file.read_chunks(tmp_path / "b.0"))


def test_block_truncated_or_modified_at_any_byte_is_corrupt(tmp_path):
    original = next(FIRST_VERSION.glob("workers/*/blocks/*"))
    intact, file = original.read_bytes(), tmp_path / original.name
    assert list(block_file.read_chunks(original))
    for offset in range(len(intact)):
        for corrupted in (
            intact[:offset],
            intact[:offset] + bytes([intact[offset] ^ 1]) + intact[offset + 1 :],
        ):
            file.write_bytes(corrupted)
            with pytest.raises(DataCorruptionError):
                list(block_file.read_chunks(file))
