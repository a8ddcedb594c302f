"""Deletes a block's excess and corrupt replicas after verifying the retained ones.

The master's view of a replica may be stale: it may be corrupt, or an earlier delete command may be
in flight. Each retained replica is therefore first read in full by its worker. A block without a
full set of valid replicas loses none, not even a corrupt one.
"""

from collections import OrderedDict
from dataclasses import dataclass

from minimr.master.state.membership import WorkerRegistry, WorkerState
from minimr.stubs.cluster_pb2 import BlockCommandResult, WorkerCommand

from .replicas import ReplicaMap

_MAX_CONCURRENT_REMOVALS = 8


@dataclass
class _PendingRemoval:
    retained_workers: list[WorkerState]
    awaited: set[str]
    is_verified: bool = True


class ExcessReplicaRemover:
    def __init__(self, workers: WorkerRegistry, replicas: ReplicaMap) -> None:
        self._workers = workers
        self._replicas = replicas
        self._waiting: OrderedDict[str, None] = OrderedDict()
        self._removals: dict[str, _PendingRemoval] = {}
        # By the id of a block that is being moved: the worker that is to lose its replica.
        self.move_sources: dict[str, WorkerState] = {}

    def enqueue_block(self, block_id: str) -> None:
        self._waiting[block_id] = None

    def has_block(self, block_id: str) -> bool:
        return block_id in self._waiting or block_id in self._removals

    def start_verifications(self) -> None:
        while self._waiting and len(self._removals) < _MAX_CONCURRENT_REMOVALS:
            block_id, _ = self._waiting.popitem(last=False)
            retained_workers = self._choose_retained_workers(block_id)
            if block_id not in self._removals and self._list_excess_replicas(
                block_id, retained_workers
            ):
                self._removals[block_id] = _PendingRemoval(
                    retained_workers, {worker.id for worker in retained_workers}
                )
                for worker in retained_workers:
                    self._workers.send_command(worker, WorkerCommand(verify_block=block_id))

    def handle_verify_result(self, worker: WorkerState, completion: BlockCommandResult) -> None:
        block_id = completion.block_id
        if not (removal := self._removals.get(block_id)):
            return
        removal.awaited.discard(worker.id)
        removal.is_verified &= completion.is_stored
        if not removal.awaited:
            del self._removals[block_id]
            self._replicas.dirty_blocks[block_id] = None
            for source in (
                self._list_excess_replicas(block_id, removal.retained_workers)
                if removal.is_verified
                else ()
            ):
                self._replicas.delete_replica(block_id, source.id)

    def handle_disconnect(self, worker: WorkerState) -> None:
        for block_id, removal in list(self._removals.items()):
            if worker in removal.retained_workers:
                self.handle_verify_result(
                    worker, BlockCommandResult(block_id=block_id, is_stored=False)
                )

    def _choose_retained_workers(self, block_id: str) -> list[WorkerState]:
        """Choose the replicas to retain: prefer distinct hosts, then the most free disk space."""
        block_info = self._replicas.committed_blocks.get(block_id)
        retained = [m for m in self._replicas.get_locations(block_id) if not m.record.is_draining]
        move_source = self.move_sources.get(block_id)
        retained.sort(key=lambda worker: (worker is move_source, -worker.disk.available))
        one_per_host = {worker.host: worker for worker in reversed(retained)}
        retained.sort(key=lambda worker: worker not in one_per_host.values())
        return retained[: block_info.file.replication] if block_info else []

    def _list_excess_replicas(
        self, block_id: str, retained_workers: list[WorkerState]
    ) -> list[WorkerState]:
        block_info, valid_locations = (
            self._replicas.committed_blocks.get(block_id),
            self._replicas.get_locations(block_id),
        )
        valid_retained = [
            worker
            for worker in retained_workers
            if worker in valid_locations and not worker.record.is_draining
        ]
        if not block_info or len(valid_retained) < block_info.file.replication:
            return []
        replica_locations = [
            *valid_locations,
            *self._replicas.get_locations(block_id, is_valid=False),
        ]
        return [
            m for m in replica_locations if m not in retained_workers and not m.record.is_draining
        ]
