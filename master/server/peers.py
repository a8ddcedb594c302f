"""The master's calls to the `Metadata` service of workers and of other masters."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Coroutine
from pathlib import Path
from typing import Any

import grpc

from minimr.master.state.consensus.leader import Request
from minimr.metadata.transfer import iterate_copy
from minimr.rpc import transport
from minimr.rpc.errors import decode_error
from minimr.rpc.pem import TlsCredentials
from minimr.stubs.metadata_pb2 import AppendRequest, ReplicaStatus, SnapshotChunk, SnapshotHeader
from minimr.stubs.metadata_pb2_grpc import MetadataStub
from minimr.stubs.store_pb2 import Empty
from minimr.util.daemon import logger


class PeerClient:
    def __init__(
        self, credentials: TlsCredentials, server_name: str, connected: asyncio.Event
    ) -> None:
        """Calls block while `minimr chaos` has cleared `connected`."""
        self._connected = connected
        self._credentials = credentials
        self._server_name = server_name
        self._channels: dict[str, grpc.aio.Channel] = {}
        self._stubs: dict[str, Any] = {}
        self._last_errors: dict[str, str] = {}
        self._tasks: set[asyncio.Task[Any]] = set()

    def start_call(self, call: Coroutine[Any, Any, Any]) -> None:
        """Run `call` in the background, until it ends or this client is closed."""
        self._tasks.add(task := asyncio.create_task(call))
        task.add_done_callback(self._tasks.discard)

    async def get_stub(self, address: str) -> Any:
        await self._connected.wait()
        if address not in self._stubs:
            channel = transport.open_aio_channel(address, self._credentials, self._server_name)
            self._channels[address], self._stubs[address] = channel, MetadataStub(channel)
        return self._stubs[address]

    async def send_request(
        self, address: str, request: Request, database_file: Path
    ) -> ReplicaStatus | None:
        """Return the follower's status, or None on failure. A snapshot is of `database_file`."""
        stub, timeout = await self.get_stub(address), transport.TRANSFER_TIMEOUT_SECONDS
        try:
            if isinstance(request, AppendRequest):
                status: ReplicaStatus = await stub.Append(request, timeout=timeout)
            else:
                status = await _send_snapshot(stub.Install(timeout=timeout), request, database_file)
        except grpc.RpcError as error:
            self.log_error(address, decode_error(error))
        except (sqlite3.Error, OSError, asyncio.InvalidStateError) as error:
            self.log_error(address, error)
        else:
            return status
        return None

    def log_error(self, address: str, error: Exception | None) -> None:
        """Log `error` unless it repeats the last one. None is a connection error."""
        if error and self._last_errors.get(address) != str(error):
            self._last_errors[address] = str(error)
            logger.warning(f"Cannot replicate the metadata to {address}: {error}")

    async def download_replica(self, address: str, file: Path) -> None:
        stub = await self.get_stub(address)
        chunks: AsyncIterator[Any] = stub.Download(
            Empty(), timeout=transport.TRANSFER_TIMEOUT_SECONDS
        )
        with file.open("wb") as output:
            async for chunk in chunks:
                await asyncio.to_thread(output.write, chunk.data)

    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await asyncio.gather(*(channel.close() for channel in self._channels.values()))


async def _send_snapshot(call: Any, header: SnapshotHeader, database_file: Path) -> ReplicaStatus:
    try:
        await call.write(SnapshotChunk(header=header))
        async for data in iterate_copy(database_file):
            await call.write(SnapshotChunk(data=data))
        await call.write(SnapshotChunk(is_last=True))
        await call.done_writing()
        status: ReplicaStatus = await call
        return status
    finally:
        call.cancel()
