"""Named outputs and the outputs of earlier steps, on the cluster and with `run`."""

import gzip
import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import run_and_get_error, run_minimr, write_job

from minimr.engine.batch.key_value_batch import KeyValueBatch
from minimr.errors import InvalidArgumentError
from minimr.job import frames

INPUTS = {"a.txt": "b a !x\n", "b.txt": "a c\n!y\n"}
CODE = """
def split(line, ctx):
    for word in line.split():
        if word.startswith("!"):
            ctx.write("rejected", word, None)
        else:
            yield word, 1

def total(word, ones, ctx):
    count = sum(ones)
    ctx.write("single" if count == 1 else "repeated", word, count)
    yield word, count

def swap(word, count, ctx):
    ctx.write("rejected", word.upper(), None)
    yield count, word
"""
STEPS = [
    {"mapper": "job.py:split", "reducer": "job.py:total", "output": "counts", "compress": "gzip"},
    {"mapper": "job.py:swap"},
]
EXPECTED = {
    "counts/_SUCCESS": b"",
    "counts/part-r-00000.gz": b"a\t2\nb\t1\nc\t1\n",
    "out/_SUCCESS": b"",
    "out/part-r-00000": b"1\tb\n1\tc\n2\ta\n",
    "out/rejected/_NAMED_OUTPUT": b"",
    "out/rejected/part-m-00000": b"!x\n",
    "out/rejected/part-m-00001": b"!y\n",
    "out/rejected/part-m-00002": b"A\nB\nC\n",
    "out/repeated/_NAMED_OUTPUT": b"",
    "out/repeated/part-r-00000": b"a\t2\n",
    "out/single/_NAMED_OUTPUT": b"",
    "out/single/part-r-00000": b"b\t1\nc\t1\n",
}


def read_outputs(directory):
    return {
        path.relative_to(directory).as_posix(): (
            gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        )
        for name in ("counts", "out")
        for path in (directory / name).rglob("*")
        if path.is_file()
    }


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["inline", "cluster"])
def test_run_commits_every_output_and_overwrites_only_its_own_files(tmp_path, engine):
    job = write_job(tmp_path, CODE, INPUTS, steps=STEPS, output="out")
    run_minimr("run", job, "--engine", engine)
    assert read_outputs(tmp_path) == EXPECTED

    run_minimr("run", job, "--engine", engine, "--overwrite")
    assert read_outputs(tmp_path) == EXPECTED

    (tmp_path / "out/single/notes.txt").write_text("mine")
    result = run_minimr("run", job, "--engine", engine, "--overwrite", expect=1)
    assert "it contains single/notes.txt" in result.err


def test_cluster_commits_every_output_and_overwrites_only_its_own_files(cluster, tmp_path):
    file = write_job(tmp_path / "job", CODE, INPUTS, steps=STEPS, output="out")
    cluster.fs.put(tmp_path / "job/input")
    cluster.submit(file).wait()
    with pytest.raises(InvalidArgumentError, match="counts already exists"):
        cluster.submit(file, output="other")
    job = cluster.submit(file, overwrite=True)
    job.wait()
    for name in ("counts", "out"):
        cluster.fs.get(name, tmp_path)
    assert read_outputs(tmp_path) == EXPECTED
    assert job.read() == EXPECTED["out/part-r-00000"]
    assert job.read("rejected") == b"!x\n!y\nA\nB\nC\n"

    cluster.fs.write_bytes("out/kept/part-r-00000", b"mine")
    with pytest.raises(InvalidArgumentError, match="the directory kept"):
        cluster.submit(file, overwrite=True)


def test_failed_job_publishes_no_step_output(cluster, tmp_path):
    steps = [STEPS[0], {"mapper": "job.py:fail"}]
    code = f"{CODE}\ndef fail(key, value): yield 1 / 0"
    file = write_job(tmp_path, code, INPUTS, steps=steps, output="out", max_attempts=1)
    cluster.fs.put(tmp_path / "input")
    assert cluster.submit(file).wait(check=False).state == "FAILED"
    assert [entry.name for entry in cluster.fs.ls(".")] == ["input"]


def test_nested_outputs_are_refused(cluster, tmp_path):
    file = write_job(tmp_path, CODE, INPUTS, steps=STEPS, output="counts/out")
    cluster.fs.put(tmp_path / "input")
    with pytest.raises(InvalidArgumentError, match="separate directory"):
        cluster.submit(file)


