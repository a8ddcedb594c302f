"""Callable objects as mappers, and dataclasses as values."""

import dataclasses
import functools

import pytest


class Total:
    def __init__(self, start):
        self.total = start

    def __call__(self, number):
        self.total += number

    def close(self):
        yield "total", self.total


@pytest.mark.parametrize("mapper", [Total(10), functools.partial(Total, 10)])
def test_close_is_called_on_an_instance_and_on_a_partial_of_a_class(cluster, mapper):
    job = cluster.submit({"input": {"range": 4}, "split_size": 4, "mapper": mapper})
    assert list(job.iter_pairs()) == [("total", 16)]


def test_table_has_the_key_first_and_a_column_for_each_field_of_a_dataclass(cluster):
    @dataclasses.dataclass
    class Walk:
        kilometres: int

    job = cluster.submit({"input": {"range": 2}, "mapper": lambda n: [(n or None, Walk(n))]})
    table = job.to_arrow()
    assert list(table.to_pydict().items()) == [("key", [None, 1]), ("kilometres", [0, 1])]


def test_read_waits_and_skipped_records_are_listed_without_an_output(cluster):
    options = {"input": {"range": 2}, "mapper": lambda n: [(1 // n, n)], "max_bad_records": 1}
    job = cluster.submit(options)
    assert job.read() == b"1\t1\n"
    assert [(row["file"], row["record"]) for row in job.bad_records()] == [("range", "0")]
    assert job.to_arrow("never written").num_rows == 0
