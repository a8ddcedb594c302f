"""Connects the engine to the cluster: input from the store, the shuffle, output to the store."""

import contextlib
from pathlib import Path

from minimr.engine.context import AttemptContext, TaskEnvironment
from minimr.engine.map_task import run_map
from minimr.engine.profiler import run_with_profile
from minimr.engine.reduce_task import run_reduce
from minimr.job.environments import activate_environment
from minimr.job.spec import JobSpec
from minimr.rpc.master_client import MasterClient
from minimr.stubs.cluster_pb2 import TaskRequest
from minimr.stubs.jobs_pb2 import MAP, AttemptResult
from minimr.worker.runtimes.execution import AttemptExecution
from minimr.worker.runtimes.shuffle import ShuffleFetcher


class PythonExecution(AttemptExecution):
    def __init__(self, request: TaskRequest, master: MasterClient) -> None:
        super().__init__(request, master)
        attempt, directory = self._attempt, self._directory
        environment = TaskEnvironment(
            code_directory=directory.get_code_directory(attempt.job_id),
            side_file_cache_directory=directory.get_side_files_directory(attempt.job_id),
            memory_bytes=request.settings.task_memory,
            open_file=self._open_file,
        )
        attempt_directory = directory.get_attempt_directory(attempt.job_id, attempt.id)
        self.context = AttemptContext(
            JobSpec.decode(request.spec), request.assignment, environment, attempt_directory
        )

    def record_activity(self) -> None:
        self.context.progress.record_activity()

    def get_activity(self) -> object:
        return self.context.get_activity()

    def get_progress(self) -> float:
        return self.context.progress.fraction

    def run_task(self) -> AttemptResult:
        return run_with_profile(self.context, self._run_and_upload)

    def _run_and_upload(self) -> AttemptResult:
        directory = self._request.package_directory
        with activate_environment(Path(directory)) if directory else contextlib.nullcontext():
            result = self._run_engine()
        for file in result.files:
            file.content.CopyFrom(self._upload_file(Path(file.path)))
            file.ClearField("path")
        return result

    def _run_engine(self) -> AttemptResult:
        attempt = self._attempt
        if attempt.kind == MAP and self.context.reducer_count:
            with self._directory.get_map_output_path(attempt.job_id, attempt.id).open(
                "wb"
            ) as output:
                return run_map(self.context, output.write)
        with self._create_writer() as part:
            if attempt.kind == MAP:
                result = run_map(self.context, part.write)
            else:
                shuffle = ShuffleFetcher(self._master, self._directory, attempt)
                result = run_reduce(self.context, shuffle, len(shuffle), part.write)
                shuffle.record_statistics(result)
            result.part.CopyFrom(part.finish_blocks())
        return result
