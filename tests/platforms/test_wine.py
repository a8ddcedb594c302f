"""The Windows build of Python, under Wine. scripts/test_under_wine.sh sets it up and runs these."""

import os
import shutil
import subprocess
import threading

import pytest
from helpers import CONFORMANCE, EXAMPLES, read_part_files, wait_until, write_job
from java_helpers import build_jar

from minimr.java.toolchain import find_toolchain
from minimr.util import platform_support

PYTHON = os.environ.get("MINIMR_WINDOWS_PYTHON")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(900),
    pytest.mark.skipif(not PYTHON, reason="run by scripts/test_under_wine.sh"),
]
WINE = ["wine", PYTHON, "-P", "-m", "minimr"]
CASES = sorted(CONFORMANCE.glob("*/*/reducers-*"))
each_case = pytest.mark.parametrize("expected", CASES, ids=lambda p: "/".join(p.parts[-3:]))


def to_windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


def run_on_windows(*arguments, cwd):
    """Wine's console host keeps stderr open for as long as a daemon runs, so only stdout ends."""
    arguments = [
        to_windows_path(word) if isinstance(word, os.PathLike) else str(word) for word in arguments
    ]
    # Stderr is drained, because Wine prints enough warnings about a JVM to fill the pipe.
    read_descriptor, write_descriptor = os.pipe()
    stderr_lines = []

    def read_stderr():
        with open(read_descriptor, errors="replace") as pipe:
            stderr_lines.extend(line for line in pipe if not line.startswith("wine:"))

    threading.Thread(target=read_stderr, daemon=True).start()
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": write_descriptor}
    variables = os.environ | {
        "JAVA_HOME": to_windows_path(os.environ["MINIMR_WINDOWS_JDK"]),
        "MINIMR_HADOOP_JARS": to_windows_path(find_toolchain().jars[0].parent),
    }
    with subprocess.Popen([*WINE, *arguments], cwd=cwd, env=variables, **pipes) as process:
        os.close(write_descriptor)
        out = process.stdout.read()
        assert process.wait() == 0, "".join(stderr_lines)
    return out


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A directory with a running Windows cluster."""
    (directory := tmp_path_factory.mktemp("windows") / "Lab User é").mkdir()
    with platform_support.reserve_port() as port:
        keys = f"master: 127.0.0.1:{port}\ndata_dir: data\nweb_port: 0\nblock_size: 509\n"
    (directory / "cluster.yaml").write_text(keys)
    try:
        run_on_windows("up", cwd=directory)
        yield directory
    finally:
        assert b"Stopped master, worker-1, worker-2, worker-3, ui" in run_on_windows(
            "down", cwd=directory
        )
        assert b"No cluster" in run_on_windows("down", cwd=directory)


@each_case
def test_run(expected, tmp_path):
    job, reducers = EXAMPLES / expected.parts[-3] / "job.yaml", expected.name[-1]
    run_on_windows(
        "run", job, expected.parent / "input", "out é", "--reducers", reducers, cwd=tmp_path
    )
    assert read_part_files(tmp_path / "out é") == read_part_files(expected)


@each_case
def test_put_submit_and_get(expected, home, tmp_path):
    name = "-".join(expected.parts[-3:])
    run_on_windows("hadoop", "fs", "-put", expected.parent / "input", name, cwd=home)
    job = EXAMPLES / expected.parts[-3]
    run_on_windows("submit", job, name, f"out\\{name}", "--reducers", expected.name[-1], cwd=home)
    run_on_windows("fs", "-get", f"out\\{name}", tmp_path / "out", cwd=home)
    assert read_part_files(tmp_path / "out") == read_part_files(expected)


def test_stdout_is_binary_safe(home):
    (home / "bytes").write_bytes(data := bytes(range(256)) * 3)
    run_on_windows("fs", "-put", "byt*", cwd=home)
    assert run_on_windows("fs", "-cat", "bytes", cwd=home) == data


@pytest.mark.parametrize("case", ["clean", "messy"])
def test_streaming(home, case):
    shutil.copytree(EXAMPLES / "streaming_wordcount", home / "scripts", dirs_exist_ok=True)
    run_on_windows("fs", "-put", CONFORMANCE / "wordcount" / case / "input", case, cwd=home)
    scripts = "-mapper", "python scripts\\mapper.py", "-reducer", "scripts\\reducer.py"
    run_on_windows(
        "streaming",
        "-input",
        case,
        "-output",
        f"{case}-out",
        *scripts,
        "-combiner",
        "cat",
        cwd=home,
    )
    expected = (CONFORMANCE / "wordcount" / case / "reducers-1" / "part-r-00000").read_bytes()
    assert run_on_windows("fs", "-cat", f"{case}-out\\part-00000", cwd=home) == expected


@pytest.mark.minimr(workers=2, slots=1)
def test_a_windows_worker_shares_a_job_with_linux_workers(minimr_cluster, tmp_path):
    cluster, file = minimr_cluster, to_windows_path(minimr_cluster.launcher.cluster_file)
    arguments = [*WINE, "worker", "--cluster", file, "--name", "windows", "--slots", "1"]
    nowhere = subprocess.DEVNULL
    worker = subprocess.Popen(arguments, stdin=nowhere, stdout=nowhere, stderr=nowhere)
    try:
        wait_until(lambda: "windows" in [w.name for w in cluster.status().usable_workers], 60)
        code = """
        import sys, time
        def mapper(i, ctx):
            time.sleep(0.25)
            ctx.count(f"maps on {sys.platform}")
            yield f"é{i % 6}", i
        def reducer(key, values, ctx):
            time.sleep(2)
            ctx.count(f"reduces on {sys.platform}")
            yield key, sum(values)
        """
        keys = {"input": {"range": 60}, "split_size": 1, "reducers": 3, "speculation": False}
        job = cluster.submit(write_job(tmp_path, code, **keys))
        assert len(job.wait().counters["User"]) == 4
        assert sorted(job.read().decode().splitlines()) == [
            f"é{n}\t{270 + 10 * n}" for n in range(6)
        ]
    finally:
        worker.kill()
        worker.wait()


def test_word_count_from_a_jar(home):
    build_jar(home, EXAMPLES / "java_wordcount" / "WordCount.java")
    (home / "words.txt").write_bytes("b é\r\na b\r\n".encode() * 200)
    run_on_windows("fs", "-put", "words.txt", cwd=home)
    run_on_windows("hadoop", "jar", "job.jar", "WordCount", "words.txt", "counts", cwd=home)
    output = run_on_windows("fs", "-cat", "counts/part-r-00000", cwd=home)
    assert output == "a\t200\nb\t400\né\t200\n".encode()
