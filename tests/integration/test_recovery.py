"""A job's output is the same after each kind of fault, injected while a barrier blocks tasks."""

import subprocess
from collections import Counter

import psutil
import pytest
from helpers import EXAMPLES, MINIMR, Barrier, run_minimr, wait_until, write_job

from minimr.client import Cluster
from minimr.errors import InvalidArgumentError

NUMBERS = "".join(f"{n:03}\n" for n in range(120)).encode()
EXPECTED_OUTPUT = b"0\t30\n2\t30\n1\t30\n3\t30\n"


def submit_job(cluster, directory, in_map="pass", in_reduce="pass", **keys):
    """Submit 12 maps and 2 reduces. `in_map` runs for each line `n`, `in_reduce` for each key."""
    code = f"""
    def mapper(line, ctx):
        n = int(line)
        {in_map}
        ctx.count("lines")
        yield n % 4, 1
    def reducer(key, values):
        {in_reduce}
        yield key, sum(values)
    """
    if not cluster.fs.exists("in"):
        cluster.fs.write_bytes("in", NUMBERS)
    keys = {"reducers": 2, "split_size": 40, "speculation": False} | keys
    return cluster.submit(write_job(directory, code), "in", **keys)


def assert_job_output(job):
    assert job.wait(timeout=60).counters["User"] == {"lines": 120}
    assert job.read() == EXPECTED_OUTPUT


def count_attempt_states(job):
    return Counter(attempt.state for attempt in job.attempts())


def test_tasks_run_concurrently_and_exactly_once(cluster, tmp_path):
    maps, reduces = Barrier(tmp_path, "maps"), Barrier(tmp_path, "reduces")
    job = submit_job(cluster, tmp_path, maps.code, reduces.code, speculation=True)
    maps.wait_for(6)
    maps.open()
    reduces.wait_for(2)
    reduces.open()
    assert_job_output(job)
    assert count_attempt_states(job) == {"SUCCEEDED": 14}


@pytest.mark.minimr(workers=3, slots=1)
@pytest.mark.slow
def test_a_third_of_all_attempts_can_be_lost_with_their_workers(minimr_cluster, tmp_path, barrier):
    job = submit_job(minimr_cluster, tmp_path, barrier.code, max_attempts=1)
    for lost in range(1, 8):
        barrier.wait_for(2 + lost)
        minimr_cluster.restart(f"worker-{lost % 3 + 1}")
    barrier.wait_for(10)
    barrier.open()
    assert_job_output(job)
    assert count_attempt_states(job) == {"SUCCEEDED": 14, "LOST": 7}


@pytest.mark.slow
@pytest.mark.minimr(workers=3, slots=1, worker_timeout="1s")
@pytest.mark.parametrize("verb", ["pause", "isolate", "fill_disk"])
def test_attempts_are_rescheduled_and_a_late_completion_is_ignored(
    minimr_cluster, tmp_path, barrier, verb
):
    reduces = Barrier(tmp_path, "reduces")
    job = submit_job(minimr_cluster, tmp_path, barrier.code, reduces.code, max_attempts=1)
    barrier.wait_for(3)
    getattr(minimr_cluster, verb)("worker-1")
    wait_until(lambda: count_attempt_states(job)["LOST"])
    barrier.open()
    reduces.wait_for(2)
    minimr_cluster.heal()
    minimr_cluster.launcher.wait_until_live(["worker-1"])
    reduces.open()
    assert_job_output(job)
    assert [a.state for a in job.attempts() if a.worker == "worker-1"][:1] == ["LOST"]


