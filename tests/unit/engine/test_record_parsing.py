"""Parsing of text into records and fields: delimiters, escapes, offsets and invalid bytes."""

import os

import pytest
from helpers import run_and_get_error, run_and_get_output, run_inline, write_job

from minimr.errors import InvalidArgumentError
from minimr.util.yaml_files import parse_value

VALUES = "def mapper(row): yield repr(list(row.values())), None"
RECORDS = "def mapper(offset, line): yield offset, repr(line)"


def parse_rows(directory, text, **options):
    output = run_and_get_output(
        directory, VALUES, text, **{"format": "csv", "reducers": 0} | options
    )
    return list(map(eval, output.splitlines()))


@pytest.mark.parametrize(("format", "delimiter"), [("tsv", "\t"), ("csv", ",")])
def test_unbalanced_quotes_that_would_merge_rows_are_rejected(tmp_path, format, delimiter):
    text = 'id|t\n1|"Open\n2|mid\n3|A 12"\n'.replace("|", delimiter)
    error = run_and_get_error(tmp_path, VALUES, text, format=format)
    assert "line 2" in error and "`quote: ''`" in error
    assert len(parse_rows(tmp_path, text, format=format, quote="")) == 3
    assert len(parse_rows(tmp_path, text, format=format, quote='"')) == 1
    text = 'id|t\n1|"two\nlines"\n'.replace("|", delimiter)
    assert parse_rows(tmp_path, text, format=format) == [["1", "two\nlines"]]


def test_multi_character_delimiter_splits_fields(tmp_path):
    text = 'id::title\n1::Alien: Part 2\n2::"a::b"\n3:::c\n'
    expected = [["1", "Alien: Part 2"], ["2", "a::b"], ["3", ":c"]]
    assert parse_rows(tmp_path, text, delimiter="::") == expected
    assert "`delimiter: '::'`" in run_and_get_error(tmp_path, VALUES, text, format="csv")
    assert (
        run_and_get_output(tmp_path, "", "a::b::c", format="keyvalue", delimiter="::")
        == "a\tb::c\n"
    )


def test_spark_backslash_escapes_are_parsed(tmp_path):
    text = 'k,t\n1,"say \\"hi\\""\nC:\\dir,"a\\\\,b\\\\"\n3,"x\\"\n\\",y"\n4,""\n'
    expected = [["1", 'say "hi"'], ["C:\\dir", "a\\,b\\"], ["3", 'x"\n",y'], ["4", ""]]
    assert parse_rows(tmp_path, text, escape="\\") == expected
    assert "`escape: \\`" in run_and_get_error(tmp_path, VALUES, text, format="csv")


def test_json_lines_accepts_non_finite_numbers(tmp_path):
    text = '{"a":NaN,"b":-Infinity}\n'
    options = {"format": "jsonl", "reducers": 0}
    assert run_and_get_output(tmp_path, VALUES, text, **options) == "[nan, -inf]\n"
    assert (
        run_and_get_output(tmp_path, "", text, mapper={"command": "cat"}, **options).split()
        == text.split()
    )


def test_invalid_byte_error_suggests_encoding_errors_option(tmp_path):
    data = "café\n".encode() + b"bad \xff byte\n"
    error = run_and_get_error(tmp_path, "", data)
    assert "line 2" in error and "`encoding_errors: replace`" in error and "cp1252" not in error
    assert (
        run_and_get_output(tmp_path, "", data, encoding_errors="replace")
        == "bad \ufffd byte\ncafé\n"
    )
    data = "a\n".encode("utf-16") + b"\x00\xd8\n\x00"
    assert (
        run_and_get_output(tmp_path, "", data, encoding="utf-16", encoding_errors="replace")
        == "a\n\ufffd\n"
    )


@pytest.mark.slow
def test_format_file_reads_a_line_longer_than_the_line_limit(tmp_path):
    code = "def mapper(name, text): yield name, len(text)"
    assert (
        run_and_get_output(tmp_path, code, b"x" * (65 << 20), format="file")
        == f"a.txt\t{65 << 20}\n"
    )


def test_offsets_count_stored_bytes_at_any_split(tmp_path):
    data = "\ufeffé\r\n\nb\rc".encode()
    for size in range(1, len(data) + 1):
        output = run_and_get_output(tmp_path, RECORDS, data, format="offsets", split_size=size)
        assert output == "0\t'é'\n7\t''\n8\t'b'\n10\t'c'\n", size
    assert (
        run_and_get_output(tmp_path, RECORDS, data, format="offsets", skip_lines=3) == "10\t'c'\n"
    )


def test_record_delimiter_replaces_line_breaks(tmp_path):
    options = {"format": "offsets", "record_delimiter": "\n\n", "split_size": 2}
    output = run_and_get_output(tmp_path, RECORDS, "\ufeffa\nb\n\n\nc\r\n\nd", **options)
    assert output == "0\t'a\\nb'\n8\t'\\nc\\r'\n13\t'd'\n"
    code = "def mapper(record): yield record, 1"
    output = run_and_get_output(
        tmp_path, code, "xy;;" * 300_000, record_delimiter=";;", reducer="sum"
    )
    assert output == "xy\t300000\n"
    assert "record 2 is not" in run_and_get_error(tmp_path, "", b"a\nb;\xff", record_delimiter=";")


@pytest.mark.parametrize(
    ("line_count", "expected"),
    [(1, [b"\n", b"a\n", b"b\n", b"c\n", b"d\n"]), (2, [b"\na\n", b"b\nc\n", b"d\n"])],
)
def test_lines_per_map_sets_line_count_of_each_split(tmp_path, line_count, expected):
    inputs = {"a": "\na\r\nb\rc\nd\n", "empty": ""}
    _, parts = run_inline(write_job(tmp_path, "", inputs, lines_per_map=line_count, reducers=0))
    assert list(parts.values()) == expected
    with pytest.raises(InvalidArgumentError, match="compressed"):
        run_and_get_output(tmp_path, "", {"b.gz": ""}, lines_per_map=line_count)


@pytest.mark.parametrize("format", ["text", "csv", "file"])
def test_input_truncated_during_job_fails_job(tmp_path, format):
    second_path = os.fspath(tmp_path / "input" / "b")
    code = f"import os\ndef mapper(*record): os.truncate({second_path!r}, 4)"
    error = run_and_get_error(tmp_path, code, {"a": "k\nv\n", "b": "k\nv\nw\n"}, format=format)
    assert "b was truncated" in error


def test_bytes_appended_during_the_job_are_not_read(tmp_path):
    second_path = os.fspath(tmp_path / "input" / "b")
    code = f"""
    def mapper(name, text):
        with open({second_path!r}, "a") as file:
            file.write("more")
        yield name, text
    """
    assert run_and_get_output(tmp_path, code, {"a": "1", "b": "2"}, format="file") == "a\t1\nb\t2\n"


@pytest.mark.parametrize("text", [r"\n\n", r'"\n\n"', r"'\n\n'"])
def test_record_delimiter_escapes_are_parsed_from_command_line(tmp_path, text):
    delimiter = parse_value("record_delimiter", text)
    code = "def mapper(record): yield repr(record), None"
    assert (
        run_and_get_output(tmp_path, code, "a\nb\n\nc", record_delimiter=delimiter)
        == "'a\\nb'\n'c'\n"
    )
    assert parse_value("quote", "''") == ""
