"""The adapter's sources, and its sort of map output."""

import collections
import os
import random
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest
from account_helpers import add_user
from helpers import EXAMPLES, read_parts, run_minimr
from java_helpers import JAVA_MARKS, build_jar

from minimr.client import Cluster
from minimr.java.launcher import ADAPTER_SOURCES, list_required_paths
from minimr.java.toolchain import find_toolchain
from minimr.worker.sandbox.support import describe_missing_sandbox

pytestmark = JAVA_MARKS
SOURCES = sorted(ADAPTER_SOURCES.rglob("*.java"))


def test_adapter_compiles_without_warnings(tmp_path):
    toolchain = find_toolchain()
    # The excluded categories concern the contents of Hadoop's own jars.
    options = ["-proc:none", "-Werror", "-Xlint:all,-path,-classfile", "--release", "17"]
    command = [toolchain.javac, *options, "-d", tmp_path, "-cp", toolchain.class_path, *SOURCES]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_adapter_is_formatted():
    formatter = shutil.which("clang-format", path=sysconfig.get_path("scripts"))
    sources = [path.resolve() for path in SOURCES]  # In the clone, below .clang-format.
    result = subprocess.run([formatter, "--dry-run", *sources], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_record_of_a_quarter_of_the_heap_is_sorted(tmp_path):
    toolchain = find_toolchain()
    class_path = os.pathsep.join(map(str, [tmp_path, toolchain.class_path]))
    source = Path(__file__).with_name("sources") / "LargeRecordCheck.java"
    options = ["-proc:none", "-d", tmp_path, "-cp", class_path]
    subprocess.run([toolchain.javac, *options, source, *SOURCES], check=True)
    command = [toolchain.java, "-Xmx256m", "-XX:+UseSerialGC", "-XX:NewRatio=15", "-cp", class_path]
    output = subprocess.check_output([*command, "minimr.LargeRecordCheck", "64"], text=True)
    buffer_length, value_length = map(int, output.split())
    assert value_length == 64 << 20 and buffer_length < 65 << 20


def test_job_for_the_class_archive_succeeds():
    adapter_directory = list_required_paths(find_toolchain())[-1]
    assert "completed successfully" in (adapter_directory / "build.log").read_text()


@pytest.mark.minimr(workers=1, task_memory="64MiB")
def test_combiner_output_is_exact_when_the_groups_exceed_memory(minimr_cluster, tmp_path):
    rng = random.Random(0)
    words = [f"é{rng.randrange(300_000)}" for _ in range(600_000)] + ["x" * 1000]
    minimr_cluster.fs.write_bytes("in", "\n".join(words).encode())
    jar = build_jar(tmp_path, EXAMPLES / "java_wordcount" / "WordCount.java")
    cluster_option = ["--cluster", minimr_cluster.launcher.cluster_file]
    run_minimr(*cluster_option, "hadoop", "jar", jar, "WordCount", "in", "out")

    job, counts = minimr_cluster.job(1), collections.Counter(words)
    expected = "".join(f"{word}\t{count}\n" for word, count in sorted(counts.items()))
    assert read_parts(job.parts()) == {"part-r-00000": expected.encode()}
    counters = job.status().counters["Map-Reduce Framework"]
    assert counters["Map output records"] == counters["Combine input records"] == len(words)
    assert len(counts) < counters["Combine output records"] == counters["Reduce input records"]


@pytest.mark.minimr(workers=1, task_memory="64MiB")
def test_merge_holds_one_large_value_at_a_time(minimr_cluster, tmp_path):
    lines = [bytes([65 + index]) * 2_000_000 for index in range(40)]
    minimr_cluster.fs.write_bytes("in", b"\n".join(lines))
    jar = build_jar(tmp_path, Path(__file__).with_name("sources") / "IdentityJob.java")
    command = ["--cluster", minimr_cluster.launcher.cluster_file, "hadoop", "jar", jar]
    run_minimr(*command, "IdentityJob", "-Dmapreduce.task.io.sort.mb=1", "in", "out")

    records = minimr_cluster.fs.read_bytes("out/part-r-00000").splitlines()
    is_equal = [record.partition(b"\t")[2] for record in records] == lines
    assert is_equal  # A diff of 80 MB would take minutes.


@pytest.mark.skipif(bool(describe_missing_sandbox()), reason="needs the sandbox")
def test_engine_sorts_keys_in_the_sandbox(tmp_path):
    words = list(map(str, range(60_000)))
    jar = build_jar(tmp_path, EXAMPLES / "java_wordcount" / "WordCount.java")
    with Cluster.embedded(1, slots=1, replication=1, superuser="admin") as cluster:
        cluster_file = add_user(cluster, "ann")
        with Cluster.connect(cluster_file) as ann:
            ann.fs.write_bytes("in", "\n".join(words).encode())
            run_minimr("--cluster", cluster_file, "hadoop", "jar", jar, "WordCount", "in", "out")
            output = ann.fs.read_bytes("out/part-r-00000").decode()
    assert output.splitlines() == [f"{word}\t1" for word in sorted(words)]
