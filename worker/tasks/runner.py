"""Runs the attempts that the master assigns, and manages each job's files.

Every attempt produces exactly one `AttemptCompletion`, on every error path too. A process is reused
within a job, but not after a failure or after an attempt that left subprocesses running.
"""

import asyncio
import contextlib
import functools
import traceback
from collections import defaultdict
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from pathlib import PureWindowsPath
from typing import Any

from minimr.config import ClusterConfig
from minimr.errors import (
    DataCorruptionError,
    InvalidArgumentError,
    PathNotFoundError,
    StorageUnavailableError,
    TaskError,
)
from minimr.job.spec import JobSpec
from minimr.rpc.transport import ChannelPool
from minimr.stubs.cluster_pb2 import (
    Assignment,
    AttemptCompletion,
    AttemptFailure,
    OutputIds,
    Prefetch,
    Settings,
    TaskReport,
    TaskRequest,
    WorkerInventory,
)
from minimr.stubs.faults_pb2 import FaultState
from minimr.stubs.jobs_pb2 import MAP, Attempt, CodeBundle
from minimr.util.daemon import logger, run_until_first_completes
from minimr.util.temporary_directories import remove_tree
from minimr.worker.blocks.block_store import BlockStore
from minimr.worker.data_directory import DataDirectory, check_id, is_valid_id

from . import logs
from .limits import AttemptUsage, LimitExceededError, check_process_limits
from .prefetch import Prefetcher
from .process_pool import ProcessPool
from .processes import ProcessExitedError, TaskProcess
from .runtime import JobEnvironment, TaskRuntime
from .scratch_space import JobScratch, ScratchMonitor
from .supervision import AttemptSupervisor

_IDLE_POLL_SECONDS = 0.5


@dataclass
class _JobState:
    environment: JobEnvironment
    prefetcher: Prefetcher
    scratch: JobScratch
    scratch_monitor: ScratchMonitor | None  # None without a limit.
    idle_monitor: asyncio.Task[None] | None  # None without a sandbox.
    preparation: asyncio.Task[Exception | None] | None = None  # None until it is needed again.
    prepare_lock: asyncio.Lock = field(default_factory=asyncio.Lock)


@dataclass
class _RunningAttempt:
    job_id: str
    kill_event: asyncio.Event
    asyncio_task: asyncio.Task[None]


