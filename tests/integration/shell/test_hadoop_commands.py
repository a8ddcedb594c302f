"""`hadoop-home`, `yarn`, and the streaming and examples jars. None of these tests needs Java."""

import os
import re
import subprocess
import sys
import zipfile

import pytest
from helpers import run_minimr, wait_until, write_job

from minimr.client.cli.hadoop.aliases import resolve_alias
from minimr.client.cli.hadoop.bundled_jars import (
    EXAMPLES_MAIN_CLASS,
    STREAMING_MAIN_CLASS,
    build_empty_jar,
)

EXAMPLES_JAR = ("hadoop", "jar", "share/hadoop-mapreduce-examples-3.3.6.jar")


@pytest.fixture
def write_home(tmp_path):
    """Return a function that runs `hadoop-home` as on a machine without Hadoop's jars."""
    environment = {"MINIMR_HADOOP_JARS": str(tmp_path / "absent")}
    return lambda *arguments, **options: run_minimr(
        "hadoop-home", *arguments, env=environment, cwd=tmp_path, **options
    )


def test_hadoop_home_replaces_only_its_own_files(write_home, tmp_path):
    notes, script = tmp_path / "home/bin/notes", tmp_path / "home/bin/hadoop"
    assert "To run Java jobs, install" in write_home("home").err
    expected = script.read_bytes()
    notes.write_text("mine")
    script.write_text("truncated")
    write_home("home")
    assert script.read_bytes() == expected and notes.read_text() == "mine"
    (tmp_path / "home/.minimr-hadoop-home").unlink()
    script.write_text("another installation")
    assert "new or empty directory" in write_home("home", expect=1).err
    assert script.read_text() == "another installation"


@pytest.mark.slow
def test_scripts_pass_arguments_and_exit_codes_to_the_recorded_cluster(
    write_home, cluster, tmp_path
):
    home = tmp_path / "Lab's 100% home"
    write_home(home, "--cluster", cluster.launcher.cluster_file)
    cluster.fs.write_bytes("a b", b"kept")

    def run_hdfs(*arguments):
        script = home / "bin" / ("hdfs.cmd" if sys.platform == "win32" else "hdfs")
        environment = os.environ | {"MINIMR_USER": cluster.user}
        result = subprocess.run(
            [script, *arguments], capture_output=True, cwd=tmp_path, env=environment
        )
        return result.returncode, result.stdout

    assert run_hdfs("namenode", "-format", "-force")[0] == 0
    assert run_hdfs("dfs", "-cat", "a b") == (0, b"kept")
    assert run_hdfs("dfs", "-cat", "absent") == (1, b"")


@pytest.mark.parametrize(
    ("name", "main_class", "has_classes", "expected"),
    [
        ("hadoop-streaming-3.3.6.jar", None, False, "streaming-jar"),
        ("renamed.jar", STREAMING_MAIN_CLASS, True, "streaming-jar"),
        ("hadoop-streaming-lab.jar", "Mine", True, "jar"),
        ("hadoop-streaming/absent.jar", None, False, "jar"),
        ("streaming-stats.jar", None, False, "jar"),
        ("hadoop-mapreduce-examples-*.jar", None, False, "examples-jar"),
        ("renamed.jar", EXAMPLES_MAIN_CLASS, False, "examples-jar"),
        ("hadoop-mapreduce-examples-3.5.0.jar", EXAMPLES_MAIN_CLASS, True, "jar"),
    ],
)
def test_jar_content_takes_precedence_over_name(tmp_path, name, main_class, has_classes, expected):
    path = tmp_path / name
    if main_class:
        path.write_bytes(build_empty_jar(main_class))
    if has_classes:
        with zipfile.ZipFile(path, "a") as jar:
            jar.writestr("Main.class", b"")
    assert resolve_alias(["yarn", "jar", str(path), "argument"])[0] == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "option"),
    [("hadoop", "--help"), ("hdfs", "-help"), ("mapred", "-h"), ("yarn", "--help")],
)
def test_help_lists_the_supported_commands(program, option):
    lines = run_minimr(program, option).out.splitlines()
    assert {"  hadoop jar", "  hdfs dfs", "  mapred job", "  yarn logs"} <= set(lines)


@pytest.mark.slow
def test_unsupported_command_refers_to_the_help():
    assert run_minimr("hdfs", "zkfc", expect=1).err == (
        "minimr: `hdfs zkfc` has no counterpart in minimr. "
        "`minimr hdfs --help` lists the supported commands.\n"
    )


