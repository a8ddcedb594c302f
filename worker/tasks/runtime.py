"""`TaskRuntime`: the interface between the task runner and a way of executing user code.

To add a runtime, subclass `TaskRuntime` under worker/runtimes, and add it to the list in
worker/__main__.py. Process reuse, limits, logs and file clean-up then apply to it unchanged.
"""

import contextlib
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from minimr.job.spec import JobSpec
from minimr.stubs.cluster_pb2 import TaskReport, TaskRequest
from minimr.stubs.jobs_pb2 import CodeBundle, InputFile

from .processes import TaskProcess

type ProgressCallback = Callable[[float], None]


@dataclass
class JobEnvironment:
    """A job's code, and the directory in which a runtime installs it on this worker."""

    job_id: str
    code_bundle: CodeBundle
    directory: Path  # The runner creates it, and deletes it when the job is dropped.
    side_files: Sequence[InputFile] = ()
    is_sandboxed: bool = False
    scratch_limit: int = 0  # Bytes for all jobs of the job's owner. 0 means none.
    package_directory: Path | None = None  # Set by a runtime that installs `requirements`.
    dropped: threading.Event = field(default_factory=threading.Event)
    # The runner closes it, in a thread, after the job's last process has exited.
    resources: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    @property
    def job_directory(self) -> Path:
        return self.directory.parent


class TaskRuntime(ABC):
    """Prepares a job's environment, starts its processes, and runs attempts in them."""

    # How user code reports progress, as an imperative clause for the `timeout` error message.
    progress_hint: ClassVar[str]
    # Whether `start_process` honours `is_sandboxed`. If not, such a job fails.
    can_sandbox: ClassVar[bool] = False

    @abstractmethod
    def is_job_supported(self, spec: JobSpec) -> bool:
        """Return whether this runtime supports `spec`. The runner uses the first that does."""

    async def reserve_process(self, environment: JobEnvironment) -> None:
        """Called before the runner creates the job's directory, which this method may create."""
        return

    @abstractmethod
    async def prepare_environment(self, environment: JobEnvironment) -> None:
        """Install in `environment.directory` what the job's processes need.

        It is called before the job's first attempt, and again if it raised or the directory was
        deleted. Calls for one job never overlap. A call outlives a killed attempt, so that the
        next can use its result; a long one should raise once `environment.dropped` is set.
        """

    @abstractmethod
    async def start_process(self, environment: JobEnvironment) -> TaskProcess:
        """Return a ready process that has run no user code. It is used for this job only.

        Its environment variables must come from `build_process_variables`.
        """

    async def run_attempt(
        self, process: TaskProcess, request: TaskRequest, on_progress: ProgressCallback
    ) -> TaskReport:
        """Run the attempt of `request` in `process`, and return the report with its completion.

        Each call of `on_progress` resets the job's `timeout`. The runner cancels this coroutine
        and kills the process if the attempt is killed or exceeds a limit. Raise
        ProcessExitedError if the process exits first.
        """
        process.send_request(request)
        while not (report := await process.receive_report()).HasField("completion"):
            on_progress(report.progress)
        return report

    @abstractmethod
    async def close(self) -> None:
        """Terminate the runtime's own processes. The runner has terminated those that it used."""
