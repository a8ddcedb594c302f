"""The daemon's side of the Python runtime: installs a job's modules and starts interpreters.

Importing Arrow takes 0.2 s. Where fork is safe, a fork server imports it once and creates each
process in milliseconds; the daemon cannot fork, because it has used gRPC. On other platforms each
process is a new interpreter. In both cases one spare process is started in advance.
"""

import asyncio
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from minimr.errors import TaskError
from minimr.job import TASK_ENVIRONMENT, environments
from minimr.job.code_bundle import install_code_bundle
from minimr.job.spec import JobSpec
from minimr.store.reader import BlockSource
from minimr.stubs.jobs_pb2 import InputFile
from minimr.util import platform_support
from minimr.util.directory_cache import DirectoryCache
from minimr.util.units import MIB
from minimr.worker.sandbox.launcher import Sandbox
from minimr.worker.tasks.processes import (
    ProcessPrestarter,
    TaskProcess,
    build_process_variables,
    spawn_process,
)
from minimr.worker.tasks.runtime import JobEnvironment, TaskRuntime
from minimr.worker.tasks.sandboxed_spare import SandboxedSpare

from .fork_client import ForkClient

# Arrow imports these at start-up, directly or through pandas, if they are installed.
_ARROW_IMPORTS = {"pandas", "dateutil", "pytz", "tzdata", "six", "numexpr", "bottleneck"}
_DEFAULT_VARIABLES = {
    # A slot is one core, so numerical libraries default to one thread.
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "PYTHON_JIT": "1",  # An interpreter that was built without the JIT compiler ignores it.
    # Batches are allocated and freed constantly. Releasing memory immediately is 10% slower.
    "MIMALLOC_PURGE_DELAY": "100",
    "MALLOC_TRIM_THRESHOLD_": str(32 * MIB),
    "MALLOC_MMAP_THRESHOLD_": str(16 * MIB),
}


class PythonRuntime(TaskRuntime):
    """Runs Python and Streaming tasks with the worker's own interpreter."""

    progress_hint = "call ctx.count()"
    can_sandbox = True

    def __init__(
        self,
        data_directory: Path,
        environment_cache: DirectoryCache,
        blocks: BlockSource,
        sandbox: Sandbox,
    ) -> None:
        self._environment_cache = environment_cache
        self._blocks = blocks
        self._data_directory = data_directory
        self._sandbox = sandbox
        self._fork_client = ForkClient(self._build_variables(is_sandboxed=False))
        # A second server, because a forked process can read its parent's environment in memory.
        self._sandbox_fork_client = ForkClient(self._build_variables(is_sandboxed=True))
        self._sandboxed_spare = SandboxedSpare(
            data_directory / ".minimr-spare-python", self._fork_sandboxed
        )
        self._prestarter = ProcessPrestarter(
            self._fork_client.fork_process if platform_support.CAN_FORK else self._spawn_interpreter
        )

    def is_job_supported(self, spec: JobSpec) -> bool:
        return not spec.jar

    async def prepare_environment(self, environment: JobEnvironment) -> None:
        await asyncio.to_thread(install_code_bundle, environment.code_bundle, environment.directory)
        await asyncio.to_thread(self._install_requirements, environment)

    async def reserve_process(self, environment: JobEnvironment) -> None:
        # The sandbox of a spare process cannot read a job's `requirements`.
        has_requirements = any(map(environments.is_environment_archive, environment.side_files))
        if environment.is_sandboxed and not has_requirements:
            await self._sandboxed_spare.reserve_process(environment)

    async def start_process(self, environment: JobEnvironment) -> TaskProcess:
        directory = environment.package_directory
        readable = [directory] if directory else []
        if directory and _replaces_preloaded_module(directory):
            channel = None
            if environment.is_sandboxed:
                channel = await self._sandbox.open_channel(environment.job_directory, [], readable)
            variables = environments.build_search_variables(directory)
            return await self._spawn_interpreter(channel, **variables)
        if not environment.is_sandboxed:
            return await self._prestarter.acquire_process()
        process = self._sandboxed_spare.take_process(environment)
        process = process or await self._fork_sandboxed(environment.job_directory, readable)
        self._sandboxed_spare.start_spare()
        return process

    async def close(self) -> None:
        await self._sandboxed_spare.close()
        await self._prestarter.close()
        await self._fork_client.close()
        await self._sandbox_fork_client.close()

    async def _fork_sandboxed(
        self, job_directory: Path, readable: Sequence[Path] = ()
    ) -> TaskProcess:
        channel = await self._sandbox.open_channel(job_directory, [], readable)
        return await self._sandbox_fork_client.fork_process(channel)

    def _build_variables(self, is_sandboxed: bool) -> dict[str, str]:
        variables = build_process_variables(self._data_directory, is_sandboxed)
        variables.pop("PYTHONUNBUFFERED", None)
        return _DEFAULT_VARIABLES | variables | TASK_ENVIRONMENT

    def _install_requirements(self, environment: JobEnvironment) -> None:
        def check_cancelled() -> None:
            if environment.dropped.is_set():
                raise TaskError("The job ended while its `requirements` were being installed.")

        def open_archive(file: InputFile) -> IO[bytes]:
            check_cancelled()
            return self._blocks.open_file(file.id, file.length, file.label)

        if archive := environments.select_archive(environment.side_files):
            environment.package_directory = environment.resources.enter_context(
                environments.install_environment(
                    self._environment_cache,
                    archive,
                    open_archive,
                    check_cancelled,
                    environment.scratch_limit,
                )
            )

    async def _spawn_interpreter(
        self, sandbox_channel: socket.socket | None = None, **variables: str
    ) -> TaskProcess:
        command = platform_support.build_python_command(
            "minimr.worker.runtimes.python.process_main"
        )
        variables = self._build_variables(is_sandboxed=bool(sandbox_channel)) | variables
        return await spawn_process(command, variables, sandbox_channel)


def _replaces_preloaded_module(package_directory: Path) -> bool:
    """Return whether a prestarted process has already looked for one of the job's packages."""
    names = {path.name.partition(".")[0] for path in package_directory.iterdir()}
    return not names.isdisjoint(_ARROW_IMPORTS)
