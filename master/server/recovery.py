"""`minimr master --recover`: takes the newest metadata replica from the workers."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import grpc

from minimr.config import ClusterConfig
from minimr.errors import InvalidArgumentError
from minimr.master.state.consensus.recovery import RecoveryPlanner
from minimr.metadata import LEASE_SECONDS
from minimr.metadata.database import FILE_NAME, Database
from minimr.metadata.positions import get_sort_key
from minimr.rpc import RECOVERING_REASON
from minimr.rpc.errors import ServicerContext
from minimr.stubs.cluster_pb2 import WorkerMessage, WorkerRegistration
from minimr.stubs.metadata_pb2 import AppendRequest, Leadership
from minimr.stubs.records_pb2 import WorkerRecord
from minimr.util.daemon import logger

from .access import get_wall_ms
from .peers import PeerClient
from .registration import read_registration

_POLL_SECONDS = 0.1
_GATHER_SECONDS = 2.0  # With `force`. A running worker tries to register twice a second.


class Recovery:
    """Serves only `Attach`, to learn what each worker has. The workers then retry."""

    def __init__(
        self, config: ClusterConfig, peers: PeerClient, directory: Path, force: bool
    ) -> None:
        """`directory` is temporary, and receives the replica."""
        self.file = directory / FILE_NAME
        self._config = config
        self._peers = peers
        self._force = force
        self._planner = RecoveryPlanner()
        self._downloaded_key = 0, 0
        self._known_workers: list[WorkerRecord] = []
        self._last_message = ""

    def add_to_server(self, server: grpc.aio.Server) -> None:
        attach: Any = grpc.stream_stream_rpc_method_handler(
            self._record_worker, WorkerMessage.FromString
        )
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler("minimr.Cluster", {"Attach": attach})]
        )

    async def _record_worker(
        self, request_iterator: AsyncIterator[WorkerMessage], context: ServicerContext
    ) -> None:
        if registration := await read_registration(request_iterator, context, self._config):
            self._planner.add_registration(registration)
        await context.abort(grpc.StatusCode.UNAVAILABLE, RECOVERING_REASON)

    async def fetch_replica(self) -> int:
        """Wait until `file` is the newest replica and the workers are fenced. Return the term."""
        await asyncio.sleep(_GATHER_SECONDS if self._force else 0)
        while True:
            if newest := self._planner.find_newest():
                try:
                    if term := await self._try_replica(newest):
                        return term
                except grpc.RpcError, InvalidArgumentError:
                    self._report(f"Cannot get the replica on {newest.peer.name}. Retrying.")
                    self._planner.registrations.pop(newest.peer.id, None)
            else:
                self._report(
                    "Waiting for a worker with a metadata replica. Start the workers, with "
                    f"`master: {self._config.master}` in their cluster.yaml."
                )
            await asyncio.sleep(_POLL_SECONDS)

    async def _try_replica(self, newest: WorkerRegistration) -> int | None:
        if get_sort_key(newest.replica.position) != self._downloaded_key:
            await self._download_replica(newest)
            return None  # Other workers may have registered meanwhile.
        awaited = self._planner.list_awaited(self._known_workers)
        names = ", ".join(f"{worker.peer.name} on {worker.host}" for worker in awaited)
        if awaited and not self._force:
            self._report(
                f"Waiting for {names}, which may hold a newer replica than {newest.peer.name}. "
                "Start each one. If one is lost for good, run `minimr master --recover --force`."
            )
            return None
        term = self._planner.choose_term(get_wall_ms())
        await asyncio.gather(*(self._fence_worker(w, term) for w in self._planner.list_members()))
        await asyncio.sleep(LEASE_SECONDS)
        fenced = self._planner.find_newest()
        if not fenced or get_sort_key(fenced.replica.position) != self._downloaded_key:
            return None
        without = f", without waiting for {names}" if awaited else ""
        logger.info(f"Recovering from the replica on {newest.peer.name}{without}.")
        return term

    async def _download_replica(self, worker: WorkerRegistration) -> None:
        self._downloaded_key = 0, 0
        await self._peers.download_replica(worker.peer.address, self.file)
        with contextlib.closing(Database(self.file)) as replica:
            self._downloaded_key = get_sort_key(replica.read_identity()[1])
            rows = replica.read_rows("workers")
        self._known_workers = [WorkerRecord.FromString(data) for _, data in rows]

    async def _fence_worker(self, worker: WorkerRegistration, term: int) -> None:
        """Make `worker` reject an old master that is still running, and update its position."""
        leadership = Leadership(
            cluster_id=worker.cluster_id,
            term=term,
            leader=self._config.master,
            follower=worker.peer.id,
        )
        request = AppendRequest(leadership=leadership)
        if status := await self._peers.send_request(worker.peer.address, request, self.file):
            worker.replica.position.CopyFrom(status.position)

    def _report(self, message: str) -> None:
        if message != self._last_message:
            logger.warning(message)
        self._last_message = message