class TaskRunner:
    def __init__(
        self,
        directory: DataDirectory,
        config: ClusterConfig,
        slot_count: int,
        blocks: BlockStore,
        check_health: Callable[[], str],
        runtimes: Sequence[TaskRuntime],
    ) -> None:
        """A job uses the first of `runtimes` that can run it. The caller closes the runtimes."""
        self.busy_processes: set[TaskProcess] = set()
        self.settings = Settings()  # Received from the master at registration.
        self.leader_address = ""
        self.faults: FaultState | None = None  # Set if the worker allows `minimr chaos`.
        self.on_completion: Callable[[], None] = lambda: None
        self.completions: dict[str, AttemptCompletion] = {}  # Until the master acknowledges them.
        self._supervisor = AttemptSupervisor(directory, blocks, check_health)
        self.progress = self._supervisor.progress
        self._blocks = blocks
        self._directory = directory
        self._config = config
        self._runtimes = runtimes
        self._pool = ProcessPool(directory, slot_count)
        self._jobs: dict[str, _JobState] = {}
        self._scratch_monitors: dict[str, ScratchMonitor] = defaultdict(ScratchMonitor)  # By user.
        self._attempts: dict[str, _RunningAttempt] = {}
        # Not a TaskGroup, in which an error in one task would cancel every attempt.
        self._background_tasks: set[asyncio.Task[None]] = set()

    def build_inventory(self) -> WorkerInventory:
        """Return the ids of the attempts, map outputs and jobs on this worker."""
        jobs = self._directory.jobs
        return WorkerInventory(
            attempt_ids=list({**self._attempts, **self.completions}),
            map_outputs=filter(is_valid_id, (path.stem for path in jobs.glob("job_*/*.out"))),
            job_ids={*self._jobs, *filter(is_valid_id, (path.name for path in jobs.glob("job_*")))},
        )

    def start_attempt(self, assignment: Assignment) -> None:
        attempt = assignment.attempt
        check_id(attempt.id)
        if attempt.id in self._attempts:
            raise InvalidArgumentError(f"Attempt {attempt.id} is already running.")
        if is_valid_id(attempt.job_id) and assignment.HasField("code_bundle"):
            code_directory = self._directory.get_code_directory(attempt.job_id)
            environment = JobEnvironment(
                attempt.job_id,
                assignment.code_bundle,
                code_directory,
                assignment.stage.side_files,
                assignment.is_sandboxed,
                assignment.scratch_limit,
            )
            if attempt.job_id not in self._jobs:
                self._add_job(environment, assignment.user)
        kill_event = asyncio.Event()
        task = self._start_background_task(
            self._run_attempt(self._jobs.get(attempt.job_id), assignment, kill_event)
        )
        self._attempts[attempt.id] = _RunningAttempt(attempt.job_id, kill_event, task)
        task.add_done_callback(lambda _: self._attempts.pop(attempt.id))

    def kill_attempt(self, attempt_id: str) -> None:
        if attempt := self._attempts.get(attempt_id):
            attempt.kill_event.set()

    def drop_job(self, job_id: str) -> None:
        """Kill the attempts and processes of `job_id`, and delete its directory."""
        check_id(job_id)
        if job := self._jobs.pop(job_id, None):
            job.environment.dropped.set()
        self._terminate_job(job_id, job)

    def prefetch_outputs(self, command: Prefetch, channels: ChannelPool) -> None:
        if (job := self._jobs.get(command.job_id)) and not job.scratch.error:
            job.prefetcher.add_outputs(command, channels)

    def drop_outputs(self, output_ids: OutputIds) -> None:
        paths = [
            self._directory.get_map_output_path(output_ids.job_id, attempt_id)
            for attempt_id in output_ids.attempt_ids
        ]

        def delete_outputs() -> None:
            for path in paths:
                with contextlib.suppress(OSError):  # `drop_job` deletes what remains.
                    path.unlink()

        self._start_background_task(asyncio.to_thread(delete_outputs))

    async def close(self) -> None:
        """Kill all task processes. Keep map outputs, which are valid after a prompt restart."""
        for attempt in self._attempts.values():
            attempt.kill_event.set()
        for job in self._jobs.values():
            job.environment.dropped.set()
        while self._background_tasks:
            await asyncio.wait(self._background_tasks)
        await self._pool.close()
        for job in list(self._jobs.values()):
            await _release_job(job)

    def _add_job(self, environment: JobEnvironment, user: str) -> None:
        job_id = environment.job_id
        prefetcher = Prefetcher(job_id, self._directory, self._blocks.get_headroom)
        # The job's state remains, so that its later attempts fail with `scratch.error`.
        scratch = JobScratch(
            environment, lambda: self._terminate_job(job_id, None), prefetcher.close
        )
        monitor = self._scratch_monitors[user] if environment.scratch_limit else None
        if monitor:
            monitor.add_job(scratch)
        idle_monitor = None
        if environment.is_sandboxed:
            idle_monitor = asyncio.create_task(self._limit_idle_processes(scratch.processes))
        self._jobs[job_id] = _JobState(environment, prefetcher, scratch, monitor, idle_monitor)

    async def _limit_idle_processes(self, processes: set[TaskProcess]) -> None:
        """Kill those of `processes` that exceed a limit between attempts, in a leftover thread."""
        while True:
            await asyncio.sleep(_IDLE_POLL_SECONDS)
            for process in processes - self.busy_processes:
                try:
                    await asyncio.to_thread(check_process_limits, process, self.settings, True)
                except LimitExceededError:
                    if process not in self.busy_processes:
                        await process.kill_process_tree()

    def _terminate_job(self, job_id: str, job_to_release: _JobState | None) -> None:
        attempts = [attempt for attempt in self._attempts.values() if attempt.job_id == job_id]
        for attempt in attempts:
            attempt.kill_event.set()
        self._start_background_task(self._remove_job(job_id, job_to_release, attempts))

    def _start_background_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(coroutine)
        self._background_tasks.add(task)
        task.add_done_callback(self._background_tasks.discard)
        return task

    async def _remove_job(
        self, job_id: str, job: _JobState | None, attempts: list[_RunningAttempt]
    ) -> None:
        await asyncio.gather(
            *(attempt.asyncio_task for attempt in attempts), return_exceptions=True
        )
        await self._pool.kill_job_processes(job_id)
        if job:
            await _release_job(job)
        await asyncio.to_thread(remove_tree, self._directory.get_job_directory(job_id))

    async def _run_attempt(
        self, job: _JobState | None, assignment: Assignment, kill_event: asyncio.Event
    ) -> None:
        """Run one attempt, from the creation of its directory to its removal."""
        attempt, usage = (
            assignment.attempt,
            AttemptUsage(assignment.attempt, assignment.is_sandboxed),
        )
        report = TaskReport(completion=AttemptCompletion(attempt_id=attempt.id))
        if not job:
            failure = report.completion.failure
            failure.message = f"The master sent no code bundle for job {attempt.job_id!r}."
            self._report_completion(report.completion)
            return
        report.completion.failure.kind = AttemptFailure.KILLED
        self._supervisor.usages.add(usage)
        try:
            if not job.scratch.error:
                await self._execute_attempt(job, assignment, usage, kill_event, report)
        except Exception as error:
            report.completion.failure.CopyFrom(self._describe_failure(error, usage))
        try:
            await _check_scratch_space(job, usage, report.completion)
            await self._finish_attempt(usage, report)
        finally:
            self._supervisor.usages.discard(usage)

    async def _execute_attempt(
        self,
        job: _JobState,
        assignment: Assignment,
        usage: AttemptUsage,
        kill_event: asyncio.Event,
        report: TaskReport,
    ) -> None:
        """Overwrite `report` with the process's final report, unless `kill_event` is set first."""
        spec = JobSpec.decode(job.environment.code_bundle.spec)
        step = spec.all_steps[assignment.stage.step]
        runtime = self._select_runtime(spec)
        if job.environment.is_sandboxed and not runtime.can_sandbox:
            raise TaskError(f"{type(runtime).__name__} cannot run a sandboxed task.")
        async with job.prepare_lock:
            if not job.preparation:
                await runtime.reserve_process(job.environment)
            await asyncio.to_thread(self._create_directories, job, usage)
            if not job.preparation:
                job.preparation = asyncio.create_task(_prepare_job(job, runtime))
            preparation = job.preparation

        async def run_in_process() -> None:
            if error := await asyncio.shield(preparation):
                raise error
            if assignment.attempt.kind != MAP:
                await job.prefetcher.finish_partition(assignment.attempt.index)
            usage.process = process = await self._pool.acquire_process(runtime, job.environment)
            self.busy_processes.add(process)
            job.scratch.add_process(process)
            build_request = functools.partial(self._build_request, job, assignment)
            try:
                report.CopyFrom(
                    await self._supervisor.supervise_attempt(
                        runtime, process, build_request, usage, step, self.settings
                    )
                )
            finally:
                self.busy_processes.discard(process)

        await run_until_first_completes(run_in_process(), kill_event.wait())

    def _select_runtime(self, spec: JobSpec) -> TaskRuntime:
        for runtime in self._runtimes:
            if runtime.is_job_supported(spec):
                return runtime
        names = ", ".join(type(runtime).__name__ for runtime in self._runtimes)
        raise InvalidArgumentError(f"No runtime of this worker ({names}) supports the job.")

    def _create_directories(self, job: _JobState, usage: AttemptUsage) -> None:
        """Create the directories of the job and the attempt. Blocks on disk I/O."""
        if self._blocks.error:
            raise StorageUnavailableError(self._blocks.error)
        attempt, directory = usage.attempt, self._directory
        usage.initial_headroom = self._blocks.get_headroom()
        # Without `parents`, so that a missing data directory is an error and is not recreated.
        directory.get_job_directory(attempt.job_id).mkdir(exist_ok=True)
        if not job.environment.directory.exists():
            if job.preparation and job.preparation.done():
                job.preparation = None
            job.environment.directory.mkdir(exist_ok=True)
        directory.get_scratch_directory(attempt.job_id).mkdir(exist_ok=True)
        directory.get_log_path(attempt.job_id, attempt.id).touch()
        if job.environment.is_sandboxed and attempt.kind == MAP:  # The task cannot create it.
            directory.get_map_output_path(attempt.job_id, attempt.id).touch()

    def _build_request(self, job: _JobState, assignment: Assignment) -> TaskRequest:
        return TaskRequest(
            assignment=Assignment(
                attempt=assignment.attempt,
                input_ranges=assignment.input_ranges,
                stage=assignment.stage,
                user=assignment.user,
                credentials=assignment.credentials,
                is_sandboxed=job.environment.is_sandboxed,
            ),
            spec=job.environment.code_bundle.spec,
            settings=self.settings,
            master_address=self._config.master,
            master_addresses=sorted(self._config.masters, key=lambda a: a != self.leader_address),
            data_dir=str(self._directory.root),
            faults=self.faults,
            package_directory=str(job.environment.package_directory or ""),
        )

    def _describe_failure(self, error: Exception, usage: AttemptUsage) -> AttemptFailure:
        kind, message = AttemptFailure.ERROR, str(error)
        match error:
            case LimitExceededError() | InvalidArgumentError():
                pass
            case ProcessExitedError():
                message = f"The task's process {error}."
                log_path = self._directory.get_log_path(usage.attempt.job_id, usage.attempt.id)
                if last_lines := logs.read_tail(log_path).splitlines()[-12:]:
                    message += "\n".join(["\nThe last lines of its log:", *last_lines])[:4000]
            case StorageUnavailableError():
                kind = AttemptFailure.STORE_UNAVAILABLE
            case TaskError() | PathNotFoundError() | DataCorruptionError():
                pass
            case OSError():
                kind = AttemptFailure.STORE_UNAVAILABLE
                message = f"Cannot use the data directory {self._directory.root}: {error}"
            case _:
                details = "".join(traceback.format_exception(error))[-4000:]
                message = f"The worker could not run the attempt:\n{details}"
                logger.error(f"Attempt {usage.attempt.id}: {message}")
        return AttemptFailure(kind=kind, message=message.encode(errors="backslashreplace").decode())

    async def _finish_attempt(self, usage: AttemptUsage, report: TaskReport) -> None:
        """Clean up. Report a success before freeing its disk space, and a failure after."""
        job_id, attempt_id, process = usage.attempt.job_id, usage.attempt.id, usage.process
        completion = report.completion
        is_success = completion.HasField("result")
        try:
            if not is_success:
                await asyncio.to_thread(
                    self._supervisor.classify_failure, usage, completion.failure, self.settings
                )
        finally:
            if process and is_success and not report.has_children:
                if evicted := self._pool.release_process(job_id, process):
                    self._start_background_task(self._pool.destroy_process(*evicted))
            elif process:
                await self._pool.destroy_process(job_id, process)
            completion.log = logs.read_tail(self._directory.get_log_path(job_id, attempt_id))
            if is_success:
                with contextlib.suppress(OSError):  # Only a map with reducers has this file.
                    output_path = self._directory.get_map_output_path(job_id, attempt_id)
                    completion.result.output_bytes = output_path.stat().st_size
                self._report_completion(completion)
            await asyncio.to_thread(self._remove_files, usage.attempt, is_success)
            if not is_success:
                self._report_completion(completion)

    def _remove_files(self, attempt: Attempt, keep_output: bool) -> None:
        job_id, attempt_id = attempt.job_id, attempt.id
        if attempt.kind != MAP:
            remove_tree(
                self._directory.get_prefetch_directory(job_id, attempt.stage, attempt.index)
            )
        output_path = self._directory.get_map_output_path(job_id, attempt_id)
        with contextlib.suppress(OSError):
            if not keep_output or not output_path.stat().st_size:  # Empty if it has no reducers.
                output_path.unlink()
        with contextlib.suppress(OSError):
            self._directory.get_log_path(job_id, attempt_id).unlink()
        remove_tree(self._directory.get_attempt_directory(job_id, attempt_id))

    def _report_completion(self, completion: AttemptCompletion) -> None:
        self.completions[completion.attempt_id] = completion
        self.on_completion()


