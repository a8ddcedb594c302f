"""The master's metadata in SQLite: one table of keys and serialized protobufs per record type."""

import contextlib
import shutil
import sqlite3
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from minimr.errors import InvalidArgumentError
from minimr.stubs.metadata_pb2 import Position, WriteBatch
from minimr.stubs.records_pb2 import ClusterRecord
from minimr.util import platform_support

from . import TABLES

FILE_NAME = "metadata.db"
FORMAT_VERSION = 4
_APPLICATION_ID = int.from_bytes(b"MnMR")
_POSITION_ROW = "replication", "position"
_TEMPORARY_PREFIX = ".snapshot-"


class Database:
    """A connection to the metadata database. It is not thread-safe."""

    def __init__(self, file: Path) -> None:
        self.file = file
        try:
            self._db = sqlite3.connect(file, check_same_thread=False)
            version = check_format(self._db, file)
            platform_support.make_private(file)  # SQLite gives a new write-ahead log the same mode.
            if version < FORMAT_VERSION:
                self._upgrade_schema()
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA synchronous = FULL")
            # On macOS, fsync does not flush the drive cache.
            self._db.execute("PRAGMA fullfsync = ON")
        except sqlite3.DatabaseError as error:
            raise InvalidArgumentError(
                f"Cannot open {file}: {error}. If it is corrupt, start with "
                "`minimr master --recover`, or from a backup with `--restore FILE`."
            ) from None

    def _upgrade_schema(self) -> None:
        """Create the missing tables: all in an empty file, and the newer ones in an old format."""
        tables = "".join(
            f"CREATE TABLE IF NOT EXISTS {table} (key TEXT PRIMARY KEY, record BLOB NOT NULL);"
            for table in TABLES
        )
        self._db.executescript(
            f"PRAGMA journal_mode = WAL; BEGIN; {tables} PRAGMA application_id = {_APPLICATION_ID};"
            f"PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
        )

    def read_rows(self, table: str, prefix: str = "") -> Iterable[tuple[str, bytes]]:
        query = f"SELECT key, record FROM {table} WHERE key >= ? AND key < ? ORDER BY key"
        return self._db.execute(query, _get_key_range(prefix)).fetchall()

    def read_identity(self) -> tuple[str, Position]:
        """Return the cluster's id and the position, which are empty in a new database."""
        if not (cluster := dict(self.read_rows("cluster")).get("")):
            return "", Position()
        stored = dict(self.read_rows(*_POSITION_ROW)).get(_POSITION_ROW[1])
        # The content of an earlier format counts as one batch.
        position = Position.FromString(stored) if stored else Position(sequence=1)
        return ClusterRecord.FromString(cluster).id, position

    def apply_batches(self, batches: Sequence[WriteBatch]) -> None:
        """Apply `batches` in one transaction, which is durable on return."""
        with self._db:
            for batch in batches:
                for row in batch.writes:
                    self._write_row(
                        row.table, row.key, row.record if row.HasField("record") else None
                    )
                for row in batch.deleted_prefixes:
                    self._db.execute(
                        f"DELETE FROM {row.table} WHERE key >= ? AND key < ?",
                        _get_key_range(row.key),
                    )
            self._write_row(*_POSITION_ROW, batches[-1].position.SerializeToString())

    def save_row(self, table: str, key: str, record: bytes) -> None:
        """Change a row of a copy that no follower replicates."""
        with self._db:
            self._write_row(table, key, record)

    def _write_row(self, table: str, key: str, record: bytes | None) -> None:
        if record is None:
            self._db.execute(f"DELETE FROM {table} WHERE key = ?", (key,))
        else:
            self._db.execute(f"REPLACE INTO {table} VALUES (?, ?)", (key, record))

    def replace_content(self, source: Path) -> None:
        """Replace all tables with those of the database `source`, in one transaction."""
        with contextlib.closing(sqlite3.connect(source)) as copy:
            copy.backup(self._db)

    def close(self) -> None:
        self._db.close()


def copy_database(source: Path, target: Path) -> None:
    """Write a consistent, owner-only copy of `source`, which may be in use."""
    with (
        contextlib.closing(
            sqlite3.connect(f"{source.absolute().as_uri()}?mode=rw", uri=True)
        ) as db,
        contextlib.closing(sqlite3.connect(target)) as copy,
    ):
        platform_support.make_private(target)
        db.backup(copy)


def make_snapshot_directory(parent: Path) -> tempfile.TemporaryDirectory[str]:
    """Create an owner-only directory, which is removed when its `with` block ends."""
    return tempfile.TemporaryDirectory(
        prefix=_TEMPORARY_PREFIX, dir=parent, ignore_cleanup_errors=True
    )


def remove_snapshot_directories(parent: Path) -> None:
    """Remove the snapshot directories that a killed daemon left in `parent`."""
    for directory in parent.glob(f"{_TEMPORARY_PREFIX}*"):
        shutil.rmtree(directory, ignore_errors=True)


def _get_key_range(prefix: str) -> tuple[str, str]:
    return prefix, prefix + "\U0010ffff"


def check_format(db: sqlite3.Connection, file: Path) -> int:
    """Return the format version, or 0 for an empty database. Raise if it is unsupported."""
    (application,) = db.execute("PRAGMA application_id").fetchone()
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if application != _APPLICATION_ID and db.execute("SELECT 1 FROM sqlite_master").fetchone():
        raise InvalidArgumentError(f"{file} is not a minimr master's database.")
    if version > FORMAT_VERSION:
        raise InvalidArgumentError(
            f"{file} has format {version}, and this release of minimr reads up to format "
            f"{FORMAT_VERSION}. Upgrade minimr; the file is untouched."
        )
    return int(version)
