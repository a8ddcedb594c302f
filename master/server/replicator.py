"""Drives a `Leader` with the clock, the local disk and gRPC."""

import asyncio
import sqlite3
from collections.abc import Callable

from minimr.errors import MinimrError
from minimr.master.state.consensus.leader import Leader, Request
from minimr.master.state.context import Effects
from minimr.metadata.database import FILE_NAME
from minimr.metadata.service import MetadataService, get_lease_time
from minimr.stubs.metadata_pb2 import AppendRequest, ReplicaStatus

from .peers import PeerClient

_POLL_SECONDS = 0.05


class LeadershipLostError(Exception):
    """This master must stop serving. The message is the leader's `stop_reason`."""


class Replicator:
    def __init__(
        self,
        leader: Leader,
        local: MetadataService,
        peers: PeerClient,
        get_address: Callable[[str], str],
    ) -> None:
        """`get_address` returns the current address of a follower, by its name."""
        self.leader = leader
        self._local = local
        self._peers = peers
        self._get_address = get_address
        self._changed = asyncio.Event()
        self._disk_error: Exception | None = None

    async def commit_effects(self, effects: Effects) -> None:
        """Return once the writes are durable on a quorum. If that fails, `run_forever` raises."""
        sequence, added_at = self.leader.add_effects(effects), get_lease_time()
        self._send_requests()
        while not self.leader.is_committed(sequence, added_at):
            self._changed.clear()
            await self._changed.wait()

    async def run_forever(self) -> None:
        while not (self.leader.stop_reason or self._disk_error):
            self._send_requests()
            await asyncio.sleep(_POLL_SECONDS)
        if self._disk_error:
            raise MinimrError(
                f"The master cannot write its database: {self._disk_error}. No acknowledged change "
                f"is lost. Free disk space for {self._local.storage.directory / FILE_NAME}, and "
                "restart the master."
            )
        raise LeadershipLostError(self.leader.stop_reason)

    def _send_requests(self) -> None:
        for name, request in self.leader.poll(get_lease_time()):
            self._peers.start_call(self._send_request(name, request))
        self._changed.set()

    async def _send_request(self, name: str, request: Request) -> None:
        status: ReplicaStatus | None
        if name == self.leader.local_peer.name:
            assert isinstance(request, AppendRequest)
            try:
                status = await self._local.run_on_disk_thread(
                    lambda: self._local.follower.handle_append(request, get_lease_time())
                )
            except (sqlite3.Error, OSError, MinimrError) as error:
                self._disk_error = error
                return
        else:
            database_file = self._local.storage.directory / FILE_NAME
            status = await self._peers.send_request(self._get_address(name), request, database_file)
        self.leader.handle_response(name, request, status, get_lease_time())
        self._send_requests()
