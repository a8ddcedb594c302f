"""Writes incoming blocks to temporary files, each of which is synced and committed when whole."""

import contextlib
import errno
import threading
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from minimr.errors import DataCorruptionError, DiskFullError, StorageUnavailableError
from minimr.store import CHUNK_BYTES
from minimr.store.packets import Chunk
from minimr.stubs.store_pb2 import Block
from minimr.util import platform_support
from minimr.util.atomic_files import make_temporary_path

from . import block_file
from .block_store import DISK_FULL_ERRNOS, BlockStore


class BlockReceiver:
    """Receives the chunks of one block. `finish_receivers` must follow, even after an error."""

    def __init__(self, store: BlockStore, block: Block) -> None:
        self.block = block
        self.missing_bytes = block.length
        self._store = store
        self._temporary_path = make_temporary_path(store.get_writable_path(block))
        self._file: BinaryIO | None = None
        self._lock = threading.Lock()  # `close` may race with `write_chunk`.
        self._is_closed = False

    def write_chunk(self, chunk: Chunk) -> None:
        if not chunk.is_valid(min(CHUNK_BYTES, self.missing_bytes)):
            raise DataCorruptionError(
                f"a received chunk of block {self.block.id} has a wrong length or checksum"
            )
        with self.convert_os_errors(), self._lock:
            if not self._is_closed:
                self._append_to_file(chunk)

    def _append_to_file(self, chunk: Chunk) -> None:
        if not self._file:
            if self._store.get_headroom() < self.block.length:
                raise OSError(errno.ENOSPC, "free space would fall below `min_free_space`")
            self._file = self._temporary_path.open("xb")
            self._file.write(block_file.encode_header(self.block))
        self._file.write(block_file.encode_chunk_prefix(chunk))
        self._file.write(chunk.data)
        if self.missing_bytes == len(chunk.data):
            self._file.flush()
            platform_support.sync_file(self._file.fileno())
            self._file.close()
            self._store.commit_block(self._temporary_path, self.block.id)
        self.missing_bytes -= len(chunk.data)

    @contextlib.contextmanager
    def convert_os_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            error_type = (
                DiskFullError if error.errno in DISK_FULL_ERRNOS else StorageUnavailableError
            )
            raise error_type(
                f"cannot write in {self._temporary_path.parent}: {error.strerror}"
            ) from None

    def close(self) -> None:
        """Ignore further chunks, and delete the block if it is incomplete."""
        with self._lock, contextlib.suppress(OSError):
            self._is_closed = True
            if self._file and self.missing_bytes:
                try:
                    self._file.close()
                finally:
                    self._temporary_path.unlink()


def finish_receivers(store: BlockStore, receivers: Iterable[BlockReceiver]) -> None:
    """Close `receivers`, and make their complete blocks durable with one sync of the directory."""
    complete = []
    for receiver in receivers:
        receiver.close()
        if not receiver.missing_bytes:
            complete.append(receiver)
    if complete:
        with complete[0].convert_os_errors():
            store.sync_commits([receiver.block.id for receiver in complete])
