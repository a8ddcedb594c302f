"""Executes the master's block commands: copy, verify and delete."""

import asyncio
import threading
from collections.abc import Callable, Iterable

from minimr.errors import MinimrError
from minimr.store.packets import Chunk
from minimr.store.reader import BlockSource
from minimr.stubs.cluster_pb2 import BlockCommandResult, WorkerMessage
from minimr.stubs.store_pb2 import LocatedBlock
from minimr.util.daemon import logger

from .block_store import BlockStore
from .receiver import BlockReceiver, finish_receivers


class BlockCommandExecutor:
    """Runs the commands of one stream. They end with it, because the master then discards them."""

    def __init__(
        self, blocks: BlockStore, source: BlockSource, send_result: Callable[[WorkerMessage], None]
    ) -> None:
        self._blocks = blocks
        self._source = source
        self._send_result = send_result
        self._cancel_event = threading.Event()
        self._deletions: set[asyncio.Task[None]] = set()
        self._other_commands: set[asyncio.Task[None]] = set()

    def delete_blocks(self, block_ids: Iterable[str]) -> None:
        task = asyncio.create_task(
            asyncio.to_thread(self._blocks.delete_blocks, block_ids, self._cancel_event)
        )
        self._deletions.add(task)
        task.add_done_callback(self._deletions.discard)

    def copy_block(self, located_block: LocatedBlock) -> None:
        self._start_command(
            "copied", located_block.block.id, lambda: self._fetch_replica(located_block)
        )

    def verify_block(self, block_id: str) -> None:
        self._start_command(
            "verified", block_id, lambda: sum(1 for _ in self._blocks.read_block(block_id))
        )

    def cancel_commands(self) -> None:
        self._cancel_event.set()

    def _start_command(
        self, field_name: str, block_id: str, operation: Callable[[], object]
    ) -> None:
        """Run `operation` after all earlier deletions, and send its result in `field_name`."""
        earlier_deletions = list(self._deletions)

        async def run_command() -> None:
            await asyncio.gather(*earlier_deletions)
            message = WorkerMessage()
            result: BlockCommandResult = getattr(message, field_name)
            result.block_id = block_id
            try:
                await asyncio.to_thread(operation)
                result.is_stored = True
            except (MinimrError, OSError) as error:
                logger.warning(f"Block {block_id} could not be {field_name}: {error}")
            if not self._cancel_event.is_set():
                self._send_result(message)

        task = asyncio.create_task(run_command())
        self._other_commands.add(task)
        task.add_done_callback(self._other_commands.discard)

    def _fetch_replica(self, located_block: LocatedBlock) -> None:
        receiver = BlockReceiver(self._blocks, located_block.block)
        try:
            for data in map(bytes, self._source.read_block(located_block, 0)):
                if self._cancel_event.is_set():
                    raise MinimrError(
                        "the command was cancelled, because the master's stream closed"
                    )
                receiver.write_chunk(Chunk.from_data(data))
        finally:
            finish_receivers(self._blocks, [receiver])
