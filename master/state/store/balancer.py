"""`minimr admin balance`: moves replicas until the workers store about the same number of bytes.

A move adds a replica, as re-replication does. The source's replica is then an excess one, which is
deleted only after the others are verified. So a fault leaves at worst one replica too many, and
nothing here is stored: a run lasts while its client polls, and a poll restarts it on a new master.
"""

import math
from dataclasses import dataclass, field

from minimr.errors import RetryableError
from minimr.master.state.context import TICK_SECONDS, MasterContext
from minimr.master.state.membership import WorkerRegistry, WorkerState
from minimr.stubs.admin_pb2 import BalanceProgress, BalanceRequest

from .move_planner import BlockScan, Distribution, Move, Obstacle
from .placement import describe_no_worker_reason
from .replicas import ReplicaMap
from .replication import ReplicationManager

_LEASE_SECONDS = 5.0  # No move starts later than this after the client's last poll.
_MAX_CONCURRENT_MOVES = 16
_CHECKS_PER_EVENT = 2000  # Of a block or a target. They take under 10 ms.
_BURST_SECONDS = 2 * TICK_SECONDS  # Unused bandwidth is saved for this long.
_MAX_WAIT_SECONDS = 60.0  # For a disconnected worker, or for re-replication that has stalled.
_FAILURE_TIMEOUT_SECONDS = 20.0  # For a target to which every copy fails.
_MAX_SCANS = 30  # An idle store needs a few. The limit ends a run that writers keep prolonging.
_HEARTBEAT_WAIT_SECONDS = 0.5  # After the last move, so that `status` shows the final disk usage.

_OBSTACLE_DESCRIPTIONS = {
    Obstacle.UNHEALTHY_BLOCK: "only a block with all its replicas is moved. See `minimr fsck`.",
    Obstacle.HAS_REPLICA: "the emptier workers have a replica of each block that could move.",
    Obstacle.SAME_HOST: "it would leave a block's replicas on fewer hosts.",
    Obstacle.BLOCK_TOO_LARGE: "the blocks are too large for the difference that remains.",
    Obstacle.NO_SPACE: "the emptier workers have too little free disk space.",
}


@dataclass
class _Run:
    request: BalanceRequest
    progress: BalanceProgress
    expires_at: float
    throttled_until: float  # When the moves that have started will have used up their bandwidth.
    last_copy_at: float  # When re-replication last completed a copy, or had nothing to do.
    copies_made: int = 0
    last_move_at: float = -math.inf
    scan: BlockScan | None = None
    scan_count: int = 0
    is_scan_stale: bool = False  # Replicas have changed since `scan` began.
    failing_since: dict[WorkerState, float] = field(default_factory=dict)  # By target.
    failed_routes: set[tuple[WorkerState, WorkerState]] = field(default_factory=set)


