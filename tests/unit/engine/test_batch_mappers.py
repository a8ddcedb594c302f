"""Batch mapper input and output arrays preserve their values and types."""

import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import run_and_get_error, run_and_get_output


@pytest.mark.parametrize(
    ("returned", "expected"),
    [
        ("lines[:1], np.array([5], 'm8[ns]')", "a\t[np.timedelta64(5,'ns')]\n"),
        ("lines, 1", "a\t[1]\nb\t[1]\n"),
        ("np.array([2, 1], 'uint8'), np.array([0.5, 1], 'float32')", "1\t[1.0]\n2\t[0.5]\n"),
        ("pa.array([None, 'x']), pa.array([[1], None])", "[[1]]\nx\t[None]\n"),
        ("pa.array([0.0, -0.0]), [1, 2.5]", "0.0\t[1, 2.5]\n"),
        ("pa.StructArray.from_arrays([lines, lines], 'pq'), None", "a\ta\t[None]\nb\tb\t[None]\n"),
        (
            "pa.chunked_array([['k'], ['k']]), pa.array([2**64 - 1, 0], 'uint64')",
            f"k\t[{2**64 - 1}, 0]\n",
        ),
    ],
)
def test_batch_mapper_output_preserves_values(tmp_path, returned, expected):
    code = f"""
    import numpy as np, pyarrow as pa
    def batch_mapper(lines): return {returned}
    def reducer(key, values): yield key, list(values)
    """
    assert run_and_get_output(tmp_path, code, "a\nb\n") == expected


def test_batch_mapper_receives_table_and_must_return_two_equal_length_arrays(tmp_path):
    code = "def batch_mapper(rows): return rows['k'], rows['t']"
    assert run_and_get_output(tmp_path, code, "k,t\n007,x", format="csv") == "007\tx\n"
    assert "2 keys but 1 values" in run_and_get_error(
        tmp_path, "def batch_mapper(x): return x, [1]", "a\nb\n"
    )
    assert "two arrays" in run_and_get_error(tmp_path, "def batch_mapper(x): return x", "a\nb\n")


@pytest.mark.parametrize("expression", ["numbers", "pa.array(numbers)"])
def test_yielded_array_is_unaffected_by_later_mutation(tmp_path, expression):
    code = f"""
    import numpy as np, pyarrow as pa
    numbers = np.zeros(1, int)
    def batch_mapper(lines):
        for _ in range(3):
            numbers[0] += 10
            yield {expression}, {expression}
    """
    assert run_and_get_output(tmp_path, code, "a", reducer="sum") == "10\t10\n20\t20\n30\t30\n"


def test_batch_mapper_in_later_step_preserves_tuples(tmp_path):
    code = """
    def first(line): yield (line, 1), (1, 2.5)
    def second(pairs): return pairs["key"], pairs["value"]
    """
    steps = [{"mapper": "job.py:first"}, {"batch_mapper": "job.py:second"}]
    assert run_and_get_output(tmp_path, code, "a", steps=steps) == "a\t1\t1\t2.5\n"


def test_mixed_type_error_names_the_column(tmp_path):
    code = "def batch_mapper(rows): return rows['a'], 1"
    error = run_and_get_error(tmp_path, code, '{"a": 1.5}\n{"a": true}\n', format="jsonl")
    assert "row['a'] mixes bool and float" in error


def test_sample_stage_preserves_input_column_types(tmp_path):
    table = pa.table({"n": pa.array([2**64 - 1], "uint64"), "t": pa.nulls(1, "string")})
    pq.write_table(table, file := io.BytesIO())
    code = "def batch_mapper(rows): return rows['n'], str(rows['t'].type)"
    options = {"format": "parquet", "partitioner": "range", "reducers": 2}
    assert (
        run_and_get_output(tmp_path, code, file.getvalue(), **options) == f"{2**64 - 1}\tstring\n"
    )
