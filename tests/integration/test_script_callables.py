"""A script's own functions and classes, on a cluster and on Spark."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

DEFINITIONS = """
import collections, dataclasses, enum, linecache, typing
lazy import math
import tokens

class Size(enum.Enum):
    SHORT = 1
    LONG = 2

@dataclasses.dataclass(slots=True)
class Word:
    text: str
    size: Size

class Outer:
    class Summary(typing.NamedTuple):
        total: int
        first: Word

def mapper(line, ctx):
    for text in tokens.split_line(line):
        ctx.write("words", text, Word(text, Size.SHORT))
        yield text, Word(text, Size.LONG if len(text) > math.floor(2.5) else ctx.params["size"])

def reducer(key, words):
    words = list(words)
    assert all(type(word) is Word for word in words)
    yield key, Outer.Summary(len(words), words[0])

JOB = {"steps": [{"mapper": mapper, "reducers": 2}, {"reducer": reducer}],
       "params": {"size": Size.SHORT}}
"""

ON_CLUSTER = """
from minimr.client import Cluster

cell = "def fail(line):\\n    return 1 / 0  # In a cell.\\n"
linecache.cache["<cell-1>"] = (len(cell), None, cell.splitlines(True), "<cell-1>")
exec(compile(cell, "<cell-1>", "exec"))

cluster = Cluster.embedded(1, slots=1)
cluster.fs.write_bytes("in", b"to not to\\n")
job = cluster.submit(JOB, "in")
job.wait()
pairs = list(job.iter_pairs())
assert pairs == [("not", (1, Word("not", Size.LONG))), ("to", (2, Word("to", Size.SHORT)))], pairs
assert type(pairs[0][1]) is Outer.Summary
try:
    error = cluster.submit({"max_attempts": 1}, "in", mapper=fail).wait().error
except Exception as exception:
    error = str(exception)
assert "return 1 / 0  # In a cell." in error, error
"""

ON_SPARK = """
from minimr.client.jobfile.loader import load_job
from minimr.client.runners.spark.runner import SparkRunner

with SparkRunner(load_job(JOB, {"input": "in"}), set(), False, "local[1]", 512 << 20) as runner:
    assert (error := runner.run_job().error) is None, error
    assert b"to\\t" in (result := b"".join(runner.iterate_result())), result
"""


@pytest.mark.parametrize("main", [ON_CLUSTER, ON_SPARK], ids=["cluster", "spark"])
def test_script_functions_and_classes(tmp_path, main):
    (tmp_path / "in").write_text("to not to\n")
    (directory := tmp_path / "script").mkdir()
    (directory / "tokens.py").write_text("def split_line(line):\n    return line.split()")
    (directory / "main.py").write_text(DEFINITIONS + main)
    result = subprocess.run(
        [sys.executable, directory / "main.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
