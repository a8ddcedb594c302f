"""Idle task processes, kept for reuse by later attempts of the same job."""

import asyncio
from typing import NamedTuple

from minimr.util.temporary_directories import remove_tree
from minimr.worker.data_directory import DataDirectory

from .processes import TaskProcess
from .runtime import JobEnvironment, TaskRuntime


class JobProcess(NamedTuple):
    job_id: str
    process: TaskProcess


class ProcessPool:
    """Holds up to `capacity` idle processes. A process is never shared between jobs."""

    def __init__(self, directory: DataDirectory, capacity: int) -> None:
        self._directory = directory
        self._capacity = capacity
        self._idle: list[JobProcess] = []  # The least recently used is first.

    async def acquire_process(
        self, runtime: TaskRuntime, environment: JobEnvironment
    ) -> TaskProcess:
        """Return an idle process of the job, or else a new one from `runtime`."""
        for index, (job_id, process) in enumerate(self._idle):
            if job_id == environment.job_id and process.is_alive:
                del self._idle[index]
                return process
        return await runtime.start_process(environment)

    def release_process(self, job_id: str, process: TaskProcess) -> JobProcess | None:
        """Add `process` to the pool. Return the evicted entry, which the caller must destroy."""
        self._idle.append(JobProcess(job_id, process))
        return self._idle.pop(0) if len(self._idle) > self._capacity else None

    async def destroy_process(self, job_id: str, process: TaskProcess) -> None:
        """Kill `process`, which is not in the pool, and delete its temporary directory."""
        await process.kill_process_tree()
        directory = self._directory.get_temporary_directory(job_id, process.pid)
        await asyncio.to_thread(remove_tree, directory)

    async def kill_job_processes(self, job_id: str) -> None:
        """Kill the idle processes of `job_id`. Their files are deleted with the job's directory."""
        processes = [entry.process for entry in self._idle if entry.job_id == job_id]
        self._idle = [entry for entry in self._idle if entry.job_id != job_id]
        await asyncio.gather(*(process.kill_process_tree() for process in processes))

    async def close(self) -> None:
        await asyncio.gather(*(self.destroy_process(*entry) for entry in self._idle))
