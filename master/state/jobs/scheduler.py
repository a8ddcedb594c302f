"""Assigns waiting tasks to free slots.

The next slot is assigned to the user with the fewest running attempts, and among that user's jobs
to the one with the fewest. Within a job, retries have priority, then maps with a replica of their
input on a free worker (MapReduce paper, section 3.4), or reduces whose input it has prefetched. No
assignment scans all of a job's tasks.
"""

import bisect
import itertools
import math
from collections import Counter, deque
from collections.abc import Collection, Iterator

from minimr.master.state.context import MasterContext
from minimr.master.state.membership import WorkerRegistry, WorkerState
from minimr.master.state.store.storage_manager import StorageManager
from minimr.stubs.jobs_pb2 import InputFile
from minimr.stubs.store_pb2 import Block

from .attempts import AttemptManager
from .model import StageState, Task

_LOOKAHEAD = 64  # Waiting tasks to examine when the first ones exclude all free workers.
# The input blocks that one pass examines to index maps, and to start them. The next pass continues.
_MAX_BLOCKS_PER_PASS = 5000


class Scheduler:
    def __init__(
        self,
        context: MasterContext,
        workers: WorkerRegistry,
        store: StorageManager,
        attempts: AttemptManager,
    ) -> None:
        self._context = context
        self._workers = workers
        self._store = store
        self._attempts = attempts
        self._examined_block_count = 0

    def fill_slots(self, jobs: Collection[StageState]) -> None:
        pending_jobs = (
            [job for job in jobs if job.current_phase.waiting]
            if self._attempts.free_workers
            else []
        )
        for job in pending_jobs:
            self._index_local_maps(job)
        limit = self._examined_block_count + _MAX_BLOCKS_PER_PASS
        while pending_jobs and self._attempts.free_workers and self._examined_block_count < limit:
            job = min(pending_jobs, key=self.get_priority)
            if not self._schedule_next_task(job):
                pending_jobs.remove(job)

    def get_priority(self, job: StageState) -> tuple[int, int, float]:
        """Return `job`'s sort key for the next slot. The lowest value is scheduled first.

        Ties go round-robin, except that a job's only reduce follows its maps at once. It can then
        reuse a map's process, and a small job passes through the queue once instead of twice.
        """
        follows_maps = job.is_in_single_reduce_phase and not job.reduces.tasks[0].attempt_count
        queued_at = -math.inf if follows_maps else job.last_scheduled_at
        return self._attempts.by_user[job.user], job.running_count, queued_at

    def _schedule_next_task(self, job: StageState) -> bool:
        """Start or block one task of `job`. Return False if no task can be scheduled."""
        if job.excluded_workers and self._has_all_workers(job, job.excluded_workers):
            job.excluded_workers.clear()
            job.failures_by_worker.clear()
        for task, worker in self._iterate_candidates(job):
            if task.phase is job.maps and self.find_unreadable_input(job, task):
                del task.phase.waiting[task]
                task.phase.blocked[task] = self._context.now
                return True
            if self.is_eligible(job, task, worker):
                self.start_task(job, task, worker)
                return True
        return False

    def start_task(self, job: StageState, task: Task, worker: WorkerState) -> None:
        is_local = task.phase is job.maps and worker.id in self._get_local_worker_ids(job, task)
        self._attempts.start_attempt(job, task, worker, is_local)

    def _iterate_candidates(self, job: StageState) -> Iterator[tuple[Task, WorkerState]]:
        """Yield (waiting task, free worker) pairs in order of preference."""
        phase, free_workers = job.current_phase, self._attempts.free_workers
        first = next(iter(phase.waiting), None)
        if first and (phase is job.maps or job.preferred_reduces):
            if first.attempt_count and (worker := self.find_free_worker(job, first)):
                yield first, worker
            queues = job.local_maps if phase is job.maps else job.preferred_reduces
            for worker in free_workers.values():
                queue = queues.get(worker.id)
                while queue and queue[0] not in phase.waiting:
                    queue.popleft()
                if queue:
                    yield queue[0], worker
        # Filter once: workers that the job excludes stay free, and may number hundreds.
        allowed_workers = [
            worker
            for worker in free_workers.values()
            if worker.id not in job.excluded_workers and job.can_run_on(worker)
        ]
        if job.is_in_single_reduce_phase:
            # It fetches all map output, and reuses the process of a map on the same worker.
            allowed_workers.sort(key=lambda worker: -len(job.outputs_by_worker.get(worker.id, ())))
        yield from itertools.product(itertools.islice(phase.waiting, _LOOKAHEAD), allowed_workers)

    def find_free_worker(self, job: StageState, task: Task) -> WorkerState | None:
        free_workers = self._attempts.free_workers
        local_ids = self._get_local_worker_ids(job, task) if task.phase is job.maps else []
        candidates = itertools.chain(
            (free_workers[worker_id] for worker_id in local_ids if worker_id in free_workers),
            free_workers.values(),
        )
        return next((worker for worker in candidates if self.is_eligible(job, task, worker)), None)

    def is_eligible(self, job: StageState, task: Task, worker: WorkerState) -> bool:
        """Return whether `task` may run on `worker`.

        A task is retried on a worker where it failed only if no other worker is schedulable.
        """
        if (
            worker.id in job.excluded_workers
            or not job.can_run_on(worker)
            or any(other.worker is worker for other in task.running)
        ):
            return False
        return worker.id not in task.excluded_workers or self._has_all_workers(
            job, task.excluded_workers | job.excluded_workers
        )

    def _has_all_workers(self, job: StageState, ids: Collection[str]) -> bool:
        return all(
            worker.id in ids
            for worker in self._workers.live.values()
            if worker.is_schedulable and job.can_run_on(worker)
        )

    def _index_local_maps(self, job: StageState) -> None:
        """Add more maps to `job.local_maps`. A pass indexes twice as many as it can start."""
        limit = self._examined_block_count + _MAX_BLOCKS_PER_PASS
        while job.indexed_map_count < len(job.maps.tasks) and self._examined_block_count < limit:
            task = job.maps.tasks[job.indexed_map_count]
            job.indexed_map_count += 1
            for worker_id in self._get_local_worker_ids(job, task):
                job.local_maps.setdefault(worker_id, deque()).append(task)

    def _get_local_worker_ids(self, job: StageState, task: Task) -> list[str]:
        """Return the ids of the workers that store the most bytes of a map's input."""
        local_bytes: Counter[str] = Counter()
        for _, block, length in self._iterate_input_blocks(job, task):
            for worker in self._store.replicas.get_locations(block.id):
                local_bytes[worker.id] += length
        max_bytes = max(local_bytes.values(), default=0)
        return [
            worker_id for worker_id, length in local_bytes.items() if length * 10 >= max_bytes * 9
        ]

    def find_unreadable_input(self, job: StageState, task: Task) -> InputFile | None:
        has_readable_replica = self._store.replicas.has_readable_replica
        return next(
            (
                f
                for f, b, _ in self._iterate_input_blocks(job, task)
                if not has_readable_replica(b.id)
            ),
            None,
        )

    def _iterate_input_blocks(
        self, job: StageState, task: Task
    ) -> Iterator[tuple[InputFile, Block, int]]:
        """Yield the file, block and overlap in bytes for each block of a map's split."""
        self._examined_block_count += 1  # A split without blocks takes time too.
        for byte_range in job.plan.splits[task.index].ranges:
            file = job.plan.inputs[byte_range.input]
            if not (inode := self._store.inodes.by_id.get(file.id)):
                continue  # A `range` input has no blocks.
            offsets = inode.offsets
            start, end = file.packed_offset + byte_range.start, file.packed_offset + byte_range.end
            first = bisect.bisect_right(offsets, start) - 1
            for index in range(first, bisect.bisect_left(offsets, end)):
                length = min(end, offsets[index + 1]) - max(start, offsets[index])
                self._examined_block_count += 1
                yield file, inode.record.blocks[index], length
