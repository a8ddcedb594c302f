"""Enforces `user_scratch_space`: the disk space of all jobs of one user on this worker."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from minimr.util import directory_trees, process_tree
from minimr.util.units import KIB, format_size

from .processes import TaskProcess
from .runtime import JobEnvironment

_POLL_INTERVAL_SECONDS = 0.25
# The pause after a measurement, as a multiple of its duration. It bounds the processor time.
_PAUSE_FACTOR = 10
_MAX_PAUSE_SECONDS = 2.0
_MIN_ENTRY_BYTES = 4 * KIB  # So that empty files cannot exhaust the inodes.


@dataclass(eq=False)
class JobScratch:
    """One job's share of its owner's space."""

    environment: JobEnvironment
    on_exceeded: Callable[[], None]  # Must free the job's space.
    delete_cache: Callable[[], Awaitable[None]]  # Frees the space that the job can do without.
    processes: set[TaskProcess] = field(default_factory=set)  # Busy or idle.
    error: str = ""  # Set once the job has exceeded the limit.

    def add_process(self, process: TaskProcess) -> None:
        if process not in self.processes:
            self.processes.add(process)
            process.add_exit_callback(lambda: self.processes.discard(process))


class ScratchMonitor:
    """Measures one user's jobs, and fails the largest while their sum exceeds the limit."""

    def __init__(self) -> None:
        self._jobs: list[JobScratch] = []
        self._lock = asyncio.Lock()
        self._next_check_time = 0.0
        self._poll_task: asyncio.Task[None] | None = None

    def add_job(self, job: JobScratch) -> None:
        self._jobs.append(job)
        self._poll_task = self._poll_task or asyncio.create_task(self._poll_usage())

    def remove_job(self, job: JobScratch) -> None:
        self._jobs.remove(job)
        if not self._jobs and self._poll_task:
            self._poll_task.cancel()
            self._poll_task = None

    async def check_usage(self, is_thorough: bool) -> None:
        """Unless `is_thorough`, omit unlinked files, and skip a check during the pause."""
        async with self._lock:
            if not is_thorough and time.monotonic() < self._next_check_time:
                return
            start_time = time.monotonic()
            sizes = await self._measure_jobs(is_thorough)
            total_bytes = sum(size or 0 for size in sizes.values())
            if any(total_bytes > job.environment.scratch_limit for job in sizes):
                for job in sizes:  # A cache must not fail a job.
                    await job.delete_cache()
                sizes = await self._measure_jobs(is_thorough)
            pause_seconds = (time.monotonic() - start_time) * _PAUSE_FACTOR
            self._next_check_time = time.monotonic() + min(pause_seconds, _MAX_PAUSE_SECONDS)
            self._fail_largest_jobs({job: sizes[job] for job in self._jobs if job in sizes})

    async def _measure_jobs(self, is_thorough: bool) -> dict[JobScratch, int | None]:
        return {
            job: await asyncio.to_thread(
                _measure_job, job.environment, list(job.processes), is_thorough
            )
            for job in list(self._jobs)
            if not job.error
        }

    async def _poll_usage(self) -> None:
        """Also runs between attempts, because a thread of an idle process can write."""
        while True:
            await asyncio.sleep(
                max(_POLL_INTERVAL_SECONDS, self._next_check_time - time.monotonic())
            )
            await self.check_usage(is_thorough=True)

    def _fail_largest_jobs(self, sizes: dict[JobScratch, int | None]) -> None:
        for job in [job for job, size in sizes.items() if size is None]:
            job.error = (
                f"The job nested more than {directory_trees.MAX_DEPTH} directories, so its use of "
                "`user_scratch_space` cannot be measured. Use fewer levels."
            )
            job.on_exceeded()
        known_sizes = {job: size for job, size in sizes.items() if size is not None}
        total_bytes = sum(known_sizes.values())
        for job in sorted(known_sizes, key=known_sizes.__getitem__, reverse=True):
            if total_bytes <= (limit := job.environment.scratch_limit):
                return
            job.error = (
                f"The job used {format_size(known_sizes[job])} of a worker's disk, and all jobs of "
                f"its owner {format_size(total_bytes)}, but `user_scratch_space` in the master's "
                f"cluster.yaml is {format_size(limit)}. Check for an infinite loop, add a "
                "combiner, run fewer jobs at once, or ask the administrator to increase the limit."
            )
            total_bytes -= known_sizes[job]
            job.on_exceeded()


def _measure_job(
    environment: JobEnvironment, processes: list[TaskProcess], includes_unlinked: bool
) -> int | None:
    """Return the bytes of the job's files, or None if its directories are too deep."""
    sizes: dict[tuple[int, int], int] = {}

    def add_file(status: os.stat_result) -> None:
        size = max(process_tree.get_allocated_bytes(status), _MIN_ENTRY_BYTES)
        sizes[status.st_dev, status.st_ino] = size

    roots = [environment.job_directory]
    for process in processes:
        roots += process.directories
        for descendant in process.get_process_tree() if includes_unlinked else []:
            for status in process_tree.stat_unlinked_files(descendant):
                add_file(status)
    try:
        for root in roots:
            for status in directory_trees.stat_tree(root):
                add_file(status)
    except directory_trees.TreeTooDeepError:
        return None
    return sum(sizes.values())
