"""`read_columns` selects and orders the columns of Parquet, CSV and TSV input."""

import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import run_and_get_error, run_and_get_output

from minimr.errors import InvalidArgumentError

ITEMS = "def mapper(row): yield ','.join(f'{k}={v}' for k, v in row.items()), None"
COPY_STDIN = "import sys; sys.stdout.buffer.write(sys.stdin.buffer.read())"
NAMES = "def batch_mapper(batch): return batch.schema.names, None"


def create_inputs(format):
    if format == "csv":
        return {"year=2024/a": "id,name,city\n1,ann,oslo\n"}
    table = pa.table({"id": [1], "name": ["ann"], "city": ["oslo"]})
    pq.write_table(table, buffer := io.BytesIO(), use_dictionary=False)
    data = bytearray(buffer.getvalue())
    # Corrupt the chunk of `name`, so that a job that decodes it fails.
    chunk = pq.read_metadata(buffer).row_group(0).column(1)
    size = chunk.total_compressed_size
    data[chunk.data_page_offset : chunk.data_page_offset + size] = b"\xff" * size
    return {"year=2024/a": bytes(data)}


@pytest.mark.parametrize("format", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("code", "names", "keys", "expected"),
    [
        (ITEMS, ["city", "year", "id"], {}, "city=oslo,year=2024,id=1\n"),
        (ITEMS, ["year"], {}, "year=2024\n"),
        (NAMES, ["city", "id"], {}, "city\nid\n"),
        (COPY_STDIN, ["city", "id"], {"mapper": {"command": "job.py"}}, "oslo\t1\n"),
        ("", ["city", "id"], {"output_format": "csv"}, "city,id\noslo,1\n"),
    ],
)
def test_columns_are_read_in_the_listed_order(tmp_path, format, code, names, keys, expected):
    keys = keys | {"format": format, "read_columns": names, "reducers": 0}
    assert run_and_get_output(tmp_path, code, create_inputs(format), **keys) == expected


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_unknown_column_error_lists_the_columns_and_the_nearest(tmp_path, format):
    error = run_and_get_error(
        tmp_path, ITEMS, create_inputs(format), format=format, read_columns=["Citty"]
    )
    assert "Did you mean 'city'? Its columns are 'id', 'name', 'city', 'year'." in error


@pytest.mark.parametrize(("format", "names"), [("text", ["a"]), ("csv", []), ("csv", ["a", "a"])])
def test_invalid_read_columns_is_rejected(tmp_path, format, names):
    with pytest.raises(InvalidArgumentError, match="`read_columns`"):
        run_and_get_output(tmp_path, "", "a\n", format=format, read_columns=names)


def test_corrupt_column_metadata_fails_only_a_job_that_reads_the_column(tmp_path):
    pq.write_table(pa.table({"a": [1], "b": [2]}), buffer := io.BytesIO(), store_schema=False)
    # Declare `a` as required, which contradicts the statistics of its chunk.
    inputs = {"in": buffer.getvalue().replace(b"\x25\x02\x18\x01a", b"\x25\x00\x18\x01a")}
    keys = {"format": "parquet", "reducers": 0}
    assert "cannot be read as Parquet" in run_and_get_error(tmp_path / "1", ITEMS, inputs, **keys)
    assert run_and_get_output(tmp_path / "2", ITEMS, inputs, read_columns=["b"], **keys) == "b=2\n"
