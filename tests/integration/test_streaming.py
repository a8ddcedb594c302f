"""Hadoop Streaming's command line, scripts and key fields."""

import gzip
import json
import sys

import pytest
from helpers import CONFORMANCE, EXAMPLES, run_and_get_error, run_and_get_output, write_job
from streaming_helpers import run_streaming, translate

from minimr.engine.streaming.aggregate import format_java_double
from minimr.errors import InvalidArgumentError

HADOOP = list(map(json.loads, (CONFORMANCE / "keys.jsonl").read_text("utf-8").splitlines()))
LIBRARY = "org.apache.hadoop.mapred.lib"


@pytest.mark.parametrize(
    "case", [c for c in HADOOP if "options" in c], ids=lambda c: c["case"] + c["options"]
)
def test_key_fields_as_in_hadoop(tmp_path, case):
    line = "-mapper job.py -D stream.num.map.output.key.fields=3 "
    line += f"-D mapred.text.key.partitioner.options='{case['options']}' "
    if "sorted" in case:
        line += f"-D mapred.output.key.comparator.class={LIBRARY}.KeyFieldBasedComparator "
        line += f"-D mapreduce.partition.keycomparator.options='{case['options']}'"
        parts = run_streaming(tmp_path, line, "\n".join(sorted(case["sorted"])))
        assert parts == {"part-00000": "".join(f"{key}\t\n" for key in case["sorted"]).encode()}
    else:
        line += f"-partitioner {LIBRARY}.KeyFieldBasedPartitioner -numReduceTasks 7"
        parts = run_streaming(tmp_path, line, "\n".join(case["partition_of_7"])).values()
        variables = {
            key[:-1]: n for n, part in enumerate(parts) for key in part.decode().splitlines()
        }
        assert variables == case["partition_of_7"]


@pytest.mark.parametrize(
    ("line", "text", "expected"),
    [
        ("-mapper job.py -reducer job.py", "b\t1\t2\r\nabc\n\n", "\t\nabc\t\nb\t1\t2\n"),
        ("-mapper job.py -reducer NONE", "b\na", "b\t\na\t\n"),
        ("-mapper job.py -combiner job.py -reducer job.py", "b\t2\na\nb\t1", "a\t\nb\t2\nb\t1\n"),
        (
            "-D stream.map.output.field.separator=. "
            "-D stream.num.map.output.key.fields=2 -mapper job.py",
            "a.b.c.d\na.b\nz",
            "a.b\tc.d\na.b\t\nz\t\n",
        ),
        ("-mapper job.py -jobconf mapred.textoutputformat.separator=,", "a\tb", "a,b\n"),
        (
            "-inputformat KeyValueTextInputFormat -D key.value.separator.in.input.line=:",
            "b:1\na",
            "a\t\nb\t1\n",
        ),
        (
            "-mapper job.py -reducer aggregate",
            "LongValueSum:a\t2\nLongValueSum:a\t3\ndoublevaluesum:b\t1e7\n"
            "UniqValueCount:c\tx\nUniqValueCount:c\tx\n"
            "ValueHistogram:d\tx\t3\nValueHistogram:d\ty\nStringValueMax:e\tz\nLongValueMin:f\t-1",
            "f\t-1\na\t5\ne\tz\nc\t1\nd\t2\t1\t3\t3\t2.0\t1.0\nb\t1.0E7\n",
        ),
    ],
)
def test_lines_and_keys(tmp_path, line, text, expected):
    assert run_streaming(tmp_path, line, text) == {"part-00000": expected.encode()}


def test_java_doubles():
    numbers = 0.0, 0.001, 0.00025, 9999999.5, -12345678.0
    assert list(map(format_java_double, numbers)) == [
        "0.0",
        "0.001",
        "2.5E-4",
        "9999999.5",
        "-1.2345678E7",
    ]


def test_lazy_and_compressed_output(tmp_path):
    codec = "-D mapred.output.compress=true -D mapred.output.compression.codec=x.GzipCodec"
    parts = run_streaming(tmp_path, f"-mapper job.py -lazyOutput -numReduceTasks 7 {codec}", "a")
    assert {name: gzip.decompress(data) for name, data in parts.items()} == {
        "part-00002.gz": b"a\t\n"
    }


