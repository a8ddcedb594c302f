"""`max_bad_records`: which records are skipped, and how they are counted and listed."""

import csv
import gzip
import io
import json
import random
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import read_parts, run_and_get_error, write_job

from minimr.client.jobfile.loader import load_job
from minimr.client.runners.checker import JobChecker
from minimr.client.runners.inline import InlineRunner
from minimr.client.runners.local_io import LocalJobIO

PARSE = "def mapper(line): yield int(line), None"


def create_runner(directory, *arguments, **keys):
    job = load_job(write_job(directory, *arguments, **keys), {})
    return InlineRunner(job, LocalJobIO(job, False, False, False).inputs, 512 << 20)


class Result:
    def __init__(self, directory, *arguments, **keys):
        with create_runner(directory, *arguments, **{"max_bad_records": 100} | keys) as runner:
            self.status = runner.run_job()
            assert self.status.error is None, self.status.error
            self.files = read_parts((name, open()) for name, open in runner.list_files().items())
            self.lines = b"".join(read_parts(runner.parts()).values()).decode().splitlines()
        self.report = self.files.get("_bad_records", b"")
        self.rows = list(csv.DictReader(io.StringIO(self.report.decode())))
        self.line_numbers = [int(row["line"]) for row in self.rows if row["line"]]
        self.count = self.status.counters["Map-Reduce Framework"]["Map skipped records"]


def test_skipped_record_contributes_no_pair_count_or_named_output(tmp_path):
    code = """
    def mapper(line, ctx):
        ctx.count("lines")
        ctx.count(line)
        ctx.write("seen", line)
        shared = []
        for index in range(300):
            shared[:] = [index]
            yield line, shared
        int(line)
    """
    result = Result(tmp_path, code, "1\n=x\n3\n", reducers=0)
    assert result.lines == [f"{line}\t[{index}]" for line in "13" for index in range(300)]
    assert result.status.counters["User"] == {"lines": 2, "1": 1, "3": 1}
    assert result.files["seen/part-m-00000"] == b"1\n3\n"
    [row] = result.rows
    cause = "ValueError: invalid literal for int() with base 10: '=x'"
    assert (row["line"], row["cause"], row["record"]) == ("2", cause, "'=x'")
    [notice] = result.status.notices
    assert "1 bad record" in notice and f"a.txt, line 2: {cause}" in notice


def test_clean_input_has_no_report_or_notice(tmp_path):
    result = Result(tmp_path, PARSE, "1\n2\n3\n4\n", split_size=3)
    assert (result.count, result.status.notices, list(result.files)) == (0, [], ["part-r-00000"])


@pytest.mark.parametrize("split_size", [4, 1000])
def test_one_record_above_the_limit_fails_with_causes_and_traceback(tmp_path, split_size):
    data = b"1\n2\n3\n\xff\n5\n6\n7\nx\n9\n10\ny\n"
    assert Result(tmp_path, PARSE, data, max_bad_records=3, split_size=split_size).count == 3
    error = run_and_get_error(tmp_path, PARSE, data, max_bad_records=2, split_size=split_size)
    for expected in ("`max_bad_records: 2`", "line 4: Not utf-8", "line 11: ValueError", "job.py"):
        assert expected in error


def test_limit_error_names_the_option_that_may_be_wrong(tmp_path):
    data = "Title\na,b\n1,2\n"
    assert "`skip_lines`" in run_and_get_error(tmp_path, "", data, format="csv", max_bad_records=1)


def test_map_that_alone_exceeds_the_limit_reports_absolute_lines(tmp_path):
    data = "1\n" * 21 + "x\ny\n" + "1\n" * 20
    error = run_and_get_error(tmp_path, PARSE, data, max_bad_records=1, split_size=20)
    assert "line 22: ValueError" in error and "line 23: ValueError" in error


@pytest.mark.parametrize(
    ("code", "data", "format"),
    [(PARSE, "x", "text"), ("", b"\xe9", "text"), ("", "{", "jsonl"), ("", "a,b\n1\n", "csv")],
)
def test_default_error_suggests_max_bad_records(tmp_path, code, data, format):
    assert "set `max_bad_records`" in run_and_get_error(tmp_path, code, data, format=format)


