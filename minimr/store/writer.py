"""Splits a byte stream into blocks, and writes each block through a chain of workers.

As in HDFS, the writer sends one copy, and each worker forwards it to the next. If the chain breaks,
the writer sends the block again for the replicas that are missing. It blames only a worker that it
has called itself, so two workers that cannot reach each other still both get a replica.
The blocks become a file only when their `FileBlocks` message is committed at the master.
"""

import collections
import io
import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import grpc

from minimr.errors import DiskFullError, StorageUnavailableError
from minimr.rpc.compression import is_compression_useful
from minimr.rpc.errors import decode_error, describe_rpc_error, is_connection_error
from minimr.rpc.master_client import MasterClient
from minimr.rpc.retry import RetryPolicy, RetryTimer
from minimr.rpc.transport import TRANSFER_TIMEOUT_SECONDS
from minimr.stubs.store_pb2 import (
    Block,
    FileBlocks,
    Packet,
    Placement,
    PlaceRequest,
    WrittenBlock,
)
from minimr.stubs.store_pb2_grpc import BlocksStub

from . import CHUNK_BYTES, check_block_count
from .packets import Chunk, encode_packets

# Applies while the write fails on every worker that the master selects.
_RETRY_POLICY = RetryPolicy(timeout_seconds=8.0, initial_delay_seconds=0.2)

type BlockContent = Sequence[bytes]  # The data of each chunk.


class BlockSink:
    """Writes blocks under one lease, for any number of files and threads."""

    def __init__(self, master: MasterClient, lease_id: str, worker_id: str = "") -> None:
        self._master = master
        self._lease_id = lease_id
        self._worker_id = worker_id
        self._block_indexes = itertools.count()

    def write_blocks(
        self, contents: Sequence[BlockContent], replication: int
    ) -> list[WrittenBlock]:
        """Return once the blocks are synced on `replication` workers, or on all usable ones."""
        blocks = [
            Block(id=f"{self._lease_id}.{next(self._block_indexes)}", length=sum(map(len, content)))
            for content in contents
        ]
        request = PlaceRequest(
            lease_id=self._lease_id,
            blocks=blocks,
            replication=replication,
            near_worker_id=self._worker_id,
        )
        retry = _RETRY_POLICY.start_timer()
        failures: dict[str, grpc.RpcError] = {}
        while len(request.written) < replication:
            chain = self._master.call_unary(self._master.store.Place, request)
            if not chain.targets:
                if request.written:
                    break
                _raise_unless_retryable(failures, retry)
                retry.sleep()
                del request.failed[:], request.unresponsive[:]
                continue
            head = chain.targets[0]
            try:
                replica_count = self._write_to_chain(chain, blocks, contents)
                request.written.extend(peer.id for peer in chain.targets[:replica_count])
            except grpc.RpcError as error:
                request.failed.append(head.id)
                failures[f"{head.name} at {head.address}"] = error
                if is_connection_error(error):
                    request.unresponsive.append(head.id)
        return [WrittenBlock(block=block, worker_ids=request.written) for block in blocks]

    def _write_to_chain(
        self, chain: Placement, blocks: list[Block], contents: Sequence[BlockContent]
    ) -> int:
        """Return the number of workers, from the start of `chain`, that have stored `blocks`."""
        crosses_network = any(
            peer.id != self._worker_id and is_compression_useful(peer.address)
            for peer in chain.targets
        )

        def generate_packets() -> Iterator[Packet]:
            chunks = map(Chunk.from_data, itertools.chain.from_iterable(contents))
            packets = encode_packets(chunks, crosses_network)
            first_packet = next(packets)
            first_packet.MergeFrom(Packet(blocks=blocks, chain=chain))
            yield first_packet
            yield from packets

        stub = BlocksStub(self._master.channels.get_channel(chain.targets[0].address))
        return stub.Write(generate_packets(), timeout=TRANSFER_TIMEOUT_SECONDS).replica_count


def _raise_unless_retryable(failures: dict[str, grpc.RpcError], retry: RetryTimer) -> None:
    """Raise if every worker in `failures` has a full disk, or if `retry` has expired."""
    if not failures:
        return
    reasons = "; ".join(f"{worker}: {describe_rpc_error(e)}" for worker, e in failures.items())
    if all(isinstance(decode_error(error), DiskFullError) for error in failures.values()):
        raise DiskFullError(f"No worker has enough free disk space. {reasons}")
    if retry.is_expired:
        raise StorageUnavailableError(f"The block write failed on every worker. {reasons}")


class FileWriter(io.RawIOBase):
    """Buffers at most two blocks. Both may be in flight, so that a sync leaves no link idle."""

    def __init__(self, sink: BlockSink, block_size: int, replication: int) -> None:
        self._sink = sink
        self._file_blocks = FileBlocks(block_size=block_size, replication=replication)
        self._chunks: list[bytes] = []
        self._partial_chunk = bytearray()
        self._remaining_bytes = block_size  # In the current block, ignoring `_partial_chunk`.
        self._executor = ThreadPoolExecutor(2)
        self._pending_writes: collections.deque[Future[list[WrittenBlock]]] = collections.deque()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        remaining = memoryview(data).cast("B")
        byte_count = len(remaining)
        while len(self._partial_chunk) + len(remaining) >= (
            chunk_size := min(CHUNK_BYTES, self._remaining_bytes)
        ):
            missing_bytes = chunk_size - len(self._partial_chunk)
            if (
                isinstance(data, bytes)
                and len(remaining) == byte_count == missing_bytes == chunk_size
            ):
                self._chunks.append(data)  # One whole, immutable chunk needs no copy.
            else:
                self._chunks.append(b"".join((self._partial_chunk, remaining[:missing_bytes])))
            self._partial_chunk.clear()
            remaining = remaining[missing_bytes:]
            self._remaining_bytes -= chunk_size
            if not self._remaining_bytes:
                write = self._executor.submit(self._sink.write_blocks, *self._pop_block())
                self._pending_writes.append(write)
                self._wait_for_writes(remaining_count=1)
        self._partial_chunk += remaining
        return byte_count

    def finish_blocks(self) -> FileBlocks:
        """Write the buffered data, and return the block list to commit."""
        if self._partial_chunk:
            self._chunks.append(bytes(self._partial_chunk))
            self._partial_chunk.clear()
        last_blocks = self._sink.write_blocks(*self._pop_block()) if self._chunks else []
        self._wait_for_writes(remaining_count=0)
        self._file_blocks.blocks.extend(last_blocks)
        return self._file_blocks

    def close(self) -> None:
        self._executor.shutdown(wait=False)
        super().close()

    def _pop_block(self) -> tuple[list[BlockContent], int]:
        check_block_count(len(self._file_blocks.blocks) + len(self._pending_writes) + 1)
        chunks, self._chunks, self._remaining_bytes = self._chunks, [], self._file_blocks.block_size
        return [chunks], self._file_blocks.replication

    def _wait_for_writes(self, remaining_count: int) -> None:
        while len(self._pending_writes) > remaining_count:
            # A failed write stays in the queue, so that `finish_blocks` raises too.
            self._file_blocks.blocks.extend(self._pending_writes[0].result())
            self._pending_writes.popleft()
