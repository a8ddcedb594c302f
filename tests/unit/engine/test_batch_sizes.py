"""Batch sizes bound the engine's memory use, for large, growing and wide pairs."""

import io
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import run_and_get_output

from minimr.engine.batch import columns


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("value", ["'x' * n", "b'x' * n", "(1, 'x' * n)", "['x' * n]"])
def test_large_values_after_small_values_stay_within_task_memory(tmp_path, value):
    code = f"""
    def mapper(line):
        for n in [1] * 30_000 + [100_000] * 1000:
            yield "key", {value}
    """
    output, peak_bytes = measure_peak_bytes(
        lambda: run_and_get_output(tmp_path, code, "a", reducer="count")
    )
    assert output == "key\t31000\n"
    assert peak_bytes < 60e6


@pytest.mark.parametrize("period", [2, 16, 32])
def test_periodic_large_values_stay_within_task_memory(tmp_path, period):
    code = f"""
    def mapper(line):
        for n in [1] * 32_768 + [*[1] * {period - 1}, 200_000] * 500:
            yield "key", (1, "x" * n)
    """
    output, peak_bytes = measure_peak_bytes(
        lambda: run_and_get_output(tmp_path, code, "a", reducer="count")
    )
    assert output == f"key\t{32_768 + 500 * period}\n"
    assert peak_bytes < 60e6


def test_large_parquet_rows_are_read_in_small_batches(tmp_path):
    pq.write_table(pa.table({"text": ["x" * 100_000] * 1000}), file := io.BytesIO())
    code = "def mapper(row): yield 'length', len(row['text'])"
    output, peak_bytes = measure_peak_bytes(
        lambda: run_and_get_output(tmp_path, code, file.getvalue(), format="parquet", reducer="sum")
    )
    assert output == "length\t100000000\n"
    assert peak_bytes < 20e6


def test_wide_tuple_is_not_split_into_one_column_per_field(tmp_path):
    rows = [tuple(range(10_000))] * 3
    assert columns.to_column(rows).type.num_fields < 10
    code = """
    def mapper(i): yield i % 2, tuple(range(10_000))
    def reducer(key, rows): yield key, sum(map(sum, rows))
    """
    assert (
        run_and_get_output(tmp_path, code, input={"range": 100}) == "0\t2499750000\n1\t2499750000\n"
    )
