"""The same job files on Spark, with executors in processes of their own."""

import os
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
from helpers import EXAMPLES, read_part_files, read_parts, run_minimr, write_job

from minimr.client.jobfile.loader import load_job
from minimr.errors import InvalidArgumentError

MASTER = "local-cluster[2,1,1024]"
WORDCOUNT = EXAMPLES / "wordcount"


@pytest.fixture(scope="module")
def on_spark():
    import pyspark

    from minimr.client.runners.spark.runner import SparkRunner

    def run(file, overwrite=False, **changes):
        with SparkRunner(load_job(file, changes), set(), overwrite, MASTER, 512 << 20) as job:
            status = job.run_job()
            if not status.error:
                job.commit_outputs()
        return status

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("SPARK_SCALA_VERSION", "2.13")
        patch.setenv("SPARK_HOME", pyspark.__path__[0])
        yield run
        pyspark.SparkContext.getOrCreate().stop()


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(path.parent.name for path in EXAMPLES.glob("*/job.yaml")))
def test_an_example_gives_the_same_parts(on_spark, cluster, tmp_path, name):
    changes = {} if load_job(EXAMPLES / name).spec.all_steps[-1].reducers == 0 else {"reducers": 3}
    if (EXAMPLES / name / "input").exists():  # A job with `range` has none.
        cluster.fs.put(EXAMPLES / name / "input")
    job = cluster.submit(EXAMPLES / name, **changes)
    counters = job.wait().counters
    status = on_spark(EXAMPLES / name, output=str(tmp_path / "out"), **changes)
    assert status.error is None
    assert read_part_files(tmp_path / "out") == read_parts(job.parts())
    assert status.counters.get("User") == counters.get("User")
    assert os.listdir(tmp_path) == ["out"] and (tmp_path / "out" / "_SUCCESS").exists()


@pytest.mark.slow
def test_input_and_output_by_uri(on_spark, gateway, cluster, monkeypatch):
    import fsspec

    monkeypatch.setitem(fsspec.config.conf, "webhdfs", {"token": gateway.token})
    home = f"webhdfs://{gateway.address}/user/{cluster.user}"
    cluster.fs.write_bytes("in/a.txt", b"b a b\n" * 50)
    keys = {"input": f"{home}/in/*.txt", "output": f"{home}/out", "split_size": 100}
    assert on_spark(WORDCOUNT, **keys).error is None
    with pytest.raises(InvalidArgumentError, match="already exists"):
        on_spark(WORDCOUNT, **keys)
    assert on_spark(WORDCOUNT, overwrite=True, **keys).error is None
    assert cluster.fs.read_bytes("out/part-r-00000") == b"a\t50\nb\t100\n"
    assert len(cluster.fs.ls()) == 2


@pytest.mark.slow
def test_failure_reports_the_user_error_and_leaves_no_output(on_spark, tmp_path):
    status = on_spark(
        write_job(tmp_path, "def mapper(x): yield 1 // int(x), 1", "1\n0\n"), output="o/o"
    )
    assert "a.txt, line 2" in status.error and status.error.endswith("by zero")
    assert not os.listdir(tmp_path / "o")


@pytest.mark.slow
def test_the_command_line(on_spark):
    arguments = "run", WORDCOUNT, "--engine", "spark", "--spark-master", MASTER
    assert run_minimr(*arguments).out == run_minimr("run", WORDCOUNT).out
    assert "Install a JDK" in run_minimr(*arguments, env={"JAVA_HOME": "nowhere"}, expect=1).err


@pytest.mark.slow
def test_a_random_mapper_that_runs_again_fails_the_job(on_spark, tmp_path):
    code = f"""
    import os, pathlib, random
    def mapper(i):
        yield random.randrange(2), 1
    def reducer(key, values):
        if key == 0:  # The second reduce finds no map output, so Spark runs the maps again.
            for path in pathlib.Path({str(tmp_path)!r}).glob("blockmgr-*/*/shuffle_*"):
                path.unlink()
        yield key, sum(values)
    """
    job = write_job(tmp_path, code, input={"range": 10_000}, split_size=5000, reducers=2)
    arguments = "run", job, "--engine", "spark", "--spark-master", "local[1]"
    error = run_minimr(*arguments, env={"SPARK_LOCAL_DIRS": str(tmp_path)}, expect=1).err
    assert "ran a map again" in error


@pytest.mark.slow
def test_parquet_parts_share_one_schema(on_spark, tmp_path):
    code = "def mapper(i): yield i, [0, 2.75][i]"
    job = write_job(tmp_path, code, input={"range": 2}, reducers=2, output_format="parquet")
    assert on_spark(job, output="out").error is None
    assert pq.read_table(tmp_path / "out")["value"].to_pylist() == [0.0, 2.75]


def test_missing_extra_reports_the_install_command():
    code = (
        "import sys; sys.modules['pyspark'] = None; from minimr.client.cli.main import main; main()"
    )
    arguments = [sys.executable, "-P", "-c", code, "run", WORDCOUNT, "--engine", "spark"]
    assert b"pip install pyspark requests" in subprocess.run(arguments, capture_output=True).stderr
