"""Chooses the replicas that the balancer moves.

A move's block is smaller than the difference between its two workers. Each move therefore lowers
the variance of the workers' bytes, and no sequence of moves is a cycle.
"""

import enum
import itertools
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass

from minimr.master.state.membership import WorkerState

from .replicas import ReplicaMap

# A worker without free space runs no tasks, so a target keeps this fraction of its space free.
_RESERVED_FRACTION = 0.1


@dataclass(frozen=True)
class Move:
    block_id: str
    length: int
    source: WorkerState
    target: WorkerState


class Obstacle(enum.IntEnum):
    """Why a block cannot move to a worker, in the order of the checks."""

    UNHEALTHY_BLOCK = enum.auto()
    HAS_REPLICA = enum.auto()
    SAME_HOST = enum.auto()
    BLOCK_TOO_LARGE = enum.auto()
    NO_SPACE = enum.auto()
    COPIES_FAIL = enum.auto()


class Distribution:
    """The bytes of each worker that takes part, and their tolerated distance from the mean."""

    def __init__(self, stored_bytes: dict[WorkerState, int], threshold_percent: float) -> None:
        self.stored_bytes = stored_bytes
        self.mean = sum(stored_bytes.values()) / (len(stored_bytes) or 1)
        self._tolerance = self.mean * threshold_percent / 100
        self.ascending = sorted(stored_bytes, key=stored_bytes.__getitem__)

    def compute_remaining_bytes(self) -> float:
        """Return the least that must move to bring every worker within the tolerance."""
        deviations = [size - self.mean for size in self.stored_bytes.values()]
        surplus = sum(max(0, deviation - self._tolerance) for deviation in deviations)
        deficit = sum(max(0, -deviation - self._tolerance) for deviation in deviations)
        return max(surplus, deficit)

    def iterate_targets(self, source: WorkerState, must_cross_mean: bool) -> Iterator[WorkerState]:
        """Yield the workers to which a move from `source` may help, emptiest first."""
        surplus = self.stored_bytes[source] - self.mean

        def is_useful(target: WorkerState) -> bool:
            deficit = self.mean - self.stored_bytes[target]
            if must_cross_mean and min(surplus, deficit) < 0:
                return False
            return min(surplus + deficit, max(surplus, deficit)) > self._tolerance

        return itertools.takewhile(is_useful, self.ascending)


class BlockScan:
    """One pass over the blocks of the fullest workers, which is spread over many events."""

    def __init__(
        self,
        replicas: ReplicaMap,
        is_busy: Callable[[str], bool],
        failed_routes: Container[tuple[WorkerState, WorkerState]],
        must_cross_mean: bool,
    ) -> None:
        """With `must_cross_mean`, blocks move only from above the mean to below it."""
        self.must_cross_mean = must_cross_mean
        self.obstacle = Obstacle.UNHEALTHY_BLOCK  # The latest check that any block has failed.
        self.is_complete = False  # As of the last `find_move`.
        self.check_budget = 0  # `find_move` uses it up, and the caller renews it in each event.
        self._replicas = replicas
        self._is_busy = is_busy
        self._failed_routes = failed_routes
        self._unvisited_ids: dict[WorkerState, list[str]] = {}

    def find_move(self, distribution: Distribution, moving_ids: Container[str]) -> Move | None:
        """Return a move that can start. It is returned again until it is in `moving_ids`."""
        self.is_complete = True
        for source in reversed(distribution.ascending):
            if not any(distribution.iterate_targets(source, self.must_cross_mean)):
                break
            if self._is_source_blocked(source, distribution):
                continue
            if source not in self._unvisited_ids:
                if self.check_budget <= 0:
                    self.is_complete = False
                    break
                # Oldest first, because a new block is often a job's temporary file.
                self._unvisited_ids[source] = list(reversed(self._replicas.by_worker[source.id]))
                self.check_budget -= len(self._unvisited_ids[source]) // 100
            if move := self._scan_source(source, distribution, moving_ids):
                self.is_complete = False
                return move
            self.is_complete &= not self._unvisited_ids[source]
        return None

    def _is_source_blocked(self, source: WorkerState, distribution: Distribution) -> bool:
        """Return whether no target can take even one byte, which saves a scan of the blocks."""
        for target in distribution.iterate_targets(source, self.must_cross_mean):
            if not (obstacle := self._find_route_obstacle(source, target, length=1)):
                return False
            self.obstacle = max(self.obstacle, obstacle)
        return True

    def _scan_source(
        self, source: WorkerState, distribution: Distribution, moving_ids: Container[str]
    ) -> Move | None:
        block_ids = self._unvisited_ids[source]
        while block_ids and self.check_budget > 0:
            self.check_budget -= 1
            if block_ids[-1] not in moving_ids:
                moves = self._iterate_moves(block_ids[-1], source, distribution)
                if first := next(moves, None):
                    moves = itertools.chain([first], moves)
                    return next((m for m in moves if not self._is_busy(m.target.id)), None)
            block_ids.pop()
        return None

    def _iterate_moves(
        self, block_id: str, source: WorkerState, distribution: Distribution
    ) -> Iterator[Move]:
        replicas = self._replicas
        block_info = replicas.committed_blocks.get(block_id)
        holders = [w for w in replicas.get_locations(block_id) if not w.record.is_draining]
        if not block_info or source not in holders or len(holders) != block_info.file.replication:
            return
        other_hosts = {worker.host for worker in holders if worker is not source}
        for target in distribution.iterate_targets(source, self.must_cross_mean):
            self.check_budget -= 1
            move = Move(block_id, block_info.length, source, target)
            if obstacle := self._find_obstacle(move, other_hosts, distribution):
                self.obstacle = max(self.obstacle, obstacle)
            else:
                yield move

    def _find_obstacle(
        self, move: Move, other_hosts: set[str], distribution: Distribution
    ) -> Obstacle | None:
        source, target = move.source, move.target
        if target.id in self._replicas.by_block[move.block_id]:
            return Obstacle.HAS_REPLICA
        if target.host in other_hosts and source.host not in other_hosts:
            return Obstacle.SAME_HOST
        if move.length >= distribution.stored_bytes[source] - distribution.stored_bytes[target]:
            return Obstacle.BLOCK_TOO_LARGE
        return self._find_route_obstacle(source, target, move.length)

    def _find_route_obstacle(
        self, source: WorkerState, target: WorkerState, length: int
    ) -> Obstacle | None:
        disk = target.disk
        if disk.available - length <= (disk.used + disk.available) * _RESERVED_FRACTION:
            return Obstacle.NO_SPACE
        if (source, target) in self._failed_routes:
            return Obstacle.COPIES_FAIL
        return None
