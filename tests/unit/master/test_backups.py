"""Database restore with a write-ahead log, format upgrades, and file permissions."""

import contextlib
import shutil
import sqlite3
import sys

import pytest
from helpers import ROOT
from state_machine_driver import StateMachineDriver

from minimr.client import Cluster
from minimr.master.server import snapshots
from minimr.metadata.database import FILE_NAME, FORMAT_VERSION, Database
from minimr.stubs.cluster_pb2 import BlockReport
from minimr.stubs.store_pb2 import CommitFile, Empty, ListRequest

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="checks POSIX modes")


def list_entries(driver):
    request = ListRequest(user="admin", path="/", depth=ListRequest.DESCENDANTS)
    return {
        entry.path: entry for entry in driver.state_machine.store.namespace.list_entries(request)
    }


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_restore_applies_the_write_ahead_log_and_leaves_the_source_unchanged(tmp_path):
    live, crashed, restored = (tmp_path / name for name in ("live", "crashed", "restored"))
    live.mkdir()
    restored.mkdir()
    with contextlib.closing(Database(live / FILE_NAME)) as database:
        driver = StateMachineDriver(database=database)
        driver.write_file("/committed")
        open_lease_id = driver.apply_change(open_lease=Empty()).id
        shutil.copytree(live, crashed, ignore=shutil.ignore_patterns("*-shm"))
    source = read_files(crashed)
    assert source[f"{FILE_NAME}-wal"]

    snapshots.restore_snapshot(crashed / FILE_NAME, restored / FILE_NAME)
    assert read_files(crashed) == source
    assert list(read_files(restored)) == [FILE_NAME]
    with contextlib.closing(Database(restored / FILE_NAME)) as database:
        driver = StateMachineDriver(database=database)
        assert "/committed" in list_entries(driver)
        # The lease may have been committed after the copy was made, so its block is kept.
        driver.send_message("worker-1", blocks=BlockReport(stored=[f"{open_lease_id}.0"]))
        assert driver.state_machine.get_status().store.unknown == 1


@pytest.mark.parametrize("is_restored", [False, True])
def test_format_1_is_upgraded_and_its_files_accept_appends(tmp_path, is_restored):
    source, file = ROOT / "tests/fixtures/data-v1/master" / FILE_NAME, tmp_path / FILE_NAME
    if is_restored:
        snapshots.restore_snapshot(source, file)
    else:
        shutil.copyfile(source, file)
    with contextlib.closing(Database(file)) as database:
        driver = StateMachineDriver(database=database)
        entry = next(entry for entry in list_entries(driver).values() if entry.length)
        content = driver.make_content(driver.apply_change(open_lease=Empty()).id)
        append = CommitFile(path=entry.path, content=content, if_exists=CommitFile.APPEND)
        driver.apply_change("admin", commit_file=append)
        driver.restart_master()
        assert list_entries(driver)[entry.path].length == entry.length + 10
    with contextlib.closing(sqlite3.connect(file)) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (FORMAT_VERSION,)


@posix_only
def test_databases_snapshots_and_restored_copies_are_owner_only(tmp_path):
    file = tmp_path / FILE_NAME
    with contextlib.closing(Database(file)) as database:
        StateMachineDriver(database=database)
        with snapshots.make_snapshot_directory(tmp_path) as directory:
            snapshot = snapshots.create_snapshot(database.file, tmp_path / directory)
            assert {path.stat().st_mode & 0o077 for path in tmp_path.rglob("*")} == {0}
            shutil.copyfile(snapshot, tmp_path / "saved")
    file.chmod(0o644)
    old_data_directory = snapshots.restore_snapshot(tmp_path / "saved", file)
    assert (file.stat().st_mode & 0o777, old_data_directory.stat().st_mode & 0o777) == (
        0o600,
        0o700,
    )


@posix_only
def test_a_backup_is_owner_only_even_if_it_replaces_a_public_file(shared_cluster, tmp_path):
    file = tmp_path / "saved"
    with Cluster.connect(shared_cluster.launcher.cluster_file, "admin") as admin:
        for overwrite in (False, True):
            admin.admin.backup(file, overwrite)
            assert file.stat().st_mode & 0o777 == 0o600
            file.chmod(0o644)
    assert list(tmp_path.iterdir()) == [file]
