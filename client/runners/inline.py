"""Runs a job's tasks sequentially in this process, so that a debugger can step through them."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from minimr.client.jobfile.loader import JobBundle
from minimr.engine.context import AttemptContext, TaskEnvironment
from minimr.engine.map_task import run_map
from minimr.engine.profiler import run_with_profile
from minimr.engine.reduce_task import run_reduce
from minimr.job import frames, stages
from minimr.job.callables import CALLABLES_FILE
from minimr.job.code_bundle import install_code_bundle
from minimr.job.spec import JobSpec
from minimr.stubs.cluster_pb2 import Assignment
from minimr.stubs.jobs_pb2 import MAP, REDUCE, AttemptResult, InputFile
from minimr.stubs.records_pb2 import PlanRecord
from minimr.util.temporary_directories import TemporaryDirectory

from .base import CompletedTask, JobRunner
from .local_attempt import create_local_attempt

type _Write = Callable[[bytes], object]


class InlineRunner(JobRunner):
    name = "inline"

    def __init__(self, job: JobBundle, inputs: list[InputFile], task_memory: int) -> None:
        super().__init__(job, inputs)
        with contextlib.ExitStack() as stack:
            self.side_files = [*job.side_files, *job.resolve_requirements(stack)]
            directory = stack.enter_context(TemporaryDirectory())
            self._exit_stack = stack.pop_all()
        self._unused_paths = (directory / str(number) for number in itertools.count())
        code_directory = job.code_root  # A debugger then shows the user's own files.
        if CALLABLES_FILE in job.code_bundle.code:
            install_code_bundle(job.code_bundle, code_directory := directory / "code")
        self._environment = TaskEnvironment(
            code_directory, directory / "side-files", task_memory, self.open_file
        )

    def run_tasks(self, spec: JobSpec, plan: PlanRecord) -> Iterator[CompletedTask]:
        reducer_count = stages.get_reducer_count(spec, plan.stage)
        map_outputs: list[Path] = []
        for index in range(len(plan.splits)):
            task = self._run_attempt(spec, self.create_assignment(plan, MAP, index), run_map)
            if reducer_count:
                map_outputs.append(Path(task.part_path))
            yield CompletedTask(task.result) if reducer_count else task
        reduce_partition = functools.partial(_reduce_partition, map_outputs)
        for index in range(reducer_count):
            assignment = self.create_assignment(plan, REDUCE, index)
            yield self._run_attempt(spec, assignment, reduce_partition)
        for path in map_outputs:
            path.unlink()

    def _run_attempt(
        self,
        spec: JobSpec,
        assignment: Assignment,
        run_task: Callable[[AttemptContext, _Write], AttemptResult],
    ) -> CompletedTask:
        path = next(self._unused_paths)
        with (
            create_local_attempt(spec, assignment, self._environment) as context,
            path.open("wb") as file,
        ):
            result = run_with_profile(context, lambda: run_task(context, file.write))
            for output_file in result.files:
                output_file.path = str(Path(output_file.path).move(next(self._unused_paths)))
        return CompletedTask(result, str(path), path.stat().st_size)

    def open_file(self, file: InputFile) -> IO[bytes]:
        return Path(file.path).open("rb")

    def delete_parts(self, parts: list[InputFile]) -> None:
        for part in parts:
            Path(part.path).unlink(missing_ok=True)

    def close(self) -> None:
        self._exit_stack.close()


def _reduce_partition(
    map_outputs: list[Path], context: AttemptContext, write: _Write
) -> AttemptResult:
    index = context.attempt.index
    payloads = (frames.decode_frames(frames.read_partition(path, index)) for path in map_outputs)
    return run_reduce(context, payloads, len(map_outputs), write)
