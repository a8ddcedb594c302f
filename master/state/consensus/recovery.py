"""Decides which replica `minimr master --recover` takes, and whom it must wait for."""

from collections import Counter
from collections.abc import Iterable

from minimr.metadata.positions import get_sort_key, start_generation
from minimr.stubs.cluster_pb2 import WorkerRegistration
from minimr.stubs.records_pb2 import WorkerRecord


class RecoveryPlanner:
    def __init__(self) -> None:
        self.registrations: dict[str, WorkerRegistration] = {}  # The latest, by worker id.

    def add_registration(self, registration: WorkerRegistration) -> None:
        self.registrations[registration.peer.id] = registration

    def list_members(self) -> list[WorkerRegistration]:
        """Return the present workers of the cluster that most of them belong to."""
        counts = Counter(r.cluster_id for r in self.registrations.values() if r.cluster_id)
        cluster_ids = [cluster_id for cluster_id, _ in counts.most_common(1)]
        return [r for r in self.registrations.values() if r.cluster_id in cluster_ids]

    def find_newest(self) -> WorkerRegistration | None:
        holders = [r for r in self.list_members() if r.replica.position.sequence]
        return max(holders, key=lambda r: get_sort_key(r.replica.position), default=None)

    def list_awaited(self, known_workers: Iterable[WorkerRecord]) -> list[WorkerRegistration]:
        """Return the absent workers that may hold a newer replica than `find_newest`.

        `known_workers` are those in that replica. The master may have replaced its followers at any
        time, so each of them is a candidate, unless a present follower was in sync to the end.
        """
        if any(r.replica.is_current for r in self.list_members()):
            return []
        # A worker with a new id in an old worker's directory shows that the old replica is gone.
        locations = {(r.host, r.data_dir) for r in self.registrations.values()}
        return [
            worker.registration
            for worker in known_workers
            if not (worker.is_drained or worker.is_forgotten)
            and worker.registration.peer.id not in self.registrations
            and (worker.registration.host, worker.registration.data_dir) not in locations
        ]

    def choose_term(self, wall_ms: int) -> int:
        return start_generation(max(r.replica.term for r in self.list_members()), wall_ms)
