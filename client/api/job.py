"""`Job`, the handle to a submitted job."""

import contextlib
import functools
import importlib
import io
import time
from collections.abc import Callable, Iterator
from typing import IO, Any
lazy import csv

import grpc

from minimr.client.fs.store import StoreFileSystem
from minimr.errors import InvalidArgumentError, MinimrError
from minimr.job.outputs import BAD_RECORDS, is_part_of, is_visible
from minimr.job.spec import JobSpec
from minimr.rpc.master_client import MasterClient
from minimr.stubs import jobs_pb2
from minimr.stubs.jobs_pb2 import Attempt, JobRequest, LogRequest
from minimr.stubs.jobs_pb2_grpc import TasksStub
from minimr.util.platform_support import build_install_command
lazy from minimr.job.shuffle import ShuffleMatrix

from .progress import NoticeReporter, create_progress_bars
from .status import AttemptStatus, JobStatus
lazy from .display import render_summary
lazy from .outputs import JobResult
lazy from .profile import Profile
lazy from .report import JobReport
lazy from .results import join_parts
lazy from .stages import StageStatus, StepStatus, reconstruct_stages, summarize_steps
lazy from .submission import Submission
lazy from .typed_results import TypedResult

_POLL_SECONDS = 0.25  # A long poll: the master responds earlier if the job finishes.
_MAX_DISPLAYED_ATTEMPTS = 2000  # A notebook stores about 200 bytes of SVG for each attempt.
_DISPLAY_TIMEOUT_SECONDS = 5.0


