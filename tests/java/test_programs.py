"""Each program in programs/ must write the same files and stdout as in Hadoop's local mode."""

import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
from helpers import run_minimr
from java_helpers import JAVA_MARKS, build_jar

from minimr.client import Cluster
from minimr.java.toolchain import find_toolchain

pytestmark = JAVA_MARKS

SOURCES = sorted(Path(__file__).with_name("programs").glob("*.java"))
PROGRAMS = sorted(
    {path.stem for path in SOURCES} - {"ClusterSemantics", "Jobs", "Library", "LocalMode"}
)
EXTRA_ARGUMENTS = {
    "GenericOptions": "-D greeting=hello -D mapreduce.job.reduces=2 -files local.txt#alias "
    "-archives input/archive.zip#unpacked -libjars library.jar remaining"
}
FILES = {
    "input/text/a.txt": "the river runs\nthe mill\na héron by the river\n",
    "input/text/b.txt": "rain on the old mill wheel\nriver\n",
    "input/weather/1.tsv": "1990\t3.5\n1991\t-2\n1990\t11\n",
    "input/weather/2.tsv": "1991\t7.25\n1993\t0\n1990\t4\n",
    "local.txt": "from the client",
}
LOCAL_MODE_SETTINGS = {
    "mapreduce.task.io.sort.mb": "1",
    "mapreduce.client.completion.pollinterval": "20",
    "mapreduce.client.progressmonitor.pollinterval": "20",
    "mapreduce.jobtracker.staging.root.dir": "${java.io.tmpdir}/staging",
    "hadoop.tmp.dir": "${java.io.tmpdir}",
}


def build_arguments(program):
    jar = "bundled.jar" if program == "BundledLibrary" else "programs.jar"
    return [jar, program, *EXTRA_ARGUMENTS.get(program, "").split()]


def run_program(cluster, program, directory):
    """Run `program` on `cluster`, and return its stdout."""
    env = {"MINIMR_CLUSTER": str(cluster.launcher.cluster_file), "MINIMR_USER": cluster.user}
    return run_minimr("hadoop", "jar", *build_arguments(program), env=env, cwd=directory).out


def write_zip(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def read_tree(directory):
    """Return each file's bytes, and None for each directory, without Hadoop's checksum files."""
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() if path.is_file() else None
        for path in directory.rglob("*")
        if path.suffix != ".crc"
    }


@pytest.fixture(scope="module")
def client_directory(tmp_path_factory):
    """A directory with the jars and the input."""
    directory = tmp_path_factory.mktemp("client")
    for name, text in FILES.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(text.encode())
    write_zip(directory / "input/archive.zip", {"nested/member.txt": "from the archive"})
    with zipfile.ZipFile(build_jar(tmp_path_factory.mktemp("build"), *SOURCES)) as jar:
        classes = {name: jar.read(name) for name in jar.namelist()}
    for name in ("Library", "LocalMode"):
        write_zip(
            directory / f"{name.lower()}.jar", {f"{name}.class": classes.pop(f"{name}.class")}
        )
    write_zip(directory / "programs.jar", classes)
    bundled = {"lib/library.jar": (directory / "library.jar").read_bytes(), "resource.txt": "!"}
    write_zip(directory / "bundled.jar", classes | bundled)
    return directory


@pytest.fixture(scope="module")
def reference_directory(client_directory, tmp_path_factory, request):
    """A copy of `client_directory` in which one JVM has run the selected programs locally."""
    directory = shutil.copytree(client_directory, tmp_path_factory.mktemp("reference") / "client")
    properties = "".join(
        f"<property><name>{name}</name><value>{value}</value></property>"
        for name, value in LOCAL_MODE_SETTINGS.items()
    )
    site = f"<configuration>{properties}</configuration>"
    write_zip(directory / "site.jar", {"mapred-site.xml": site})
    toolchain = find_toolchain()
    class_path = os.pathsep.join(["localmode.jar", "site.jar", toolchain.class_path])
    options = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Dfile.encoding=UTF-8"]
    options += [f"-Djava.io.tmpdir={directory.parent}", "-cp", class_path]
    selected = {item.name for item in request.session.items}
    command_lines = [
        " ".join(build_arguments(program))
        for program in PROGRAMS
        if f"{test_program_equals_local_mode.__name__}[{program}]" in selected
    ]
    subprocess.run(
        [toolchain.java, *options, "LocalMode", *command_lines], cwd=directory, check=True
    )
    return directory


@pytest.fixture(scope="module")
def single_slot_cluster(client_directory):
    """With one slot, each job starts one task JVM."""
    with Cluster.embedded(workers=1, slots=1, replication=1) as cluster:
        cluster.fs.put(client_directory / "input", "input")
        yield cluster


@pytest.mark.parametrize("program", PROGRAMS)
def test_program_equals_local_mode(
    program, client_directory, reference_directory, single_slot_cluster, tmp_path
):
    cluster = single_slot_cluster
    stdout = run_program(cluster, program, client_directory)
    cluster.fs.get(f"output/{program}", tmp_path / "output")
    expected_files = read_tree(reference_directory / "output" / program)
    assert expected_files
    assert read_tree(tmp_path / "output") == expected_files
    assert stdout == (reference_directory / f"{program}.stdout").read_text("utf-8")


def test_append_rename_failure_and_kill_follow_hdfs_and_yarn(client_directory, single_slot_cluster):
    assert run_program(single_slot_cluster, "ClusterSemantics", client_directory).splitlines() == [
        "blocks [0,3,worker-1, 3,2,worker-1]",
        "blocks [3,2,worker-1]",
        "rename onto a file false",
        "rename below a missing directory false",
        "succeeded false",
        "cause reported true",
        "left _setup",
        "false KILLED",
    ]
