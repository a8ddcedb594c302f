"""One master process and its roles: recovering, standby and leader.

Each role has its own gRPC server on the same port. Stopping it cancels every call, so no request
outlives the term in which it arrived.
"""

import contextlib
import copy
import os
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import Any

import grpc

from minimr.config import ClusterConfig
from minimr.errors import MinimrError
from minimr.master.state.consensus.leader import Leader
from minimr.master.state.consensus.majority import MajorityLeader
from minimr.master.state.consensus.worker_followers import SingleMasterLeader
from minimr.master.state.state_machine import MasterStateMachine
from minimr.metadata.database import FILE_NAME, make_snapshot_directory
from minimr.metadata.positions import get_generation, start_generation
from minimr.metadata.service import METADATA_RULES, MetadataService, get_lease_time
from minimr.metadata.storage import DiskStorage
from minimr.rpc import (
    MASTER_SERVER_NAME,
    RECOVERING_REASON,
    STANDBY_REASON,
    WORKER_SERVER_NAME,
    health,
    transport,
)
from minimr.rpc.authorization import COMMON_RULES, AuthorizationInterceptor, Rule
from minimr.rpc.pem import TlsCredentials
from minimr.rpc.principal import Role
from minimr.stubs.admin_pb2_grpc import add_AdminServicer_to_server
from minimr.stubs.cluster_pb2_grpc import add_ClusterServicer_to_server
from minimr.stubs.faults_pb2_grpc import add_FaultsServicer_to_server
from minimr.stubs.jobs_pb2_grpc import add_JobsServicer_to_server
from minimr.stubs.metadata_pb2 import AppendRequest, Leadership, Position
from minimr.stubs.metadata_pb2_grpc import add_MetadataServicer_to_server
from minimr.stubs.store_pb2_grpc import add_StoreServicer_to_server
from minimr.util import daemon
from minimr.util.units import MIB

from . import snapshots
from .access import AccessSigner, get_wall_ms
from .fault_injection import FAULT_RULES, PeerIsolator
from .master_server import MasterServer
from .peers import PeerClient
from .recovery import Recovery
from .replicator import LeadershipLostError, Replicator
from .services.admin import AdminService
from .services.cluster import ClusterService
from .services.jobs import JobsService
from .services.store import StoreService
from .standby import UnavailableInterceptor, win_election

_LOG_BYTES = 32 * MIB  # A follower that is further behind needs a snapshot.


