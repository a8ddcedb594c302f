"""`TaskRunner` provides process reuse, logs and limits to any implementation of `TaskRuntime`."""

import asyncio
import sys

import psutil
import pytest

from minimr.config import ClusterConfig
from minimr.job.spec import JobSpec
from minimr.stubs.cluster_pb2 import Assignment, AttemptFailure, Settings
from minimr.stubs.jobs_pb2 import Attempt, CodeBundle
from minimr.util.units import Duration
from minimr.worker.blocks.block_store import BlockStore
from minimr.worker.data_directory import DataDirectory
from minimr.worker.tasks.processes import build_process_variables, spawn_process
from minimr.worker.tasks.runner import TaskRunner
from minimr.worker.tasks.runtime import TaskRuntime

# Implements only the IPC protocol. It logs its pid, and never completes an attempt named "hang-1".
TASK_PROCESS = """
import os, sys
from minimr.stubs.cluster_pb2 import TaskReport, TaskRequest
from minimr.worker.tasks.ipc import HEADER, encode_message

def send_report(**fields):
    os.write(1, encode_message(TaskReport(**fields)))

send_report(pid=os.getpid())
while header := sys.stdin.buffer.read(HEADER.size):
    request = TaskRequest.FromString(sys.stdin.buffer.read(*HEADER.unpack(header)))
    attempt = request.assignment.attempt
    with open(f"{request.data_dir}/jobs/{attempt.job_id}/{attempt.id}.log", "a") as log:
        log.write(str(os.getpid()))
    if attempt.id == "huge-1":
        os.write(1, HEADER.pack(1 << 31))
    elif attempt.id == "malformed-1":
        os.write(1, HEADER.pack(1) + bytes([255]))
    elif attempt.id == "misnamed-1":
        send_report(completion={"attempt_id": "other-1", "result": {}})
    elif attempt.id == "idle-1":
        send_report(completion={"attempt_id": attempt.id, "result": {}})
        os.system("for i in $(seq 300); do sleep 600 & done; wait")
    elif attempt.id != "hang-1":
        send_report(completion={"attempt_id": attempt.id, "result": {}})
"""


class MinimalRuntime(TaskRuntime):
    progress_hint = "call reportProgress()"

    def __init__(self, data_directory):
        self.prepared_job_ids = []
        self.last_process = None
        self._variables = build_process_variables(data_directory)

    def is_job_supported(self, spec):
        return True

    async def prepare_environment(self, environment):
        self.prepared_job_ids.append(environment.job_id)
        (environment.directory / "main.py").write_text(TASK_PROCESS)

    async def start_process(self, environment):
        command = [sys.executable, str(environment.directory / "main.py")]
        self.last_process = await spawn_process(command, self._variables)
        return self.last_process

    async def close(self):
        pass


class RejectingRuntime(MinimalRuntime):
    def is_job_supported(self, spec):
        return False


def run_attempts(
    root, runtimes, attempt_ids_by_job, assignment=None, wait_for_exit=False, **spec_fields
):
    """Run the attempts sequentially, and return their completions."""
    directory = DataDirectory(root)
    directory.jobs.mkdir()
    code_bundle = CodeBundle(spec=JobSpec(**spec_fields).encode())

    async def run_sequentially():
        blocks = BlockStore(directory, min_free_space=0)
        runner = TaskRunner(directory, ClusterConfig(), 1, blocks, lambda: "", runtimes)
        runner.settings = Settings(task_memory=1 << 28)
        completed = asyncio.Semaphore(0)
        runner.on_completion = completed.release
        try:
            for job_id, attempt_ids in attempt_ids_by_job.items():
                for attempt_id in attempt_ids:
                    attempt = Attempt(id=attempt_id, job_id=job_id)
                    runner.start_attempt(
                        Assignment(attempt=attempt, code_bundle=code_bundle, **assignment or {})
                    )
                    await asyncio.wait_for(completed.acquire(), 30)
            async with asyncio.timeout(30):
                while wait_for_exit and runtimes[0].last_process.is_alive:
                    await asyncio.sleep(0.02)
        finally:
            await runner.close()
        return list(runner.completions.values())

    return asyncio.run(run_sequentially())


def test_first_matching_runtime_prepares_each_job_once_and_reuses_its_process(tmp_path):
    runtimes = [RejectingRuntime(tmp_path), MinimalRuntime(tmp_path), MinimalRuntime(tmp_path)]
    completions = run_attempts(tmp_path, runtimes, {"job_1": ["a-1", "a-2"], "job_2": ["a-3"]})
    assert all(completion.HasField("result") for completion in completions)
    assert [runtime.prepared_job_ids for runtime in runtimes] == [[], ["job_1", "job_2"], []]
    pids = [int(completion.log) for completion in completions]
    assert pids[0] == pids[1] != pids[2]
    assert not any(map(psutil.pid_exists, pids))


def test_timeout_kills_the_process_and_reports_the_hint_of_its_runtime(tmp_path):
    runtime = MinimalRuntime(tmp_path)
    (completion,) = run_attempts(tmp_path, [runtime], {"job_1": ["hang-1"]}, timeout=Duration(0.1))
    assert "or call reportProgress() during" in completion.failure.message
    assert not psutil.pid_exists(runtime.last_process.pid)


def test_attempt_fails_if_no_runtime_supports_its_job(tmp_path):
    (completion,) = run_attempts(tmp_path, [RejectingRuntime(tmp_path)], {"job_1": ["a-1"]})
    assert "No runtime of this worker (RejectingRuntime)" in completion.failure.message


def test_sandboxed_attempt_fails_in_a_runtime_without_a_sandbox(tmp_path):
    runtime = MinimalRuntime(tmp_path)
    (completion,) = run_attempts(tmp_path, [runtime], {"job_1": ["a-1"]}, {"is_sandboxed": True})
    assert completion.failure.message == "MinimalRuntime cannot run a sandboxed task."
    assert runtime.last_process is None


def test_scratch_limit_fails_an_unsandboxed_job_and_its_later_attempts(tmp_path):
    attempt_ids = {"job_1": ["a-1", "a-2"]}
    runtimes = [MinimalRuntime(tmp_path)]
    first, second = run_attempts(tmp_path, runtimes, attempt_ids, {"scratch_limit": 1})
    assert "`user_scratch_space`" in first.failure.message
    assert first.failure.kind == AttemptFailure.NON_RETRYABLE
    assert second.failure == first.failure


def test_invalid_reports_affect_only_their_own_attempt(tmp_path):
    attempt_ids = {"job_1": ["misnamed-1", "huge-1"], "job_2": ["malformed-1"]}
    misnamed, huge, malformed = run_attempts(tmp_path, [MinimalRuntime(tmp_path)], attempt_ids)
    assert misnamed.attempt_id == "misnamed-1"
    assert "a report of 2147483648 bytes" in huge.failure.message
    assert "a malformed report" in malformed.failure.message


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a sandbox")
def test_idle_process_of_a_sandboxed_job_is_killed_if_it_exceeds_a_limit(tmp_path):
    runtime = MinimalRuntime(tmp_path)
    runtime.can_sandbox = True
    attempt_ids, assignment = {"job_1": ["idle-1"]}, {"is_sandboxed": True}
    (completion,) = run_attempts(tmp_path, [runtime], attempt_ids, assignment, wait_for_exit=True)
    assert completion.HasField("result")
    assert not psutil.pid_exists(runtime.last_process.pid)
