"""Streaming's interpreters, properties, warnings and remedies."""

import os
import sys

import pytest
from helpers import run_and_get_error, run_and_get_output, write_job
from streaming_helpers import parse_line, run_streaming, translate

from minimr.client.cli.hadoop.aliases import resolve_alias
from minimr.client.cli.hadoop.generic_options import extract_generic_options
from minimr.client.cli.hadoop.remedies import translate_remedies
from minimr.client.jobfile.loader import load_job
from minimr.errors import InvalidArgumentError
from minimr.util.units import MIB

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs sh and coreutils")
COMPARATOR = "-D mapreduce.job.output.key.comparator.class=x.KeyFieldBasedComparator"
TWO_FIELDS = "-D stream.num.map.output.key.fields=2"


@posix_only
@pytest.mark.parametrize(
    ("command", "shebang", "expected"),
    [
        ("python2 job.py", "", "python2"),
        ("python3.11 job.py", "", "python3.11"),
        ("{bin}/python job.py", "", "python"),
        ("job.py", "#!/usr/bin/env python2", "python2"),
        ("job.py", "#!{bin}/python", "python"),
        ("python job.py", "#!/usr/bin/env python2", "worker"),
        ("python3 job.py", "", "worker"),
        ("job.py", "#!/usr/bin/python", "worker"),
        ("job.py", "#!/usr/bin/env python3", "worker"),
    ],
)
def test_named_interpreter_is_used(tmp_path, monkeypatch, command, shebang, expected):
    (directory := tmp_path / "bin").mkdir()
    for name in ("python", "python2", "python3", "python3.11"):
        (directory / name).write_text(f"#!/bin/sh\necho {name}\n")
        (directory / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{directory}{os.pathsep}{os.environ['PATH']}")
    code = f"{shebang.format(bin=directory)}\nprint('worker')"
    mapper = {"command": command.format(bin=directory)}
    assert run_and_get_output(tmp_path, code, "x", mapper=mapper) == f"{expected}\t\n"


@pytest.mark.parametrize("program", ["python2.1", "/absent/bin/python"])
def test_missing_interpreter_is_reported(tmp_path, program):
    for command, code in ((f"{program} job.py", ""), ("job.py", f"#!{program}\n")):
        error = run_and_get_error(tmp_path, code, "x", mapper={"command": command})
        assert f"no program `{program}`" in error


@pytest.mark.parametrize("code", ["print 'a'", "print '%s' % 1,", "x = 1 <> 2", "xrange(1)"])
def test_python2_script_gets_a_hint(tmp_path, code):
    assert "Python 2" in run_and_get_error(tmp_path, code, "x", mapper={"command": "job.py"})


@pytest.mark.parametrize(
    ("options", "text"),
    [
        (TWO_FIELDS, "a\tx\t1\na\ty\t1\n"),
        (TWO_FIELDS, "a\nb\t\n"),
        (f"{TWO_FIELDS} -D stream.map.output.field.separator=.", "a.x.1\t2\na.y.1\n"),
    ],
)
def test_identity_combiner_keeps_the_mappers_keys(tmp_path, options, text):
    line, inputs = f"-mapper cat {options}", {"a": text, "b": text}
    assert run_streaming(tmp_path, f"{line} -combiner cat", inputs) == run_streaming(
        tmp_path, line, inputs
    )


def test_reduce_property_overrides_the_combiners_key_fields():
    line = f"-mapper cat -combiner cat {TWO_FIELDS} -D stream.num.reduce.output.key.fields=1"
    assert load_job(translate(line)).spec.combiner.key_fields == 1


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("-D mapred.min.split.size=16", 4 * MIB),
        ("-D mapred.min.split.size=9M", 9 * MIB),
        ("-D mapred.min.split.size=16 -D mapreduce.job.maps=2", 31),
        ("-D mapred.min.split.size=16 -D mapreduce.job.maps=31", 16),
        ("-D mapred.min.split.size=16 -D mapred.max.split.size=8", 16),
    ],
)
def test_minimum_split_size_is_a_lower_bound(options, expected):
    assert parse_line(options).compute_split_size(62) == expected


def test_env_properties_and_reducer_count_reach_their_tasks(tmp_path, monkeypatch):
    monkeypatch.setenv("BASE", "base")
    code = """
        import os, sys
        names = "A B C mapreduce_job_reduces mapred_reduce_tasks".split()
        print(sys.stdin.read().strip(), *map(os.environ.get, names))
    """
    line = "-mapper job.py -reducer job.py -D 'mapreduce.map.env=A=$BASE:1,B=\"x,y\"' "
    line += "-D mapred.child.env=A=child -D mapreduce.reduce.env.C=3 "
    line += "-D mapreduce.job.reduces=5 -numReduceTasks 1"
    expected = b"x base:1 x,y None 1 1 child None 3 1 1\t\n"
    assert run_streaming(tmp_path, line, "x", code) == {"part-00000": expected}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("-D mapred.text.key.comparator.options=-k2,2nr", "key.comparator.class="),
        ("-D mapred.text.key.partitioner.options=-k1,1", "-partitioner KeyFieldBased"),
        ("-D num.key.fields.for.partition=1", "-partitioner KeyFieldBased"),
        (f"{COMPARATOR} -D mapred.text.key.comparator.options=-k2,2nr", TWO_FIELDS),
        (f"{COMPARATOR} -D mapred.text.key.comparator.options=-rn", "has -rn"),
        ("-partitioner KeyFieldBasedPartitioner -D num.key.fields.for.partition=2", TWO_FIELDS),
        (
            f"{COMPARATOR} {TWO_FIELDS} -D mapred.text.key.comparator.options=-k2,2 "
            "-D stream.map.output.field.separator=.",
            "-D mapreduce.map.output.key.field.separator='.'",
        ),
        (f"{COMPARATOR} {TWO_FIELDS} -D mapred.text.key.comparator.options=-k2,2nr", None),
    ],
)
def test_ineffective_key_spec_gets_a_warning(options, expected):
    translator = parse_line(f"-mapper cat {options}")
    warnings = translator.find_warnings()
    load_job(translator.build_job_keys(), warn=warnings.append)
    assert [expected in translate_remedies(text) for text in warnings] == [True] * bool(expected)


