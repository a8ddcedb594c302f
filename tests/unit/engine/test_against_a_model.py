"""Compares the engine with a reference model, for generated records, splits and memory limits."""

import tempfile
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from helpers import read_parts, run_inline, write_job
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from minimr.client import Cluster
from minimr.engine.shuffle.hashing import hash_key

CODE = """
import datetime, zoneinfo
from decimal import Decimal
def mapper(line):
    yield eval(line)
def list_values(key, values):
    yield repr(key), list(values)
def sum_values(key, values):
    yield key, sum(values)
"""


def run_reference_model(pairs, reducers, reduce, descending):
    groups = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    parts = [[] for _ in range(reducers)]
    for key in sorted(groups, reverse=descending):
        parts[(hash_key(key) & 0x7FFFFFFF) % reducers].append((key, reduce(groups[key])))
    return parts


def format_line(key, value, reducer):
    if reducer == "job.py:list_values":
        return f"{key!r}\t{value}\n"
    return "\t".join(map(str, [*(key if isinstance(key, tuple) else [key]), value])) + "\n"


text, small_integers = st.text("ab\0é🙂", max_size=3), st.integers(-3, 3)
ZONES = [UTC, timezone(timedelta(hours=-5), "EST"), ZoneInfo("Asia/Kolkata")]
aware_datetimes = st.builds(
    lambda hours, zone: (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(hours=hours)).astimezone(
        zone
    ),
    small_integers,
    st.sampled_from(ZONES),
)
scaled_decimals = st.builds(
    lambda halves, scale: Decimal(f"{halves / 2:.{scale}f}"),
    small_integers,
    st.sampled_from([0, 1, 2, 2, 2, 30]),
)
KEYS = [
    st.dates(),
    st.datetimes(),
    aware_datetimes,
    scaled_decimals,
    scaled_decimals | small_integers | st.decimals(allow_nan=False),
    st.tuples(aware_datetimes, scaled_decimals),
    text,
    small_integers,
    st.integers(),
    st.binary(max_size=2),
    st.floats(-2, 2, width=16) | small_integers,
    st.tuples(text, small_integers),
    st.lists(small_integers, min_size=1, max_size=3).map(tuple),
]
nested_values = st.recursive(
    st.none() | small_integers | text | st.floats(0, 1),
    lambda x: st.lists(x, max_size=2) | st.tuples(x, x),
    max_leaves=3,
)


@st.composite
def draw_job(draw):
    reducer = draw(
        st.sampled_from(["job.py:list_values", "job.py:sum_values", "sum", "max", "count"])
    )
    values = (
        nested_values
        if reducer in ("job.py:list_values", "count")
        else st.integers(-(2**63), 2**63)
    )
    pairs = draw(st.lists(st.tuples(draw(st.sampled_from(KEYS)), values), max_size=40))
    pairs *= draw(st.sampled_from([1, 6]))
    options = {
        "reducer": reducer,
        "reducers": draw(st.integers(1, 4)),
        "split_size": draw(st.integers(20, 1500)),
        "order": draw(st.sampled_from(["asc", "desc"])),
        "partitioner": draw(st.sampled_from(["hash", "range"])),
    }
    if reducer in ("sum", "job.py:sum_values") and draw(st.booleans()):
        options["combiner"] = draw(st.sampled_from(["sum", "job.py:sum_values"]))
    return pairs, options


def assert_parts_match_model(pairs, options, parts):
    reducer, is_range = options["reducer"], options["partitioner"] == "range"
    reduce = {"job.py:list_values": list, "max": max, "count": len}.get(reducer, sum)
    expected = run_reference_model(
        pairs, 1 if is_range else options["reducers"], reduce, options["order"] == "desc"
    )
    texts = ["".join(format_line(*pair, reducer) for pair in part) for part in expected]
    actual = [part.decode() for part in parts.values()]
    assert (["".join(actual)] if is_range else actual) == texts


def format_input(pairs):
    return "".join(f"{pair!r}\n" for pair in pairs)


@pytest.mark.parametrize("example_count", [30, pytest.param(160, marks=pytest.mark.slow)])
def test_inline_output_matches_reference_model(example_count):
    @settings(max_examples=example_count)
    @given(draw_job(), st.sampled_from([1024, 8192, 1 << 29]))
    def check_job(job, memory):
        pairs, options = job
        with tempfile.TemporaryDirectory() as directory:
            status, parts = run_inline(
                write_job(Path(directory), CODE, format_input(pairs), **options), memory
            )
        assert status.error is None
        assert_parts_match_model(pairs, options, parts)

    check_job()


@pytest.mark.slow
def test_cluster_output_matches_reference_model_with_small_blocks_and_memory(tmp_path):
    with Cluster.embedded(2, task_memory="4KiB") as cluster:

        @settings(max_examples=15, suppress_health_check=list(HealthCheck))
        @given(draw_job(), st.integers(30, 900))
        def check_job(job, block_size):
            pairs, options = job
            cluster.fs.block_size = block_size
            cluster.fs.write_bytes("in", format_input(pairs).encode())
            submitted_job = cluster.submit(write_job(tmp_path, CODE, **options), "in")
            submitted_job.wait()
            assert_parts_match_model(pairs, options, read_parts(submitted_job.parts()))

        check_job()


@pytest.mark.slow
def test_sort_merges_in_multiple_passes_when_runs_exceed_fan_in(tmp_path):
    pairs = [(n * 7919 % 50, n) for n in range(3000)]
    options = {
        "reducer": "job.py:list_values",
        "reducers": 1,
        "order": "asc",
        "partitioner": "hash",
    }
    status, parts = run_inline(
        write_job(tmp_path, CODE, format_input(pairs), **options), memory=8192
    )
    assert status.counters["Map-Reduce Framework"]["Spilled Records"] > len(pairs)
    assert_parts_match_model(pairs, options, parts)
