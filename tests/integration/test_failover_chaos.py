"""Seeded faults on three masters change no output byte or counter.

Set MINIMR_CHAOS_SEEDS to run more seeds.
"""

import os
import random
from collections import Counter

import pytest
from helpers import read_parts, wait_until, write_job

pytestmark = pytest.mark.slow

SEEDS = range(int(os.environ.get("MINIMR_CHAOS_SEEDS", "3")))
ACTIONS = ["kill", "pause", "isolate", "wipe"]
LINES = [f"{n % 13} {n % 7} x" for n in range(400)]

# Tasks are throttled while the file `hold` exists, so that the job runs through all faults.
CODE = """
import os, time

def pace(ctx, seconds):
    while seconds > 0 and os.path.exists(ctx.params["hold"]):
        time.sleep(0.01)
        seconds -= 0.01

def mapper(line, ctx):
    pace(ctx, 0.03)
    ctx.count("lines")
    for word in line.split():
        yield word, 1

def reducer(word, ones, ctx):
    pace(ctx, 1e9 if word == "x" else 0.3)
    ctx.count("words")
    yield word, sum(ones)
"""


def read_files(job):
    return read_parts((name, open_file()) for name, open_file in job.list_files().items())


def wait_for_progress(job, attempt_count):
    """Wait for `attempt_count` attempts, unless the throttled job cannot start so many."""
    wait_until(
        lambda: (
            len(job.attempts()) >= attempt_count or (maps := job.status().maps).done == maps.total
        )
    )


@pytest.mark.minimr(masters=3, workers=2, slots=1, block_size=500, worker_timeout="1500ms")
@pytest.mark.parametrize("seed", SEEDS)
def test_failovers_change_no_output_or_counter(minimr_cluster, tmp_path, seed):
    cluster, rng, throttle_file = minimr_cluster, random.Random(seed), tmp_path / "hold"
    cluster.fs.write_bytes("in", "\n".join(LINES).encode())
    file = write_job(
        tmp_path, CODE, reducers=3, split_size=400, params={"hold": str(throttle_file)}
    )
    baseline_job = cluster.submit(file, "in", "baseline")
    expected_counters = baseline_job.wait().counters["User"]
    assert sorted(baseline_job.read().decode().splitlines()) == sorted(
        f"{word}\t{count}" for word, count in Counter(" ".join(LINES).split()).items()
    )

    throttle_file.touch()
    job = cluster.submit(file, "in", "with_faults")
    # Any four consecutive seeds apply each action to the leader and to a follower.
    plan = [(ACTIONS[seed % 4], "leader"), (ACTIONS[(seed + 1) % 4], "follower")]
    plan.append((ACTIONS[(seed + rng.randrange(1, 4)) % 4] if seed else "wipe", "leader"))
    rng.shuffle(plan)
    for index, (action, role) in enumerate(plan):
        wait_for_progress(job, len(job.attempts()) + rng.randrange(3))
        term = cluster.status().term
        [name] = getattr(cluster, action)(role)
        if index == len(plan) - 1:  # The job can then commit during the failover.
            throttle_file.unlink()
        cluster.fs.write_bytes(f"acknowledged/{index}", action.encode())
        if role == "leader":
            assert cluster.status().term > term
        cluster.heal(name)
        wait_until(lambda: [master.in_sync for master in cluster.status().masters] == [True] * 3)

    status = job.wait(timeout=90)
    assert status.counters["User"] == expected_counters == {"lines": 400, "words": 14}
    assert read_files(job) == read_files(baseline_job)
    for index, (action, _) in enumerate(plan):
        assert cluster.fs.read_bytes(f"acknowledged/{index}") == action.encode()