@posix_only
def test_pipe_character_may_be_an_argument(tmp_path):
    for command in ("cut -d '|' -f 1", "cut -d | -f 1"):
        assert run_streaming(tmp_path, f'-mapper "{command}"', "a|b") == {"part-00000": b"a\t\n"}
    with pytest.raises(InvalidArgumentError, match="without a shell"):
        run_streaming(tmp_path, "-mapper 'cat | sort'", "a")


def test_hadoop_spellings_of_aggregate_and_streaming_are_accepted():
    assert translate("-mapper cat -reducer Aggregate")["reducer"] == "aggregate"
    assert resolve_alias(["hadoop", "streaming", "-input"]) == ["streaming", "-input"]


def test_d_option_overrides_conf_file_properties(tmp_path):
    values = {"a": "1", "b": "2", "c": "${a}${b}${unknown}"}
    properties = "".join(
        f"<property><name> {name} </name><value>{value}</value></property>"
        for name, value in values.items()
    )
    (file := tmp_path / "conf.xml").write_text(f"<configuration>{properties}</configuration>")
    options, arguments = extract_generic_options(["-Da=3", "-conf", str(file), "-ls"])
    assert (options.job_properties, arguments) == (
        {"a": "3", "b": "2", "c": "32${unknown}"},
        ["-ls"],
    )
    for text in ("a=1", "<html/>"):
        file.write_text(text)
        with pytest.raises(InvalidArgumentError, match=r"conf\.xml .* Expected <configuration>"):
            extract_generic_options(["-conf", str(file)])


def test_remedy_translation_preserves_commands_and_stderr():
    message = "The mapper `timeout` exited. Set `encoding: cp1252`.\nIts stderr ends:\n`input`"
    expected = message.replace("encoding: ", "-D minimr.encoding=")
    assert translate_remedies(message) == expected


@pytest.mark.slow
def test_properties_suggested_by_errors_fix_the_job(cluster, command, tmp_path):
    write_job(tmp_path, "print(input())")
    cluster.fs.write_bytes("in/sub/a", b"caf\xe9\n")
    arguments = ["hadoop", "streaming", "-input", "in", "-output", "out", "-mapper", "job.py"]
    recursive = "-D mapreduce.input.fileinputformat.input.dir.recursive=true"
    assert recursive in command(*arguments, expect=5).err
    arguments += recursive.split()
    assert "-D minimr.encoding" in command(*arguments, expect=1).err
    command(*arguments, "-D", "minimr.encoding=latin-1", "-D", "mapred.min.split.size=1")
    assert cluster.fs.ls("out")[1:] == cluster.fs.ls("out/part-00000")
    assert cluster.fs.read_bytes("out/part-00000").decode() == "café\t\n"


@pytest.mark.parametrize(
    ("options", "text", "expected"),
    [
        (
            "-mapper cat -inputformat org.apache.hadoop.mapred.lib.NLineInputFormat "
            "-D mapred.line.input.format.linespermap=2",
            "a\nbb\nc\n",
            [b"0\ta\n2\tbb\n", b"5\tc\n"],
        ),
        (
            "-mapper cat -inputformat NLineInputFormat -D stream.map.input.ignoreKey=true",
            "a\nb",
            [b"a\t\n", b"b\t\n"],
        ),
        ("-mapper cat -D stream.map.input.ignoreKey=false", "a\nb", [b"0\ta\n2\tb\n"]),
        ("", "a\nb", [b"0\ta\n2\tb\n"]),
        ("-mapper cat -D 'textinputformat.record.delimiter=;'", "a;b;", [b"a\t\nb\t\n"]),
        (
            r"-mapper cat -D 'textinputformat.record.delimiter=\n\n'",
            "a\nb\n\nc",
            [b"a\t\nb\t\nc\t\n"],
        ),
        ("-mapper cat -D minimr.encoding_errors=replace", b"\xff", ["\ufffd\t\n".encode()]),
    ],
)
def test_input_properties_define_the_records(tmp_path, options, text, expected):
    assert list(run_streaming(tmp_path, f"{options} -reducer NONE", text).values()) == expected


def test_conf_file_applies_to_streaming_and_fs(cluster, command, tmp_path):
    (tmp_path / "conf.xml").write_text(
        '<configuration><property name="dfs.replication" value="1"/>'
        '<property name="mapred.line.input.format.linespermap" value="2"/></configuration>'
    )
    (tmp_path / "in").write_text("a\nb\nc", newline="\n")
    command("fs", "-conf", "conf.xml", "-put", "in", "in")
    assert cluster.fs.stat("in").replication == 1
    line = "streaming -conf conf.xml -input in -output out -mapper cat -reducer NONE "
    command(*line.split(), "-inputformat", "NLineInputFormat")
    assert cluster.fs.read_bytes("out/part-00001") == b"4\tc\n"
