"""The commands and pages that inspect a Java job, its output and the Java installation."""

import re
import shutil
import subprocess
from pathlib import Path

import requests
from java_helpers import JAVA_MARKS, build_jar

from minimr.client import Cluster
from minimr.client.local import diagnostics
from minimr.java.toolchain import find_toolchain

pytestmark = JAVA_MARKS


def test_the_printed_commands_run_the_java_example(command, tmp_path):
    assert re.search(r"java_wordcount +Word count as", command("example").out)
    directory = tmp_path / "java_wordcount"
    for line in command("example", "java_wordcount").out.splitlines()[1:]:
        program, *arguments = line.split()
        if program == "minimr":
            output = command(*arguments, cwd=directory).out
        else:
            tool = shutil.which(program, path=find_toolchain().javac.parent)
            subprocess.run([tool, *arguments], cwd=directory, check=True)
    assert "heron\t2\n" in output


def test_logs_pages_and_sequence_files_of_a_java_job(cluster, command, gateway, tmp_path):
    jar = build_jar(tmp_path, Path(__file__).with_name("sources") / "FaultJob.java")
    cluster.fs.write_bytes("input", "b é b\n".encode())
    properties = ["-Dtest.sequence=true", f"-Dtest.directory={tmp_path}"]
    command("hadoop", "jar", jar, "FaultJob", *properties, "input", "output")
    (status,) = (status for status in cluster.jobs() if status.user == cluster.user)
    assert "The mapper has started." in command("job", "logs", status.id).out

    with requests.Session() as session:
        html = session.get(gateway.url, params={"token": gateway.token}).text
        session.headers["X-Minimr-Session"] = re.search(r'"session-key" content="(.*?)"', html)[1]
        job_url = f"{gateway.url}/jobs/{status.id}"
        page = session.get(job_url).text
        assert "fault job" in page
        assert "setups" in page
        attempt_name = cluster.job(status.id).attempts()[0].name
        assert "The mapper has started." in session.get(f"{job_url}/attempts/{attempt_name}").text

    cluster.fs.write_bytes("text", b"SEQUENCE\n")
    cluster.fs.write_bytes("copy [1] 50%", cluster.fs.read_bytes("output/part-r-00000"))
    paths = ["text", "output/lines/*", "copy*", "text", "output/part-r-00000"]
    counts = "b\t2\né\t1\n"
    expected = f"SEQUENCE\nb é b\t6\n{counts}SEQUENCE\n{counts}"
    assert command("fs", "-text", *paths).out == expected


def test_text_reports_a_corrupt_sequence_file_and_continues(cluster, command):
    cluster.fs.write_bytes("corrupt", b"SEQ\x06\x04none")
    cluster.fs.write_bytes("text", b"line\n")
    result = command("fs", "-text", "corrupt", "text", expect=1)
    assert result.out == "line\n"
    assert "corrupt" in result.err


def test_text_names_what_to_install_without_java(cluster, command, tmp_path):
    cluster.fs.write_bytes("file", b"SEQ\x06")
    env = command.keywords["env"] | {"MINIMR_HADOOP_JARS": str(tmp_path)}
    error = command("fs", "-text", "file", env=env, expect=1).err
    assert "file is a SequenceFile, which needs Java. To run Java jobs, install" in error


def test_doctor_reports_java(command):
    output = command("doctor").out
    assert f"with JDK {find_toolchain().java_version} " in output
    assert "Every worker can run Java jobs." in output


def test_doctor_does_not_fail_without_java(tmp_path, monkeypatch):
    monkeypatch.setenv("MINIMR_HADOOP_JARS", str(tmp_path))
    with Cluster.embedded(1) as cluster:
        results = [r for r in diagnostics.run_diagnostics(cluster.config) if "Java" in r.text]
    assert [result.is_ok for result in results] == [True, True]
    assert "only Python jobs. To run Java jobs, install Hadoop's jars" in results[0].text
    assert "Java jobs can run on no worker. To run them on worker-1" in results[1].text
