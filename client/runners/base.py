"""The base class of the runners that execute a job without a master."""

import abc
import functools
import time
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple, Self

from minimr.client.api.profile import Profile
from minimr.client.api.results import join_parts
from minimr.client.api.status import JobStatus, Phase
from minimr.client.jobfile.loader import JobBundle
from minimr.errors import NonRetryableJobError, TaskError
from minimr.job import stages
from minimr.job.output_sets import find_csv_schemas
from minimr.job.outputs import is_part_of
from minimr.job.results import ResultAccumulator, StageResult, describe_part, sum_counters
from minimr.job.spec import JobSpec
from minimr.stubs.cluster_pb2 import Assignment
from minimr.stubs.jobs_pb2 import MAP, Attempt, AttemptResult, InputFile, TaskKind
from minimr.stubs.records_pb2 import PlanRecord

from .stage_loop import StageLoop


class CompletedTask(NamedTuple):
    result: AttemptResult
    part_path: str = ""  # Empty for a map whose output is shuffled.
    part_length: int = 0


class JobRunner(abc.ABC):
    """A context manager that runs one job. The output parts are readable until it exits."""

    name: str

    def __init__(self, job: JobBundle, inputs: list[InputFile]) -> None:
        self.job = job
        self.inputs = inputs
        self.side_files = job.side_files
        self.output_files: dict[str, InputFile] = {}  # By name, after a successful `run_job`.
        self._profiled_results: list[AttemptResult] = []

    @abc.abstractmethod
    def run_tasks(self, spec: JobSpec, plan: PlanRecord) -> Iterator[CompletedTask]:
        """Run the tasks of one stage, and yield them by index: the maps, then the reduces."""

    @abc.abstractmethod
    def open_file(self, file: InputFile) -> IO[bytes]: ...

    @abc.abstractmethod
    def delete_parts(self, parts: list[InputFile]) -> None:
        """Delete intermediate parts that no later stage reads."""

    @abc.abstractmethod
    def close(self) -> None: ...

    def run_job(self) -> JobStatus:
        """Run the job to completion. A job failure is reported in the status, not raised."""
        start_time_ms, error_message, spec = _get_time_ms(), None, self.job.spec
        loop = StageLoop(spec, self.inputs, self.side_files)
        try:
            self.output_files = loop.run_stages(
                lambda plan: self.run_stage(spec, plan), self.delete_parts
            )
        except (NonRetryableJobError, TaskError) as error:
            error_message = str(error)
        map_count = len(loop.plan.splits)
        reduce_count = stages.get_reducer_count(spec, loop.plan.stage)
        return JobStatus(
            id=self.name,
            name=spec.name,
            user="",
            state="FAILED" if error_message else "SUCCEEDED",
            submitted_ms=start_time_ms,
            ended_ms=_get_time_ms(),
            output=None,
            maps=Phase(map_count, 0 if error_message else map_count),
            reduces=Phase(reduce_count, 0 if error_message else reduce_count),
            counters=loop.counters.to_groups(),
            error=error_message,
            notices=loop.warnings,
            stage=stages.describe_stage(spec, loop.plan.stage) or None,
        )

    def run_stage(self, spec: JobSpec, plan: PlanRecord) -> StageResult:
        """Run one stage, and validate and sum its task results as the master does."""
        accumulator = ResultAccumulator(spec, plan)
        results, parts = [], []
        for index, task in enumerate(self.run_tasks(spec, plan)):
            accumulator.add_result(task.result, index if index < len(plan.splits) else None)
            results.append(task.result)
            if task.result.profile:
                self._profiled_results.append(task.result)
            if task.part_path:
                parts.append(describe_part(task.result, task.part_length, path=task.part_path))
        return StageResult(results, parts, sum_counters(results))

    def create_assignment(
        self, plan: PlanRecord, kind: TaskKind.ValueType, index: int
    ) -> Assignment:
        return Assignment(
            attempt=Attempt(job_id=self.name, kind=kind, index=index),
            input_ranges=stages.get_input_ranges(plan, index) if kind == MAP else (),
            stage=plan.stage,
        )

    def parts(self) -> Iterator[tuple[str, IO[bytes]]]:
        """Yield the name and the open file of each output part, as `Job.parts` does."""
        files = self.output_files
        return ((name, self.open_file(files[name])) for name in files if is_part_of(name, ""))

    def list_files(self) -> dict[str, Callable[[], IO[bytes]]]:
        """Return a function that opens each file of the result, as `Job.list_files` does."""
        return {
            name: functools.partial(self.open_file, file)
            for name, file in self.output_files.items()
        }

    def profile(self) -> Profile:
        """Return where the tasks spent their time, as `Job.profile` does."""
        return Profile.from_results(self._profiled_results)

    def iterate_result(self) -> Iterator[bytes]:
        """Yield the output as the chunks of one file in the job's output format."""
        schemas = find_csv_schemas(self.job.spec, self.output_files)
        return join_parts(self.job.spec, self.parts, lambda: schemas[""])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _get_time_ms() -> int:
    return time.time_ns() // 1_000_000
