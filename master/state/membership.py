"""Cluster membership: the registered workers and their connection states."""

import enum
from collections import defaultdict
from dataclasses import dataclass, field

from minimr.errors import ClusterMismatchError, InvalidArgumentError, RetryableError
from minimr.stubs.cluster_pb2 import DiskUsage, WorkerCommand, WorkerRegistration
from minimr.stubs.records_pb2 import WorkerRecord
from minimr.stubs.store_pb2 import WorkerAddress
from minimr.util.units import Duration

from .context import MasterContext, MetadataReader

# Seconds for which a worker is reported as unreachable after a peer fails to connect to it.
_UNREACHABLE_SECONDS = 60.0
# Seconds for which a rejected worker is listed after its last registration.
_REFUSED_SECONDS = 15.0
_OUTAGE_TIMEOUT_FACTOR = 20  # Multiplies `heal_after` during a mass outage.


class ConnectionState(enum.Enum):
    RECOVERING = "registered before the master started, and has not yet timed out"
    REGISTERING = "has registered, and is sending its inventory"
    LIVE = "accepts commands"
    DISCONNECTED = "its stream closed or timed out; it may reconnect with its data"


@dataclass(eq=False)
class WorkerState:
    id: str
    record: WorkerRecord
    connection_state: ConnectionState
    session: int | None = None  # Identifies its stream, if it is connected.
    last_message_at: float = 0.0
    changed_at: float = 0.0  # When it last became live or disconnected.
    # A starting master defers scheduling until this worker has sent its inventory or timed out.
    is_awaited: bool = False
    has_inventory: bool = False  # This master has received its list of blocks.
    unreachable_until: float = 0.0
    disk: DiskUsage = field(default_factory=DiskUsage)

    @property
    def is_live(self) -> bool:
        return self.connection_state is ConnectionState.LIVE

    @property
    def is_healthy(self) -> bool:
        """Whether it is live and its data directory is usable."""
        return self.is_live and not self.disk.error

    @property
    def is_unhealthy(self) -> bool:
        """Whether it is live and its data directory is unusable."""
        return self.is_live and bool(self.disk.error)

    @property
    def is_schedulable(self) -> bool:
        return self.is_healthy and not self.record.is_draining and self.disk.available > 0

    @property
    def state(self) -> str:
        if self.record.is_drained:
            return "drained"
        if self.is_unhealthy:
            return "unhealthy"
        return "dead" if not self.is_live else "draining" if self.record.is_draining else "live"

    @property
    def peer(self) -> WorkerAddress:
        return self.record.registration.peer

    @property
    def host(self) -> str:
        return self.record.registration.host

    @property
    def location(self) -> tuple[str, ...]:
        """What a re-imaged machine keeps. Machines with one disk image differ only in address."""
        registration, address_host = self.record.registration, self.peer.address.rpartition(":")[0]
        return self.peer.name, registration.host, address_host, registration.data_dir

    @property
    def is_former(self) -> bool:
        return self.record.is_forgotten or self.record.is_replaced

    @property
    def has_full_inventory(self) -> bool:
        """Whether the master knows all its blocks. An unhealthy worker reports them as deleted."""
        return self.has_inventory and not self.disk.error


