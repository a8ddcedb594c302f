"""Which worker holds which block, and which replicas have recently vanished or appeared."""

import itertools
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from minimr.client.api.cluster import Cluster
from minimr.stubs.store_pb2 import ListRequest, LocatedBlock

MAX_BLOCKS = 64  # Columns that stay distinguishable on half a laptop's screen.
HIGHLIGHT_SECONDS = 15.0  # A lost replica is also highlighted until its block is repaired.

type ReplicaState = Literal["stored", "new", "lost", "corrupt"]


@dataclass(frozen=True)
class BlockColumn:
    id: str
    path: str
    index: int  # Within its file.
    replication: int
    worker_ids: frozenset[str]  # The workers that hold a valid replica, as far as the master knows.
    corrupt_worker_ids: frozenset[str]

    @classmethod
    def from_message(
        cls, path: str, replication: int, index: int, block: LocatedBlock
    ) -> BlockColumn:
        valid, corrupt = (
            frozenset(peer.id for peer in peers)
            for peers in (block.replica_locations, block.corrupt)
        )
        return cls(block.block.id, path, index, replication, valid, corrupt)


def list_blocks(cluster: Cluster, path: str, limit: int) -> list[BlockColumn]:
    """Return the first `limit` blocks at or below `path`, without listing the rest."""

    def read_first_blocks(request: ListRequest, timeout: float) -> list[BlockColumn]:
        pages = cluster.connection.admin.Check(request, timeout=timeout)
        columns = (
            BlockColumn.from_message(file.entry.path, file.entry.replication, index, block)
            for page in pages
            for file in page.entries
            for index, block in enumerate(file.blocks)
        )
        try:
            return list(itertools.islice(columns, limit))
        finally:
            pages.cancel()

    request = ListRequest(path=cluster.fs.make_absolute(path), depth=ListRequest.DESCENDANTS)
    return cluster.connection.call_unary(read_first_blocks, request)


@dataclass
class _Observation:
    time: float
    worker_ids: frozenset[str]
    change_times: dict[str, float]  # When each worker last gained or lost its replica.


class ReplicaHistory:
    """Compares successive listings, so that a change stays visible after it has happened."""

    def __init__(self) -> None:
        self._by_block_id: dict[str, _Observation] = {}
        self._lock = threading.Lock()

    def classify_replicas(
        self, blocks: Iterable[BlockColumn], now: float
    ) -> dict[tuple[str, str], ReplicaState]:
        """Record `blocks`, and return the state of each replica by block id and worker id."""
        states: dict[tuple[str, str], ReplicaState] = {}
        oldest_time = now - HIGHLIGHT_SECONDS
        with self._lock:
            # A comparison with an older listing would present old changes as recent.
            history = {k: v for k, v in self._by_block_id.items() if v.time > oldest_time}
            for block in blocks:
                previous = history.get(block.id) or _Observation(now, block.worker_ids, {})
                is_repaired = len(block.worker_ids) >= block.replication
                change_times = {
                    worker_id: time
                    for worker_id, time in previous.change_times.items()
                    if time > oldest_time or not (is_repaired or worker_id in block.worker_ids)
                }
                change_times |= dict.fromkeys(previous.worker_ids ^ block.worker_ids, now)
                history[block.id] = _Observation(now, block.worker_ids, change_times)
                for worker_id in block.worker_ids:
                    states[block.id, worker_id] = "new" if worker_id in change_times else "stored"
                for worker_id in change_times.keys() - block.worker_ids:
                    states[block.id, worker_id] = "lost"
                for worker_id in block.corrupt_worker_ids:
                    states[block.id, worker_id] = "corrupt"
            self._by_block_id = history
        return states