class Balancer:
    def __init__(
        self,
        context: MasterContext,
        workers: WorkerRegistry,
        replicas: ReplicaMap,
        replication_manager: ReplicationManager,
    ) -> None:
        self._context = context
        self._workers = workers
        self._replicas = replicas
        self._replication_manager = replication_manager
        self._run: _Run | None = None
        self.moves: dict[str, Move] = {}  # In progress, by block id. They can outlive their run.
        self._is_planning_due = False

    def handle_poll(self, request: BalanceRequest) -> BalanceProgress:
        """Start, renew or stop the run that `request.request_id` identifies."""
        now, run = self._context.now, self._run
        if not run or run.request.request_id != request.request_id:
            if self._get_active_run():
                raise RetryableError("another `minimr admin balance` is running. Let it end first.")
            progress = BalanceProgress(run_id=self._context.generate_id())
            run = self._run = _Run(request, progress, now, throttled_until=now, last_copy_at=now)
        run.expires_at = now if request.stop else now + _LEASE_SECONDS
        if run.progress.state == BalanceProgress.RUNNING:
            self._update_progress(run)
        progress = BalanceProgress()
        progress.CopyFrom(run.progress)
        return progress

    def handle_tick(self) -> None:
        self._is_planning_due = True

    def schedule_work(self) -> None:
        for move in list(self.moves.values()):
            if not self._replication_manager.is_block_changing(move.block_id):
                self._end_move(move)
        is_due = self._is_planning_due and not self._replicas.dirty_blocks
        if is_due and (run := self._get_active_run()):
            self._is_planning_due = False
            self._advance_run(run)

    def _get_active_run(self) -> _Run | None:
        run = self._run
        is_running = run and run.progress.state == BalanceProgress.RUNNING
        return run if run and is_running and self._context.now < run.expires_at else None

    def _advance_run(self, run: _Run) -> None:
        run.progress.message = self._find_wait_reason(run)
        if run.progress.message:
            run.is_scan_stale = True
            return
        scan = run.scan or self._start_scan(run, must_cross_mean=True)
        scan.check_budget = _CHECKS_PER_EVENT
        while len(self.moves) < _MAX_CONCURRENT_MOVES:
            move = scan.find_move(self._compute_distribution(run), self.moves)
            if not move or not self._reserve_bandwidth(run, move.length):
                break
            self.moves[move.block_id], run.is_scan_stale = move, True
            self._replication_manager.start_move(move.block_id, move.source, move.target)
        is_idle = not self.moves and self._context.now > run.last_move_at + _HEARTBEAT_WAIT_SECONDS
        if scan.is_complete and is_idle:
            self._end_scan(run, scan)

    def _find_wait_reason(self, run: _Run) -> str:
        """Repairs have priority, and they change the distribution."""
        now, workers, manager = self._context.now, self._workers, self._replication_manager
        for worker in workers.absent.values():
            if worker.id in workers.unreported or now - worker.changed_at < _MAX_WAIT_SECONDS:
                return f"Waiting for {worker.peer.name} to reconnect, or for `heal_after` to pass."
        if not manager.is_repairing or manager.copies_made != run.copies_made:
            run.last_copy_at, run.copies_made = now, manager.copies_made
        if manager.is_repairing and now - run.last_copy_at < _MAX_WAIT_SECONDS:
            return "Waiting for re-replication."
        return ""

    def _reserve_bandwidth(self, run: _Run, length: int) -> bool:
        now, ready_at = self._context.now, run.throttled_until + length / run.request.bandwidth
        if ready_at <= now:
            run.throttled_until = max(ready_at, now - _BURST_SECONDS)
        return ready_at <= now

    def _end_move(self, move: Move) -> None:
        del self.moves[move.block_id]
        self._replication_manager.end_move(move.block_id)
        self._is_planning_due = True
        now, run = self._context.now, self._run
        if not run or move.block_id not in self._replicas.committed_blocks:
            return
        run.last_move_at, run.is_scan_stale = now, True
        holder_ids = self._replicas.by_block.get(move.block_id, {})
        if move.target.id in holder_ids and move.source.id not in holder_ids:
            run.progress.moved_blocks += 1
            run.progress.moved_bytes += move.length
            run.failing_since.pop(move.target, None)
        elif move.source.is_healthy and move.target.is_healthy:
            run.scan_count = 0  # The failure timeout bounds the retries instead.
            if now - run.failing_since.setdefault(move.target, now) > _FAILURE_TIMEOUT_SECONDS:
                run.failed_routes.add((move.source, move.target))

    def _start_scan(self, run: _Run, must_cross_mean: bool) -> BlockScan:
        is_busy = self._replication_manager.is_target_busy
        run.scan = BlockScan(self._replicas, is_busy, run.failed_routes, must_cross_mean)
        run.scan_count, run.is_scan_stale = run.scan_count + 1, False
        return run.scan

    def _end_scan(self, run: _Run, scan: BlockScan) -> None:
        distribution = self._compute_distribution(run)
        if not distribution.stored_bytes:
            reason = describe_no_worker_reason(self._workers)
            self._end_run(run, BalanceProgress.FAILED, f"Cannot balance: {reason}")
        elif not distribution.compute_remaining_bytes():
            message = f"Every worker is within {run.request.threshold_percent:g}% of the mean."
            self._end_run(run, BalanceProgress.EVEN, message)
        elif run.scan_count >= _MAX_SCANS:
            message = "Files change as fast as blocks move. Balance again when fewer jobs run."
            self._end_run(run, BalanceProgress.FAILED, message)
        elif run.is_scan_stale or scan.must_cross_mean:
            # Moves on one side of the mean are the last resort, since they may move a block twice.
            self._start_scan(run, must_cross_mean=run.is_scan_stale)
        elif scan.obstacle is Obstacle.COPIES_FAIL:
            names = ", ".join(sorted({target.peer.name for _, target in run.failed_routes}))
            message = f"Copies to {names} keep failing. Run `minimr doctor`, and see daemon.log."
            self._end_run(run, BalanceProgress.FAILED, message)
        else:
            message = f"No further move can help: {_OBSTACLE_DESCRIPTIONS[scan.obstacle]}"
            self._end_run(run, BalanceProgress.LIMITED, message)

    def _end_run(self, run: _Run, state: BalanceProgress.State.ValueType, message: str) -> None:
        self._update_progress(run)
        run.progress.state, run.progress.message, run.scan = state, message, None
        self._context.log_message(f"Balancing has ended. {message}")

    def _compute_distribution(self, run: _Run) -> Distribution:
        """Return the distribution as it will be after the moves in progress."""
        stored_bytes = {
            worker: self._replicas.bytes_by_worker[worker.id]
            for worker in self._workers.live.values()
            if worker.is_healthy and not worker.record.is_draining
        }
        for move in self.moves.values():
            holder_ids = self._replicas.by_block.get(move.block_id, {})
            if move.source in stored_bytes and move.source.id in holder_ids:
                stored_bytes[move.source] -= move.length
            if move.target in stored_bytes and holder_ids and move.target.id not in holder_ids:
                stored_bytes[move.target] += move.length
        return Distribution(stored_bytes, run.request.threshold_percent)

    def _update_progress(self, run: _Run) -> None:
        distribution, progress = self._compute_distribution(run), run.progress
        sizes = distribution.stored_bytes.values()
        progress.remaining_bytes = math.ceil(distribution.compute_remaining_bytes())
        progress.worker_count, progress.mean_bytes = len(sizes), round(distribution.mean)
        progress.min_bytes, progress.max_bytes = min(sizes, default=0), max(sizes, default=0)
        progress.excluded_workers[:] = (
            f"{worker.peer.name} ({worker.state})"
            for worker in self._workers.by_id.values()
            if worker not in distribution.stored_bytes and not worker.is_former
        )
