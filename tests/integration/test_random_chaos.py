"""Seeded faults on real processes change no output byte or counter, and leak no resources.

Set MINIMR_CHAOS_SEEDS to run more seeds in the slow suite.
"""

import csv
import os
import random
from collections import Counter
from pathlib import Path

import psutil
import pytest
from helpers import (
    filter_alive,
    get_replica_counts,
    list_block_files,
    read_parts,
    wait_until,
    write_job,
)

from minimr.client.local.chaos import TargetNotRunningError
from minimr.util.fault_plan import MASTER_ACTIONS, Fault

SEEDS = range(1, int(os.environ.get("MINIMR_CHAOS_SEEDS", "6")))
VERBS = ["kill", "restart", "pause", "isolate", "slow", "fill-disk", "corrupt"]
LINES = [f"{n % 13} {n % 7} x" for n in range(400)]
BAD_LINES = {30: b"1 raise", 170: b"\xff", 171: b"2 raise", 399: b"3 \xfe"}  # By line number.

# Tasks are throttled while the file `hold` exists, so that the job runs through all faults.
CODE = """
import os, time

def pace(ctx, seconds):
    while seconds > 0 and os.path.exists(ctx.params["hold"]):
        time.sleep(0.01)
        seconds -= 0.01

def mapper(line, ctx):
    pace(ctx, 0.02)
    ctx.count("lines")
    ctx.write("starts", line[:2])
    for word in line.split():
        if word == "raise":
            raise ValueError(line)
        yield word, 1

def reducer(word, ones, ctx):
    pace(ctx, 1e9 if word == "x" else 0.5)
    ctx.count("words")
    ctx.write("lengths", word, len(word))
    yield word, sum(ones)
"""


@pytest.mark.minimr(workers=4, slots=1, block_size=500, worker_timeout="1s", heal_after="1s")
@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in SEEDS)])
def test_random_faults_change_no_output_or_counter(minimr_cluster, tmp_path, seed):
    cluster, rng, throttle_file = minimr_cluster, random.Random(seed), tmp_path / "hold"
    lines = [line.encode() for line in LINES]
    for number, line in BAD_LINES.items():
        lines.insert(number - 1, line)
    cluster.fs.write_bytes("in", b"\n".join(lines))
    file = write_job(
        tmp_path,
        CODE,
        reducers=5,
        split_size=150,
        max_bad_records=len(BAD_LINES),
        params={"hold": str(throttle_file)},
    )
    baseline_job = cluster.submit(file, "in", "baseline")
    expected_counters = baseline_job.wait().counters["User"]
    counts = Counter(" ".join(LINES).split())
    assert sorted(baseline_job.read().decode().splitlines()) == sorted(
        f"{w}\t{n}" for w, n in counts.items()
    )

    expected_files = read_files(baseline_job)
    rows = csv.DictReader(expected_files["_bad_records"].decode().splitlines())
    assert [int(row["line"]) for row in rows] == list(BAD_LINES)
    for prefix, line_count in {"starts/part-m": 400, "lengths/part-r": 14}.items():
        parts = [data for name, data in expected_files.items() if name.startswith(prefix)]
        assert b"".join(parts).count(b"\n") == line_count

    throttle_file.touch()
    job, observed_processes = cluster.submit(file, "in", "with_faults"), set()

    def list_running_attempts():
        return [a for a in job.attempts() if a.state == "RUNNING"]

    # Every run kills the master, and kills a worker so that an attempt is lost.
    plan = [("kill", True), ("kill", False)]
    plan += [(v, v in MASTER_ACTIONS and rng.random() < 0.2) for v in rng.choices(VERBS, k=3)]
    rng.shuffle(plan)
    for verb, hits_master in plan:
        target_count = len(job.attempts()) + rng.randrange(6)
        wait_until(lambda: len(job.attempts()) >= target_count or job.status().reduces.done >= 4)  # noqa: B023
        while True:
            victim = rng.choice(wait_until(list_running_attempts))
            target = "master" if hits_master else victim.worker
            observed_processes.update(psutil.Process().children(recursive=True))
            try:
                cluster.inject_fault(Fault(action=verb, target=target))
            except TargetNotRunningError:
                continue
            if not hits_master and verb in ("kill", "restart", "pause", "isolate", "fill-disk"):
                wait_until(lambda: victim.id not in [a.id for a in list_running_attempts()])  # noqa: B023
            if hits_master or verb != "slow":
                cluster.heal(target)
            states = {attempt.id: attempt.state for attempt in job.attempts()}
            if hits_master or verb != "kill" or states[victim.id] == "LOST":
                break
    throttle_file.unlink()
    status = job.wait(timeout=90)
    assert status.counters["User"] == expected_counters == {"lines": 400, "words": 14}
    assert status.counters["Map-Reduce Framework"]["Map skipped records"] == len(BAD_LINES)
    assert read_files(job) == expected_files
    assert any(attempt.state == "LOST" for attempt in job.attempts())

    cluster.heal()
    blocks, root = cluster.status().store.blocks, Path(cluster.config.data_dir)
    wait_until(
        lambda: get_replica_counts(cluster) == {3} and len(list_block_files(cluster)) == 3 * blocks
    )
    wait_until(lambda: not [*root.glob("workers/*/jobs/*"), *root.glob("workers/*/blocks/*.tmp")])
    workers = [cluster.launcher.find_process(name) for name in cluster.launcher.list_worker_names()]
    wait_until(lambda: all(len(worker.children(recursive=True)) <= 2 for worker in workers))
    task_processes = {process for worker in workers for process in worker.children(recursive=True)}
    expected_processes = {*workers, cluster.launcher.find_process("master"), *task_processes}
    assert not [
        p
        for p in filter_alive(observed_processes)
        if p not in expected_processes and str(root) in get_working_directory(p)
    ]


def read_files(job):
    return read_parts((name, open_file()) for name, open_file in job.list_files().items())


def get_working_directory(process):
    try:
        return process.cwd()
    except psutil.Error:
        return ""
