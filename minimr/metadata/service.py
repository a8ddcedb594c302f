"""The `Metadata` service, which runs a `Follower` on a worker or a master."""

import asyncio
import contextlib
import os
import sqlite3
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from google.protobuf.message import DecodeError

from minimr.errors import InvalidArgumentError, StorageUnavailableError
from minimr.rpc.authorization import Rule
from minimr.rpc.errors import ServicerContext, abort_on_error
from minimr.rpc.principal import Role
from minimr.stubs.jobs_pb2 import Bytes
from minimr.stubs.metadata_pb2 import (
    AppendRequest,
    Leadership,
    ReplicaStatus,
    SnapshotChunk,
    VoteRequest,
    VoteResponse,
)
from minimr.stubs.metadata_pb2_grpc import MetadataServicer
from minimr.stubs.store_pb2 import Empty

from . import TABLES
from .database import FILE_NAME, Database, make_snapshot_directory, remove_snapshot_directories
from .follower import Follower
from .storage import DiskStorage
from .transfer import iterate_copy

METADATA_RULES = {
    f"/minimr.Metadata/{method}": Rule({Role.CLUSTER_KEY})
    for method in ("Append", "Install", "Vote", "Download")
}


def get_lease_time() -> float:
    """Return monotonic seconds. Where possible they include the time that the machine slept."""
    clock = getattr(time, "CLOCK_BOOTTIME", None)
    return time.monotonic() if clock is None else time.clock_gettime(clock)  # type: ignore[attr-defined,unused-ignore]


class MetadataService(MetadataServicer):
    """All access to the storage is on one thread, so requests apply in some serial order."""

    def __init__(self, storage: DiskStorage, name: str, log_bytes: int = 0) -> None:
        """`name` is the worker's id or the master's address."""
        remove_snapshot_directories(storage.directory)
        self.storage = storage
        self.follower = Follower(storage, os.urandom(8).hex(), get_lease_time(), log_bytes)
        self.check_leadership: Callable[[Leadership], None] = lambda leadership: None
        self.on_request: Callable[[], None] = lambda: None
        self.forgets_deleted_database = False  # A master keeps using its open file.
        self._name = name
        self._executor = ThreadPoolExecutor(1)

    async def run_on_disk_thread[T](self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._executor, work)

    def close(self) -> None:
        self._executor.shutdown()
        self.storage.close()

    @contextlib.asynccontextmanager
    async def _handle_errors(self, context: ServicerContext) -> AsyncIterator[None]:
        async with abort_on_error(context):
            try:
                yield
            except (sqlite3.Error, OSError) as error:
                raise StorageUnavailableError(
                    f"Cannot use the metadata in {self.storage.directory}: {error}"
                ) from None
            except DecodeError as error:
                raise InvalidArgumentError(f"A chunk is not a valid message: {error}") from None
        self.on_request()

    def _validate_leadership(self, leadership: Leadership) -> None:
        if (
            leadership.follower not in (self._name, "")
            or not leadership.leader
            or leadership.term < 1
        ):
            raise InvalidArgumentError(
                f"The request needs a leader, a term above 0 and the follower {self._name}, not "
                f"{leadership.leader[:100]!r}, {leadership.term} and {leadership.follower[:100]!r}."
            )
        self.check_leadership(leadership)

    async def Append(self, request: AppendRequest, context: ServicerContext) -> ReplicaStatus:
        async with self._handle_errors(context):
            self._validate_leadership(request.leadership)
            _validate_batches(request)
            return await self.run_on_disk_thread(lambda: self._apply_request(request))

    def _apply_request(self, request: AppendRequest) -> ReplicaStatus:
        if self.forgets_deleted_database:
            self.storage.forget_if_deleted()
        return self.follower.handle_append(request, get_lease_time())

    async def Vote(self, request: VoteRequest, context: ServicerContext) -> VoteResponse:
        async with self._handle_errors(context):
            self._validate_leadership(request.leadership)
            return await self.run_on_disk_thread(
                lambda: self.follower.handle_vote(request, get_lease_time())
            )

    async def Install(
        self, request_iterator: AsyncIterator[SnapshotChunk], context: ServicerContext
    ) -> ReplicaStatus:
        async with self._handle_errors(context):
            chunks = aiter(request_iterator)
            chunk = await anext(chunks, SnapshotChunk())
            header = chunk.header
            self._validate_leadership(header.leadership)
            self.storage.directory.mkdir(0o700, exist_ok=True)
            with make_snapshot_directory(self.storage.directory) as directory:
                with (path := Path(directory, FILE_NAME)).open("wb") as file:
                    while not chunk.is_last:
                        await asyncio.to_thread(file.write, chunk.data)
                        # A long transfer must not look like a silent leader.
                        await self.run_on_disk_thread(
                            lambda: self.follower.accept_leader(header.leadership, get_lease_time())
                        )
                        if not (next_chunk := await anext(chunks, None)):
                            raise InvalidArgumentError("The snapshot ended before its last chunk.")
                        chunk = next_chunk

                def install_snapshot() -> ReplicaStatus:
                    with contextlib.closing(Database(path)) as snapshot:
                        _, position = snapshot.read_identity()
                    return self.follower.handle_snapshot(header, path, position, get_lease_time())

                return await self.run_on_disk_thread(install_snapshot)

    async def Download(self, request: Empty, context: ServicerContext) -> AsyncIterator[Bytes]:
        async with self._handle_errors(context):
            if not self.storage.position.sequence:
                raise InvalidArgumentError(f"{self.storage.directory} has no metadata replica.")
            async for data in iterate_copy(self.storage.directory / FILE_NAME):
                yield Bytes(data=data)


def _validate_batches(request: AppendRequest) -> None:
    for sequence, batch in enumerate(request.batches, start=request.previous.sequence + 1):
        if batch.position.sequence != sequence or batch.position.term > request.leadership.term:
            raise InvalidArgumentError(f"Batch {sequence} of the request has another position.")
        for row in (*batch.writes, *batch.deleted_prefixes):
            if row.table not in TABLES:
                raise InvalidArgumentError(f"The database has no table {row.table[:100]!r}.")