class WorkerRegistry:
    def __init__(self, context: MasterContext, metadata: MetadataReader) -> None:
        self._context = context
        self.by_id: dict[str, WorkerState] = {}
        self.live: dict[str, WorkerState] = {}
        self.by_session: dict[int, WorkerState] = {}
        for worker_id, data in metadata.read_rows("workers"):
            record = WorkerRecord.FromString(data)
            awaited = not record.is_expired
            connection_state = (
                ConnectionState.RECOVERING if awaited else ConnectionState.DISCONNECTED
            )
            self.by_id[worker_id] = WorkerState(
                worker_id, record, connection_state, is_awaited=awaited
            )
        self._by_location: defaultdict[tuple[str, ...], list[WorkerState]] = defaultdict(list)
        for worker in self.by_id.values():
            self._by_location[worker.location].append(worker)
        # `absent`: neither live nor expired. `unreported`: those absent workers whose inventory
        # this master has never received.
        self.absent = {m.id: m for m in self.by_id.values() if m.is_awaited}
        self.unreported = set(self.absent)
        self._refused: dict[
            str, tuple[float, WorkerRegistration]
        ] = {}  # The time and content of the last rejected registration, by worker id.
        self._last_outage_at = 0.0
        self._awaited_count = sum(worker.is_awaited for worker in self.by_id.values())

    @property
    def is_recovered(self) -> bool:
        """Whether every previously registered worker has sent its inventory or timed out."""
        return self._awaited_count == 0

    def require_recovered(self) -> None:
        if not self.is_recovered:
            raise RetryableError(
                "the master has just started, and is waiting for its workers to register."
            )

    def check_registration(self, registration: WorkerRegistration) -> WorkerState | None:
        """Raise if `registration` has a foreign cluster id or duplicates a connected worker's id.

        Return the worker's existing state if its previous stream is still open.
        """
        if registration.cluster_id not in ("", self._context.cluster.id):
            if registration.peer.id not in self._refused:
                self._context.log_message(
                    f"Worker {registration.peer.name} belongs to another cluster. If this master "
                    "has lost its data directory, stop it and run `minimr master --recover`."
                )
            self._refused[registration.peer.id] = self._context.now, registration
            raise ClusterMismatchError(
                f"{registration.data_dir} holds the blocks of another cluster than this "
                "master's; they are untouched. To recover those files, stop the master and run "
                "`minimr master --recover`. To join this cluster, give the "
                "worker a new --data-dir."
            )
        worker = self.by_id.get(registration.peer.id)
        if not worker or worker.session is None:
            return None
        if worker.record.registration.instance != registration.instance:
            raise RetryableError(
                f"The live worker {worker.peer.name} at {worker.peer.address} has the same "
                f"identity as this one. If this machine's disk is a copy of that one's, delete "
                f"{registration.data_dir} here and start again."
            )
        return worker

    def list_refused_workers(self) -> list[WorkerRegistration]:
        """Return the recently rejected registrations of workers from another cluster."""
        return [registration for _, registration in self._refused.values()]

    def expire_refused_workers(self) -> None:
        deadline = self._context.now - _REFUSED_SECONDS
        self._refused = {key: entry for key, entry in self._refused.items() if entry[0] > deadline}

    def register_worker(self, session: int, registration: WorkerRegistration) -> WorkerState:
        new_worker = WorkerState(registration.peer.id, WorkerRecord(), ConnectionState.DISCONNECTED)
        worker = self.by_id.setdefault(new_worker.id, new_worker)
        self._refused.pop(worker.id, None)
        if worker is not new_worker:
            self._by_location[worker.location].remove(worker)
        worker.record.registration.CopyFrom(registration)
        worker.record.is_forgotten = worker.record.is_replaced = False
        self._by_location[worker.location].append(worker)
        worker.connection_state, worker.session = ConnectionState.REGISTERING, session
        worker.last_message_at, worker.unreachable_until = self._context.now, 0.0
        self.by_session[session] = worker
        self.save_worker(worker)
        self._mark_replaced(self._by_location[worker.location])
        return worker

    def _mark_replaced(self, workers: list[WorkerState]) -> None:
        """If one of the `workers` of a location is connected, stop listing the others.

        They still expire as usual, because an old disk may only have been unmounted.
        """
        if any(worker.session is not None for worker in workers):
            for worker in workers:
                if worker.session is None and not worker.is_former:
                    worker.record.is_replaced = True
                    self.save_worker(worker)
                    self._context.log_message(
                        f"Worker {worker.peer.name} has a new id, which replaces {worker.id}."
                    )

    def mark_live(self, worker: WorkerState) -> None:
        worker.record.is_expired, worker.has_inventory = False, True
        self.save_worker(worker)
        self.live[worker.id] = worker
        self.unreported.discard(worker.id)
        if self.absent.pop(worker.id, None):
            self._last_outage_at = self._context.now
        self._set_connection_state(worker, ConnectionState.LIVE)
        self._context.log_message(f"Worker {worker.peer.name} joined at {worker.peer.address}.")

    def disconnect_worker(self, worker: WorkerState, reason: str) -> None:
        if worker.session is not None:
            self._context.effects.commands.append((worker.session, None))
            del self.by_session[worker.session]
        worker.session = None
        self.live.pop(worker.id, None)
        if not worker.record.is_expired:
            self.absent[worker.id] = worker
        self._set_connection_state(worker, ConnectionState.DISCONNECTED)
        self._context.log_message(f"Worker {worker.peer.name} disconnected: {reason}.")
        self._mark_replaced(self._by_location[worker.location])

    def _set_connection_state(self, worker: WorkerState, connection_state: ConnectionState) -> None:
        self._awaited_count -= worker.is_awaited
        worker.connection_state, worker.is_awaited, worker.changed_at = (
            connection_state,
            False,
            self._context.now,
        )

    def list_timed_out(self) -> list[WorkerState]:
        deadline = self._context.now - self._context.config.worker_timeout
        return [
            worker
            for worker in self.by_id.values()
            if worker.last_message_at < deadline
            and worker.connection_state is not ConnectionState.DISCONNECTED
        ]

    def expire_absent_workers(self) -> list[WorkerState]:
        """Expire and return the workers that have been disconnected for `heal_after`.

        If many workers are disconnected or are still reconnecting, the cause is probably a power or
        network outage. Re-replicating all their blocks would be wasted, so the timeout is extended.
        """
        now, timeout = self._context.now, self._context.config.heal_after
        if len(self.absent) > max(2, len(self.live) / 2):
            self._last_outage_at = now
        if now - self._last_outage_at <= timeout:
            timeout = Duration(timeout * _OUTAGE_TIMEOUT_FACTOR)
        expired = [
            worker
            for worker in self.absent.values()
            if worker.connection_state is ConnectionState.DISCONNECTED
            and (now - worker.changed_at > timeout or worker.record.is_drained)
        ]
        for worker in expired:
            self._expire_worker(worker)
            self._context.log_message(
                f"Worker {worker.peer.name} expired. Its replicas do not count until it reconnects."
            )
        return expired

    def _expire_worker(self, worker: WorkerState) -> None:
        self.absent.pop(worker.id, None)
        self.unreported.discard(worker.id)
        worker.record.is_expired = True
        self.save_worker(worker)

    def forget_worker(self, worker: WorkerState) -> None:
        worker.record.is_forgotten = True
        worker.record.is_draining = worker.record.is_drained = worker.has_inventory = False
        self._expire_worker(worker)
        self._context.log_message(f"Worker {worker.peer.name} ({worker.id}) is forgotten.")

    def list_predecessors(self, worker: WorkerState) -> list[WorkerState]:
        """Return the workers that `worker` has replaced, unless they are forgotten."""
        return [
            other
            for other in self._by_location[worker.location]
            if other.record.is_replaced and not (other.record.is_forgotten or worker.is_former)
        ]

    def list_matches(self, name: str) -> list[WorkerState]:
        """Return the workers, including former ones, whose name, address or id is `name`."""
        return [w for w in self.by_id.values() if name in (w.peer.name, w.peer.address, w.id)]

    def find_worker(self, name: str) -> WorkerState:
        """Return the live worker whose name, address or id is `name`."""
        matches = [worker for worker in self.list_matches(name) if worker.is_live]
        if len(matches) != 1:
            reason = "Several live workers are" if matches else "No live worker is"
            raise InvalidArgumentError(
                f"{reason} called {name}. `minimr status` shows names and addresses."
            )
        return matches[0]

    def mark_unreachable(self, worker: WorkerState) -> None:
        worker.unreachable_until = self._context.now + _UNREACHABLE_SECONDS

    def send_command(self, worker: WorkerState, command: WorkerCommand) -> None:
        """Queue `command`. It is dropped if `worker` is disconnected; registration reconciles."""
        if worker.session is not None:
            self._context.effects.commands.append((worker.session, command))

    def save_worker(self, worker: WorkerState) -> None:
        self._context.save_record("workers", worker.id, worker.record)
