"""Reads a store file from its replicas, and verifies each chunk's checksum before returning it."""

import contextlib
import io
import random
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any

import grpc

from minimr.errors import (
    DataCorruptionError,
    MinimrError,
    PathNotFoundError,
    StorageUnavailableError,
)
from minimr.rpc.errors import decode_error, describe_rpc_error
from minimr.rpc.master_client import MasterClient
from minimr.rpc.retry import RetryPolicy
from minimr.rpc.tokens import TOKEN_REUSE_SECONDS
from minimr.rpc.transport import TRANSFER_TIMEOUT_SECONDS
from minimr.stubs.store_pb2 import (
    ChunkRange,
    LocatedBlock,
    LocateRequest,
    ReadRequest,
    WorkerAddress,
)
from minimr.stubs.store_pb2_grpc import BlocksStub

from . import CHUNK_BYTES
from .packets import Chunk, decode_packet

# Applies while no worker serves a block. The timeout allows a worker to reconnect.
_RETRY_POLICY = RetryPolicy(timeout_seconds=8.0, initial_delay_seconds=0.2)

type LocalRead = Callable[[ChunkRange], Iterable[Chunk]]


class BlockSource:
    """Reads the blocks of any number of files. Workers that have failed before are tried last."""

    def __init__(
        self, master: MasterClient, worker_id: str = "", read_local: LocalRead | None = None
    ) -> None:
        """A task passes its `worker_id`, and `read_local` to read local replicas without an RPC."""
        self.master = master
        self.retry_policy = _RETRY_POLICY
        self._worker_id = worker_id
        self._read_local = read_local
        self._failed_worker_ids: set[str] = set()

    def open_file(
        self, file_id: int, length: int, display_name: str, is_random_access: bool = False
    ) -> io.BufferedReader:
        """With `is_random_access`, read-ahead is limited to the bytes read since the last seek."""

        def read_from_offset(offset: int) -> Generator[memoryview]:
            return self._read_range(file_id, offset, length, display_name, is_random_access)

        return io.BufferedReader(_StoreFile(read_from_offset, length))

    def check_range(self, file_id: int, offset: int, end: int, display_name: str) -> None:
        """Raise the error that a read of the range would end with, as far as the master knows.

        Only blocks without a valid replica are read, as a corrupt replica may still serve them.
        """
        while offset < end:
            for block in self._locate_blocks(file_id, offset, display_name):
                block_end = min(end, block.offset + block.block.length)
                if not block.replica_locations:
                    for _ in self._read_range(file_id, offset, block_end, display_name, False):
                        pass
                offset = block_end

    def _locate_blocks(
        self, file_id: int, offset: int, display_name: str
    ) -> Sequence[LocatedBlock]:
        try:
            request = LocateRequest(file_id=file_id, offset=offset)
            return list(self.master.call_unary(self.master.store.Locate, request).blocks)
        except PathNotFoundError:
            raise PathNotFoundError(
                display_name, "it was deleted or replaced while being read"
            ) from None

    def _read_range(
        self, file_id: int, offset: int, end: int, display_name: str, is_random_access: bool
    ) -> Generator[memoryview]:
        retry = None
        start = offset
        while offset < end:
            blocks = self._locate_blocks(file_id, offset, display_name)
            tokens_expire_at = time.monotonic() + TOKEN_REUSE_SECONDS
            try:
                for block in blocks:
                    if time.monotonic() > tokens_expire_at:
                        break
                    range_start = start - block.offset if is_random_access else None
                    for data in self.read_block(block, offset - block.offset, range_start):
                        yield data[: end - offset]
                        offset += len(data)
                        retry = None
                        if offset >= end:
                            return
            except DataCorruptionError as error:
                raise DataCorruptionError(f"{display_name} is damaged: {error}.") from None
            except StorageUnavailableError as error:
                retry = retry or self.retry_policy.start_timer()
                if retry.is_expired:
                    raise StorageUnavailableError(f"Cannot read {display_name}: {error}.") from None
                self.master.notify(
                    f"Waiting for a worker with a replica of {display_name} at byte {offset:,}, "
                    f"for up to {self.retry_policy.timeout_seconds:g} s."
                )
                retry.sleep()

    def read_block(
        self, located_block: LocatedBlock, offset: int, range_start: int | None = None
    ) -> Iterator[memoryview]:
        """Yield the block's data from `offset`. On an error, fail over to the next replica.

        `range_start` is where a random-access read began, relative to the block's start.
        """
        block = located_block.block
        replica_locations = random.sample(
            list(located_block.replica_locations), len(located_block.replica_locations)
        )
        replica_locations.sort(key=self.rank_worker)
        # The other chunks of a corrupt replica are still valid.
        replicas = [*replica_locations, *located_block.corrupt]
        failures: dict[str, tuple[WorkerAddress, MinimrError]] = {}
        while peer := next((peer for peer in replicas if peer.id not in failures), None):
            try:
                for data in self._read_replica(peer, located_block, offset, range_start):
                    yield data
                    offset += len(data)
                    # A replica with one corrupt chunk is a candidate again for the next chunk.
                    failures = {
                        worker_id: failure
                        for worker_id, failure in failures.items()
                        if not isinstance(failure[1], DataCorruptionError)
                    }
                return
            except MinimrError as error:
                if offset == block.length:  # The RPC failed after its last chunk.
                    return
                failures[peer.id] = peer, error
                self._failed_worker_ids.add(peer.id)
        if failures and all(
            isinstance(error, DataCorruptionError) for _, error in failures.values()
        ):
            raise DataCorruptionError(
                f"every reachable replica of block {block.id} fails its checksum"
            )
        reasons = "; ".join(f"{p.name} at {p.address}: {error}" for p, error in failures.values())
        raise StorageUnavailableError(
            reasons
            or f"no live worker has block {block.id}. Check the workers with `minimr status`"
        )

    def rank_worker(self, peer: WorkerAddress) -> tuple[bool, bool]:
        """Return a key that is lowest for the worker to read from."""
        return peer.id != self._worker_id, peer.id in self._failed_worker_ids

    def _read_replica(
        self, peer: WorkerAddress, located_block: LocatedBlock, offset: int, range_start: int | None
    ) -> Iterator[memoryview]:
        block_id, length = located_block.block.id, located_block.block.length
        # The first request is for one chunk, as the caller may need only the rest of a line.
        chunk_count = 1
        while True:
            if range_start is not None:
                chunk_count = max(1, (offset - range_start) // CHUNK_BYTES)
            request_offset = offset
            first_chunk, skip_bytes = divmod(offset, CHUNK_BYTES)
            chunk_range = ChunkRange(
                block_id=block_id,
                first_chunk=first_chunk,
                chunks=chunk_count,
                token=located_block.token,
            )
            for chunk in self.read_chunks(peer, [chunk_range]):
                data = chunk.data
                expected_length = min(CHUNK_BYTES, length - offset + skip_bytes)
                if not chunk.is_valid(expected_length):
                    raise DataCorruptionError(
                        f"block {block_id} fails its checksum at byte {offset}"
                    )
                yield memoryview(data)[skip_bytes:]
                offset, skip_bytes = offset + len(data) - skip_bytes, 0
            if offset == length:
                return
            if offset == request_offset:
                raise DataCorruptionError(
                    f"the replica of block {block_id} has {offset} of {length} bytes"
                )
            chunk_count = length // CHUNK_BYTES + 1

    def read_chunks(self, peer: WorkerAddress, ranges: list[ChunkRange]) -> Iterator[Chunk]:
        """Yield the unverified chunks of `ranges` from one worker. It consumes `ranges`."""
        if self._read_local and peer.id == self._worker_id:
            # On an error, fall back to the RPC: the daemon then reports the replica to the master.
            with contextlib.suppress(MinimrError):
                while ranges:
                    for chunk in self._read_local(ranges[0]):
                        yield chunk
                        ranges[0].first_chunk += 1
                        ranges[0].chunks -= 1
                    del ranges[0]
                return
        stub = BlocksStub(self.master.channels.get_channel(peer.address))
        call = stub.Read(ReadRequest(ranges=ranges), timeout=TRANSFER_TIMEOUT_SECONDS)
        try:
            for packet in call:
                yield from decode_packet(packet)
        except grpc.RpcError as error:
            raise decode_error(error) or StorageUnavailableError(
                describe_rpc_error(error)
            ) from None
        finally:
            call.cancel()


class _StoreFile(io.RawIOBase):
    """Adapts a generator of chunks to the interface of a seekable binary file."""

    def __init__(
        self, read_from_offset: Callable[[int], Generator[memoryview]], length: int
    ) -> None:
        self._read_from_offset = read_from_offset
        self._length = length
        self._position = 0
        self._chunks: Generator[memoryview] | None = None
        self._chunk = self._buffer = memoryview(b"")  # `_buffer` is the unread end of `_chunk`.

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._buffer:
            self._chunks = self._chunks or self._read_from_offset(self._position)
            try:
                self._chunk = self._buffer = next(self._chunks, self._buffer)
            except BaseException:
                self._close_stream()  # A failed generator would look like EOF to the next read.
                raise
        assert self._buffer or self._position >= self._length, "EOF before the file's length"
        byte_count = min(len(buffer), len(self._buffer))
        buffer[:byte_count] = self._buffer[:byte_count]
        self._buffer = self._buffer[byte_count:]
        self._position += byte_count
        return byte_count

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._length)[whence]
        if position < 0:
            raise OSError(f"Cannot seek to the negative position {position}.")
        chunk_offset = len(self._chunk) - len(self._buffer) + position - self._position
        if 0 <= chunk_offset <= len(self._chunk):
            self._buffer = self._chunk[chunk_offset:]
        else:
            self._close_stream()
        self._position = position
        return position

    def close(self) -> None:
        self._close_stream()
        super().close()

    def _close_stream(self) -> None:
        if self._chunks:
            self._chunks.close()
        self._chunks = None
        self._chunk = self._buffer = memoryview(b"")
