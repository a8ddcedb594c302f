"""Creates and restores snapshots of the master's database. Only the owner can read them."""

import contextlib
import shutil
import sqlite3
import time
from pathlib import Path

from minimr.errors import InvalidArgumentError, MinimrError
from minimr.metadata.database import (
    FILE_NAME,
    Database,
    check_format,
    copy_database,
    make_snapshot_directory,
)
from minimr.stubs.jobs_pb2 import Attempt
from minimr.stubs.records_pb2 import ClusterRecord
from minimr.util import platform_support


def create_snapshot(database_file: Path, directory: Path) -> Path:
    """Write a restorable copy of `database_file` to `directory`, and return its path."""
    file = directory / FILE_NAME
    try:
        copy_database(database_file, file)
        _mark_open_leases(file)
    except sqlite3.Error as error:
        raise MinimrError(
            f"The master cannot copy its database in {database_file.parent}: {error}."
        ) from None
    return file


def _mark_open_leases(file: Path) -> None:
    """Record the open leases of the snapshot `file` in `unsettled_leases`.

    Their blocks may be committed after the snapshot was taken. A master restored from it would
    otherwise delete those blocks when the leases expire.
    """
    with contextlib.closing(Database(file)) as copy:
        cluster = ClusterRecord.FromString(dict(copy.read_rows("cluster"))[""])
        lease_ids = {
            *cluster.unsettled_leases,
            *(lease_id for lease_id, _ in copy.read_rows("leases")),
        }
        for job_id, _ in copy.read_rows("plans"):
            attempts = (
                Attempt.FromString(data) for _, data in copy.read_rows("attempts", f"{job_id}/")
            )
            lease_ids.update(a.id for a in attempts if a.state == Attempt.RUNNING)
        cluster.unsettled_leases[:] = sorted(lease_ids)
        copy.save_row("cluster", "", cluster.SerializeToString())


def restore_snapshot(backup: Path, target: Path) -> Path | None:
    """Replace `target` with `backup`. Return the directory of the old database, if any.

    `backup` may be a metadata.db whose latest commits are in an adjacent write-ahead log. SQLite
    applies the log to a copy, so neither source file changes.
    """
    old_data_directory = None
    with make_snapshot_directory(target.parent) as directory:
        copy = Path(directory, FILE_NAME)
        shutil.copyfile(backup, copy)
        if (log := Path(f"{backup.resolve()}-wal")).exists():
            shutil.copyfile(log, f"{copy}-wal")
        if not _apply_log_and_verify(copy, backup):
            raise InvalidArgumentError(
                f"{backup} is not a whole file from `minimr admin backup`. Nothing changed."
            )
        _mark_open_leases(copy)
        with copy.open("r+b") as file:
            platform_support.sync_file(file.fileno())
        # Includes the write-ahead log.
        for old in list(target.parent.glob(f"{target.name}*")):
            old_data_directory = old_data_directory or target.with_name(
                f"before-restore-{time.time_ns() // 1_000_000}"
            )
            old_data_directory.mkdir(mode=0o700, exist_ok=True)
            old.rename(old_data_directory / old.name)
        copy.replace(target)
    platform_support.sync_directory(target.parent)
    return old_data_directory


def _apply_log_and_verify(copy: Path, backup: Path) -> bool:
    try:
        with contextlib.closing(sqlite3.connect(copy)) as db:
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            return bool(
                check_format(db, backup)
                and db.execute("PRAGMA quick_check").fetchone() == ("ok",)
                and db.execute("SELECT 1 FROM cluster").fetchone()
            )
    except sqlite3.DatabaseError:
        return False
