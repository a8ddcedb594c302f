"""A spare process that enters the sandbox before its job is known.

A Landlock rule cannot be added later, but it stays with a directory that is renamed. So the process
gets an empty job directory, which becomes that of the job that reserves it.
"""

import asyncio
import contextlib
import itertools
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

from minimr.errors import MinimrError
from minimr.util.temporary_directories import remove_tree
from minimr.worker.data_directory import SCRATCH_NAME

from .processes import ProcessExitedError, TaskProcess
from .runtime import JobEnvironment

# A job that then starts its own process reports the error.
START_ERRORS = (ProcessExitedError, MinimrError, OSError)


class SandboxedSpare:
    def __init__(
        self, root: Path, start_process: Callable[[Path], Coroutine[Any, Any, TaskProcess]]
    ) -> None:
        """`start_process` receives the job directory, which is in `root`."""
        remove_tree(root)
        self._directories = (root / str(index) for index in itertools.count())
        self._start_process = start_process
        self._spare: asyncio.Task[tuple[TaskProcess, Path]] | None = None
        self._reserved_processes: dict[str, TaskProcess] = {}  # By job id.
        self._is_closed = False

    def start_spare(self) -> None:
        if not self._spare and not self._is_closed:
            self._spare = asyncio.create_task(self._create_spare())

    async def reserve_process(self, environment: JobEnvironment) -> None:
        """Give the spare process, if any, to a job that has no directory yet."""
        if not self._spare or environment.job_directory.exists():
            return
        spare, self._spare = self._spare, None
        try:
            process, directory = await spare
        except START_ERRORS:
            return
        try:
            directory.rename(environment.job_directory)
        except OSError:  # It was deleted, or is on another file system.
            await process.kill_process_tree()
            return
        self._reserved_processes[environment.job_id] = process
        loop = asyncio.get_running_loop()
        environment.resources.callback(
            loop.call_soon_threadsafe, self._cancel_reservation, environment.job_id
        )

    def take_process(self, environment: JobEnvironment) -> TaskProcess | None:
        """Return the process that the job reserved, once."""
        process = self._reserved_processes.pop(environment.job_id, None)
        return process if process and process.is_alive else None

    async def close(self) -> None:
        self._is_closed = True
        if self._spare:
            self._spare.cancel()
            with contextlib.suppress(asyncio.CancelledError, *START_ERRORS):
                process, _ = await self._spare
                await process.kill_process_tree()

    async def _create_spare(self) -> tuple[TaskProcess, Path]:
        directory = next(self._directories)
        directory.parent.mkdir(exist_ok=True)  # A missing data directory is not recreated.
        (directory / SCRATCH_NAME).mkdir(parents=True)
        process = await self._start_process(directory)
        loop = asyncio.get_running_loop()
        process.add_exit_callback(lambda: loop.run_in_executor(None, remove_tree, directory))
        return process, directory

    def _cancel_reservation(self, job_id: str) -> None:
        if process := self._reserved_processes.pop(job_id, None):
            process.close_channel()