@pytest.mark.slow
@pytest.mark.minimr(workers=3, slots=1)
@pytest.mark.parametrize("fault", ["corrupt", "delete", "peers_only"])
def test_map_reruns_when_its_output_cannot_be_fetched(minimr_cluster, tmp_path, barrier, fault):
    job = submit_job(minimr_cluster, tmp_path, f"n == 119 and {barrier.code}", max_attempts=1)
    wait_until(lambda: job.status().maps.done == 11)
    busy = next(a.worker for a in job.attempts() if a.state == "RUNNING")
    victim = next(a.worker for a in job.attempts() if a.worker != busy)
    if fault == "corrupt":
        minimr_cluster.corrupt(victim)
    elif fault == "delete":
        next(minimr_cluster.launcher.get_directory(victim).glob("jobs/*/*.out")).unlink()
    else:
        minimr_cluster.isolate(victim, peers_only=True)
    barrier.open()
    job.wait(timeout=60)
    if fault == "peers_only":
        # A failed fetch may be blamed on either end. This write fails on the victim alone.
        minimr_cluster.fs.write_bytes("more", b"x")
        status = run_minimr("status", "--cluster", minimr_cluster.launcher.cluster_file).out
        assert (
            f"{victim} is connected to the master, but peers could not reach it at 127.0.0.1:"
            in status
        )
    minimr_cluster.heal(victim)  # A reduce on this worker could not replicate its part to any peer.
    assert_job_output(job)
    assert count_attempt_states(job)["SUPERSEDED"]


@pytest.mark.minimr(workers=2, slots=1)
def test_nondeterministic_mapper_rerun_loses_and_duplicates_no_record(
    minimr_cluster, tmp_path, barrier
):
    code = f"""
    import random
    def mapper(line):
        yield random.randrange(4), line
    def reducer(key, lines):
        key and {barrier.code}
        return [(line, None) for line in lines]
    """
    minimr_cluster.fs.write_bytes("in", NUMBERS)
    job = minimr_cluster.submit(write_job(tmp_path, code), "in", reducers=4, split_size=40)
    barrier.wait_for(2)
    minimr_cluster.kill(job.attempts()[0].worker)
    barrier.open()
    assert "All reduces start again" in "".join(job.wait().notices)
    assert sorted(job.read().split()) == NUMBERS.split()


@pytest.mark.minimr(workers=2, slots=1)
def test_master_restart_reruns_no_task_and_submit_reconnects(minimr_cluster, tmp_path, barrier):
    first = submit_job(minimr_cluster, tmp_path, "print('saw', n)")
    assert_job_output(first)
    submit_job(minimr_cluster, tmp_path, f"n > 60 and {barrier.code}").kill()
    for marker_file in tmp_path.glob("open.*"):
        marker_file.unlink()
    arguments = ["--cluster", minimr_cluster.launcher.cluster_file, "submit", tmp_path, "in"]
    arguments += ["--reducers=2", "--set=split_size=40", "--set=speculation=false"]
    with subprocess.Popen([*MINIMR, *arguments], stdout=subprocess.PIPE) as submit:
        wait_until(lambda: (jobs := minimr_cluster.jobs())[2:] and jobs[2].maps.done == 6)
        minimr_cluster.kill("master")
        barrier.open()
        minimr_cluster.restart("master")
        assert submit.stdout.read() == EXPECTED_OUTPUT
    assert submit.returncode == 0
    assert count_attempt_states(minimr_cluster.job(minimr_cluster.jobs()[2].id)) == {
        "SUCCEEDED": 14
    }
    assert "saw 0" in first.attempts(logs=True)[0].log


@pytest.mark.minimr(workers=2, slots=1)
def test_speculation_finishes_a_task_whose_attempt_is_blocked(minimr_cluster, tmp_path, barrier):
    only_first = f"n == 0 and not __import__('glob').glob({str(tmp_path / 'open.*')!r})"
    job = submit_job(minimr_cluster, tmp_path, f"{only_first} and {barrier.code}", speculation=True)
    assert_job_output(job)
    wait_until(lambda: "RUNNING" not in count_attempt_states(job))
    attempts = [a for a in job.attempts() if (a.kind, a.index) == ("MAP", 0)]
    # The straggler is whichever attempt reaches the barrier first. That is the speculative one
    # if the original attempt's process is slow to start.
    assert sorted(attempt.state for attempt in attempts) == ["KILLED", "SUCCEEDED"]
    assert sorted(attempt.is_speculative for attempt in attempts) == [False, True]


@pytest.mark.slow
@pytest.mark.minimr(workers=2, slots=1)
def test_a_small_job_does_not_wait_for_a_large_one(minimr_cluster, tmp_path, barrier):
    large = submit_job(minimr_cluster, tmp_path, barrier.code, max_attempts=1)
    barrier.wait_for(2)
    with Cluster.connect(minimr_cluster.launcher.cluster_file, "student") as other:
        other.fs.put(EXAMPLES / "wordcount" / "input")
        other.submit(EXAMPLES / "wordcount").wait(timeout=30)
    barrier.open()
    assert_job_output(large)
    assert count_attempt_states(large)["KILLED"]


