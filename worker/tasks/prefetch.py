"""Copies partitions of finished maps to this worker, while the job's other maps still run.

A copy is only a cache. It holds the responses of one fetch, still compressed, as checksummed
frames, and a reduce fetches whatever is missing or corrupt. So no error here is reported.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import grpc

from minimr.errors import InvalidArgumentError
from minimr.job.frames import FrameWriter
from minimr.rpc.compression import is_compression_useful
from minimr.rpc.transport import TRANSFER_TIMEOUT_SECONDS, ChannelPool
from minimr.stubs.cluster_pb2 import Prefetch
from minimr.stubs.jobs_pb2 import FetchRequest, FetchResponse
from minimr.stubs.jobs_pb2_grpc import TasksStub
from minimr.util.atomic_files import open_atomic
from minimr.util.temporary_directories import remove_tree
from minimr.util.units import GIB
from minimr.worker.data_directory import DataDirectory, check_id

_MAX_TRANSFERS = 4  # Several, because one source also serves every other worker.
_MAX_WAIT_SECONDS = 3.0  # For the transfers that are in progress when their reduce starts.
_MIN_HEADROOM_BYTES = GIB  # Copies leave this much of the disk to tasks and blocks.


class _Output(NamedTuple):
    attempt_id: str
    address: str


class _Transfer(NamedTuple):
    partition: int
    address: str
    call: Any  # A cancellable iterator of FetchResponse.


class Prefetcher:
    """Makes the copies of one job. Use it only on the event loop."""

    def __init__(
        self, job_id: str, directory: DataDirectory, get_headroom: Callable[[], int]
    ) -> None:
        self._job_id = job_id
        self._directory = directory
        self._get_headroom = get_headroom
        # Not the default executor, whose threads must not wait for a peer.
        self._executor = ThreadPoolExecutor(_MAX_TRANSFERS)
        self._channels: ChannelPool | None = None  # None until the first command.
        self._stage = 0
        self._token = b""
        self._queues: dict[int, deque[_Output]] = {}  # By partition. None is empty.
        self._transfers: dict[asyncio.Future[bool], _Transfer] = {}
        self._failed_addresses: set[str] = set()  # Skipped for the rest of the stage.
        self._is_closed = False

    def add_outputs(self, command: Prefetch, channels: ChannelPool) -> None:
        addresses = {peer.id: peer.address for peer in command.outputs.workers}
        outputs = [
            _Output(check_id(output.attempt_id), addresses.get(output.worker_id, ""))
            for output in command.outputs.outputs
        ]
        if not (outputs and all(output.address for output in outputs)):
            raise InvalidArgumentError("A prefetch needs outputs, and the address of each.")
        if self._is_closed:
            return
        if command.stage != self._stage:
            self._cancel_transfers()
            self._failed_addresses.clear()
            self._executor.submit(remove_tree, self._get_stage_directory())
        self._stage, self._token, self._channels = command.stage, command.outputs.token, channels
        for partition in command.partitions:
            self._queues.setdefault(partition, deque()).extend(outputs)
        self._start_transfers()

    async def finish_partition(self, partition: int) -> None:
        """End the transfers of `partition`, so that its reduce fetches nothing a second time."""
        self._queues.pop(partition, None)
        transfers = {f: t for f, t in self._transfers.items() if t.partition == partition}
        try:
            if transfers:
                await asyncio.wait(transfers, timeout=_MAX_WAIT_SECONDS)
        finally:
            for transfer in transfers.values():
                transfer.call.cancel()

    async def close(self) -> None:
        """Delete all copies, and ignore later commands."""
        self._is_closed = True
        self._cancel_transfers()
        if self._channels:
            await asyncio.to_thread(self._executor.shutdown)
            await asyncio.to_thread(remove_tree, self._get_stage_directory().parent)

    def _get_stage_directory(self) -> Path:
        return self._directory.get_prefetch_directory(self._job_id, self._stage, 0).parent

    def _cancel_transfers(self) -> None:
        self._queues.clear()
        for transfer in self._transfers.values():
            transfer.call.cancel()

    def _start_transfers(self) -> None:
        while self._queues and len(self._transfers) < _MAX_TRANSFERS:
            partition = min(self._queues)  # Its reduce starts first.
            output = self._queues[partition].popleft()
            if not self._queues[partition]:
                del self._queues[partition]
            if output.address not in self._failed_addresses:
                self._start_transfer(partition, output)

    def _start_transfer(self, partition: int, output: _Output) -> None:
        assert self._channels
        request = FetchRequest(
            job_id=self._job_id,
            attempt_ids=[output.attempt_id],
            partition=partition,
            token=self._token,
            allows_compression=is_compression_useful(output.address),
        )
        stub = TasksStub(self._channels.get_channel(output.address))
        call = stub.Fetch(request, timeout=TRANSFER_TIMEOUT_SECONDS)
        directory = self._directory.get_prefetch_directory(self._job_id, self._stage, partition)
        future = asyncio.get_running_loop().run_in_executor(
            self._executor, self._store_copy, call, directory / output.attempt_id
        )
        self._transfers[future] = _Transfer(partition, output.address, call)
        future.add_done_callback(self._end_transfer)

    def _end_transfer(self, future: asyncio.Future[bool]) -> None:
        transfer = self._transfers.pop(future)
        transfer.call.cancel()
        if not future.result():
            self._failed_addresses.add(transfer.address)
        self._start_transfers()

    def _store_copy(self, responses: Iterator[FetchResponse], path: Path) -> bool:
        """Run in a thread. Return False if the source or the disk is not worth another try."""
        try:
            if self._get_headroom() < _MIN_HEADROOM_BYTES:
                return False
            # Without `parents`, so that a deleted job directory is not recreated.
            for directory in reversed(path.parents[:3]):
                directory.mkdir(exist_ok=True)
            with open_atomic(path) as file:
                writer = FrameWriter(file.write)
                for response in responses:
                    writer.write_frame(0, response.SerializeToString())
                writer.write_index()
        except grpc.RpcError as error:
            return error.code() == grpc.StatusCode.CANCELLED
        except OSError:
            return False
        return True
