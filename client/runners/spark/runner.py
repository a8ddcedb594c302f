"""The Spark driver. It handles paths, plans and counters; no record passes through it."""

import contextlib
import functools
import re
import shutil
from collections.abc import Iterator
from typing import IO, Self

import fsspec
from py4j.protocol import Py4JError

from minimr.client.fs.fsspec import FsspecFileSystem
from minimr.client.fs.local_paths import is_remote_uri
from minimr.client.jobfile.inputs import find_inputs
from minimr.client.jobfile.loader import JobBundle
from minimr.client.jobfile.side_files import expand_stored_directories
from minimr.client.runners.base import CompletedTask, JobRunner
from minimr.client.runners.committer import JobCommitter
from minimr.errors import InvalidArgumentError, TaskError
from minimr.job import stages
from minimr.job.spec import JobSpec
from minimr.stubs.jobs_pb2 import MAP, REDUCE, AttemptResult, InputFile
from minimr.stubs.records_pb2 import PlanRecord
from minimr.util.temporary_directories import TemporaryDirectory

from .executors import ERROR_MARKER, PartReport, SparkTaskRunner, get_partition
from .session import get_spark_context


class SparkRunner(JobRunner):
    name = "spark"

    def __init__(
        self,
        job: JobBundle,
        overridden_options: set[str],
        overwrite: bool,
        master_url: str | None,
        task_memory: int,
    ) -> None:
        """Resolve a path in `overridden_options` against the working directory, not the job's."""
        input_fs, self._fs = (
            FsspecFileSystem(
                None if option in overridden_options else job.directory,
                allows_hidden_special_files=True,
            )
            for option in ("input", "output")
        )
        super().__init__(job, find_inputs(input_fs, job.spec))
        self._committer = JobCommitter(
            job, FsspecFileSystem, "output" in overridden_options, overwrite, self.inputs
        )
        self.output = self._committer.output_path
        self._exit_stack = contextlib.ExitStack()
        self.side_files = [*job.side_files, *job.resolve_requirements(self._exit_stack)]
        self._context = get_spark_context(master_url, job.spec.name)
        if not (self.output or self._context.master.startswith("local")):
            raise InvalidArgumentError(
                "A job on a Spark cluster needs an `output` path that all executors can access."
            )
        self._temporary_directory = TemporaryDirectory()
        self._shared_directory = (
            self._committer.last_committer.make_temporary_path()
            if self._committer.last_committer
            else (self._temporary_directory.path / "parts").as_posix()
        )
        code_bundle = self._context.broadcast(job.code_bundle.SerializeToString())
        self._task_runner = SparkTaskRunner(
            code_bundle, self._shared_directory, task_memory, dict(fsspec.config.conf)
        )

    def __enter__(self) -> Self:
        try:
            self._fs.mkdir(self._shared_directory)
            self._share_side_files()
        except BaseException:
            self.close()
            raise
        return self

    def _share_side_files(self) -> None:
        """Copy the local side files to the shared directory, where executors can read them."""
        self.side_files = expand_stored_directories(self._fs, self.side_files)
        for index, file in enumerate(self.side_files):
            if not is_remote_uri(file.path):
                shared_path = f"{self._shared_directory}/side-{index}"
                self._copy_file(file, shared_path)
                file.path = shared_path

    def run_tasks(self, spec: JobSpec, plan: PlanRecord) -> Iterator[CompletedTask]:
        try:
            reports = self._run_spark_job(spec, plan)
        except Py4JError as error:
            raise TaskError(_extract_error_message(str(error))) from None
        if len({report.input_digest for report in reports}) > 1:
            raise TaskError(
                "Spark ran a map again after some reduces had finished, and its output differed, "
                "so records would be lost or duplicated. Run the job again, or make the mapper "
                "deterministic, for example by seeding its random numbers from the record."
            )
        for report in reports:
            for map_result in report.map_results:
                yield CompletedTask(AttemptResult.FromString(map_result))
            yield CompletedTask(AttemptResult.FromString(report.result), report.path, report.length)

    def _run_spark_job(self, spec: JobSpec, plan: PlanRecord) -> list[PartReport]:
        map_count, task_runner = len(plan.splits), self._task_runner
        map_assignments = [
            self.create_assignment(plan, MAP, index).SerializeToString()
            for index in range(map_count)
        ]
        rdd = self._context.parallelize(map_assignments, map_count or 1)
        if reducer_count := stages.get_reducer_count(spec, plan.stage):
            template = self.create_assignment(plan, REDUCE, 0).SerializeToString()
            rdd = (
                rdd.flatMap(task_runner.run_map_task)
                .repartitionAndSortWithinPartitions(reducer_count, get_partition)
                .mapPartitionsWithIndex(
                    functools.partial(task_runner.run_reduce_task, template, map_count)
                )
            )
        else:
            rdd = rdd.map(task_runner.run_map_only_task)
        return list(rdd.collect())

    def commit_outputs(self) -> None:
        """Move the result's files to the job's output directories, and commit those."""
        self._committer.commit_files(self.output_files, self._move_file)

    def _move_file(self, file: InputFile, path: str) -> None:
        """Rename `file` if `path` is in a hidden sibling of its directory, and else copy it."""
        if path.rpartition("/.")[0] == self._shared_directory.rpartition("/.")[0]:
            self._fs.mv(file.path, path)
        else:
            self._copy_file(file, path)

    def _copy_file(self, file: InputFile, path: str) -> None:
        with self.open_file(file) as source, self._fs.open(path, "wb") as target:
            shutil.copyfileobj(source, target)

    def open_file(self, file: InputFile) -> IO[bytes]:
        return self._fs.open(file.path)

    def delete_parts(self, parts: list[InputFile]) -> None:
        for part in parts:
            self._delete_path(part.path)

    def close(self) -> None:
        self._context.cancelAllJobs()
        self._delete_path(self._shared_directory)
        self._temporary_directory.cleanup()
        self._exit_stack.close()

    def _delete_path(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._fs.rm(path, recursive=True)


def _extract_error_message(spark_error: str) -> str:
    """Return the task's own error message if there is one, or `spark_error` without JVM frames."""
    if match := re.search(f"{ERROR_MARKER}([0-9a-f]+)", spark_error):
        return bytes.fromhex(match[1]).decode()
    if match := re.search(r"No module named '(\w+)", spark_error):
        return (
            f"Spark's executors lack the package {match[1]}. Install minimr, with its `spark` "
            "extra, in the interpreter that PYSPARK_PYTHON specifies on each executor."
        )
    lines = (line for line in spark_error.splitlines() if not line.startswith("\tat "))
    return "\n".join(lines)[:4000]
