"""Limits and clean-up of an attempt's time, memory, subprocesses and temporary files."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from helpers import (
    EXAMPLES,
    MINIMR,
    filter_alive,
    get_process_tree,
    run_minimr,
    wait_until,
    write_job,
)

from minimr.util import pidfile

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses fork and setsid")
SPIN = """
def mapper(line, ctx):
    while True:
        ctx.count("iterations")
        __import__("time").sleep(0.01)
"""


def submit_job(cluster, directory, code, **keys):
    if not cluster.fs.exists("in"):
        cluster.fs.write_bytes("in", b"a\nb\nc\n")
    return cluster.submit(write_job(directory, code, **keys), "in")


def test_max_task_time_of_the_job_is_a_counted_failure(cluster, tmp_path):
    job = submit_job(cluster, tmp_path, SPIN, max_task_time="300ms", max_attempts=2)
    error = job.wait(timeout=30, check=False).error
    assert "more than 0.3 s, which is the job's `max_task_time`" in error
    assert [attempt.state for attempt in job.attempts()] == ["FAILED"] * 2


@pytest.mark.slow
@pytest.mark.minimr(workers=1, max_task_time="1s")
def test_smaller_max_task_time_applies(minimr_cluster, tmp_path):
    for job_limit, expected in [(0, "cluster.yaml"), ("1h", "cluster.yaml"), (0.3, "the job's")]:
        job = submit_job(minimr_cluster, tmp_path, SPIN, max_task_time=job_limit, max_attempts=1)
        assert expected in job.wait(timeout=30, check=False).error


@linux_only
@pytest.mark.parametrize("statement", ["yield line, 1", "return [(line, 1)]"])
def test_forked_child_that_returns_does_not_repeat_the_attempt(cluster, tmp_path, statement):
    code = f"""
    import os
    def mapper(line):
        if pid := os.fork():
            os.waitpid(pid, 0)
        {statement}
    """
    job = submit_job(cluster, tmp_path, code, max_attempts=1)
    job.wait(timeout=30)
    assert job.read() == b"a\t1\nb\t1\nc\t1\n"
    assert job.attempts(logs=True)[0].log.count("forked in mapper()") == 3


@linux_only
def test_forked_child_keeps_its_exit_code(cluster, tmp_path):
    code = """
    import os, sys
    def mapper(line):
        if not (pid := os.fork()):
            if line == "a":
                os._exit(3)
            if line == "b":
                sys.exit(4)
            raise ValueError(line)
        yield line, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    """
    job = submit_job(cluster, tmp_path, code, max_attempts=1)
    job.wait(timeout=30)
    assert job.read() == b"a\t3\nb\t4\nc\t1\n"


@linux_only
@pytest.mark.slow
@pytest.mark.minimr(workers=1, task_memory="128MiB")
@pytest.mark.parametrize("private_mib", [0, 30])
def test_pool_is_charged_for_shared_pages_once(minimr_cluster, tmp_path, private_mib):
    code = f"""
    import multiprocessing, time
    def allocate():
        global data
        data = b"x" * ({private_mib} << 20)
    def mapper(line):
        with multiprocessing.get_context("fork").Pool(24, allocate) as pool:
            time.sleep(1)  # Several of the worker's measurements.
            yield line, sum(pool.map(abs, [-1, -2]))
    """
    job = submit_job(minimr_cluster, tmp_path, code, max_attempts=1)
    status = job.wait(timeout=60, check=False)
    if private_mib:
        assert "more than 512 MiB of memory" in status.error
    else:
        assert job.read() == b"a\t3\nb\t3\nc\t3\n"


def test_killed_attempt_keeps_its_log(cluster, tmp_path, barrier):
    job = submit_job(cluster, tmp_path, f"def mapper(line): print('saw', line); {barrier.code}")
    barrier.wait_for(1)
    job.kill()
    assert wait_until(lambda: job.attempts(logs=True)[0].log) == "saw a\n"


def start_detached_process(cluster, directory, barrier, last_statement):
    """Return the job, the process that its mapper detached, and the mapper's temporary file."""
    record = directory / "detached"
    code = f"""
    import os, tempfile
    def mapper(line):
        if line == "a":
            path = tempfile.mkstemp()[1]
            os.system(f"setsid sleep 60 & echo $! {{path}} > {record}")
            {barrier.code}
            {last_statement}
        yield line, 1
    """
    job = submit_job(cluster, directory, code, max_attempts=1)
    barrier.wait_for(1)
    pid, path = record.read_text().split()
    return job, psutil.Process(int(pid)), Path(path)


@linux_only
@pytest.mark.parametrize("ending", ["pass", "1 / 0", "os._exit(1)", "kill"])
def test_detached_process_and_temporary_file_end_with_the_attempt(
    cluster, tmp_path, barrier, ending
):
    job, process, path = start_detached_process(cluster, tmp_path, barrier, ending)
    if ending == "kill":
        job.kill()
    else:
        barrier.open()
    wait_until(lambda: not filter_alive([process]) and not path.exists(), 20)


@linux_only
@pytest.mark.slow
@pytest.mark.minimr(workers=1)
@pytest.mark.parametrize("victims", ["daemon", "daemon and tasks"])
def test_detached_process_ends_after_sigkill_of_the_worker(
    minimr_cluster, tmp_path, barrier, victims
):
    job, process, path = start_detached_process(minimr_cluster, tmp_path, barrier, "pass")
    processes = [
        p
        for p in get_process_tree(minimr_cluster.launcher.find_process("worker-1").pid)
        if p != process
    ]
    if victims == "daemon":
        processes[0].kill()
    else:
        pidfile.apply_to_processes(psutil.Process.suspend, processes)
        pidfile.apply_to_processes(psutil.Process.kill, processes)
        job.kill()
        minimr_cluster.restart("worker-1")
        assert not path.exists()
    wait_until(lambda: not filter_alive([process]), 20)


@pytest.mark.slow
def test_next_run_removes_the_directory_of_a_killed_run(tmp_path, barrier):
    job = write_job(tmp_path, f"def mapper(line): {barrier.code}", "a\n")
    (temporary_root := tmp_path / "temp").mkdir()
    variables = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(temporary_root))
    with subprocess.Popen([*MINIMR, "run", job], env=os.environ | variables) as run:
        barrier.wait_for(1)
        processes = get_process_tree(run.pid)
        run.kill()
    assert list(temporary_root.iterdir())
    run_minimr("run", EXAMPLES / "wordcount" / "job.yaml", env=variables)
    assert not list(temporary_root.iterdir()) and not filter_alive(processes)