@pytest.mark.parametrize(
    ("code", "inputs", "format", "expected"),
    [
        ("def mapper(line): raise MemoryError", "x", "text", "does not skip"),
        ("def mapper(line): open('absent')", "x", "text", "does not skip"),
        ("def mapper(line): yield 1", "x", "text", "Expected a (key, value) pair"),
        ("", 'a,b\n1,"x\n2,y\n', "csv", "unbalanced quote"),
        ("", 'a,b\n1,"x\n2,y",3\n', "csv", "unbalanced quote"),
        ("", b"a,\xff\n1,2\n", "csv", "does not skip a header"),
        ("", {"a.gz": gzip.compress(b"x\n" * 100)[:-9]}, "text", "cannot skip"),
    ],
)
def test_unskippable_error_fails_the_job(tmp_path, code, inputs, format, expected):
    assert expected in run_and_get_error(tmp_path, code, inputs, format=format, max_bad_records=9)


@pytest.mark.parametrize(
    ("code", "keys"),
    [
        ("", {}),
        ("def batch_mapper(lines): return lines, None", {}),
        ("import sys; print(sys.stdin.read(), end='')", {"mapper": {"command": "job.py"}}),
    ],
)
def test_every_mapper_type_skips_undecodable_lines(tmp_path, code, keys):
    result = Result(tmp_path, code, b"a\n\xff\nb\n\xc3", reducers=0, **keys)
    assert ([line.strip() for line in result.lines], result.line_numbers) == (["a", "b"], [2, 4])


def test_undecodable_line_skips_its_whole_csv_row(tmp_path):
    data = b'a,b\n1,"x\n\xff\ny"\n2,"say "hi" now"\n3,z\n'
    result = Result(tmp_path, "def mapper(row): yield row['a'], row['b']", data, format="csv")
    assert (result.lines, result.line_numbers) == (["3\tz"], [2, 5])


def test_whole_file_and_archive_member_are_skipped_once(tmp_path):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in {"z": b"x", "y": b"1\n\xff\n\xff\n", "x": b"7"}.items():
            archive.writestr(name, data)
    code = "def mapper(name, text): yield name, int(text)"
    result = Result(tmp_path, code, {"a.zip": buffer.getvalue()}, format="file")
    assert result.lines == ["a.zip/x\t7"]
    assert [(row["file"][-7:], row["line"]) for row in result.rows] == [
        ("a.zip/z", ""),
        ("a.zip/y", "2"),
    ]


def test_parquet_rows_are_numbered_across_row_groups(tmp_path):
    pq.write_table(pa.table({"n": [1, 0, 1, 1, 0]}), buffer := io.BytesIO(), row_group_size=2)
    code = "def mapper(row): yield 1 // row['n'], None"
    result = Result(tmp_path, code, buffer.getvalue(), format="parquet", split_size=100)
    assert result.line_numbers == [2, 5]


def test_report_of_range_and_later_step_does_not_depend_on_splits(tmp_path):
    code = """
    def first(i): yield i, 1 // (i % 7)
    def second(key, value): yield key, 1 // (key % 5)
    """
    steps = [
        {"mapper": "job.py:first", "reducers": 0},
        {"mapper": "job.py:second", "partitioner": "range", "reducers": 2},
    ]
    keys = {"input": {"range": 12}, "steps": steps}
    results = [Result(tmp_path, code, split_size=size, **keys) for size in (5, 100)]
    assert results[0].report == results[1].report
    assert [(row["file"], row["record"]) for row in results[0].rows] == [
        ("range", "0"),
        ("range", "7"),
        ("input of step 2", "(5, 0)"),
        ("input of step 2", "(10, 0)"),
    ]
    assert results[0].count == 4
    assert "skipped 2." in run_and_get_error(tmp_path, code, max_bad_records=3, **keys)


