"""All parts of a table output share one schema, and merge into one valid file."""

import gzip
import io
import json
from datetime import datetime
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import run_and_get_error, run_and_get_output, run_inline, run_minimr, write_job

from minimr.errors import InvalidArgumentError

EVALUATE = """
from datetime import *
from decimal import Decimal
def mapper(line): yield eval(line)
"""


def to_parquet(table, **options):
    pq.write_table(table, file := io.BytesIO(), **options)
    return file.getvalue()


def run_to_tables(directory, lines, code=EVALUATE, **options):
    job = write_job(directory, code, lines, **{"output_format": "parquet", "reducers": 2} | options)
    status, parts = run_inline(job)
    assert status.error is None, status.error
    written = status.counters["File Output Format Counters"]["Bytes Written"]
    assert written == sum(map(len, parts.values()))
    return [pq.read_table(io.BytesIO(data)) for data in parts.values()]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("0, 0\n1, 2.75", [{"value": 0.0}, {"value": 2.75}]),
        ("0, None\n1, 'a'", [{"value": None}, {"value": "a"}]),
        ("0, {'a': 1}\n1, {'b': []}", [{"a": 1, "b": None}, {"a": None, "b": []}]),
        (
            "0, Decimal('1.5')\n1, Decimal('1000.25')",
            [{"value": Decimal("1.50")}, {"value": Decimal("1000.25")}],
        ),
        ("0, 7\n1, Decimal('0.5')", [{"value": Decimal(7)}, {"value": Decimal("0.5")}]),
        (
            "0, [{'a': 1}]\n1, [{'b': 'x', 'a': 0.5}]",
            [{"value": [{"a": 1.0, "b": None}]}, {"value": [{"a": 0.5, "b": "x"}]}],
        ),
    ],
)
@pytest.mark.parametrize("reducers", [1, 2, 3])
def test_parquet_parts_share_one_schema(tmp_path, lines, expected, reducers):
    tables = run_to_tables(tmp_path, lines, reducers=reducers)
    assert pa.concat_tables(tables).drop_columns("key").to_pylist() == expected


@pytest.mark.parametrize(
    "lines",
    [
        "0, 'a'\n1, 2",
        "0, Decimal('0.1')\n1, 0.1",
        "0, datetime(2020, 1, 1)\n1, datetime(2020, 1, 1, tzinfo=UTC)",
        f"0, {2**53 + 1}\n1, 0.5",
    ],
)
@pytest.mark.parametrize("reducers", [1, 2])
def test_lossy_type_promotion_is_rejected(tmp_path, lines, reducers):
    error = run_and_get_error(tmp_path, EVALUATE, lines, output_format="parquet", reducers=reducers)
    assert "each column has one type" in error


def test_schema_option_sets_column_names_and_types(tmp_path):
    schema = {"id": "int16", "price": "decimal128(10, 2)", "tags": "map<string, list<int8>>"}
    lines = "1, (Decimal('1.5'), {'a': [1]})\n3, {'price': '2'}"
    empty, table = run_to_tables(tmp_path, lines, schema=schema)
    assert empty.schema == table.schema and len(empty) == 0
    assert table.schema.types[:2] == [pa.int16(), pa.decimal128(10, 2)]
    assert table.to_pylist() == [
        {"id": 1, "price": Decimal("1.50"), "tags": [("a", [1])]},
        {"id": 3, "price": Decimal("2.00"), "tags": None},
    ]
    options = {"format": "csv", "schema": {"n": "int32", "at": "timestamp[ms]"}, "reducers": 0}
    (table,) = run_to_tables(tmp_path, "at,n\n2024-01-02 03:04:05,\n", "", **options)
    assert table.to_pylist() == [{"n": None, "at": datetime(2024, 1, 2, 3, 4, 5)}]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [("'a', 1.5", "`n`"), ("'a', 300", "`n`"), ("'a', {'other': 1}", "['other']")],
)
def test_value_incompatible_with_schema_option_is_rejected(tmp_path, lines, expected):
    options = {"output_format": "parquet", "schema": {"word": "string", "n": "int8"}}
    assert expected in run_and_get_error(tmp_path, EVALUATE, lines, **options)
    with pytest.raises(InvalidArgumentError, match="`n` the type `integer`"):
        run_and_get_output(tmp_path, "", "", output_format="parquet", schema={"n": "integer"})


def test_csv_parts_share_one_header(tmp_path):
    lines = "0, dict(a=1, b='x\\ny')\n1, dict(c=3, a=4)"
    job = write_job(tmp_path, EVALUATE, lines, output_format="csv", reducers=3, compress="gzip")
    _, parts = run_inline(job)
    assert list(map(gzip.decompress, parts.values())) == [
        b'key,a,b,c\n0,1,"x\ny",\n',
        b"key,a,b,c\n1,4,,3\n",
        b"key,a,b,c\n",
    ]
    error = run_and_get_error(
        tmp_path, EVALUATE, "0, 1\n1, {'a': 1}", output_format="csv", reducers=2
    )
    assert "some have none" in error


