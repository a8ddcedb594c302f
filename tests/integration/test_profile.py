"""`--profile`, and the warning about a skewed partition."""

import re

import pytest
from helpers import run_inline, write_job

# Each function runs until the sampler has charged its busy line, so no assertion depends on speed.
CODE = """
import threading

def is_sampled(name):
    (sampler,) = [thread for thread in threading.enumerate() if hasattr(thread, "sources")]
    return any(site[0] == name for site in list(sampler.seconds))

def mapper(number):
    while not is_sampled("mapper"): sum(range(20_000))
    yield number, 1

def reducer(key, values):
    while not is_sampled("reducer"): sum(range(30_000))
    yield key, 1
"""


def test_profile_names_the_lines_of_each_function(cluster, command, tmp_path):
    file = write_job(tmp_path, CODE, input={"range": 1})
    report = command("submit", file, "--profile").err
    profile = cluster.job(
        [job for job in cluster.jobs() if job.user == cluster.user][-1].id
    ).profile()
    assert {"mapper", "reducer"} <= {line.function for line in profile.lines}
    assert all(line.location.startswith("job.py:") and line.source for line in profile.lines)
    assert repr(profile) in report


@pytest.mark.slow
def test_profile_has_the_phases_of_the_engine(cluster):
    text = "".join(f"{n * 7919 % 1_000_003}\n" for n in range(1_000_000))
    cluster.fs.write_bytes("in", text.encode())
    job = cluster.submit(
        {"input": "in", "mapper": lambda line: [(line, 1)], "profile": True}, output="out"
    )
    job.wait()
    assert job.profile().phases.keys() >= {"read", "shuffle", "sort", "write", "collect pairs"}


@pytest.mark.parametrize(
    ("key", "options", "expected"),
    [
        ("'hot' if n % 10 else str(n)", {}, r"About (9\d)% of them have the key 'hot'\."),
        ("('hot', n)", {"group_by": 1}, r"About 100% of them have the key 'hot'\."),
        ("4 * n", {}, "received 30,000 records, and the others 0 on average. No single key"),
        ("n", {}, None),
    ],
)
def test_skewed_job_names_the_key(tmp_path, key, options, expected):
    code = f"def mapper(n):\n    yield {key}, None"
    status, _ = run_inline(
        write_job(tmp_path, code, input={"range": 30_000}, reducers=4, **options)
    )
    assert len(status.notices) == (1 if expected else 0)
    assert not expected or re.search(expected, status.notices[0])