@pytest.mark.parametrize("output_format", ["parquet", "csv"])
def test_parts_of_a_named_table_share_one_schema(cluster, tmp_path, output_format):
    code = """
    def mapper(number, ctx):
        ctx.write("rows", {"n": number, "half": 0.5} if number else {"n": number})
        yield "total", number
    """
    file = write_job(tmp_path, code, input={"range": 2}, split_size=1, reducer="sum")
    job = cluster.submit(file, output="out", output_format=output_format)
    job.wait()
    if output_format == "csv":
        assert (job.read(), job.read("rows")) == (b"total,1\n", b"n,half\n0,\n1,0.5\n")
    else:
        tables = [pq.read_table(io.BytesIO(part.read())) for _, part in job.parts("rows")]
        rows = pa.concat_tables(tables).to_pylist()
        assert rows == [{"n": 0, "half": None}, {"n": 1, "half": 0.5}]


def test_sampling_for_a_range_partitioner_writes_no_named_pairs(cluster, tmp_path):
    code = "def mapper(n, ctx):\n    ctx.write('seen', n)\n    yield n, None"
    file = write_job(tmp_path, code, input={"range": 50}, partitioner="range", reducers=2)
    job = cluster.submit(file)
    job.wait()
    assert job.read("seen").split() == [b"%d" % number for number in range(50)]


def test_job_without_output_keeps_typed_pairs_beside_unchanged_text(cluster, tmp_path):
    code = """
    def mapper(n):
        numbers = set(range(0, 800, 8))
        numbers -= set(range(8, 800, 16)) | set(range(64, 800))
        yield (n, "a"), numbers
        yield n, {"unpicklable": 1}.keys()
    """
    file = write_job(tmp_path, code, input={"range": 1}, reducers=0)
    stored, retained = cluster.submit(file, output="out"), cluster.submit(file)
    stored.wait(), retained.wait()
    assert retained.read() == stored.read()
    data = retained.list_files()["_pairs/part-m-00000"]().read()
    payloads = frames.decode_frames(frames.read_range(io.BytesIO(data), 0, len(data)))
    assert [*KeyValueBatch.deserialize(payload).to_list() for payload in payloads] == [
        ((0, "a"), {0, 16, 32, 48}),
        (0, "dict_keys(['unpicklable'])"),
    ]


@pytest.mark.parametrize("name", ["../up", "a/b", "_hidden", "", "part-1", "NUL", "end.", 7])
def test_invalid_output_name_fails_the_job(tmp_path, name):
    code = f"def mapper(line, ctx):\n    ctx.write({name!r}, 1, 2)"
    assert f"{name!r} cannot name an output" in run_and_get_error(tmp_path, code, "line")


def test_output_names_that_differ_only_in_case_fail_the_job(tmp_path):
    code = "def mapper(line, ctx):\n    ctx.write(line, 1, 2)"
    error = run_and_get_error(tmp_path, code, {"a": "Oslo", "b": "oslo"})
    assert "'Oslo' and 'oslo' differ only in case" in error


def test_combiner_cannot_write_a_named_output(tmp_path):
    code = "def combiner(key, values, ctx):\n    ctx.write('c', key, 1)"
    assert "Only a mapper or a reducer" in run_and_get_error(tmp_path, code, "line")


def test_partition_directories_of_one_column_share_one_schema(cluster, tmp_path):
    def mapper(index, ctx):
        ctx.write(f"year={index}", None, {"amount": [1, 2.5][index], "note": [None, "x"][index]})

    options = {"input": {"range": 2}, "mapper": mapper, "output_format": "parquet"}
    cluster.submit(options, output="out").wait()
    cluster.fs.get("out", tmp_path)
    assert pq.read_table(tmp_path / "out").to_pylist() == [
        {"amount": 1.0, "note": None, "year": 0},
        {"amount": 2.5, "note": "x", "year": 1},
    ]
    with pytest.raises(InvalidArgumentError, match=r"named output.*out/part-\*"):
        cluster.submit({"input": "out"})


@pytest.mark.slow
def test_check_ignores_the_existing_output_of_an_earlier_step(tmp_path):
    (tmp_path / "counts").mkdir()
    assert (
        "the answer is the same"
        in run_minimr("check", write_job(tmp_path, CODE, INPUTS, steps=STEPS)).out
    )
