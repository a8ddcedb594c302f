"""`ClusterStatus` and its parts. Their field names are also the keys that `--json` prints."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Self

from minimr.stubs import cluster_pb2, metadata_pb2

_MAX_SILENT_SECONDS = 2.0  # The leader sends each follower a heartbeat four times a second.


@dataclass(frozen=True)
class MasterStatus:
    """The leading master's address, process id and minimr version."""

    address: str
    pid: int
    version: str


@dataclass(frozen=True)
class ReplicaStatus:
    """One copy of the metadata, as the leader sees it."""

    name: str  # A master's address, or a worker's name.
    role: str  # leader, standby or worker.
    in_sync: bool  # It has every acknowledged change.
    lag: int | None  # The commits that it lacks. None if it needs a full copy, or has not answered.
    responding: bool

    @classmethod
    def from_message(cls, message: metadata_pb2.FollowerStatus, name: str, role: str) -> Self:
        is_responding = message.silent_seconds < _MAX_SILENT_SECONDS
        lag = message.lag if message.HasField("lag") else None
        return cls(name, role, message.is_in_sync and is_responding, lag, is_responding)

    @property
    def state(self) -> str:
        """`in sync`, `behind` or `down`."""
        if self.in_sync:
            return "in sync"
        return "behind" if self.responding else "down"


@dataclass(frozen=True)
class WorkerStatus:
    """A snapshot of a worker's state, task slots and disk usage."""

    name: str
    address: str
    state: str  # live, unhealthy, draining, drained or dead.
    error: str | None  # The disk error that makes the worker unhealthy.
    pid: int
    data_dir: str
    slots: int
    running: int  # The number of running attempts.
    blocks: int
    used_bytes: int
    available_bytes: int
    capacity_bytes: int
    unreachable: bool  # A peer recently failed to connect to `address`.
    blocks_to_move: int  # While draining, the blocks that still need a replica elsewhere.
    blocks_stuck: int  # The part of `blocks_to_move` that no other worker can accept.
    id: str
    host: str
    version: str
    python: str
    can_run_java: bool
    can_sandbox: bool  # Tasks of personal accounts need this, unless `task_isolation` is none.
    sandbox_error: str | None  # Why it cannot.

    @classmethod
    def from_message(cls, message: cluster_pb2.WorkerStatus) -> Self:
        registration = message.registration
        return cls(
            name=registration.peer.name,
            address=registration.peer.address,
            state=message.state,
            error=None if message.state == "dead" else message.disk.error or None,
            pid=registration.pid,
            data_dir=registration.data_dir,
            slots=registration.slots,
            running=message.running,
            blocks=message.blocks,
            used_bytes=message.disk.used,
            available_bytes=message.disk.available,
            capacity_bytes=message.disk.capacity,
            unreachable=message.is_unreachable,
            blocks_to_move=message.blocks_to_move,
            blocks_stuck=message.blocks_stuck,
            id=registration.peer.id,
            host=registration.host,
            version=registration.version_info.version,
            python=registration.version_info.python,
            can_run_java=registration.can_run_java,
            can_sandbox=registration.can_sandbox,
            sandbox_error=registration.sandbox_error or None,
        )


@dataclass(frozen=True)
class RefusedWorker:
    """A worker that cannot register, because `data_dir` belongs to another cluster."""

    name: str
    address: str
    data_dir: str


@dataclass(frozen=True)
class StoreStatus:
    """Block counts by replication state."""

    blocks: int
    under_replicated: int
    over_replicated: int
    missing: int  # No live worker has a valid replica.
    with_damaged: int  # At least one replica is corrupt.
    being_copied: int
    unknown: int  # Reported by a worker, but absent from the master's metadata.
    copies_made: int  # Replicas created by re-replication since the master started.


@dataclass(frozen=True)
class ClusterStatus:
    """A snapshot of the masters, the workers and the store, returned by `Cluster.status`."""

    master: MasterStatus
    masters: list[ReplicaStatus]  # All of them, the leader first.
    metadata_replicas: list[ReplicaStatus]  # On workers. Empty if there are several masters.
    term: int  # It increases with each election, restart or recovery.
    workers: list[WorkerStatus]
    refused_workers: list[RefusedWorker]
    running_jobs: int
    store: StoreStatus

    @classmethod
    def from_message(
        cls,
        message: cluster_pb2.ClusterStatus,
        refused_workers: Iterable[cluster_pb2.WorkerRegistration],
    ) -> Self:
        workers = map(WorkerStatus.from_message, message.workers)
        registrations = [*(w.registration for w in message.workers), *message.former_workers]
        names = {r.peer.id: r.peer.name for r in registrations}
        followers = sorted(
            (
                ReplicaStatus.from_message(
                    f, names.get(f.name, f.name), "worker" if f.name in names else "standby"
                )
                for f in message.followers
            ),
            key=lambda follower: (len(follower.name), follower.name),
        )
        return cls(
            master=MasterStatus(message.leader, message.pid, message.version_info.version),
            masters=[
                ReplicaStatus(message.leader, "leader", in_sync=True, lag=0, responding=True),
                *(follower for follower in followers if follower.role == "standby"),
            ],
            metadata_replicas=[follower for follower in followers if follower.role == "worker"],
            term=message.term,
            # Sorting by length first puts worker-2 before worker-10.
            workers=sorted(workers, key=lambda worker: (len(worker.name), worker.name)),
            refused_workers=[
                RefusedWorker(worker.peer.name, worker.peer.address, worker.data_dir)
                for worker in refused_workers
            ],
            running_jobs=message.running_jobs,
            store=StoreStatus(*(getattr(message.store, f.name) for f in fields(StoreStatus))),
        )

    @property
    def usable_workers(self) -> list[WorkerStatus]:
        """The workers whose slots and disk space count towards the cluster's totals."""
        return [worker for worker in self.workers if worker.state not in ("dead", "unhealthy")]