def test_job_read_merges_parts_into_one_valid_file(cluster, command, tmp_path):
    lines = "".join(f"{n}, dict(half={n / 2 if n % 3 else n // 2})\n" for n in range(6))
    file = write_job(tmp_path, EVALUATE, lines, reducers=3)
    cluster.fs.put(tmp_path / "input")
    job = cluster.submit(file, output="table", output_format="parquet")
    job.wait()
    assert pq.read_table(io.BytesIO(job.read()))["half"].to_pylist() == [0, 1, 0.5, 2, 1, 2.5]
    cluster.fs.get("table", tmp_path)
    assert duckdb.read_parquet(f"{tmp_path}/table/part-*").sum("half").fetchall() == [(7,)]
    expected = b"key,half\n0,0\n3,1\n1,0.5\n4,2.0\n2,1.0\n5,2.5\n"
    job = cluster.submit(file, output_format="csv", compress="gzip")
    job.wait()
    assert gzip.decompress(job.read()) == expected
    assert (
        command("run", file, "--engine", "inline", "--set", "output_format=csv").stdout == expected
    )


def test_merging_headerless_csv_parts_preserves_first_rows(cluster, tmp_path):
    cluster.fs.write_bytes("in", b"a\na\n")
    job = cluster.submit({"input": "in", "output_format": "csv", "reducers": 0, "lines_per_map": 1})
    job.wait()
    assert job.read() == b"a\na\n"


def test_reading_a_replaced_csv_output_fails(cluster, tmp_path):
    jobs = []
    for name in ("first", "x"):
        cluster.fs.write_bytes("in", f"0, dict({name}=1)".encode())
        file = write_job(tmp_path, EVALUATE, output_format="csv")
        jobs.append(cluster.submit(file, "in", "out", overwrite=True))
        jobs[-1].wait()
    with pytest.raises(InvalidArgumentError, match="was replaced"):
        jobs[0].read()


def test_empty_csv_part_contains_header(tmp_path):
    _, parts = run_inline(
        write_job(tmp_path, EVALUATE, "1, {'a': 2}", output_format="csv", reducers=2)
    )
    assert list(parts.values()) == [b"key,a\n", b"key,a\n1,2\n"]


def test_command_mapper_requires_same_column_layout_and_receives_encoded_fields(tmp_path):
    options = {"mapper": {"command": "cat"}, "reducers": 0}
    data = to_parquet(pa.table({"a": [1], "b": [None], "c": [b"\xff"], "d": [["x"]]}))
    assert (
        run_and_get_output(tmp_path, "", data, format="parquet", **options) == '1\t\t/w==\t["x"]\n'
    )
    files = {"a.txt": "id,v\n1,a", "b.txt": "v,id\nb,2"}
    assert "b.txt has the columns ['v', 'id']" in run_and_get_error(
        tmp_path, "", files, format="csv", **options
    )


def test_int96_timestamp_outside_nanosecond_range_is_preserved(tmp_path):
    table = pa.table({"t": pa.array([datetime(9999, 12, 31)], pa.timestamp("us"))})
    data = to_parquet(table, use_deprecated_int96_timestamps=True, store_schema=False)
    code = "def mapper(row): yield row['t'].year, None"
    assert run_and_get_output(tmp_path, code, data, format="parquet") == "9999\n"


def test_nanosecond_timestamps_need_no_pandas(tmp_path):
    data = to_parquet(pa.table({"t": pa.array([1_000_000_123, 0], pa.timestamp("ns"))}))
    code = "def mapper(row): yield row['t'].second, row['t']"
    job = write_job(tmp_path, code, data, format="parquet")
    (tmp_path / "hidden").mkdir()
    (tmp_path / "hidden" / "pandas.py").write_text("raise ImportError")
    environment = {"PYTHONPATH": str(tmp_path / "hidden")}
    output = run_minimr("run", job, "--engine", "inline", env=environment).stdout
    assert output == b"0\t1970-01-01 00:00:00\n1\t1970-01-01 00:00:01.000000123\n"


@pytest.mark.parametrize("code", ["", "def mapper(row): yield None, row"])
def test_parquet_to_json_lines_encodes_decimals_bytes_and_maps(tmp_path, code):
    table = pa.table(
        {
            "price": pa.array([Decimal("12345678901234567890.10")]),
            "data": [b"\xff\x00"],
            "ratio": [float("nan")],
            "tags": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())),
        }
    )
    line = run_and_get_output(
        tmp_path, code, to_parquet(table), format="parquet", output_format="jsonl"
    )
    assert line == (
        '{"price": 12345678901234567890.10, "data": "/wA=", "ratio": NaN, "tags": {"a": 1}}\n'
    )
    assert json.loads(line)["tags"] == {"a": 1}


def test_partition_directories_add_columns(tmp_path):
    data = to_parquet(pa.table({"n": [1]}))
    files = {"year=2023/country=NO/a": data, "year=__HIVE_DEFAULT_PARTITION__/country=7/b": data}
    code = "def mapper(row): yield repr(list(row.values())), None"
    assert (
        run_and_get_output(tmp_path, code, files, format="parquet")
        == "[1, 2023, 'NO']\n[1, None, '7']\n"
    )
    assert (
        run_and_get_output(tmp_path / "csv", code, {"y=1/a": "n\n2"}, format="csv")
        == "['2', '1']\n"
    )
    assert (
        run_and_get_output(tmp_path / "json", code, {"y=1/a": '{"n": 2}'}, format="jsonl")
        == "[2, 1]\n"
    )


@pytest.mark.parametrize("reducer", ["sum", "mean", "max"])
def test_built_in_reducer_error_identifies_none_value(tmp_path, reducer):
    error = run_and_get_error(tmp_path, EVALUATE, "'a', 1\n'a', None", reducer=reducer)
    assert "one of them is None" in error and "int()" not in error
