"""Times each interface on an input and on one ten times as large: `uv run benchmarks/scaling.py`.

Time should grow at most tenfold, and memory not at all. The jar needs a JDK and the `java` extra.
"""

import contextlib
import os
import sys
import tempfile
import threading
from pathlib import Path

import click
import data
import numpy as np
import others
import psutil
from timing import MINIMR, measure_median_seconds

from minimr.client import Cluster
from minimr.client.local.gateway import find_gateway_address, get_gateway_directory
from minimr.client.web.tokens import TokenSigner

WORD_COUNT = others.EXAMPLES / "wordcount" / "job.yaml"
STREAMING = ["-mapper", "cut -d' ' -f2", "-reducer", "uniq -c", "-numReduceTasks", "2"]
PRELUDE = """
import os, fsspec, hdfs
from minimr.client import Cluster
get_gateway = lambda: hdfs.TokenClient(os.environ["GATEWAY_URL"], os.environ["GATEWAY_TOKEN"])
"""


def build_python_command(code):
    return [sys.executable, "-c", PRELUDE + code]


# They run in order. `in` is a local directory at first, then a stored one too.
COMMANDS = {
    "fs -put": [MINIMR, "fs", "-put", "in"],
    "fs -get": [MINIMR, "fs", "-get", "in", "out"],
    "fs -cat": [MINIMR, "fs", "-cat", "in/*"],
    "fs -cp": [MINIMR, "fs", "-cp", "in", "out"],
    "run": [MINIMR, "run", WORD_COUNT, "in", "out"],
    "submit": [MINIMR, "submit", WORD_COUNT, "in", "out"],
    "streaming": [MINIMR, "streaming", "-input", "in", "-output", "out", *STREAMING],
    "hadoop jar": [MINIMR, "hadoop", "jar", "../lab.jar", "WordCount", "in", "out"],
    "Python API": build_python_command(
        "job = Cluster.connect().submit({'input': 'in', 'mapper': lambda x: [x.split()[:2]]})\n"
        "job.wait(); sum(1 for _ in job.iter_pairs())"
    ),
    "minimr:// put": build_python_command("fsspec.filesystem('minimr').put('in', 'out', True)"),
    "minimr:// get": build_python_command("fsspec.filesystem('minimr').get('in', 'out', True)"),
    "WebHDFS upload": build_python_command("get_gateway().upload('out', 'in')"),
    "WebHDFS download": build_python_command("get_gateway().download('in', 'out')"),
}


def write_logs(directory, file_count, line_count):
    """Write lines of a web server's log, about 50 bytes each."""
    directory.mkdir(parents=True)
    rng = np.random.default_rng(3)
    pages = data.generate_words(rng, 50_000, 14)
    for index in range(file_count):
        with (directory / f"{index}.log").open("wb") as file:
            for start in range(0, line_count, 100_000):
                count = min(100_000, line_count - start)
                paths = pages.take(rng.zipf(1.2, count) % len(pages))
                fields = rng.integers(10**5, size=count), paths, rng.integers(200, 600, count)
                file.write(data.join_fields(*fields, "GET HTTP/1.1 Mozilla/5.0"))


@contextlib.contextmanager
def sample_memory(peaks):
    """Append to `peaks` the largest resident size of any descendant process, ten times a second."""
    is_finished = threading.Event()

    def sample_until_finished():
        while not is_finished.wait(0.1):
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    peaks.append(process.memory_info().rss)

    (thread := threading.Thread(target=sample_until_finished)).start()
    try:
        yield
    finally:
        is_finished.set()
        thread.join()


def measure_interfaces(directory, names):
    """Return the seconds and peak bytes of each command, on a new cluster."""
    results = {}
    with Cluster.embedded(2, slots=1, replication=1, web_port=0) as cluster:
        cluster.launcher.restart_daemon("ui")
        signer = TokenSigner(get_gateway_directory(cluster.config))
        os.environ["GATEWAY_URL"] = f"http://{find_gateway_address(cluster.config)}"
        os.environ["GATEWAY_TOKEN"] = signer.issue_token(cluster.user)
        os.environ["MINIMR_CLUSTER"] = str(cluster.launcher.cluster_file)
        cluster.fs.mkdir(".")
        for name in names:
            command = ["sh", "-c", '"$@" >/dev/null', "sh", *COMMANDS[name]]
            with sample_memory(peaks := [0]):
                seconds = measure_median_seconds(
                    lambda command=command: others.run_command(*command, cwd=directory), 1
                )
            results[name] = seconds, max(peaks)
            print(f"{name}: {seconds:.2f} s", file=sys.stderr)
            others.run_command("rm", "-rf", directory / "out")
            if cluster.fs.exists("out"):
                cluster.fs.rm("out", recursive=True)
    return results


def build_jar(directory):
    source = others.EXAMPLES / "java_wordcount" / "WordCount.java"
    others.run_command(MINIMR, "hadoop", "com.sun.tools.javac.Main", "-d", directory, source)
    classes = [path.name for path in directory.glob("*.class")]
    others.run_command("jar", "cf", "lab.jar", *classes, cwd=directory)


@click.command()
@click.argument("only", nargs=-1, type=click.Choice(COMMANDS))
@click.option("--lines", default=1_000_000, help="The lines of the smaller input.")
@click.option("--files", type=int, help="Scale this number of small files instead.")
def main(only, lines, files):
    names = list(dict.fromkeys(["fs -put", *(only or COMMANDS)]))
    with tempfile.TemporaryDirectory() as temporary_directory:
        root, columns = Path(temporary_directory), []
        if "hadoop jar" in names:
            build_jar(root)
        for scale in (1, 10):
            shape = (files * scale, 20) if files else (1, lines * scale)
            write_logs(root / str(scale) / "in", *shape)
            columns.append(measure_interfaces(root / str(scale), names))
    print("| Interface | s | Ten times, s | Largest process, MB | Ten times, MB |")
    print("|---|---|---|---|---|")
    for name in names:
        (seconds, peak), (large_seconds, large_peak) = (column[name] for column in columns)
        cells = f"{seconds:.2f} | {large_seconds:.2f} | {peak / 1e6:.0f} | {large_peak / 1e6:.0f}"
        print(f"| {name} | {cells} |")


if __name__ == "__main__":
    main()
