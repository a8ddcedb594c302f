"""The gRPC service that reads and writes replicas."""

import asyncio
import collections
import itertools
import math
from collections.abc import AsyncIterator, Iterable, Sequence

from google.protobuf.message import DecodeError

from minimr.errors import DataCorruptionError, InvalidArgumentError, StorageUnavailableError
from minimr.rpc.compression import is_compression_useful
from minimr.rpc.errors import ServicerContext, abort_on_error
from minimr.rpc.transport import TRANSFER_TIMEOUT_SECONDS
from minimr.store import CHUNK_BYTES, MAX_BATCH_LENGTH
from minimr.store.packets import Chunk, decode_packet, encode_packets
from minimr.stubs.store_pb2 import Block, Packet, ReadRequest, WriteReply
from minimr.stubs.store_pb2_grpc import BlocksServicer
from minimr.worker.threads import iterate_in_thread

from .block_store import BlockStore
from .forwarding import Forwarder
from .receiver import BlockReceiver, finish_receivers

_THREADS_PER_WRITE = 8  # A disk completes concurrent syncs of small files together.


class BlocksService(BlocksServicer):
    def __init__(self, blocks: BlockStore, worker_id: str, forwarder: Forwarder) -> None:
        self._blocks = blocks
        self._worker_id = worker_id
        self._forwarder = forwarder

    async def Write(
        self, request_iterator: AsyncIterator[Packet], context: ServicerContext
    ) -> WriteReply:
        async with abort_on_error(context):
            try:
                replica_count = await self._receive_blocks(aiter(request_iterator), context)
            except DecodeError as error:
                raise InvalidArgumentError(f"A packet is not a valid message: {error}") from None
        return WriteReply(replica_count=replica_count)

    async def _receive_blocks(
        self, packets: AsyncIterator[Packet], context: ServicerContext
    ) -> int:
        """Store and forward the blocks. Return the number of workers that have stored them."""
        packet = await anext(packets, Packet())
        chain = packet.chain
        if (worker_id := chain.targets[0].id if chain.targets else "") != self._worker_id:
            raise StorageUnavailableError(
                f"the address now belongs to worker {self._worker_id}, not {worker_id[:200]!r}"
            )
        del chain.targets[:1], chain.tokens[:1]
        write = _LocalWrite(self._blocks, packet.blocks)
        remaining_seconds = min(context.time_remaining() or math.inf, TRANSFER_TIMEOUT_SECONDS)
        with self._forwarder.start_write(chain, remaining_seconds) as forwarded_write:
            try:
                while True:
                    await forwarded_write.send_packet(packet)
                    await write.store_packet(packet)
                    if write.is_complete:
                        break
                    packet = await anext(packets, Packet())
            finally:
                # It runs to its end even if the call is cancelled.
                await asyncio.shield(asyncio.to_thread(write.finish))
            return 1 + await forwarded_write.wait_for_replica_count()

    async def Read(self, request: ReadRequest, context: ServicerContext) -> AsyncIterator[Packet]:
        async with abort_on_error(context):
            _check_batch_length("ranges", request.ranges)
            chunks = itertools.chain.from_iterable(
                self._blocks.read_block(each.block_id, each.first_chunk, each.chunks)
                for each in request.ranges
            )
            packets = encode_packets(chunks, is_compression_useful(context.peer()))
            async for packet in iterate_in_thread(packets):
                yield packet


class _LocalWrite:
    """Distributes the chunks of one call to the receivers of their blocks."""

    def __init__(self, store: BlockStore, blocks: Sequence[Block]) -> None:
        _check_batch_length("blocks", blocks)
        self._store = store
        self._receivers = [BlockReceiver(store, block) for block in blocks]
        # The receiver of each chunk that has not arrived.
        self._expected = collections.deque(
            receiver
            for receiver in self._receivers
            for _ in range(0, receiver.block.length, CHUNK_BYTES)
        )

    @property
    def is_complete(self) -> bool:
        return not self._expected

    async def store_packet(self, packet: Packet) -> None:
        if not 0 < len(packet.lengths) <= len(self._expected):
            raise DataCorruptionError(
                f"a packet has {len(packet.lengths)} chunks, while {len(self._expected)} of block "
                f"{self._expected[0].block.id} and its successors are missing"
            )
        receivers = [self._expected.popleft() for _ in packet.lengths]
        if len(receivers) == 1:  # The usual case for a large block needs one thread switch.
            await asyncio.to_thread(lambda: receivers[0].write_chunk(*decode_packet(packet)))
            return
        chunks_by_receiver = collections.defaultdict(list)
        for receiver, chunk in zip(
            receivers, await asyncio.to_thread(decode_packet, packet), strict=True
        ):
            chunks_by_receiver[receiver].append(chunk)
        writes = list(chunks_by_receiver.items())
        await asyncio.gather(
            *(
                asyncio.to_thread(_write_chunks, writes[index::_THREADS_PER_WRITE])
                for index in range(_THREADS_PER_WRITE)
            )
        )

    def finish(self) -> None:
        finish_receivers(self._store, self._receivers)


def _write_chunks(writes: Iterable[tuple[BlockReceiver, list[Chunk]]]) -> None:
    for receiver, chunks in writes:
        for chunk in chunks:
            receiver.write_chunk(chunk)


def _check_batch_length(name: str, items: Sequence[object]) -> None:
    if not 1 <= len(items) <= MAX_BATCH_LENGTH:
        raise InvalidArgumentError(
            f"`{name}` must have 1 to {MAX_BATCH_LENGTH} items, not {len(items)}."
        )