def test_reread_counts_each_record_once(tmp_path):
    code = "def mapper(line, ctx): yield 1 // (int(line) - ctx.round), None"
    keys = {"repeat": {"times": 3, "reread": True}, "split_size": 4}
    data = "9\n3\nx\n9\n9\n2\n"
    result = Result(tmp_path, code, data, max_bad_records=3, **keys)
    assert (result.count, result.line_numbers) == (3, [2, 3, 6])
    assert "`max_bad_records: 2`" in run_and_get_error(
        tmp_path, code, data, max_bad_records=2, **keys
    )


def test_cause_is_one_bounded_line_without_addresses(tmp_path):
    code = r"def mapper(line): raise ValueError(f'{object()}\n\ud800' + 'x' * 9999)"
    [row] = Result(tmp_path, code, "a").rows
    assert row["cause"].startswith(r"ValueError: <object object>\n\ud800xx")
    assert len(row["cause"]) == 300


def test_check_skips_bad_records(tmp_path):
    with create_runner(tmp_path, PARSE, b"1\n\xff\nx\n2\n3\n", max_bad_records=2) as runner:
        assert JobChecker(runner, 100).run_checks(lambda title, records: None) == []


MODEL_MAPPERS = {
    "text": "def mapper(line): yield int(line), None",
    "offsets": "def mapper(offset, line): yield int(line), offset",
    "keyvalue": "def mapper(key, value): yield int(key), None",
    **dict.fromkeys(("csv", "tsv", "jsonl"), "def mapper(row): yield int(row['a']), None"),
}


def generate_line(format, kind, number):
    field = {"valid": str(number), "raises": "é", "undecodable": "é@", "malformed": "x"}[kind]
    line = {
        "csv": f"{field},b",
        "tsv": f"{field}\tb",
        "keyvalue": f"{field}\tb",
        "jsonl": json.dumps({"a": field}, ensure_ascii=False),
    }.get(format, field)
    return (field if kind == "malformed" else line).encode().replace(b"@", b"\xff")


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(n, marks=pytest.mark.slow) for n in range(6, 60))]
)
def test_random_corrupt_input_matches_the_model(tmp_path, seed):
    rng = random.Random(seed)
    format = list(MODEL_MAPPERS)[seed % len(MODEL_MAPPERS)]
    keys = {"format": format, "reducers": 0, "skip_lines": rng.choice([0, 0, 3])}
    terminator = rng.choice([b"\n", b"\r\n", b"\r"])
    header = {"csv": [b"a,b"], "tsv": [b"a\tb"]}.get(format, [])
    if header:
        keys["multiline"] = rng.random() < 0.3
    elif format != "jsonl" and rng.random() < 0.2:
        keys["record_delimiter"], terminator = "||", b"||"
    elif format != "jsonl" and rng.random() < 0.2:
        keys["lines_per_map"] = 7
    inputs, expected_lines, expected_locations = {}, [], []
    for name in ("a", rng.choice(["b", "b" if "lines_per_map" in keys else "b.gz"])):
        lines = [b"title"] * keys["skip_lines"] + header
        for kind in rng.choices(
            ["valid", "raises", "undecodable", "malformed"], [6, 1, 1, 1], k=25
        ):
            offset = sum(len(line + terminator) for line in lines)
            lines.append(generate_line(format, kind, len(lines)))
            if kind == "valid":
                suffix = f"\t{offset}" if format == "offsets" else ""
                expected_lines.append(f"{len(lines) - 1}{suffix}")
            else:
                expected_locations.append((name, len(lines)))
        data = terminator.join(lines) + rng.choice([b"", terminator])
        inputs[name] = gzip.compress(data) if name.endswith(".gz") else data

    code, limit, reports = MODEL_MAPPERS[format], len(expected_locations), set()
    for split_size in (rng.randint(8, 60), 10_000):
        keys["split_size"] = split_size
        result = Result(tmp_path, code, inputs, max_bad_records=limit, **keys)
        assert result.lines == expected_lines
        locations = [(row["file"].rpartition("/")[2], int(row["line"])) for row in result.rows]
        assert (locations, result.count) == (expected_locations, limit)
        reports.add(result.report)
        error = run_and_get_error(tmp_path, code, inputs, max_bad_records=limit - 1, **keys)
        assert "max_bad_records" in error
    assert len(reports) == 1
