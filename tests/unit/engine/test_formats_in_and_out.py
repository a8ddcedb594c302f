"""Parsing of CSV, TSV and other input formats, and encoding of each output format."""

import bz2
import gzip
import io
import json
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import run_and_get_error, run_and_get_output, run_inline, write_job

ROWS = "def mapper(row): yield row, None"
EXPECTED_ROWS = "{'k': '007', 't': 'p\\nq'}\n{'k': '2', 't': 'NA'}\n"


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ('k,t\n007,"p\nq"\n2,NA\n', {}),
        ('\ufeff"k","t"\r\n007,"p\r\nq"\r\n2,NA', {}),
        ('\n\nk,t\n\n007,"p\nq"\n,\n  \n2,NA\n,\n', {}),
        ('k,t,,\n007,"p\nq",,\n2,NA,,\n', {}),
        ('k,t,\n007,"p\nq"\n2,NA,\n', {}),
        ('k, t\n007, "p\nq"\n2, NA\n', {}),
        ('k,t\n007,"p\nq"\nk,t\n2,NA\n', {}),
        ('\ufeffk ,t\n007,"p\nq"\n\ufeff"k",t \n2,NA\n', {}),
        ({"a": 'k,t\n007,"p\nq"\n', "b": "k,t\n2,NA\n", "c": "", "d": "k,t\n"}, {}),
        ('k;t\n007;"p\nq"\n2;NA\n', {"delimiter": ";"}),
        ('k\tt\n007\t"p\nq"\n2\tNA\n', {"format": "tsv"}),
        ('Report "1\n\nk,t\n007,"p\nq"\n2,NA\n', {"skip_lines": 1}),
        ("007,'p\nq'\n2,NA\n", {"columns": ["k", "t"], "quote": "'"}),
        ('k,t\n007,"p\nq"\n2,NA\n'.encode("utf-16"), {"encoding": "utf-16"}),
        ('{"k": "007", "t": "p\\nq"}\r\n\n{"k": "2", "t": "NA"}', {"format": "jsonl"}),
    ],
    ids=ascii,
)
def test_table_dialects_parse_to_same_rows(tmp_path, text, options):
    options = {"format": "csv", "reducers": 0, "split_size": 3} | options
    assert run_and_get_output(tmp_path, ROWS, text, **options) == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("k;t\n1;p\n", {}, "delimiter: ';'"),
        ("k;t,u\n1;2,5;3,5\n", {}, "delimiter: ';'"),
        ("k,t\n1,p\n", {"format": "tsv"}, "delimiter: ','"),
        ("sep=;\nk;t\n", {}, "skip_lines: 1"),
        ("Report\nk,t\n1,p\n", {}, "skip_lines"),
        ("Report,\nk,t\n1,p\n", {}, "skip_lines: 1"),
        ("\nReport,,2024\nk,t,u\n", {}, "skip_lines: 2"),
        (",,v\nUK,2020,5\n", {}, "no name"),
        (",a,,b\n1,2,3,4\n", {}, "no name"),
        ("1,2\n3,4\n", {}, "`columns`"),
        ("k,k\n1,2\n", {}, "twice"),
        ('k,t\n1,"p\nq"\n2\n', {}, "a.txt, line 4 has 1 fields"),
        ('k,t\n1,p\n2,"q\n3,r\n', {}, "a.txt, line 3: a quote is never closed"),
        ('k,t\n1,"p\nq"\n', {"multiline": False}, "line 2: a quote stays open"),
        ("k,t\n1,p\n".encode("utf-16-le"), {}, "encoding:"),
        ('{"a": 1}\n\n[1]\n', {"format": "jsonl"}, "a.txt, line 3 is not one whole JSON object"),
        ("k,t\n", {"format": "parquet"}, "a.txt cannot be read as Parquet"),
    ],
    ids=ascii,
)
def test_ambiguous_input_error_names_option_to_set(tmp_path, text, options, expected):
    assert expected in run_and_get_error(
        tmp_path, ROWS, text, **{"format": "csv", "reducers": 0} | options
    )


def test_header_and_skip_lines_are_independent_of_split_size(tmp_path):
    text = "title\r\n\r\nk,t\r\n1,a\r\n2,b"
    for size in range(1, len(text)):
        options = {"reducers": 0, "split_size": size, "skip_lines": 2}
        assert run_and_get_output(tmp_path, "", text, **options) == "k,t\n1,a\n2,b\n"
        table = run_and_get_output(
            tmp_path, "", text, format="csv", multiline=False, output_format="jsonl", **options
        )
        assert table == '{"k": "1", "t": "a"}\n{"k": "2", "t": "b"}\n'


def test_mapper_error_includes_line_number_of_row(tmp_path):
    code = "def mapper(row): yield 1 // int(row['k']), 1"
    assert "a.txt, line 5: {'k': '0'" in run_and_get_error(
        tmp_path, code, 'k,t\n1,"p\nq"\n\n0,r', format="csv"
    )


def test_keyvalue_file_and_range_inputs_produce_expected_records(tmp_path):
    pair_mapper = "def mapper(a, b): yield repr(a), repr(b)"
    assert (
        run_and_get_output(tmp_path, pair_mapper, "a\tb\tc\nd", format="keyvalue")
        == "'a'\t'b\\tc'\n'd'\t''\n"
    )
    assert (
        run_and_get_output(tmp_path, pair_mapper, "x\r\ny", format="file", split_size=1)
        == "'a.txt'\t'x\\ny'\n"
    )
    square_mapper = "def mapper(i): yield 'sum', i * i"
    assert (
        run_and_get_output(tmp_path, square_mapper, input={"range": 100}, reducer="sum")
        == "sum\t328350\n"
    )
    assert run_and_get_output(tmp_path, square_mapper, input={"range": 0}) == ""


