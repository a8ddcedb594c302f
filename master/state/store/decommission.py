"""Decommissioning: a draining worker's replicas do not count, so its blocks are re-replicated."""

from minimr.master.state.membership import WorkerRegistry, WorkerState

from .replicas import ReplicaMap, get_lease_id
from .replication import ReplicationManager


class DecommissionManager:
    def __init__(
        self, workers: WorkerRegistry, replicas: ReplicaMap, replication_manager: ReplicationManager
    ) -> None:
        self._workers = workers
        self._replicas = replicas
        self._replication_manager = replication_manager

    def set_draining(self, worker: WorkerState, is_draining: bool) -> None:
        worker.record.is_draining, worker.record.is_drained = is_draining, False
        self._workers.save_worker(worker)
        self._replication_manager.handle_worker_change(worker)

    def update_drain_state(self, worker: WorkerState, is_idle: bool) -> tuple[int, int]:
        """Count the blocks that still depend on `worker`, and those that cannot be replicated.

        The worker is marked as drained if no block depends on it and `is_idle` is true.
        """
        replicas, replication_manager = self._replicas, self._replication_manager
        needed = [
            block_id
            for block_id in replicas.by_worker[worker.id]
            if block_id in replication_manager.under_replicated
            or block_id in replication_manager.missing
            or block_id in replicas.dirty_blocks
            or (
                block_id not in replicas.committed_blocks
                and replicas.is_lease_open(get_lease_id(block_id))
            )
        ]
        # It cannot list its blocks, so it may store any missing block.
        if worker.is_unhealthy:
            needed = list(
                dict.fromkeys([*needed, *replication_manager.missing, *replicas.dirty_blocks])
            )
        if worker.record.is_drained != (is_drained := is_idle and not needed):
            worker.record.is_drained = is_drained
            self._workers.save_worker(worker)
        unreplicable = [
            b
            for b in needed
            if b in replication_manager.unreplicable and b not in replicas.dirty_blocks
        ]
        return len(needed), len(unreplicable)
