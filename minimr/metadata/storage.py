"""`DiskStorage`: a replica's database and its term, in one directory."""

import contextlib
import os
import sqlite3
from collections.abc import Sequence
from pathlib import Path

import msgspec

from minimr.errors import InvalidArgumentError
from minimr.stubs.metadata_pb2 import Position, WriteBatch
from minimr.util.atomic_files import open_atomic

from .database import FILE_NAME, Database, copy_database
from .positions import get_generation

TERM_FILE_NAME = "term.json"
SUPERSEDED_FILE_NAME = "superseded.db"


class _TermFile(msgspec.Struct):
    term: int = 0
    voted_for: str = ""


class DiskStorage:
    """Implements `ReplicaStorage`. A snapshot is the path of a database. It is not thread-safe."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._database: Database | None = None  # Opened on first use, as most workers need none.
        self._file_status: os.stat_result | None = None
        self.cluster_id, self.position = "", Position()
        term_file = directory / TERM_FILE_NAME
        try:
            stored = msgspec.json.decode(term_file.read_bytes(), type=_TermFile)
        except FileNotFoundError, NotADirectoryError:
            stored = _TermFile()
        except msgspec.MsgspecError as error:
            raise InvalidArgumentError(
                f"{term_file} is corrupt ({error}). Delete only that file, and start again."
            ) from None
        if (directory / FILE_NAME).exists():
            self._read_identity()
        self.term, self.voted_for = max(stored.term, self.position.term), stored.voted_for

    @property
    def database(self) -> Database:
        if not self._database:
            self.directory.mkdir(0o700, exist_ok=True)
            self._database = Database(self.directory / FILE_NAME)
            self._file_status = self._database.file.stat()
        return self._database

    def _read_identity(self) -> None:
        self.cluster_id, self.position = self.database.read_identity()

    def forget_if_deleted(self) -> None:
        """Become empty if the open database is no longer in the directory."""
        with contextlib.suppress(OSError):
            if not self._file_status or os.path.samestat(
                self._file_status, self.database.file.stat()
            ):
                return
        self.close()
        self.cluster_id, self.position = "", Position()

    def save_term(self, term: int, voted_for: str) -> None:
        self.directory.mkdir(0o700, exist_ok=True)
        with open_atomic(self.directory / TERM_FILE_NAME, durable=True) as file:
            file.write(msgspec.json.encode(_TermFile(term, voted_for)) + b"\n")
        self.term, self.voted_for = term, voted_for

    def apply_batches(self, batches: Sequence[WriteBatch]) -> None:
        self.database.apply_batches(batches)
        self.position = Position(
            term=batches[-1].position.term, sequence=batches[-1].position.sequence
        )
        if not self.cluster_id:
            self._read_identity()

    def install_snapshot(self, snapshot: Path) -> None:
        # After a forced recovery or a restore, this replica may have changes that the leader lacks.
        if self.position.sequence and get_generation(self.position.term) < get_generation(
            self.term
        ):
            with contextlib.suppress(sqlite3.Error):
                copy_database(self.database.file, self.directory / SUPERSEDED_FILE_NAME)
        self.database.replace_content(snapshot)
        self._read_identity()

    def close(self) -> None:
        if self._database:
            self._database.close()
        self._database = self._file_status = None
