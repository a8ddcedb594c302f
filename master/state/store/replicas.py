"""The replica locations of every block. They are not stored: workers report them on registration.

A block is in one of four states, and only a retired block is deleted:

    committed part of a file
    pending   in no file yet, but its lease is open
    retired   its lease was issued by this master and has ended, and no file has it
    unknown   its lease was not issued by this master, which may have been restored from a backup
"""

import itertools
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from minimr.errors import InvalidArgumentError, StorageUnavailableError
from minimr.master.state.context import MasterContext
from minimr.master.state.membership import WorkerRegistry, WorkerState
from minimr.master.state.operations import Operation
from minimr.store import LEASE_SECONDS
from minimr.stubs.cluster_pb2 import BlockIds, BlockReport, WorkerCommand
from minimr.stubs.records_pb2 import InodeRecord
from minimr.stubs.store_pb2 import Block, FileBlocks, LocatedBlock, WrittenBlock

from .quotas import QuotaManager

_BLOCKS_PER_DELETE_COMMAND = 10_000


class BlockInfo(NamedTuple):
    length: int
    file: InodeRecord


def get_lease_id(block_id: str) -> str:
    return block_id.partition(".")[0]


class ReplicaMap:
    def __init__(
        self, context: MasterContext, workers: WorkerRegistry, quotas: QuotaManager
    ) -> None:
        self._context = context
        self._quotas = quotas
        self._workers = workers
        self.committed_blocks: dict[str, BlockInfo] = {}
        # Block id -> worker id -> whether the replica is valid. A disconnected worker stays listed,
        # because it will probably reconnect.
        self.by_block: dict[str, dict[str, bool]] = {}
        self.by_worker: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self.bytes_by_worker: Counter[str] = Counter()  # Of the committed blocks in `by_worker`.
        # Blocks whose replication state must be recomputed.
        self.dirty_blocks: OrderedDict[str, None] = OrderedDict()
        self.unknown: set[str] = set()
        self._pending: dict[str, set[str]] = {}  # Uncommitted block ids, by open lease.
        # Block ids not yet reported again, by registering worker.
        self._unconfirmed: dict[str, set[str]] = {}
        self._deletions: defaultdict[str, list[str]] = defaultdict(list)

    # Leases and files

    def open_lease(self, lease_id: str, owner: str) -> None:
        self._quotas.open_lease(lease_id, owner)
        self._pending[lease_id] = set()

    def is_lease_open(self, lease_id: str) -> bool:
        return lease_id in self._pending

    def require_open_lease(self, lease_id: str) -> None:
        if not self.is_lease_open(lease_id):
            raise StorageUnavailableError(
                f"Lease {lease_id} is not open: it was closed, or not renewed within "
                f"{LEASE_SECONDS:g} s. Retry the write."
            )

    def close_lease(self, lease_id: str) -> None:
        self._quotas.close_lease(lease_id)
        for block_id in sorted(self._pending.pop(lease_id)):
            self.retire_block(block_id)

    def check_committable(self, content: FileBlocks) -> None:
        for written in content.blocks:
            self.require_open_lease(lease_id := get_lease_id(written.block.id))
            self._quotas.check_block_length(lease_id, written.block)
            if written.block.id in self.committed_blocks:
                raise StorageUnavailableError(
                    f"Block {written.block.id} is already part of a file."
                )
            if not any(worker_id in self._workers.by_id for worker_id in written.worker_ids):
                raise InvalidArgumentError(
                    f"Block {written.block.id} has no replica on a known worker."
                )

    def restore_blocks(self, file: InodeRecord) -> None:
        for block in file.blocks:
            self.committed_blocks[block.id] = BlockInfo(block.length, file)
            self.dirty_blocks[block.id] = None

    def commit_block(self, written: WrittenBlock, file: InodeRecord) -> None:
        """Add a block to `file`. The writer's locations may precede the workers' block reports."""
        block = written.block
        self.committed_blocks[block.id] = BlockInfo(block.length, file)
        for worker_id in self.by_block.get(block.id, ()):
            self.bytes_by_worker[worker_id] += block.length
        self._pending[get_lease_id(block.id)].discard(block.id)
        self._quotas.release_reservation(get_lease_id(block.id), block.id)
        self.unknown.discard(block.id)
        self.dirty_blocks[block.id] = None
        for worker_id in written.worker_ids:
            if worker_id in self._workers.by_id and worker_id not in self.by_block.get(
                block.id, ()
            ):
                self._add_replica(block.id, worker_id, is_valid=True)

    def retire_block(self, block_id: str) -> None:
        self.dirty_blocks[block_id] = None
        for worker_id in list(self.by_block.get(block_id, ())):
            self.delete_replica(block_id, worker_id)
        self.committed_blocks.pop(block_id, None)

    def delete_replica(self, block_id: str, worker_id: str) -> None:
        self._remove_replica(block_id, worker_id)
        self._deletions[worker_id].append(block_id)

    def send_deletions(self) -> None:
        for worker_id, ids in self._deletions.items():
            for start in range(0, len(ids), _BLOCKS_PER_DELETE_COMMAND):
                command = WorkerCommand(
                    delete_blocks=BlockIds(ids=ids[start : start + _BLOCKS_PER_DELETE_COMMAND])
                )
                self._workers.send_command(self._workers.by_id[worker_id], command)
        self._deletions.clear()

    # Block reports

    def begin_inventory(self, worker: WorkerState) -> None:
        self._deletions.pop(worker.id, None)
        self._unconfirmed[worker.id] = set(self.by_worker[worker.id])

    def handle_block_report(self, worker: WorkerState, report: BlockReport) -> None:
        for ids, is_valid in ((report.stored, True), (report.corrupt, False)):
            for block_id in ids:
                self._add_replica(block_id, worker.id, is_valid)
                if block_id not in self.committed_blocks:
                    self._classify_uncommitted_block(block_id)
        for block_id in report.deleted:
            self._remove_replica(block_id, worker.id)

    def _classify_uncommitted_block(self, block_id: str) -> None:
        lease_id = get_lease_id(block_id)
        context = self._context
        if not context.has_issued(lease_id) or lease_id in context.cluster.unsettled_leases:
            self.unknown.add(block_id)
        elif self.is_lease_open(lease_id):
            self._pending[lease_id].add(block_id)
        else:
            self.retire_block(block_id)

    def purge_unknown_blocks(self) -> int:
        """Delete the unknown blocks on an administrator's request. Return the replica count."""
        block_ids = [
            block_id
            for block_id in sorted(self.unknown)
            if not self.is_lease_open(get_lease_id(block_id))
        ]
        replicas = sum(len(self.by_block[block_id]) for block_id in block_ids)
        for block_id in block_ids:
            self.retire_block(block_id)
        return replicas

    def mark_blocks_dirty(self, worker: WorkerState) -> None:
        self.dirty_blocks.update(self.by_worker[worker.id])

    def end_inventory(self, worker: WorkerState) -> None:
        for block_id in sorted(self._unconfirmed.pop(worker.id)):
            self._remove_replica(block_id, worker.id)

    def drop_replicas(self, worker: WorkerState) -> Operation[None]:
        """Discard the locations on a forgotten worker, until it registers again."""
        block_ids = list(self.by_worker[worker.id])
        for batch in itertools.batched(block_ids, self._context.max_step_size, strict=False):
            if not worker.record.is_forgotten:
                return
            for block_id in batch:
                self._remove_replica(block_id, worker.id)
            yield None

    def _get_committed_length(self, block_id: str) -> int:
        block_info = self.committed_blocks.get(block_id)
        return block_info.length if block_info else 0

    def _add_replica(self, block_id: str, worker_id: str, is_valid: bool) -> None:
        if block_id not in self.by_worker[worker_id]:
            self.bytes_by_worker[worker_id] += self._get_committed_length(block_id)
        self.by_block.setdefault(block_id, {})[worker_id] = is_valid
        self.by_worker[worker_id][block_id] = None
        self.dirty_blocks[block_id] = None
        if unconfirmed := self._unconfirmed.get(worker_id):
            unconfirmed.discard(block_id)

    def _remove_replica(self, block_id: str, worker_id: str) -> None:
        if worker_id in self.by_block.get(block_id, ()):
            del self.by_block[block_id][worker_id]
            if not self.by_block[block_id]:
                del self.by_block[block_id]
                self.unknown.discard(block_id)
            del self.by_worker[worker_id][block_id]
            self.bytes_by_worker[worker_id] -= self._get_committed_length(block_id)
            self.dirty_blocks[block_id] = None

    # Queries

    def get_locations(self, block_id: str, is_valid: bool = True) -> list[WorkerState]:
        """Return the healthy workers with a valid replica, or a corrupt one if not `is_valid`."""
        live = self._workers.live
        replicas = self.by_block.get(block_id, {})
        workers = (
            live[w] for w, validity in replicas.items() if validity == is_valid and w in live
        )
        return [worker for worker in workers if not worker.disk.error]

    def get_unhealthy_locations(self, block_id: str) -> list[WorkerState]:
        """Return the unhealthy workers that store the block.

        Their replicas do not count, but are read as a fallback, since the disk may only be
        read-only.
        """
        workers = (self._workers.by_id[worker_id] for worker_id in self.by_block.get(block_id, ()))
        return [worker for worker in workers if worker.is_unhealthy]

    def has_live_replicas(self, blocks: Iterable[Block]) -> bool:
        return all(self.get_locations(block.id) for block in blocks)

    def has_readable_replica(self, block_id: str) -> bool:
        """Return whether a read may succeed now.

        Corrupt replicas count only if no valid replica exists, even on a disconnected worker.
        """
        has_valid_replica = any(self.by_block.get(block_id, {}).values())
        return bool(
            self.get_locations(block_id, is_valid=has_valid_replica)
            or self.get_unhealthy_locations(block_id)
        )

    def locate_block(self, block: Block, offset: int) -> LocatedBlock:
        fallbacks = [
            *self.get_unhealthy_locations(block.id),
            *self.get_locations(block.id, is_valid=False),
        ]
        return LocatedBlock(
            block=block,
            offset=offset,
            replica_locations=[worker.peer for worker in self.get_locations(block.id)],
            corrupt=[worker.peer for worker in fallbacks],
        )
