"""Re-replicates under-replicated blocks, starting with those that have the fewest replicas.

A replica on a disconnected worker counts until that worker expires, because it will probably
reconnect. A replica on a draining or unhealthy worker does not count, but can be a copy source.
"""

from collections import OrderedDict, defaultdict

from minimr.master.state.context import MasterContext
from minimr.master.state.membership import WorkerRegistry, WorkerState
from minimr.stubs.cluster_pb2 import BlockCommandResult, StoreHealth, WorkerCommand
from minimr.stubs.store_pb2 import Block, LocatedBlock

from . import placement
from .excess_replicas import ExcessReplicaRemover
from .replicas import ReplicaMap

# Bounds the work per step, so that a report of a million blocks does not delay other events.
_BLOCKS_PER_STEP = 5000
_COPIES_PER_WORKER = 4  # Concurrent incoming copies.
_LOOKAHEAD = 32  # Blocks to skip per step when all their possible targets are busy.
# Retry interval for unreplicable blocks. A worker's registration also triggers a retry.
_RETRY_SECONDS = 60.0
_BACKOFF_SECONDS = 2.0  # Backoff for a target worker after a failed copy.


class ReplicationManager:
    def __init__(
        self, context: MasterContext, workers: WorkerRegistry, replicas: ReplicaMap
    ) -> None:
        self._context = context
        self._workers = workers
        self._replicas = replicas
        self.excess_remover = ExcessReplicaRemover(workers, replicas)
        # Block ids by replication state, counting only replicas on live workers.
        self.missing: set[str] = set()
        self.under_replicated: set[str] = set()
        self._over_replicated: set[str] = set()
        self._with_corrupt: set[str] = set()
        # Blocks to copy, by replica count; and blocks that have no source or no target.
        self._queues: defaultdict[int, OrderedDict[str, None]] = defaultdict(OrderedDict)
        self.unreplicable: dict[str, None] = {}
        self._retry_at = _RETRY_SECONDS
        # The ids of the workers that are copying each block.
        self._targets: dict[str, set[str]] = {}
        # The inverse of `_targets`.
        self._incoming: defaultdict[str, set[str]] = defaultdict(set)
        self._backoff_until: dict[str, float] = {}
        self.copies_made = 0  # Excluding the balancer's.

    def handle_worker_change(self, worker: WorkerState) -> None:
        """Handle a change in `worker`'s connection, expiry, health or drain state."""
        if not worker.is_live:  # Closing a stream cancels its pending commands.
            for block_id in sorted(self._incoming[worker.id]):
                self._end_copy(block_id, worker)
            self.excess_remover.handle_disconnect(worker)
        self._replicas.mark_blocks_dirty(worker)
        if worker.is_schedulable:
            self.retry_unreplicable()

    def handle_copy_result(self, worker: WorkerState, completion: BlockCommandResult) -> None:
        block_id = completion.block_id
        if block_id not in self._incoming[worker.id]:
            return
        self._end_copy(block_id, worker)
        if block_id not in self.excess_remover.move_sources:
            self.copies_made += completion.is_stored
        if completion.is_stored:
            return
        if self._replicas.get_locations(block_id):
            self._backoff_until[worker.id] = self._context.now + _BACKOFF_SECONDS
        else:  # The corrupt replicas cannot be merged into a valid one.
            del self._replicas.dirty_blocks[block_id]
            self.unreplicable[block_id] = None

    def retry_unreplicable(self) -> None:
        self._replicas.dirty_blocks.update(self.unreplicable)
        self._retry_at = self._context.now + _RETRY_SECONDS

    def handle_tick(self) -> None:
        for worker in self._workers.expire_absent_workers():
            self.handle_worker_change(worker)
        if self._context.now > self._retry_at:
            self.retry_unreplicable()
        self._backoff_until = {
            w: t for w, t in self._backoff_until.items() if t > self._context.now
        }

    def schedule_work(self) -> None:
        workers = self._workers
        if workers.is_recovered and self.update_dirty_blocks() and not workers.unreported:
            self._start_copies()
            self.excess_remover.start_verifications()

    def update_dirty_blocks(self) -> bool:
        """Update the states of a bounded number of blocks. Return whether all are now current."""
        dirty_blocks = self._replicas.dirty_blocks
        for _ in range(min(len(dirty_blocks), _BLOCKS_PER_STEP)):
            self._update_block_state(dirty_blocks.popitem(last=False)[0])
        return not dirty_blocks

    def _update_block_state(self, block_id: str) -> None:
        block_info = self._replicas.committed_blocks.get(block_id)
        expected = block_info.file.replication if block_info else 0
        valid_locations = self._replicas.get_locations(block_id) if block_info else []
        retained = sum(not worker.record.is_draining for worker in valid_locations)
        has_corrupt = bool(block_info and self._replicas.get_locations(block_id, is_valid=False))
        for blocks, is_in_state in (
            (self.missing, block_info and not valid_locations),
            (self.under_replicated, valid_locations and retained < expected),
            (self._over_replicated, retained > expected),
            (self._with_corrupt, has_corrupt),
        ):
            blocks.add(block_id) if is_in_state else blocks.discard(block_id)
        self.unreplicable.pop(block_id, None)
        if retained < expected:
            self._queues[len(valid_locations)][block_id] = None
        elif retained > expected or has_corrupt:
            self.excess_remover.enqueue_block(block_id)

    def _start_copies(self) -> None:
        skipped_count = 0
        for _, queue in sorted(self._queues.items()):
            for _ in range(min(len(queue), _BLOCKS_PER_STEP)):
                block_id = next(iter(queue))
                if self._start_copy(block_id):
                    del queue[block_id]
                else:
                    queue.move_to_end(block_id)
                    if (skipped_count := skipped_count + 1) == _LOOKAHEAD:
                        return

    def _start_copy(self, block_id: str) -> bool:
        """Start one copy if the block needs it. Return False if all targets are busy."""
        replicas, workers = self._replicas, self._workers
        block_info = replicas.committed_blocks.get(block_id)
        location_ids = [
            w for w, is_valid in replicas.by_block.get(block_id, {}).items() if is_valid
        ]
        location_ids += self._targets.get(block_id, ())
        replica_count = sum(
            not (worker.record.is_draining or worker.record.is_expired or worker.is_unhealthy)
            for worker in (workers.by_id[worker_id] for worker_id in set(location_ids))
        )
        if not block_info or replica_count >= block_info.file.replication:
            return True
        located = replicas.locate_block(Block(id=block_id, length=block_info.length), 0)
        candidates = (
            worker
            for worker in workers.live.values()
            if worker.id not in location_ids and placement.has_free_space(worker, block_info.length)
        )
        # Two replicas that are corrupt in different chunks can be merged into a valid one.
        has_source = (
            located.replica_locations
            or len(located.corrupt) > 1
            or replicas.get_unhealthy_locations(block_id)
        )
        if not has_source or not any(candidates):
            self.unreplicable[block_id] = None
            return True
        chosen = placement.choose_targets(
            self._context, workers, block_info.length, 1, location_ids, self.is_target_busy
        )
        for worker in chosen:
            self._send_copy_command(located, worker)
        return bool(chosen)

    def _send_copy_command(self, located: LocatedBlock, target: WorkerState) -> None:
        self._targets.setdefault(located.block.id, set()).add(target.id)
        self._incoming[target.id].add(located.block.id)
        self._workers.send_command(target, WorkerCommand(copy_block=located))

    def start_move(self, block_id: str, source: WorkerState, target: WorkerState) -> None:
        """Copy a block to `target`. Until `end_move`, the replica on `source` is the excess one."""
        block = Block(id=block_id, length=self._replicas.committed_blocks[block_id].length)
        target.disk.available -= block.length  # An estimate, which the next heartbeat overwrites.
        self.excess_remover.move_sources[block_id] = source
        self._send_copy_command(self._replicas.locate_block(block, 0), target)

    def end_move(self, block_id: str) -> None:
        del self.excess_remover.move_sources[block_id]

    def is_block_changing(self, block_id: str) -> bool:
        """Return whether a copy or a removal of one of its replicas is pending."""
        return (
            block_id in self._targets
            or block_id in self._replicas.dirty_blocks
            or self.excess_remover.has_block(block_id)
        )

    @property
    def is_repairing(self) -> bool:
        """Whether any copy other than a move is in progress or queued."""
        is_copying = not self._targets.keys() <= self.excess_remover.move_sources.keys()
        return is_copying or any(self._queues.values())

    def is_target_busy(self, worker_id: str) -> bool:
        is_full = len(self._incoming[worker_id]) >= _COPIES_PER_WORKER
        return is_full or worker_id in self._backoff_until

    def _end_copy(self, block_id: str, worker: WorkerState) -> None:
        self._incoming[worker.id].remove(block_id)
        self._targets[block_id].remove(worker.id)
        if not self._targets[block_id]:
            del self._targets[block_id]
        self._replicas.dirty_blocks[block_id] = None

    def get_health(self) -> StoreHealth:
        return StoreHealth(
            blocks=len(self._replicas.committed_blocks),
            under_replicated=len(self.under_replicated),
            over_replicated=len(self._over_replicated),
            missing=len(self.missing),
            with_damaged=len(self._with_corrupt),
            being_copied=len(self._targets),
            unknown=len(self._replicas.unknown),
            copies_made=self.copies_made,
        )