class MasterNode:
    def __init__(self, config: ClusterConfig, directory: Path, cluster_key: TlsCredentials) -> None:
        """`config.master` is this master's own address."""
        self._config = config
        self._directory = directory
        self._cluster_key = cluster_key
        self._isolator = PeerIsolator()
        self._has_standbys = len(config.masters) > 1

    def restore_database(self, source: Path, term: int = 0) -> None:
        """Start from a copy of `source` in `term`, or else in a new generation."""
        old_directory = snapshots.restore_snapshot(source, self._directory / FILE_NAME)
        with contextlib.closing(DiskStorage(self._directory)) as storage:
            storage.save_term(term or start_generation(storage.term, get_wall_ms()), "")
        if old_directory:
            daemon.logger.info(f"The previous database is in {old_directory}.")

    async def recover_database(self, force: bool) -> None:
        rules = {"/minimr.Cluster/Attach": Rule({Role.CLUSTER_KEY, Role.WORKER})}
        async with contextlib.AsyncExitStack() as stack:
            directory = stack.enter_context(make_snapshot_directory(self._directory))
            peers = await stack.enter_async_context(self._connect_peers(WORKER_SERVER_NAME))
            recovery = Recovery(self._config, peers, Path(directory), force)
            await stack.enter_async_context(
                self._serve_partially(rules, RECOVERING_REASON, recovery.add_to_server)
            )
            self.restore_database(recovery.file, await recovery.fetch_replica())

    async def run_forever(self) -> None:
        local = MetadataService(DiskStorage(self._directory), self._config.master, _LOG_BYTES)
        with contextlib.closing(local):
            while self._has_standbys:
                await self._stand_by_then_lead(local)
            try:
                await self._lead_term(local, local.storage.term + 1, local.storage.position)
            except LeadershipLostError as error:
                raise _make_replaced_error(error) from None

    async def _stand_by_then_lead(self, local: MetadataService) -> None:
        async with (
            self._connect_peers(MASTER_SERVER_NAME) as peers,
            self._serve_partially(
                METADATA_RULES, STANDBY_REASON, lambda s: add_MetadataServicer_to_server(local, s)
            ),
        ):
            vote = await win_election(self._config, self._config.master, local, peers)
        daemon.logger.info(f"Elected leader in term {vote.leadership.term}.")
        try:
            await self._lead_term(local, vote.leadership.term, vote.position)
        except LeadershipLostError as error:
            daemon.logger.warning(f"No longer the leader, because {error}.")

    async def _lead_term(self, local: MetadataService, term: int, position: Position) -> None:
        """Serve as the leader of `term`, from `position`, until LeadershipLostError."""
        state_machine, leader = await local.run_on_disk_thread(
            lambda: self._load_state(local, term, position)
        )

        def get_address(name: str) -> str:
            return name if self._has_standbys else state_machine.workers.by_id[name].peer.address

        server_name = MASTER_SERVER_NAME if self._has_standbys else WORKER_SERVER_NAME
        async with contextlib.AsyncExitStack() as stack:
            peers = await stack.enter_async_context(self._connect_peers(server_name))
            replicator = Replicator(leader, local, peers, get_address)
            master = MasterServer(state_machine, replicator, local, AccessSigner(self._cluster_key))
            await stack.enter_async_context(self._serve_clients(master, local))
            if self._has_standbys:
                workers = await stack.enter_async_context(self._connect_peers(WORKER_SERVER_NAME))
                self._announce_leadership(leader, state_machine, workers)
            try:
                await daemon.run_until_first_completes(
                    replicator.run_forever(), master.run_forever()
                )
            except LeadershipLostError as error:
                if get_generation(leader.superseding_term) > get_generation(term):
                    raise _make_replaced_error(error) from None
                raise

    def _load_state(
        self, local: MetadataService, term: int, position: Position
    ) -> tuple[MasterStateMachine, Leader]:
        config, storage = self._config, local.storage
        if storage.position != position:
            raise LeadershipLostError("a newer master has taken over")
        state_machine = MasterStateMachine(
            config, storage.database, os.urandom(8).hex(), get_wall_ms()
        )
        state_machine.settings.term = term
        leadership = Leadership(
            cluster_id=state_machine.settings.cluster_id, term=term, leader=config.master
        )
        log, now = copy.copy(local.follower.log), get_lease_time()
        if self._has_standbys:
            return state_machine, MajorityLeader(
                leadership, log, now, config.masters, config.worker_timeout
            )
        return state_machine, SingleMasterLeader(
            leadership,
            log,
            now,
            storage.database,
            state_machine.workers,
            config.metadata_replicas,
            socket.gethostname(),
        )

    def _announce_leadership(
        self, leader: Leader, state_machine: MasterStateMachine, workers: PeerClient
    ) -> None:
        """Tell each worker, so that one attached to a frozen leader need not wait for a timeout."""
        for worker in state_machine.workers.absent.values():
            request = AppendRequest(leadership=leader.leadership)
            request.leadership.follower = worker.id
            workers.start_call(workers.send_request(worker.peer.address, request, self._directory))

    def _connect_peers(self, server_name: str) -> contextlib.aclosing[PeerClient]:
        return contextlib.aclosing(
            PeerClient(self._cluster_key, server_name, self._isolator.connected)
        )

    def _serve_clients(
        self, master: MasterServer, local: MetadataService
    ) -> contextlib.AbstractAsyncContextManager[None]:
        def add_services(server: grpc.aio.Server) -> None:
            add_ClusterServicer_to_server(ClusterService(master), server)
            add_StoreServicer_to_server(StoreService(master), server)
            add_JobsServicer_to_server(JobsService(master), server)
            add_AdminServicer_to_server(AdminService(master), server)
            if self._has_standbys:
                add_MetadataServicer_to_server(local, server)

        authorizer = master.authorizer
        interceptor = AuthorizationInterceptor(
            authorizer.rules | METADATA_RULES | FAULT_RULES,
            authorizer.check_principal,
            master.record_refusal,
            master.wait_for_commit,
        )
        return self._serve(add_services, [interceptor])

    def _serve_partially(
        self, rules: dict[str, Rule], reason: str, add_services: Callable[[grpc.aio.Server], None]
    ) -> contextlib.AbstractAsyncContextManager[None]:
        """Serve only the methods of `rules`. Revocations are unknown without a state machine."""
        rules = rules | FAULT_RULES
        interceptors = [
            UnavailableInterceptor(rules | COMMON_RULES, reason),
            AuthorizationInterceptor(rules, lambda principal: None, lambda *refusal: None),
        ]
        return self._serve(add_services, interceptors)

    @contextlib.asynccontextmanager
    async def _serve(
        self, add_services: Callable[[grpc.aio.Server], None], interceptors: Sequence[Any]
    ) -> AsyncIterator[None]:
        config = self._config
        remedy = "If it is not another minimr master, set `master: HOST:PORT` in cluster.yaml."
        server, port = transport.create_server(
            _get_bind_address(config), self._cluster_key, remedy, [*interceptors, self._isolator]
        )
        add_services(server)
        if config.allows_chaos and self._has_standbys:
            add_FaultsServicer_to_server(self._isolator, server)
        health.add_health_service(server)
        await server.start()
        try:
            daemon.announce_port("master", self._directory, config.master_host, port)
            yield
        finally:
            await server.stop(None)


def _make_replaced_error(error: LeadershipLostError) -> MinimrError:
    return MinimrError(
        f"This master has stopped, because {error}. If no other master of this cluster is running, "
        "start it with `minimr master --recover`."
    )


def _get_bind_address(config: ClusterConfig) -> str:
    """Return the bind address.

    Debian resolves the local host name to loopback, which workers cannot reach.
    """
    with contextlib.suppress(OSError):
        if not config.is_loopback and socket.gethostbyname(config.master_host).startswith("127."):
            return f"[::]:{config.master.rpartition(':')[2]}"
    return config.master