@pytest.mark.parametrize(
    "option",
    [
        "-inputformat SequenceFileInputFormat",
        "-io typedbytes",
        "-inputreader X",
        "-partitioner my.Own",
        "-outputformat SequenceFileOutputFormat",
        "-D mapreduce.input.linerecordreader.line.maxlength=9",
        "-D mapreduce.job.output.key.comparator.class=my.Own",
        "-reducer org.apache.hadoop.X.LongSumReducer",
    ],
)
def test_an_option_that_would_change_the_result_is_refused_by_name(option):
    with pytest.raises(
        InvalidArgumentError, match=option.split()[option.startswith("-D")].partition("=")[0]
    ):
        translate(f"-mapper cat {option}")


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("my mapper.py", b"#!/usr/bin/python\r\nprint('ok')\r\n"),
        ("m.py", b"\xef\xbb\xbfprint('ok')"),
        ("m", b"#!/usr/bin/env python3\r\nprint('ok')\r\n"),
        pytest.param(
            "m.sh",
            b"#!/bin/sh\r\necho ok\r\n",
            marks=pytest.mark.skipif(sys.platform == "win32", reason="needs sh"),
        ),
    ],
)
def test_script_runs_with_any_line_ending_or_shebang(tmp_path, name, source):
    (tmp_path / "sub dir").mkdir()
    (tmp_path / "sub dir" / name).write_bytes(source)
    assert (
        run_and_get_output(tmp_path, "", "a", mapper={"command": f"'sub dir/{name}'"}) == "ok\t\n"
    )


def test_a_failing_script_is_reported_not_the_broken_pipe(tmp_path):
    code, large = "import sys\nsys.stderr.write('boom')\nsys.exit(3)", "x\n" * 2_500_000
    error = run_and_get_error(tmp_path, code, large, mapper={"command": "python job.py"})
    assert "exited with status 3" in error and error.endswith("boom")
    assert "no program `absent`" in run_and_get_error(
        tmp_path, "", "a", mapper={"command": "absent"}
    )
    head = run_and_get_output(
        tmp_path, "print(input())", large, mapper={"command": "job.py"}, split_size="9MB"
    )
    assert head == "x\t\n"


def test_large_stderr_output_does_not_block_and_is_truncated(cluster, tmp_path):
    code = "import sys\nfor n in range(50_000): sys.stderr.write(f'{n:1000}\\n')"
    cluster.fs.write_bytes("in", b"a")
    job = cluster.submit(write_job(tmp_path, code, mapper={"command": "job.py"}), "in")
    job.wait()
    log = job.attempts(logs=True)[0].log
    assert len(log) < 300_000 and log.endswith(" 49999\n")


def test_lab_sheet_command_line(cluster, command, tmp_path, monkeypatch):
    directory = EXAMPLES / "streaming_wordcount"
    cluster.fs.write_bytes("in/a.txt", b"b a b\n")
    arguments = [
        "hadoop",
        "jar",
        "share/hadoop-streaming-3.3.6.jar",
        "-input",
        "in",
        "-output",
        "out",
    ]
    arguments += ["-file", directory / "mapper.py", directory / "reducer.py"]
    command(*arguments, "-mapper", "mapper.py", "-reducer", "python3 reducer.py")
    assert cluster.fs.read_bytes("out/part-00000") == b"a\t1\nb\t2\n"
    second_run = command(*arguments, "-mapper", "mapper.py", expect=5).err
    assert "already exists" in second_run and second_run.endswith("Streaming Command Failed!\n")
    assert "Required argument: -output" in command("streaming", "-input", "in", expect=1).err


def test_environment_counters_and_a_property_split_by_powershell(cluster, command, tmp_path):
    (tmp_path / "m.py").write_text(
        "import os, sys\n"
        "names = 'map_input_file mapreduce_task_ismap my_own mapred_reduce_tasks X'\n"
        "names += ' PYTHONUNBUFFERED'\n"
        "print(*(os.environ.get(name) for name in names.split()))\n"
        "sys.stderr.write('reporter:counter:Mine,Seen,2\\nreporter:status:fine\\n')\n"
    )
    cluster.fs.write_bytes("in", b"a\n")
    line = (
        "mapred streaming -Dmapreduce .job.reduces=0 -input in -output out -mapper m.py -D my.own=1"
    )
    result = command(*line.split(), "-cmdenv", "X=a b")
    assert "\tMine\n\t\tSeen=2" in result.err
    assert (
        cluster.fs.read_bytes("out/part-00000").decode()
        == f"{cluster.fs.to_uri('in')} true 1 0 a b None\t\n"
    )