class Job:
    """A handle to a submitted job, returned by `Cluster.submit` and `Cluster.job`.

    Attributes:
        id: The job id, such as job_47edec_0004.
    """

    def __init__(self, master_client: MasterClient, fs: StoreFileSystem, job_id: str) -> None:
        self.id = job_id
        self._master_client = master_client
        self._fs = fs
        self._last_message: jobs_pb2.JobStatus | None = None
        # Without the id, `notify` would drop a notice that repeats one of an earlier job.
        self._notices = NoticeReporter(lambda text: master_client.notify(f"{job_id}: {text}"))

    def __repr__(self) -> str:
        """Return the id and, if it is known, the final state. This sends no request."""
        if self._last_message is None or self._last_message.state == jobs_pb2.JobStatus.RUNNING:
            return f"<Job {self.id}>"
        return f"<Job {self.id} {JobStatus.from_message(self._last_message).describe_state()}>"

    def _repr_html_(self) -> str | None:
        """Return a summary for Jupyter. Without a connection, it is of the last known status."""
        try:
            # A single attempt: `call_unary` would retry for as long as the master is unreachable.
            message = self._last_message = self._master_client.jobs.Get(
                self._build_request(details=True), timeout=_DISPLAY_TIMEOUT_SECONDS
            )
            report = self._build_report(message)
        except grpc.RpcError, MinimrError, ValueError:  # A closed channel raises ValueError.
            if self._last_message is None:
                return None
            note = "This is the last known status: the cluster did not return the current one."
            return render_summary(JobStatus.from_message(self._last_message), note=note)
        status, attempts = JobStatus.from_message(message), report.attempts
        if len(attempts) > _MAX_DISPLAYED_ATTEMPTS:
            note = f"For the timeline of all {len(attempts):,} attempts, call draw_timeline()."
            return render_summary(status, note=note)
        svg = report.build_timeline().draw_document(is_inline=True) if attempts else ""
        return render_summary(status, svg)

    def _build_request(self, **fields: Any) -> JobRequest:
        return JobRequest(job_id=self.id, user=self._fs.user, **fields)

    def _fetch_status(self, **fields: Any) -> jobs_pb2.JobStatus:
        message: jobs_pb2.JobStatus = self._master_client.call_unary(
            self._master_client.jobs.Get, self._build_request(**fields)
        )
        self._last_message = message
        return message

    def status(self) -> JobStatus:
        """Return the job's current state, progress and counters."""
        return JobStatus.from_message(self._fetch_status(details=True))

    def poll_status(self) -> JobStatus:
        """Return the status as soon as the job has ended, or else after a fraction of a second."""
        return JobStatus.from_message(self._fetch_status(wait_seconds=_POLL_SECONDS))

    def wait(
        self,
        timeout: float | None = None,
        on_progress: Callable[[JobStatus], None] | None = None,
        check: bool = True,
        show_progress: bool = True,
    ) -> JobStatus:
        """Wait for the job to finish, and return its final status.

        The job's notices go to the cluster's `notify`, once each. Ctrl-C ends only the wait.

        Args:
            timeout: The maximum wait in seconds, or None for no limit.
            on_progress: Called with the current status about four times a second, and at the end.
                It replaces the progress bars and the reporting of notices.
            check: Whether to raise JobFailed unless the job succeeds.
            show_progress: Whether to draw progress bars in a notebook or on a terminal.

        Raises:
            JobFailed: The job failed or was killed, and `check` is true.
            TimeoutError: `timeout` expired. The job continues to run.
        """
        bars = create_progress_bars(is_enabled=show_progress and not on_progress)

        def report_status(status: JobStatus) -> None:
            self._notices.show_warnings(status, bars.hide_temporarily)
            bars.draw_status(status)

        try:
            status = self._poll_until_ended(timeout, on_progress or report_status)
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(
                f"{self.id} was not killed. Call wait() to keep waiting, or kill() to stop it."
            )
            raise
        finally:
            bars.close()
        if check:
            status.raise_unless_succeeded()
        return status

    def _poll_until_ended(
        self, timeout: float | None, on_progress: Callable[[JobStatus], None]
    ) -> JobStatus:
        start_time = time.monotonic()
        while True:
            on_progress(status := self.poll_status())
            if status.state != "RUNNING":
                return status
            if timeout is not None and time.monotonic() - start_time > timeout:
                raise TimeoutError(
                    f"{self.id} is still running after the timeout of {timeout} s. "
                    f"{status.waiting_for or ''}".strip()
                )

    def get_spec(self) -> JobSpec:
        """Return the job's specification, as it was submitted."""
        return JobSpec.decode(self._fetch_status().spec)

    def get_submission(self) -> Submission:
        """Return the job's input files and a description of its code, as they were submitted."""
        return Submission.from_message(self._fetch_submission(), self.get_spec())

    def read_code(self) -> dict[str, bytes]:
        """Return the content of each code file that the master has retained, by relative path.

        The master retains 1 MiB for each job. `get_submission` also lists the other files.

        Raises:
            InvalidArgumentError: The job was submitted to a release that did not retain code.
        """
        message = self._fetch_submission(details=True)
        if message.is_unrecorded:
            raise InvalidArgumentError(
                f"The code of {self.id} was not retained: it ran on an earlier release of minimr."
            )
        return dict(sorted(message.source.items()))

    def _fetch_submission(self, **fields: Any) -> jobs_pb2.Submission:
        message: jobs_pb2.Submission = self._master_client.call_unary(
            self._master_client.jobs.GetSubmission, self._build_request(**fields)
        )
        return message

    def kill(self) -> JobStatus:
        """Kill the job and return its status. This has no effect on a finished job."""
        return JobStatus.from_message(
            self._master_client.call_unary(self._master_client.jobs.Kill, self._build_request())
        )

    def attempts(self, logs: bool = False) -> list[AttemptStatus]:
        """Return all attempts, ordered by task. If `logs`, each includes the tail of its log."""
        return list(map(AttemptStatus.from_message, self._list_attempts(logs)))

    def profile(self) -> Profile:
        """Return where the committed attempts have spent their time so far.

        Raises:
            InvalidArgumentError: The job does not set `profile`.
        """
        if not any(step.profile for step in self.get_spec().all_steps):
            raise InvalidArgumentError(
                f"{self.id} has no profile. Submit it with --profile, or with `profile=True`."
            )
        attempts = self._list_attempts()
        return Profile.from_results(a.result for a in attempts if a.state == Attempt.SUCCEEDED)

    def draw_timeline(self, zoom: int = 1) -> str:
        """Return an SVG image of the attempts on each worker. `zoom` multiplies its width."""
        return self.fetch_report().build_timeline(zoom).draw_document()

    def list_stages(self) -> list[StageStatus]:
        """Return the duration and counters of each stage so far: one for each round of a step."""
        return list(map(StageStatus.from_message, self._list_stages(self._fetch_status())))

    def list_steps(self) -> list[StepStatus]:
        """Return the duration and counters of each step so far, summed over its rounds."""
        return summarize_steps(self.list_stages())

    def sum_shuffle(self, stage: int | None = None) -> ShuffleMatrix:
        """Return the bytes that each worker sent to each, in all stages or in number `stage`."""
        attempts = self._list_attempts()
        return ShuffleMatrix.from_attempts(a for a in attempts if stage in (None, a.stage))

    def fetch_report(self) -> JobReport:
        """Return the status, stages and attempts as messages, for the web page."""
        return self._build_report(self._fetch_status(details=True))

    def _build_report(self, status: jobs_pb2.JobStatus) -> JobReport:
        attempts = self._list_attempts()
        return JobReport(status, self._list_stages(status, attempts), attempts)

    def _list_stages(
        self, status: jobs_pb2.JobStatus, attempts: list[Attempt] | None = None
    ) -> list[jobs_pb2.StageStatus]:
        stages = self._master_client.call_streaming(
            self._master_client.jobs.Stages, self._build_request()
        )
        if stages and stages[0].number == 0:
            return stages
        missing_count = stages[0].number if stages else None
        return reconstruct_stages(status, attempts or self._list_attempts(), missing_count) + stages

    def _list_attempts(self, logs: bool = False) -> list[Attempt]:
        pages = self._master_client.call_streaming(
            self._master_client.jobs.Attempts, self._build_request(details=logs)
        )
        attempts = [attempt for page in pages for attempt in page.attempts]
        for attempt in attempts:
            if logs and attempt.state == Attempt.RUNNING:
                stub = TasksStub(self._master_client.channels.get_channel(attempt.worker.address))
                with contextlib.suppress(grpc.RpcError):
                    request = LogRequest(
                        job_id=self.id, attempt_id=attempt.id, token=pages[-1].log_token
                    )
                    attempt.log = stub.ReadLog(request, timeout=2).data.decode()
        return attempts

    def list_files(self) -> dict[str, Callable[[], IO[bytes]]]:
        """Return a function that opens each file of the job's result, by name.

        The names are those of minimr/job/outputs.py. This raises the same exceptions as `parts`.
        """
        return self._list_files(self._fetch_status())

    def _list_files(self, message: jobs_pb2.JobStatus) -> dict[str, Callable[[], IO[bytes]]]:
        result = JobResult(self._fs, message, self._get_csv_schema)
        if result.is_modified:
            self._master_client.notify(result.describe_modification())
        return {name: functools.partial(result.open_file, name) for name in result.files}

    def get_result(self) -> JobResult:
        """Return the job's outputs, to stream each as one file or all as a ZIP archive.

        This raises the same exceptions as `parts`.
        """
        return JobResult(self._fs, self._fetch_status(), self._get_csv_schema)

    def parts(self, name: str = "") -> Iterator[tuple[str, IO[bytes]]]:
        """Yield (name, binary file open for reading) for each part of the job's result.

        A part's name is relative to the output directory, in which a Java job may create
        subdirectories.

        Args:
            name: Selects a named output, which `ctx.write` wrote, in place of the main result.

        Raises:
            JobFailed: The job has not succeeded. Call `wait` first.
            InvalidArgumentError: The job has no output directory, and its result was released.
        """
        message = self._fetch_status()
        is_recursive = not name and bool(JobSpec.decode(message.spec).jar)
        for path, open_file in self._list_files(message).items():
            if is_visible(path) if is_recursive else is_part_of(path, name):
                yield path, open_file()

    def read(self, name: str = "") -> bytes:
        """Wait for the job, and return its whole result, merged into one file of its output format.

        The argument and the exceptions are those of `parts`. For a large result, use
        `iterate_result`.
        """
        return b"".join(self.iterate_result(name))

    def iterate_result(self, name: str = "") -> Iterator[bytes]:
        """Yield what `read` returns, in chunks."""
        self._wait_if_running()
        if (spec := self.get_spec()).jar:
            for output in self.get_result().outputs.values():
                if name in ("", output.name):
                    output.require_mergeable()
        return join_parts(spec, lambda: self.parts(name), lambda: self._get_csv_schema(name))

    def iter_pairs(self, name: str = "") -> Iterator[tuple[Any, Any]]:
        """Wait for the job, and return an iterator that streams its (key, value) pairs.

        The pairs have the types that the job yielded, and the order of `read`. They are unpickled,
        so call this only for a job whose code you trust.

        Args:
            name: Selects a named output, as in `parts`.

        Raises:
            JobFailed: The job failed or was killed.
            InvalidArgumentError: The job has an `output` directory, or no named output `name`.
        """
        return self._wait_for_result(name).iterate_pairs()

    def to_arrow(self, name: str = "") -> Any:
        """Wait for the job, and return its whole result as a `pyarrow.Table`.

        The columns are those of `output_format: parquet`. If the job wrote CSV or JSON Lines to an
        `output` directory, they are inferred from the text.

        Args:
            name: Selects a named output, as in `parts`.

        Raises:
            JobFailed: The job failed or was killed.
            InvalidArgumentError: The job wrote text to an `output` directory, it has no named
                output `name`, or a column mixes types.
        """
        return self._wait_for_result(name).read_table()

    def to_pandas(self, name: str = "") -> Any:
        """Return the table of `to_arrow` as a `pandas.DataFrame`. This requires pandas."""
        try:
            importlib.import_module("pandas")
        except ImportError as error:
            raise ImportError(
                f"Job.to_pandas requires pandas ({error}). Run "
                f"`{build_install_command('pandas')}`, or use to_arrow() or iter_pairs().",
                name="pandas",
            ) from None
        return self.to_arrow(name).to_pandas()

    def bad_records(self) -> list[dict[str, str]]:
        """Wait for the job, and return the `file`, `line`, `cause` and `record` of each skip."""
        self._wait_if_running()
        if not (open_file := self.list_files().get(BAD_RECORDS)):
            return []
        with io.TextIOWrapper(open_file(), "utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    def _wait_if_running(self) -> None:
        if self._fetch_status().state == jobs_pb2.JobStatus.RUNNING:
            self.wait()

    def _wait_for_result(self, name: str) -> TypedResult:
        self.wait()
        message = self._fetch_status()
        step = JobSpec.decode(message.spec).all_steps[-1]
        return TypedResult(
            self.id,
            step,
            self._list_files(message),
            name,
            lambda: self._get_csv_schema(name),
            self._master_client.notify,
        )

    def _get_csv_schema(self, name: str) -> bytes:
        if schemas := self._fetch_status().csv_schemas:
            return schemas.get(name, b"")
        # A job from format 1 of the database has its schema only in its last stage's attempts.
        succeeded = [a for a in self._list_attempts() if a.state == Attempt.SUCCEEDED]
        last_schemas = (a.result.schema for a in succeeded if a.stage == succeeded[-1].stage)
        return next(filter(None, last_schemas), b"")

    def release(self) -> None:
        """Delete the result of a job without an output directory.

        Otherwise the result is retained for as long as the master retains the job.
        """
        self._master_client.call_unary(self._master_client.jobs.Release, self._build_request())
