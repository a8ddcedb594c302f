"""Detects that the data directory has become unusable, and that it has recovered.

A missing directory is never recreated automatically: it may be on a disk that is not mounted.
"""

import asyncio
import contextlib
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from minimr.errors import MinimrError, StorageUnavailableError
from minimr.util.atomic_files import make_temporary_path
from minimr.util.daemon import logger
from minimr.worker.blocks.block_store import DISK_FULL_ERRNOS, BlockStore

from .data_directory import DataDirectory, WorkerIdentity

_CHECK_INTERVAL_SECONDS = 0.5
_RESCAN_INTERVAL_FACTOR = 100  # Listing the blocks takes at most 1% of the time.


class HealthMonitor:
    """Sets `BlockStore.error`, and keeps the store's inventory consistent with its directory."""

    def __init__(
        self,
        directory: DataDirectory,
        identity: WorkerIdentity,
        blocks: BlockStore,
        restore_files: Callable[[], None],
    ) -> None:
        """`restore_files` recreates the daemon's deleted files, such as its lock file."""
        self._directory = directory
        self._identity = identity
        self._blocks = blocks
        self._restore_files = restore_files
        self._lock = threading.Lock()
        self._missing_directory: Path | None = None
        self._next_rescan_time = 0.0

    async def run_checks(self) -> None:
        while True:
            await asyncio.to_thread(self.check_directory)
            await asyncio.sleep(_CHECK_INTERVAL_SECONDS)

    def check_directory(self) -> str:
        """Return why the directory is unusable, or "" if it is usable. Blocks on disk I/O."""
        with self._lock:
            error = self._check_read_access() or self._check_write_access()
            error = error.encode(errors="backslashreplace").decode()
            if error and error != self._blocks.error:
                logger.error(f"This worker accepts no tasks or blocks: {error}")
            elif self._blocks.error and not error:
                logger.info(f"{self._directory.root} is usable again.")
            self._blocks.error = error
            return error

    def _check_read_access(self) -> str:
        try:
            self._check_identity()
            if self._blocks.error or time.monotonic() >= self._next_rescan_time:
                start_time = time.monotonic()
                self._blocks.rescan_directory()
                duration = time.monotonic() - start_time
                self._next_rescan_time = start_time + duration * _RESCAN_INTERVAL_FACTOR
        except OSError as error:
            message = (
                f"Cannot read {self._directory.root}: {error}. Check its disk and permissions."
            )
        except MinimrError as error:
            message = str(error)
        else:
            return ""
        self._blocks.clear_inventory()
        return message

    def _check_identity(self) -> None:
        directory = self._directory
        stored_identity = directory.read_identity()
        if stored_identity and stored_identity.worker_id != self._identity.worker_id:
            raise StorageUnavailableError(
                f"{directory.root} now belongs to another worker. Stop this worker."
            )
        if self._missing_directory and _is_existing_path(self._missing_directory):
            directory.blocks.mkdir(0o700, exist_ok=True)
            if not stored_identity:
                directory.save_identity(stored_identity := self._identity)
        self._missing_directory = next(
            (path for path in (directory.root, directory.blocks) if not _is_existing_path(path)),
            None,
        )
        if self._missing_directory:
            raise StorageUnavailableError(
                f"{self._missing_directory} is missing: it was deleted, or its disk is not "
                "mounted. Restore it, or create it again to continue without its blocks."
            )
        if not stored_identity:
            raise StorageUnavailableError(
                f"{directory.identity_file} is missing. Restore it, or restart the worker."
            )

    def _check_write_access(self) -> str:
        try:
            self._restore_files()
            self._blocks.get_headroom()
            if not _is_existing_path(self._directory.jobs):
                self._directory.jobs.mkdir(0o700, exist_ok=True)
            for directory in (self._directory.blocks, self._directory.jobs):
                probe = make_temporary_path(directory / "probe")
                try:
                    probe.write_bytes(b"\0")
                finally:
                    with contextlib.suppress(FileNotFoundError):
                        os.unlink(probe)
        except OSError as error:
            if error.errno not in DISK_FULL_ERRNOS:  # `available` reports a full disk.
                reason = error.strerror or error
                return (
                    f"Cannot write in {self._directory.root}: {reason}. "
                    "Check its disk and permissions."
                )
        except MinimrError as error:
            return str(error)
        return ""


def _is_existing_path(path: Path) -> bool:
    """Return whether `path` exists. Unlike `Path.exists`, raise any other OSError."""
    try:
        path.stat()
    except FileNotFoundError:
        return False
    return True
