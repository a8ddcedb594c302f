"""The daemon's side of the JVM runtime.

A JVM serves one job, because Hadoop keeps registries in static fields. After a Java job, the
worker keeps one spare JVM started, so a worker that runs only Python never starts one.
"""

import asyncio
import contextlib
import itertools
import socket
import sys
from collections.abc import Callable
from pathlib import Path

from minimr.job.code_bundle import install_code_bundle
from minimr.job.spec import JobSpec
from minimr.util import platform_support
from minimr.util.temporary_directories import remove_tree
from minimr.worker.sandbox.launcher import Sandbox
from minimr.worker.tasks.processes import (
    TaskProcess,
    build_process_variables,
    spawn_process,
)
from minimr.worker.tasks.runtime import JobEnvironment, TaskRuntime
from minimr.worker.tasks.sandboxed_spare import START_ERRORS, SandboxedSpare
lazy from minimr.java.launcher import build_java_command, list_required_paths
lazy from minimr.java.toolchain import find_toolchain


class JvmRuntime(TaskRuntime):
    progress_hint = "call context.progress()"
    can_sandbox = True

    def __init__(
        self, data_directory: Path, get_task_memory: Callable[[], int], sandbox: Sandbox
    ) -> None:
        self._data_directory = data_directory
        self._sandbox = sandbox
        self._get_task_memory = get_task_memory
        # A JVM cannot change its working directory, and starts before its job is known.
        root = data_directory / ".minimr-jvm"
        remove_tree(root)
        self._directories = (root / str(index) for index in itertools.count())
        self._spare: asyncio.Task[TaskProcess] | None = None
        self._sandboxed_spare = SandboxedSpare(
            data_directory / ".minimr-spare-jvm", self._spawn_process
        )
        self._is_closed = False

    def is_job_supported(self, spec: JobSpec) -> bool:
        return bool(spec.jar)

    async def prepare_environment(self, environment: JobEnvironment) -> None:
        await asyncio.to_thread(install_code_bundle, environment.code_bundle, environment.directory)

    async def reserve_process(self, environment: JobEnvironment) -> None:
        if environment.is_sandboxed:
            await self._sandboxed_spare.reserve_process(environment)

    async def start_process(self, environment: JobEnvironment) -> TaskProcess:
        # Starting the next spare before this process exits would take processor time from the job.
        if environment.is_sandboxed:
            process = self._sandboxed_spare.take_process(environment)
            process = process or await self._spawn_process(environment.job_directory)
            process.add_exit_callback(self._sandboxed_spare.start_spare)
            return process
        spare, self._spare = self._spare, None
        process = await spare if spare else None
        if not process or not process.is_alive:
            process = await self._spawn_process()
        process.add_exit_callback(self._start_spare)
        return process

    async def close(self) -> None:
        self._is_closed = True
        await self._sandboxed_spare.close()
        if self._spare:
            self._spare.cancel()
            with contextlib.suppress(asyncio.CancelledError, *START_ERRORS):
                await (await self._spare).kill_process_tree()

    def _start_spare(self) -> None:
        if not self._spare and not self._is_closed:
            self._spare = asyncio.create_task(self._spawn_process())

    async def _open_sandbox(self, directory: Path, job_directory: Path) -> socket.socket:
        directory.parent.mkdir(exist_ok=True)
        directory.mkdir()
        readable = await asyncio.to_thread(lambda: list_required_paths(find_toolchain()))
        return await self._sandbox.open_channel(job_directory, [directory], readable)

    async def _spawn_process(self, job_directory: Path | None = None) -> TaskProcess:
        """With `job_directory`, the process runs in the sandbox of that directory."""
        directory = next(self._directories)
        # A fixed heap avoids the full collections that accompany growth. Pages are used on demand.
        heap = f"{self._get_task_memory() // 1024}k"
        options = [f"-Xms{heap}", f"-Xmx{heap}", f"-Djava.io.tmpdir={directory}"]
        # Ten times the default thresholds, so that start-up code is not compiled a second time.
        options += ["-XX:Tier4InvocationThreshold=50000", "-XX:Tier4MinInvocationThreshold=6000"]
        options += ["-XX:Tier4CompileThreshold=150000"]
        # Hadoop's call chains are deep. Without this limit, each level compiles all below it again.
        options += ["-XX:InlineSmallCode=1000"]
        options += ["-XX:NewRatio=15"]  # A small young generation stays in the processor's cache.
        options += ["-XX:+UseTransparentHugePages"] if sys.platform == "linux" else []
        java = await asyncio.to_thread(lambda: build_java_command(find_toolchain(), options))
        python = platform_support.build_python_command("minimr.worker.runtimes.jvm.process_main")
        channel = await self._open_sandbox(directory, job_directory) if job_directory else None
        variables = build_process_variables(self._data_directory, is_sandboxed=bool(channel))
        process = await spawn_process([*python, str(directory), *java], variables, channel)
        process.directories.append(directory)
        loop = asyncio.get_running_loop()
        process.add_exit_callback(lambda: loop.run_in_executor(None, remove_tree, directory))
        return process
