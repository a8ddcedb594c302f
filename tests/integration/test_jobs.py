"""Job execution on real processes: output, errors, logs and job commands."""

import json
import re

import psutil
import pytest
from helpers import EXAMPLES, filter_alive, run_minimr, wait_until, write_job

from minimr.client import Cluster
from minimr.errors import InvalidArgumentError, JobFailed, PermissionDeniedError

WORDCOUNT = EXAMPLES / "wordcount" / "job.yaml"


def submit_and_get_error(cluster, directory, code, text="a\n", **keys):
    cluster.fs.write_bytes("in", text.encode())
    job = cluster.submit(write_job(directory, code, **keys), "in", "out")
    status = job.wait(check=False)
    assert status.state == "FAILED"
    assert not cluster.fs.exists("out")
    return job, status.error


def test_worker_killed_during_a_job_does_not_change_the_output(tmp_path, barrier):
    code = f"""
    def mapper(line, ctx):
        if int(line) >= 600:
            {barrier.code}
        ctx.count("lines")
        yield int(line) % 7, 1
    """
    with Cluster.embedded(workers=3, slots=1, block_size=512) as cluster:
        cluster.fs.write_bytes("in", "".join(f"{n:03}\n" for n in range(1000)).encode())
        job = cluster.submit(
            write_job(tmp_path, code), "in", reducer="sum", reducers=2, split_size=400
        )
        barrier.wait_for(3)
        victim = next(a for a in job.attempts() if a.state == "SUCCEEDED").worker
        cluster.launcher.find_process(victim).kill()
        wait_until(lambda: any(a.state == "LOST" for a in job.attempts()))
        barrier.open()
        status = job.wait()
        assert job.read() == b"0\t143\n2\t143\n4\t143\n6\t142\n1\t143\n3\t143\n5\t143\n"
        assert status.counters["User"] == {"lines": 1000}
        assert any(a.state == "SUPERSEDED" for a in job.attempts())


def test_exception_reports_the_user_traceback_and_the_input_line(cluster, tmp_path):
    code = "def mapper(line):\n    yield 1 // int(line), 1\n"
    job, error = submit_and_get_error(cluster, tmp_path, code, "1\n0\n2\n")
    assert f"/user/{cluster.user}/in, line 2: '0'" in error
    assert 'File "job.py", line 2, in mapper' in error
    assert "ZeroDivisionError" in error and "engine" not in error
    assert len(job.attempts()) == 4


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def mapper(line)\n  pass", "SyntaxError"),
        ("def maper(line): pass", "It has: maper"),
        ("def mapper(line): yield line", "Expected a (key, value) pair"),
    ],
)
def test_non_retryable_error_is_reported_once(cluster, tmp_path, code, message):
    job, error = submit_and_get_error(cluster, tmp_path, code, mapper="job.py:mapper")
    assert message in error
    assert len(job.attempts()) == 1


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("import not_installed", "`not_installed` to the job's `requirements`"),
        ("raise SystemExit(2)", "must not exit"),
        ("import os; print('last words'); os._exit(7)", "exited with status 7.*last words"),
        ("import ctypes; ctypes.memset(0, 0, 1)", "signal|access violation"),
    ],
)
def test_worker_survives_a_crashing_mapper(cluster, tmp_path, statement, message):
    _, error = submit_and_get_error(
        cluster, tmp_path, f"def mapper(line): {statement}", max_attempts=1
    )
    assert re.search(f"(?s)on worker-.*({message})", error)
    assert all(worker.state == "live" for worker in cluster.status().workers)


def test_a_hung_mapper_is_stopped_at_the_timeout(cluster, tmp_path, barrier):
    code = f"def mapper(line): {barrier.code}"
    _, error = submit_and_get_error(cluster, tmp_path, code, timeout="1s", max_attempts=1)
    assert "Map 0" in error and "`timeout`" in error
    wait_until(lambda: not any(map(psutil.pid_exists, barrier.list_arrivals())))


def test_prints_and_warnings_go_to_the_log(cluster, command, tmp_path):
    code = "import warnings\ndef mapper(line):\n print('saw', line)\n warnings.warn('careful')"
    cluster.fs.write_bytes("in", "é\n".encode())
    result = command("submit", write_job(tmp_path, code), "in", "--json")
    report = json.loads(result.out)
    assert (report["state"], report["result"], report["error"]) == ("SUCCEEDED", "", None)
    assert report["counters"]["Map-Reduce Framework"]["Map input records"] == 1
    assert "map 100% reduce 100%" in result.err
    logs = command("job", "logs", report["id"]).out
    assert "saw é" in logs and "careful" in logs