async def _prepare_job(job: _JobState, runtime: TaskRuntime) -> Exception | None:
    """Return the error instead of raising it, because no attempt may be left to receive it."""
    try:
        _check_file_names(job.environment.code_bundle)
        await runtime.prepare_environment(job.environment)
    except Exception as error:
        job.preparation = None
        return error
    return None


async def _check_scratch_space(
    job: _JobState, usage: AttemptUsage, completion: AttemptCompletion
) -> None:
    """Measure once more, as an attempt may be shorter than a poll. Fail it if over the limit."""
    if job.scratch_monitor:
        await job.scratch_monitor.check_usage(is_thorough=completion.HasField("failure"))
    if job.scratch.error:
        usage.is_over_limit = True
        failure = AttemptFailure(kind=AttemptFailure.NON_RETRYABLE, message=job.scratch.error)
        completion.failure.CopyFrom(failure)


async def _release_job(job: _JobState) -> None:
    if job.idle_monitor:
        job.idle_monitor.cancel()
    if job.scratch_monitor:
        job.scratch_monitor.remove_job(job.scratch)
    await job.prefetcher.close()
    if job.preparation:
        await job.preparation
    await asyncio.to_thread(job.environment.resources.close)


def _check_file_names(code_bundle: CodeBundle) -> None:
    """Raise InvalidArgumentError if a file of `code_bundle` would be outside its directory."""
    for name in code_bundle.code:
        path = PureWindowsPath(name)  # Accepts both POSIX and Windows separators.
        if path.anchor or ".." in path.parts:
            raise InvalidArgumentError(
                f"The file name {name!r} in the code bundle is not a relative path."
            )