def test_parquet_is_split_by_row_groups(tmp_path):
    pq.write_table(pa.table({"n": range(100), "t": [None] * 100}), file := io.BytesIO(), 7)
    code = "def mapper(row): yield row['n'], row['t']"
    text = run_and_get_output(
        tmp_path, code, file.getvalue(), format="parquet", reducers=0, split_size=150
    )
    assert text.split() == list(map(str, range(100)))


def run_and_get_parts(directory, pairs, **options):
    job = write_job(directory, "def mapper(line): yield eval(line)", "\n".join(pairs), **options)
    status, parts = run_inline(job, memory=1024)
    assert status.error is None
    return parts


def test_csv_jsonl_and_parquet_outputs_encode_pairs_as_rows(tmp_path):
    pairs = ["('a', 1), 'x,\\r\"'", "('b', 2), None"]
    assert run_and_get_parts(tmp_path, pairs, output_format="csv") == {
        "part-r-00000": b'a,1,"x,\r"""\nb,2\n'
    }
    (jsonl,) = run_and_get_parts(tmp_path, pairs, output_format="jsonl").values()
    assert json.loads(jsonl.splitlines()[1]) == {"key": ["b", 2], "value": None}
    dicts = [f"{n}, dict(a={n}, b=None)" for n in range(20)] + ["20, dict(b='é', a=0.5)"]
    (table,) = run_and_get_parts(tmp_path, dicts, output_format="csv", separator=";").values()
    assert table.decode().split()[::21] == ["key;a;b", "20;0.5;é"]
    (parquet,) = run_and_get_parts(tmp_path, dicts, output_format="parquet").values()
    rows = pq.read_table(io.BytesIO(parquet)).to_pylist()
    assert rows[::20] == [{"key": 0, "a": 0, "b": None}, {"key": 20, "a": 0.5, "b": "é"}]


@pytest.mark.parametrize(
    ("output_format", "pairs"),
    [
        ("parquet", "1, 'a'\n2, 2"),
        ("parquet", "1, [1.5, True]"),
        ("parquet", "1, {'x': {'y': ['a', b'b']}}"),
        ("parquet", "1, date(2020, 1, 1)\n2, datetime(2020, 1, 1, 12)"),
        ("parquet", "1, datetime(2020, 1, 1)\n2, 5"),
        ("parquet", "1, 'a'\n2, b'a'"),
        ("jsonl", "1, 1j"),
        ("csv", "1, {'a': 1}\n2, {'b': 1}"),
        ("csv", "'a', None\n'b', {'x': 1}"),
        ("csv", "None, 1\n'b', 1"),
    ],
)
def test_value_unsupported_by_output_format_is_rejected(tmp_path, output_format, pairs):
    code = "from datetime import *\ndef mapper(line): yield eval(line)"
    for memory in (1024, 1 << 29):  # One batch per row, then a single batch.
        status, _ = run_inline(
            write_job(tmp_path, code, pairs, output_format=output_format), memory
        )
        assert "json" in status.error.lower()


def test_single_column_value_equal_to_header_is_not_skipped(tmp_path):
    code = "def mapper(row): yield row['word'], 1"
    assert run_and_get_output(tmp_path, code, "word\na\nword\n", format="csv") == "a\t1\nword\t1\n"


@pytest.mark.parametrize("output_format", ["text", "csv"])
@pytest.mark.parametrize("value", ["values", "(1, map(str, values))", "(v for v in values)"])
def test_iterator_value_is_rejected(tmp_path, output_format, value):
    code = f"def reducer(key, values): yield key, {value}"
    assert "`list(values)`" in run_and_get_error(
        tmp_path, code, "a\nb\n", output_format=output_format
    )


def test_command_mapper_receives_one_line_per_row(tmp_path):
    options = {"mapper": {"command": "cat"}, "reducers": 0}
    rows = '{"a":1,"b":2}\n{"b":7}\n'
    assert run_and_get_output(tmp_path, "", rows, format="jsonl", **options).split() == rows.split()
    assert run_and_get_output(tmp_path, "", "k,t\n1,p\n", format="csv", **options) == "1\tp\n"
    assert "line 3 has a line break" in run_and_get_error(
        tmp_path, "", 'k,t\n1,p\n2,"p\nq"\n', format="csv", **options
    )


def test_tar_whose_last_member_is_zip_is_extracted_as_tar(tmp_path):
    with zipfile.ZipFile(tmp_path / "lib.zip", "w") as inner:
        inner.writestr("inner.txt", "x")
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.add(tmp_path / "lib.zip", "lib.zip")
    code = "import os\ndef mapper(name): yield name, os.listdir(name)"
    assert run_and_get_output(tmp_path, code, "a.tar\nlib.zip", archives=["a.tar", "lib.zip"]) == (
        "a.tar\t['lib.zip']\nlib.zip\t['inner.txt']\n"
    )


@pytest.mark.parametrize(
    ("codec", "extension", "decompress"),
    [
        (True, "gz", gzip.decompress),
        ("bz2", "bz2", bz2.decompress),
        (
            "zstd",
            "zst",
            lambda data: pa.CompressedInputStream(pa.BufferReader(data), "zstd").read(),
        ),
    ],
)
def test_compressed_output_round_trips(tmp_path, codec, extension, decompress):
    parts = run_and_get_parts(tmp_path, ["0, 'a'"] * 30, compress=codec, reducers=2)
    assert {name: decompress(data) for name, data in parts.items()} == {
        f"part-r-00000.{extension}": b"0\ta\n" * 30,
        f"part-r-00001.{extension}": b"",
    }
