"""The replicas on this worker's disk. All methods are thread-safe, and may block on disk I/O."""

import contextlib
import errno
import os
import shutil
import stat
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from minimr.config import MAX_BLOCK_SIZE
from minimr.errors import (
    DataCorruptionError,
    InvalidArgumentError,
    PathNotFoundError,
    StorageUnavailableError,
)
from minimr.store import CHUNK_BYTES
from minimr.store.packets import Chunk
from minimr.stubs.cluster_pb2 import BlockReport, DiskUsage
from minimr.stubs.store_pb2 import Block
from minimr.util import platform_support
from minimr.worker.data_directory import DataDirectory, is_block_id

from . import block_file

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)
_CORRUPT_SUFFIX = ".damaged"  # Of an empty marker file, which persists across restarts.


class BlockStore:
    def __init__(self, directory: DataDirectory, min_free_space: int) -> None:
        self.on_change: Callable[[str], object] = lambda block_id: None
        self.error = ""  # Why the directory is unusable. `HealthMonitor` updates it.
        self._directory = directory
        self.min_free_space = min_free_space
        self._lock = threading.Lock()
        self._sizes: dict[str, int] = {}
        self._corrupt_ids: set[str] = set()  # Failed a checksum.
        self._unreadable_ids: set[str] = set()  # Failed with an I/O error, which may be transient.
        self._used_bytes = 0
        try:
            directory.blocks.mkdir(0o700, exist_ok=True)
            with contextlib.suppress(OSError):  # A read-only directory can still serve reads.
                platform_support.sync_directory(directory.root)
                for temporary_path in directory.blocks.glob(".minimr-*.tmp"):  # Left by a crash.
                    temporary_path.unlink()
            self.rescan_directory()
        except OSError as error:
            self.error = f"Cannot use {directory.blocks}: {error.strerror}."

    def rescan_directory(self) -> None:
        """Update the inventory with added and removed block files. May raise OSError."""
        names = set(os.listdir(self._directory.blocks))
        for block_id in filter(is_block_id, names.symmetric_difference(self.list_block_ids())):
            with self._lock:  # Stat again: a write or a deletion may have raced with the listing.
                self._load_entry(block_id, has_marker=block_id + _CORRUPT_SUFFIX in names)
            self.on_change(block_id)

    def _load_entry(self, block_id: str, has_marker: bool) -> None:
        try:
            status = self._directory.get_block_path(block_id).stat()
        except FileNotFoundError:
            self._remove_entry(block_id)
            return
        except OSError:
            status = None
        self._set_size(block_id, status.st_size if status else 0)
        if not (status and stat.S_ISREG(status.st_mode)):
            self._unreadable_ids.add(block_id)
        if has_marker:
            self._corrupt_ids.add(block_id)

    def clear_inventory(self) -> None:
        """Report every block as deleted, but keep the files for `rescan_directory` to find."""
        for block_id in self.list_block_ids():
            with self._lock:
                self._remove_entry(block_id)
            self.on_change(block_id)

    def sum_lease_bytes(self, lease_id: str) -> int:
        prefix = f"{lease_id}."
        with self._lock:
            return sum(
                size for block_id, size in self._sizes.items() if block_id.startswith(prefix)
            )

    def list_block_ids(self) -> list[str]:
        with self._lock:
            return list(self._sizes)

    def build_report(self, block_ids: Iterable[str]) -> BlockReport:
        """Return the current state of each block in `block_ids`."""
        report = BlockReport()
        for block_id in block_ids:
            if block_id not in self._sizes:
                report.deleted.append(block_id)
            elif block_id in self._corrupt_ids or block_id in self._unreadable_ids:
                report.corrupt.append(block_id)
            else:
                report.stored.append(block_id)
        return report

    def get_disk_usage(self) -> DiskUsage:
        try:
            usage = shutil.disk_usage(self._directory.root)
        except OSError as error:
            message = f"Cannot read the free space of {self._directory.root}: {error.strerror}."
            return DiskUsage(used=self._used_bytes, error=self.error or message)
        available = 0 if self.error else max(0, usage.free - self.min_free_space)
        return DiskUsage(
            capacity=usage.total, available=available, used=self._used_bytes, error=self.error
        )

    def get_headroom(self) -> int:
        """Return the free bytes above `min_free_space`, negative if below. May raise OSError."""
        return shutil.disk_usage(self._directory.root).free - self.min_free_space

    def read_block(
        self, block_id: str, first_chunk: int = 0, chunk_count: int = 1 << 32
    ) -> Iterator[Chunk]:
        """Yield verified chunks. Report a corrupt or missing replica through `on_change`."""
        path = self._directory.get_block_path(block_id)
        if first_chunk < 0 or chunk_count < 1:
            raise InvalidArgumentError(
                f"first_chunk must be >= 0 and chunks >= 1, not {first_chunk} and {chunk_count}."
            )
        identity = _get_file_identity(path)
        try:
            yield from block_file.read_chunks(path, first_chunk, chunk_count)
        except (DataCorruptionError, PathNotFoundError) as error:
            with self._lock:
                current = _get_file_identity(path)
                is_comparable = identity is not None or isinstance(error, PathNotFoundError)
                was_replaced = is_comparable and current not in (None, identity)
                if block_id in self._sizes and not was_replaced:
                    self._record_read_error(block_id, error)
            self.on_change(block_id)
            raise
        if (
            block_id in self._unreadable_ids
            and first_chunk == 0
            and chunk_count * CHUNK_BYTES >= MAX_BLOCK_SIZE
        ):
            with self._lock:
                self._unreadable_ids.discard(block_id)
                self._load_entry(block_id, has_marker=False)
            self.on_change(block_id)

    def _record_read_error(
        self, block_id: str, error: DataCorruptionError | PathNotFoundError
    ) -> None:
        if isinstance(error, PathNotFoundError):
            self._remove_entry(block_id)
        elif isinstance(error.__cause__, OSError):
            self._unreadable_ids.add(block_id)
        else:
            self._corrupt_ids.add(block_id)
            with contextlib.suppress(OSError):
                self._get_marker_path(block_id).touch()

    def get_writable_path(self, block: Block) -> Path:
        """Return the path for a new replica of `block`. Raise if it cannot be stored."""
        path = self._directory.get_block_path(block.id)
        if not 1 <= block.length <= MAX_BLOCK_SIZE:
            raise InvalidArgumentError(
                f"block.length must be 1 to {MAX_BLOCK_SIZE} bytes, not {block.length}."
            )
        if self.error:
            raise StorageUnavailableError(self.error)
        return path

    def commit_block(self, temporary_path: Path, block_id: str) -> None:
        """Rename the synced `temporary_path` to the block's path, replacing any old replica.

        `sync_commits` must follow.
        """
        size = temporary_path.stat().st_size
        with self._lock:
            platform_support.retry_on_sharing_violation(
                lambda: temporary_path.replace(self._directory.get_block_path(block_id))
            )
            self._remove_entry(block_id)
            self._set_size(block_id, size)
            self._remove_marker(block_id)

    def sync_commits(self, block_ids: Iterable[str]) -> None:
        """Make the renames of `commit_block` durable, and report the blocks."""
        try:
            platform_support.sync_directory(self._directory.blocks)
        finally:
            for block_id in block_ids:
                self.on_change(block_id)

    def delete_blocks(self, block_ids: Iterable[str], cancel_event: threading.Event) -> None:
        """Delete blocks until `cancel_event` is set.

        The event is checked under the lock, so no deletion invalidates a later inventory. A file
        that cannot be unlinked is reported as deleted until the next `rescan_directory`. Reporting
        it as stored would make the master repeat the command in a tight loop.
        """
        for block_id in block_ids:
            with self._lock:
                if cancel_event.is_set():
                    return
                if block_id in self._sizes:
                    self._remove_entry(block_id)
                    with contextlib.suppress(OSError):
                        platform_support.retry_on_sharing_violation(
                            self._directory.get_block_path(block_id).unlink
                        )
                        self._remove_marker(block_id)
            self.on_change(block_id)

    def _set_size(self, block_id: str, size: int) -> None:
        self._used_bytes += size - self._sizes.get(block_id, 0)
        self._sizes[block_id] = size

    def _remove_entry(self, block_id: str) -> None:
        self._used_bytes -= self._sizes.pop(block_id, 0)
        self._corrupt_ids.discard(block_id)
        self._unreadable_ids.discard(block_id)

    def _get_marker_path(self, block_id: str) -> Path:
        return self._directory.blocks / (block_id + _CORRUPT_SUFFIX)

    def _remove_marker(self, block_id: str) -> None:
        with contextlib.suppress(OSError):
            self._get_marker_path(block_id).unlink()


def _get_file_identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns
