"""Reads small files in batches, because one call costs more than the data of many."""

import collections
import contextlib
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Protocol

from minimr.errors import DataCorruptionError, MinimrError
from minimr.stubs.store_pb2 import ChunkRange, LocatedBlock, LocateRequest, LocateRequests

from . import CHUNK_BYTES, MAX_BATCH_LENGTH, SMALL_FILE_BYTES
from .packets import Chunk
from .reader import BlockSource

_MAX_BATCH_BYTES = 4 * CHUNK_BYTES


class StoredFile(Protocol):
    @property
    def id(self) -> int: ...

    @property
    def length(self) -> int: ...


def split_into_batches[T](items: Iterable[T], get_length: Callable[[T], int]) -> Iterator[list[T]]:
    """Yield consecutive `items` in lists of bounded length and total size."""
    batch: list[T] = []
    byte_count = 0
    for item in items:
        batch.append(item)
        byte_count += get_length(item)
        if len(batch) == MAX_BATCH_LENGTH or byte_count >= _MAX_BATCH_BYTES:
            yield batch
            batch, byte_count = [], 0
    if batch:
        yield batch


def read_batch(source: BlockSource, files: Sequence[StoredFile]) -> dict[int, bytes]:
    """Return the content of the non-empty `files` by id, with one call to each daemon involved.

    A file is omitted if it has several blocks or its read fails. The caller reads it with
    `BlockSource.open_file`, which fails over to other replicas and reports errors.
    """
    master = source.master
    lengths = {file.id: file.length for file in files}
    if len(lengths) < 2:
        return {}
    request = LocateRequests(
        requests=[LocateRequest(file_id=file_id, blocks=1, user=master.user) for file_id in lengths]
    )
    located_files = master.call_unary(master.store.LocateBatch, request).files
    # One batch was usually written to the same workers, so it is read from the first that has it.
    blocks_by_worker: dict[str, dict[int, LocatedBlock]] = collections.defaultdict(dict)
    peers = {}
    for (file_id, length), located in zip(lengths.items(), located_files, strict=True):
        for block in located.blocks:
            if block.block.length == length and block.replica_locations:
                peer = min(block.replica_locations, key=source.rank_worker)
                peers[peer.id], blocks_by_worker[peer.id][file_id] = peer, block
    contents = {}
    for worker_id, blocks in blocks_by_worker.items():
        ranges = [
            ChunkRange(block_id=b.block.id, chunks=-(-b.block.length // CHUNK_BYTES), token=b.token)
            for b in blocks.values()
        ]
        chunks = source.read_chunks(peers[worker_id], ranges)
        with contextlib.suppress(MinimrError):
            for file_id in blocks:
                contents[file_id] = _join_chunks(chunks, lengths[file_id])
    return contents


def _join_chunks(chunks: Iterator[Chunk], length: int) -> bytes:
    """Return the next `length` bytes of `chunks`, which are one block."""
    parts = []
    for offset in range(0, length, CHUNK_BYTES):
        chunk = next(chunks, None)
        if not (chunk and chunk.is_valid(min(CHUNK_BYTES, length - offset))):
            raise DataCorruptionError(f"a block fails its checksum at byte {offset}")
        parts.append(chunk.data)
    return b"".join(parts)


class ReadAheadCache:
    """Holds one batch of the small files among `files`, which are opened in that order."""

    def __init__(self, source: BlockSource, files: Iterable[StoredFile]) -> None:
        self._source = source
        small_files = (file for file in files if 0 < file.length <= SMALL_FILE_BYTES)
        self._unread_batches = {
            file.id: batch
            for batch in split_into_batches(small_files, lambda file: file.length)
            for file in batch
        }
        self._contents: dict[int, bytes] = {}

    def open_cached_file(self, file: StoredFile) -> IO[bytes] | None:
        """Return None if the caller has to read `file` from the store."""
        if batch := self._unread_batches.get(file.id):
            self._contents = read_batch(self._source, batch)
            for read_file in batch:
                self._unread_batches.pop(read_file.id, None)
        if len(content := self._contents.get(file.id, b"")) == file.length > 0:
            return io.BufferedReader(io.BytesIO(content))
        return None
