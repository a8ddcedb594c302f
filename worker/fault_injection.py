"""Fault injection for `minimr chaos`: suspends processes, blocks RPCs, and simulates a full disk.

Faults are applied from outside the components, so they exercise the same code as real failures.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
import psutil

from minimr.errors import InvalidArgumentError
from minimr.rpc.errors import ServicerContext, abort_on_error
from minimr.stubs.cluster_pb2 import TaskRequest
from minimr.stubs.faults_pb2 import FaultState
from minimr.stubs.faults_pb2_grpc import FaultsServicer
from minimr.stubs.store_pb2 import Empty
from minimr.util import pidfile
from minimr.util.fault_plan import MAX_SLOWDOWN
from minimr.worker.blocks.block_store import BlockStore
from minimr.worker.tasks.runner import TaskRunner

from .master_session import Stream
from .network_isolation import CALLER_METADATA_KEY

_TIME_SLICE_SECONDS = 0.02  # A throttled task runs for this long between suspensions.


class FaultInjector(FaultsServicer, grpc.aio.ServerInterceptor):
    def __init__(self, blocks: BlockStore, runner: TaskRunner, worker_id: str) -> None:
        self._worker_id = worker_id
        self._blocks = blocks
        self._runner = runner
        self._configured_min_free_space = blocks.min_free_space
        self.state = runner.faults = FaultState()
        self._is_master_connected = asyncio.Event()
        self._is_master_connected.set()
        self._throttle_task: asyncio.Task[None] | None = None

    async def Set(self, request: FaultState, context: ServicerContext) -> Empty:
        async with abort_on_error(context):
            if request.HasField("slowdown") and not 1 <= request.slowdown <= MAX_SLOWDOWN:
                raise InvalidArgumentError(
                    f"slowdown must be 1 to {MAX_SLOWDOWN}, not {request.slowdown}."
                )
        state = self.state
        state.MergeFrom(request)
        for process in self._runner.busy_processes:
            process.send_request(TaskRequest(faults=state))
        self._blocks.min_free_space = (
            1 << 62 if state.is_disk_full else self._configured_min_free_space
        )
        if state.is_isolated_from_master:
            self._is_master_connected.clear()
        else:
            self._is_master_connected.set()
        if state.slowdown > 1 and (not self._throttle_task or self._throttle_task.done()):
            self._throttle_task = asyncio.create_task(self._throttle_processes())
        return Empty()

    async def Get(self, request: Empty, context: ServicerContext) -> FaultState:
        return self.state

    async def _throttle_processes(self) -> None:
        while self.state.slowdown > 1:
            processes = [*process.get_process_tree() for process in self._runner.busy_processes]
            try:
                pidfile.apply_to_processes(psutil.Process.suspend, processes)
                await asyncio.sleep(_TIME_SLICE_SECONDS * (self.state.slowdown - 1))
            finally:
                pidfile.apply_to_processes(psutil.Process.resume, processes)
            await asyncio.sleep(_TIME_SLICE_SECONDS)

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: Any
    ) -> Any:
        if handler_call_details.method.startswith("/minimr.Metadata/"):  # Called by the master.
            await self._is_master_connected.wait()
        elif self.state.is_isolated_from_peers and "Faults" not in handler_call_details.method:
            metadata = dict(handler_call_details.invocation_metadata or ())
            if metadata.get(CALLER_METADATA_KEY) != self._worker_id:
                return grpc.stream_stream_rpc_method_handler(_abort_as_unavailable)
        return await continuation(handler_call_details)

    def wrap_stream(self, stream: Stream) -> Stream:
        return _PartitionedStream(stream, self._is_master_connected)


async def _abort_as_unavailable(_: object, context: Any) -> None:
    await context.abort(grpc.StatusCode.UNAVAILABLE, "isolated by `minimr chaos`")


class _PartitionedStream:
    """Simulates a network partition: reads and writes block, and neither end sees an error."""

    def __init__(self, stream: Stream, is_connected: asyncio.Event) -> None:
        self._stream = stream
        self._is_connected = is_connected

    async def write(self, message: object) -> None:
        await self._is_connected.wait()
        await self._stream.write(message)

    async def read(self) -> object:
        try:
            return await self._stream.read()
        finally:
            if not ((task := asyncio.current_task()) and task.cancelling()):
                await self._is_connected.wait()
