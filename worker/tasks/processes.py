"""The daemon's handle on a task process, and the helpers with which a runtime starts one."""

import asyncio
import contextlib
import os
import socket
import subprocess
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil
from google.protobuf.message import DecodeError

from minimr.stubs.cluster_pb2 import TaskReport, TaskRequest
from minimr.util import platform_support, process_tree
from minimr.worker.sandbox.launcher import build_sandboxed_command
from minimr.worker.sandbox.variables import build_clean_variables

from .ipc import HEADER, MAX_REPORT_BYTES, encode_message


class ProcessExitedError(Exception):
    """A task process exited or sent an invalid report. It completes "The task's process ..."."""


class TaskProcess:
    """A process that receives `TaskRequest` and sends `TaskReport` messages, framed by ipc.py."""

    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        exit_code: Awaitable[int],
        is_sandboxed: bool,
    ) -> None:
        self.pid = 0
        self.directories: list[Path] = []  # Where it writes, besides its job's directory.
        self._is_sandboxed = is_sandboxed
        self._session_kill: asyncio.Future[None] | None = None
        self._reader = reader
        self._writer = writer
        self._process: psutil.Process | None = None
        self._group: platform_support.ProcessGroup | None = None
        self._exit_code = asyncio.ensure_future(exit_code)
        self._exit_code.add_done_callback(lambda _: self._kill_group())  # Kills its subprocesses.

    @property
    def is_alive(self) -> bool:
        return not self._exit_code.done()

    def add_exit_callback(self, callback: Callable[[], object]) -> None:
        self._exit_code.add_done_callback(lambda _: callback())

    async def wait_until_ready(self) -> None:
        """Wait for the first report, which carries the pid. If cancelled, close the channel."""
        try:
            self.pid = (await self.receive_report()).pid
        except asyncio.CancelledError:
            self.close_channel()
            raise
        with contextlib.suppress(psutil.NoSuchProcess):
            self._process = psutil.Process(self.pid)
            self._group = platform_support.ProcessGroup(self.pid)

    def send_request(self, request: TaskRequest) -> None:
        self._writer.write(encode_message(request))

    async def receive_report(self) -> TaskReport:
        """Return the next report. Raise ProcessExitedError if the channel closes first."""
        try:
            (length,) = HEADER.unpack(await self._reader.readexactly(HEADER.size))
            if length > MAX_REPORT_BYTES:
                raise ProcessExitedError(
                    f"sent a report of {length} bytes, but the limit is {MAX_REPORT_BYTES}"
                )
            return TaskReport.FromString(await self._reader.readexactly(length))
        except DecodeError:
            raise ProcessExitedError("sent a malformed report to its worker") from None
        except asyncio.IncompleteReadError, ConnectionError:
            exit_code = await asyncio.shield(self._exit_code)
            raise ProcessExitedError(platform_support.describe_exit(exit_code)) from None

    def get_process_tree(self) -> list[psutil.Process]:
        """Return this process and its descendants, or an empty list if it has exited."""
        with contextlib.suppress(psutil.Error):
            if self._process:
                return [self._process, *self._process.children(recursive=True)]
        return []

    async def kill_process_tree(self) -> None:
        """Kill this process and its descendants, and wait for it to exit."""
        if self._process:
            process_tree.kill_descendants(self._process)  # Includes those in other process groups.
        self._kill_group()
        self.close_channel()
        await asyncio.shield(self._exit_code)
        if self._session_kill:
            await asyncio.shield(self._session_kill)

    def close_channel(self) -> None:
        """Close the request channel. A process that is idle or starting exits at EOF."""
        self._writer.close()

    def _kill_group(self) -> None:
        if self._group:
            self._group.kill()
            if self._is_sandboxed:  # It leads a session, which its descendants cannot leave.
                loop = asyncio.get_running_loop()
                self._session_kill = loop.run_in_executor(None, process_tree.kill_session, self.pid)
        self._group = None


def build_process_variables(data_directory: Path, is_sandboxed: bool = False) -> dict[str, str]:
    """Return the daemon's environment variables, plus the marker of this worker's task processes.

    After a crash, the worker finds and kills its orphaned task processes by that marker.
    """
    variables = build_clean_variables() if is_sandboxed else os.environ
    return {**variables, process_tree.WORKER_VARIABLE: str(data_directory)}


async def spawn_process(
    command: Sequence[str],
    variables: Mapping[str, str],
    sandbox_channel: socket.socket | None = None,
) -> TaskProcess:
    """Start `command`, with requests on its standard input and reports on its standard output.

    With `sandbox_channel`, which this function closes, the command runs in that sandbox.
    """
    options = platform_support.get_detach_options()
    if sandbox_channel:
        command = build_sandboxed_command(sandbox_channel, command)
        options["pass_fds"] = [sandbox_channel.fileno()]
    with sandbox_channel or contextlib.nullcontext():
        child = await asyncio.create_subprocess_exec(
            *command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=variables, **options
        )
    assert child.stdout and child.stdin
    process = TaskProcess(child.stdout, child.stdin, child.wait(), bool(sandbox_channel))
    await process.wait_until_ready()
    return process


class ProcessPrestarter:
    """Keeps one spare process ready, so that an attempt does not wait for process start-up."""

    def __init__(self, start_process: Callable[[], Coroutine[Any, Any, TaskProcess]]) -> None:
        self._start_process = start_process
        self._spare = asyncio.create_task(start_process())

    async def acquire_process(self) -> TaskProcess:
        """Return the spare process, and start its replacement."""
        while True:
            start_task, self._spare = self._spare, asyncio.create_task(self._start_process())
            try:
                process = await asyncio.shield(start_task)
            except asyncio.CancelledError:
                start_task.add_done_callback(_discard_process)
                raise
            if process.is_alive:
                return process

    async def close(self) -> None:
        self._spare.cancel()
        with contextlib.suppress(asyncio.CancelledError, ProcessExitedError, OSError):
            await (await self._spare).kill_process_tree()


def _discard_process(start_task: asyncio.Task[TaskProcess]) -> None:
    if not start_task.cancelled() and not start_task.exception():
        start_task.result().close_channel()