@pytest.mark.slow
@pytest.mark.minimr(workers=2, slots=1)
def test_worker_with_repeated_failures_is_excluded(minimr_cluster, tmp_path):
    on_bad_worker = "'worker-1' in __import__('os').getcwd()"
    job = submit_job(
        minimr_cluster, tmp_path, f"assert not {on_bad_worker}", split_size=4, max_attempts=2
    )
    assert_job_output(job)
    assert count_attempt_states(job)["FAILED"] == 3


@pytest.mark.slow
@pytest.mark.minimr(workers=1, task_memory="16MiB")
def test_task_over_memory_limit_is_killed(minimr_cluster, tmp_path, barrier):
    job = submit_job(
        minimr_cluster, tmp_path, f"hoard = b'x' * 400_000_000; {barrier.code}", max_attempts=1
    )
    assert "more than 288 MiB of memory" in job.wait(check=False).error


@pytest.mark.minimr(workers=1, slots=1)
@pytest.mark.slow
def test_blocked_job_reports_the_reason_and_resumes(minimr_cluster, tmp_path):
    minimr_cluster.fs.write_bytes("in", NUMBERS)
    minimr_cluster.kill("worker-1")
    job = submit_job(minimr_cluster, tmp_path, reducers=100)
    wait_until(lambda: "no worker is running" in (job.status().waiting_for or ""))
    minimr_cluster.launcher.start_cluster(2)
    minimr_cluster.kill("worker-2")
    minimr_cluster.fill_disk("worker-1")
    wait_until(lambda: "no worker has free disk space" in (job.status().waiting_for or ""))
    minimr_cluster.heal("worker-1")
    job.wait()
    assert sorted(job.read().splitlines()) == sorted(EXPECTED_OUTPUT.splitlines())
    assert sum(a.kind == "REDUCE" and a.state == "SUCCEEDED" for a in job.attempts()) == 100


@pytest.mark.slow
@pytest.mark.minimr(workers=1, slots=1)
def test_slow_suspends_tasks_until_healed(minimr_cluster, tmp_path, barrier):
    submit_job(minimr_cluster, tmp_path, barrier.code)
    task = psutil.Process(barrier.wait_for(1)[0])
    minimr_cluster.slow("worker-1")
    wait_until(lambda: task.status() == psutil.STATUS_STOPPED)
    minimr_cluster.heal()
    wait_until(lambda: task.status() != psutil.STATUS_STOPPED)


@pytest.mark.minimr(workers=1, chaos=False)
def test_fault_injection_requires_the_chaos_option(minimr_cluster):
    with pytest.raises(InvalidArgumentError, match="chaos: true"):
        minimr_cluster.kill("worker-1")
    minimr_cluster.launcher.config.chaos = True  # The worker checks its own configuration too.
    with pytest.raises(InvalidArgumentError, match="started without"):
        minimr_cluster.isolate("worker-1")


@pytest.mark.slow
@pytest.mark.minimr(workers=1)
def test_corrupt_refuses_the_last_replica(minimr_cluster):
    minimr_cluster.fs.write_bytes("f", b"precious")
    with pytest.raises(InvalidArgumentError, match="no block with another replica"):
        minimr_cluster.corrupt("worker-1")


@pytest.mark.slow
def test_the_chaos_commands(persistent_cluster):
    persistent_cluster("up")
    assert persistent_cluster("chaos", "kill", "worker-2").out == "kill worker-2\n"
    assert "dead" in persistent_cluster("status").out
    assert "not running" in persistent_cluster("chaos", "pause", "worker-2", expect=1).err
    assert "worker-1, worker-2" in persistent_cluster("chaos", "slow", "w1", expect=1).err
    plan = (
        "faults:\n- {do: pause, target: master, for: 100ms}\n- {at: 200ms, do: heal, target: all}"
    )
    (persistent_cluster.directory / "plan.yaml").write_text(plan)
    assert "heal worker-2" in persistent_cluster("chaos", "run", "plan.yaml").out
    wait_until(lambda: "dead" not in persistent_cluster("status").out)
    persistent_cluster("chaos", "pause", "all")
