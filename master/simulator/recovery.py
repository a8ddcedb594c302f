"""The simulated counterpart of server/recovery.py: `minimr master --recover`, without `--force`."""

from collections.abc import Callable, Generator
from typing import TYPE_CHECKING

from minimr.master.state.consensus.recovery import RecoveryPlanner
from minimr.metadata import LEASE_SECONDS
from minimr.metadata.follower import Follower
from minimr.metadata.positions import get_sort_key
from minimr.stubs.cluster_pb2 import WorkerRegistration
from minimr.stubs.metadata_pb2 import AppendRequest, Leadership, ReplicaStatus
from minimr.stubs.records_pb2 import WorkerRecord

from .storage import History, MemoryStorage

if TYPE_CHECKING:
    from .master import SimulatedMaster

type _Steps[T] = Generator[bool, None, T]  # Yields False until the next poll.


class SimulatedRecovery:
    def __init__(self, master: SimulatedMaster) -> None:
        self.planner = RecoveryPlanner()
        self._master = master
        self._network = master.network
        self._replica = MemoryStorage()
        self._steps = self._fetch_replica()

    def poll(self) -> bool:
        """Take the next step. Return True once the master's storage has the recovered replica."""
        return next(self._steps, True)

    def _fetch_replica(self) -> _Steps[None]:
        while True:
            newest = self.planner.find_newest()
            if newest and not self._is_downloaded(newest):
                yield from self._download_replica(newest)
            elif newest and not self.planner.list_awaited(self._list_known_workers()):
                term = self.planner.choose_term(self._master.wall_ms)
                yield from self._fence_workers(term)
                if (fenced := self.planner.find_newest()) and self._is_downloaded(fenced):
                    self._replica.save_term(term, "")
                    self._master.storage = self._replica
                    return
            yield False

    def _is_downloaded(self, worker: WorkerRegistration) -> bool:
        return get_sort_key(worker.replica.position) == get_sort_key(self._replica.position)

    def _list_known_workers(self) -> list[WorkerRecord]:
        rows = self._replica.database.read_rows("workers")
        return [WorkerRecord.FromString(data) for _, data in rows]

    def _download_replica(self, worker: WorkerRegistration) -> _Steps[None]:
        def read_history(follower: Follower[History]) -> History:
            assert isinstance(follower.storage, MemoryStorage)
            return follower.storage.history

        self._replica, results = MemoryStorage(), self._call_worker(worker, read_history)
        while not results:
            yield False
        if (history := results[0]) and history.sequence:
            self._replica.install_snapshot(history)
        else:
            self.planner.registrations.pop(worker.peer.id, None)

    def _fence_workers(self, term: int) -> _Steps[None]:
        clock = self._network.clock
        calls = [(w, self._fence_worker(w, term)) for w in self.planner.list_members()]
        for worker, results in calls:
            while not results:
                yield False
            if status := results[0]:
                worker.replica.position.CopyFrom(status.position)
        leases_end_at = clock.now + LEASE_SECONDS
        while clock.now < leases_end_at:
            yield False

    def _fence_worker(self, worker: WorkerRegistration, term: int) -> list[ReplicaStatus | None]:
        leadership = Leadership(
            cluster_id=worker.cluster_id,
            term=term,
            leader=self._master.name,
            follower=worker.peer.id,
        )
        request, clock = AppendRequest(leadership=leadership), self._network.clock
        return self._call_worker(worker, lambda f: f.handle_append(request, clock.now))

    def _call_worker[T](
        self, worker: WorkerRegistration, handle_request: Callable[[Follower[History]], T]
    ) -> list[T | None]:
        """Return an empty list, to which the outcome is appended later."""
        results: list[T | None] = []
        self._network.call_replica(
            self._master,
            worker.peer.id,
            Leadership(cluster_id=worker.cluster_id),
            handle_request,
            lambda result, is_timeout: results.append(result),
        )
        return results