def test_detach_list_status_kill_and_wait(cluster, command, tmp_path, barrier):
    code = f"""
    import subprocess, sys
    def mapper(line):
        sleeper = [sys.executable, "-c", "import time; time.sleep(600)"]
        subprocess.Popen(sleeper, start_new_session=True)
        {barrier.code}
    """
    cluster.fs.write_bytes("in", b"a\n")
    job_id = command("submit", write_job(tmp_path, code), "in", "out", "--detach").out.strip()
    task = psutil.Process(barrier.wait_for(1)[0])
    processes = [task, *task.children()]
    assert job_id in command("mapred", "job", "-list").out
    assert "RUNNING" in command("job", "status", job_id).out
    with (
        Cluster.connect(cluster.launcher.cluster_file, "mallory") as other,
        pytest.raises(PermissionDeniedError),
    ):
        other.job(job_id).kill()
    assert command("job", "kill", job_id).out == f"Killed job {job_id}\n"
    assert "killed" in command("job", "wait", job_id, expect=1).err
    wait_until(lambda: not filter_alive(processes))
    wait_until(
        lambda: not list(cluster.launcher.cluster_file.parent.glob(f"workers/*/jobs/{job_id}"))
    )
    assert len(processes) == 2 and not cluster.fs.exists("out")


def test_overwrite_replaces_only_a_jobs_output_and_only_on_success(cluster, tmp_path):
    cluster.fs.write_bytes("data/in", b"a a\n")
    cluster.submit(WORDCOUNT, "data/in", "out").wait()
    with pytest.raises(InvalidArgumentError, match="already exists"):
        cluster.submit(WORDCOUNT, "data/in", "out")
    with pytest.raises(InvalidArgumentError, match="holds the job's input"):
        cluster.submit(WORDCOUNT, "data/in", "data", overwrite=True)
    broken = write_job(tmp_path, "def mapper(line): yield 1")
    with pytest.raises(JobFailed):
        cluster.submit(broken, "data/in", "out", overwrite=True).wait()
    assert cluster.fs.read_bytes("out/part-r-00000") == b"a\t2\n"
    cluster.fs.write_bytes("data/in", b"b\n")
    cluster.submit(WORDCOUNT, "data/in", "out", overwrite=True).wait()
    assert cluster.fs.read_bytes("out/part-r-00000") == b"b\t1\n"


def test_run_refuses_to_replace_a_directory_of_other_files(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    input = EXAMPLES / "wordcount" / "input"
    result = run_minimr("run", WORDCOUNT, input, tmp_path, "--overwrite", expect=1)
    assert "not just an earlier job's output" in result.err
    assert (tmp_path / "thesis.txt").read_text() == "mine"


def test_deleting_the_input_does_not_affect_a_running_job(cluster, tmp_path, barrier):
    cluster.fs.write_bytes("in", b"a\n" * 20)
    code = f"def mapper(line):\n {barrier.code}\n yield line, 1"
    job = cluster.submit(write_job(tmp_path, code), "in", reducer="sum", split_size=4)
    barrier.wait_for(1)
    cluster.fs.rm("in")
    barrier.open()
    job.wait()
    assert job.read() == b"a\t20\n"


def test_maps_are_scheduled_data_local(cluster):
    cluster.fs.replication = 1
    cluster.fs.write_bytes("in", b"a b\n")
    for _ in range(4):
        job = cluster.submit(WORDCOUNT, "in")
        job.wait()
        assert [a.is_local for a in job.attempts() if a.kind == "MAP"] == [True]


def test_globals_are_reset_between_attempts(cluster, tmp_path):
    cluster.fs.write_bytes("in", b"a\n" * 30)
    code = "seen = []\ndef mapper(line):\n seen.append(1)\n yield 'most', len(seen)"
    job = cluster.submit(write_job(tmp_path, code), "in", reducer="max", split_size=2)
    job.wait()
    assert job.read() == b"most\t2\n"


@pytest.mark.slow
def test_every_engine_has_the_same_hash_seed(tmp_path):
    job = write_job(tmp_path, "def mapper(line): yield line, hash(line)", "a")
    assert run_minimr("run", job, "--engine", "inline").out == run_minimr("run", job).out


def test_mapper_that_only_prints_gets_a_warning(tmp_path):
    job = write_job(tmp_path, "def mapper(line): print(line, 1)", "a")
    assert "must yield" in run_minimr("run", job, "--engine", "inline").err
