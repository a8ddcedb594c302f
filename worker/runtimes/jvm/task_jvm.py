"""The child JVM of a task process, and the calls with which TaskMain.java runs attempts."""

import os
import queue
import subprocess
import threading
from collections.abc import Sequence
from pathlib import Path

import psutil

from minimr.errors import TaskError
from minimr.java.bridge import BridgeServer, Fields, export
from minimr.util import platform_support
from minimr.worker.tasks import logs


class TaskJvm:
    def __init__(self, directory: Path, command: Sequence[str]) -> None:
        self.directory = directory
        self.working_directory = directory / "work"
        self.working_directory.mkdir(parents=True)
        self._requests: queue.SimpleQueue[Fields] = queue.SimpleQueue()
        self._results: queue.SimpleQueue[Sequence[str] | TaskError] = queue.SimpleQueue()
        self.bridge = BridgeServer(self)
        # An attempt has a log of its own. This one is for the JVM's crash reports.
        self._log_path = directory / "jvm.log"
        with self._log_path.open("wb") as log:
            self._process = subprocess.Popen(
                [*command, "minimr.TaskMain"],
                cwd=self.working_directory,
                env=os.environ | self.bridge.variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        threading.Thread(target=self._report_exit, daemon=True).start()

    def run_attempt(self, request: Fields, *services: object) -> Sequence[str]:
        """Return the result fields of TaskMain.runAttempt, or raise TaskError."""
        self.bridge.services, self.bridge.last_error = (self, *services), None
        self._requests.put(request)
        if isinstance(result := self._results.get(), TaskError):
            raise result
        return result

    def has_subprocesses(self) -> bool:
        return len(psutil.Process().children(recursive=True)) > 1

    def _report_exit(self) -> None:
        reason = platform_support.describe_exit(self._process.wait())
        message = f"The task's JVM {reason}. A task must throw an exception, not call System.exit."
        self._results.put(TaskError(f"{message}\n{logs.read_tail(self._log_path)}".strip()))

    @export
    def take_attempt(self) -> Fields:
        return self._requests.get()

    @export
    def complete_attempt(self, *fields: str) -> None:
        self._results.put(fields)

    @export
    def fail_attempt(self, stack_trace: str) -> None:
        if "java.lang.OutOfMemoryError" in stack_trace:
            stack_trace += "\tThe heap size is `task_memory` in the master's cluster.yaml."
        self._results.put(TaskError(stack_trace.strip()))