@pytest.mark.slow
def test_streaming_jar_prints_counters_as_one_log_record(cluster, command):
    cluster.fs.write_bytes("in", b"a\n")
    arguments = ["-input", "in", "-output", "out"]
    log = command("hadoop", "jar", "hadoop-streaming.jar", *arguments).err
    record = r"^[\d-]+ [\d:,]+ INFO mapreduce.Job: Counters: \d+\n(\t.*\n)+"
    assert "\t\tMap input records=1\n" in re.search(record, log, re.MULTILINE)[0]


@pytest.mark.slow
def test_wordcount_and_grep_examples(cluster, command):
    cluster.fs.write_bytes("a", b"dfs.name x dfs.data\n")
    cluster.fs.write_bytes("b", b"dfs.name\n")
    command(*EXAMPLES_JAR, "wordcount", "a", "b", "counts")
    assert cluster.fs.read_bytes("counts/part-r-00000") == b"dfs.data\t1\ndfs.name\t2\nx\t1\n"
    command(*EXAMPLES_JAR, "grep", "counts", "unique", "dfs[a-z.]+")
    assert sorted(cluster.fs.read_bytes("unique/part-r-00000").splitlines()) == [
        b"1\tdfs.data",
        b"1\tdfs.name",
    ]
    command(*EXAMPLES_JAR, "grep", "{a,b}", "matches", r"dfs\.(\w+)", "1")
    assert cluster.fs.read_bytes("matches/part-r-00000") == b"2\tname\n1\tdata\n"


@pytest.mark.slow
@pytest.mark.parametrize(("maps", "samples", "expected"), [(2, 10, "3.8"), (10, 100, "3.148")])
def test_pi_example_gives_hadoops_estimate(cluster, command, maps, samples, expected):
    output = command(*EXAMPLES_JAR, "pi", maps, samples).out
    assert output.endswith(f"Estimated value of Pi is {expected:0<22}\n")
    assert cluster.jobs()[-1].maps.total == maps


@pytest.mark.slow
def test_terasort_examples(cluster, command):
    command(*EXAMPLES_JAR, "teragen", "1k", "rows")
    assert [part.length for part in cluster.fs.ls("rows")] == [0, 50_000, 50_000]
    command(*EXAMPLES_JAR, "terasort", "-Dmapred.reduce.tasks=3", "rows", "sorted")
    assert len(cluster.fs.ls("sorted")) == 4
    command(*EXAMPLES_JAR, "teravalidate", "sorted", "report")
    assert cluster.fs.read_bytes("report/part-r-00000").startswith(b"records\t1000\nchecksum\t")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        (["sudoku"], 255, "teravalidate <out-dir>"),
        (["wordcount", "in"], 2, "Usage: wordcount <in>"),
        (["pi", "0", "1"], 1, "<nMaps> must be a positive integer; got 0"),
        (["grep", "in", "out", "("], 1, "is not a Python regular expression"),
        (["grep", "in", "out", "a", "1"], 1, "<group> must be from 0 to 0"),
    ],
)
def test_examples_reject_invalid_arguments(arguments, exit_code, message):
    assert message in run_minimr(*EXAMPLES_JAR, *arguments, expect=exit_code).err


@pytest.mark.slow
def test_yarn_lists_reports_and_kills_an_application(cluster, command, barrier, tmp_path):
    code = f"""
        def mapper(number):
            print("started", flush=True)
            yield {barrier.code}, 1
    """
    job = cluster.submit(write_job(tmp_path, code, input={"range": 1}))
    barrier.wait_for(1)
    application_id = job.id.replace("job_", "application_")
    assert re.search(f"{application_id} .* RUNNING", command("yarn", "application", "-list").out)
    wait_until(lambda: "started" in command("yarn", "logs", "-applicationId", application_id).out)
    assert "Killed application" in command("yarn", "application", "-kill", application_id).out
    assert "already finished" in command("yarn", "application", "-kill", application_id).out
    assert "Final-State : KILLED" in command("yarn", "application", "-status", application_id).out
    assert application_id not in command("yarn", "application", "-list").out
    assert application_id in command("yarn", "application", "-list", "-appStates", "ALL").out
    assert "Specify one of" in command("yarn", "application", expect=2).err
