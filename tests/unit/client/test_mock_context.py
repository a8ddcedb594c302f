"""`MockContext` gives a function its inputs, and records what the function counts and writes."""

from datetime import date

import pytest

from minimr.client import MockContext
from minimr.errors import NonRetryableJobError


def test_arguments_become_attributes():
    params = {"since": date(2024, 1, 2), "sizes": (1, 2), "parse": lambda text: text}
    ctx = MockContext(
        params, input_file="a.txt", round=3, counters={"n": 1}, last={"n": 2}, previous=[(1, 2)]
    )
    assert (ctx.params, ctx.input_file, ctx.round) == (params, "a.txt", 3)
    assert (ctx.counters, ctx.last, ctx.previous) == ({"n": 1}, {"n": 2}, [(1, 2)])


def test_counts_and_snapshots_of_pairs_are_recorded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ctx, items = MockContext(), []
    ctx.write("large", "x" * (2 << 20))
    for number in range(2):
        items.append(number)
        ctx.write("lists", number, items)
        ctx.count("calls", 1.5)
    assert (ctx.counts, ctx.counters, ctx.params, ctx.round) == ({"calls": 3}, {}, {}, 1)
    assert ctx.outputs == {"large": [("x" * (2 << 20), None)], "lists": [(0, [0]), (1, [0, 1])]}
    assert not list(tmp_path.iterdir())


def test_invalid_names_and_values_fail_as_in_a_job():
    ctx = MockContext()
    with pytest.raises(NonRetryableJobError, match="Invalid counter name 3"):
        ctx.count(3)
    with pytest.raises(NonRetryableJobError, match="cannot name an output"):
        ctx.write("a/b", 1)
    with pytest.raises(NonRetryableJobError, match="cannot contain an iterator"):
        ctx.write("a", 1, iter([]))
