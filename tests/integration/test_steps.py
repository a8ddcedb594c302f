"""Jobs of several steps and rounds, side files, partitioners, and `minimr check`."""

import io
import zipfile

import pytest
from helpers import (
    list_block_files,
    run_and_get_error,
    run_and_get_output,
    run_inline,
    run_minimr,
    wait_until,
    write_job,
)

from minimr.client.jobfile.loader import load_job
from minimr.errors import InvalidArgumentError

HALVING = """
def numbers(line):
    yield int(line), int(line)
def halve(key, n, ctx):
    ctx.count("left", n > 1)
    yield key, n // 2
"""


def make_halving_steps(**repeat):
    return [
        {"mapper": "job.py:numbers"},
        {"mapper": "job.py:halve", "reducers": 2, "repeat": repeat},
    ]


def test_keys_pass_through_steps_unchanged(tmp_path):
    code = "def first(line): yield eval(line), (1, [2.0])\ndef last(k, vs): yield repr(k), list(vs)"
    steps = [{"mapper": "job.py:first"}, {"reducers": 0}, {"reducer": "job.py:last"}]
    text = run_and_get_output(tmp_path, code, r"'a\tb'" "\n'a'\n" r"'a\nb'", steps=steps)
    assert text.splitlines() == [f"{key!r}\t[(1, [2.0])]" for key in ("a", "a\tb", "a\nb")]


def test_rounds_end_at_zero_or_at_times(tmp_path):
    status, parts = run_inline(
        write_job(tmp_path, HALVING, "8\n3", steps=make_halving_steps(times=9, until_zero="left"))
    )
    assert parts == {"part-r-00000": b"8\t0\n", "part-r-00001": b"3\t0\n"}
    assert (status.stage, status.notices) == ("step 2 of 2, writing the output", [])
    status, parts = run_inline(
        write_job(tmp_path, HALVING, "8", steps=make_halving_steps(times=2, until_zero="left"))
    )
    assert parts["part-r-00000"] == b"8\t2\n" and "still at 1" in status.notices[0]
    assert "Existing counters: left" in run_and_get_error(
        tmp_path, HALVING, "8", steps=make_halving_steps(times=2, until_zero="lef")
    )


@pytest.mark.minimr(workers=2, slots=1)
@pytest.mark.slow
def test_rounds_continue_across_restarts_and_leak_no_files(minimr_cluster, tmp_path, barrier):
    code = HALVING.replace(
        '    ctx.count("left"', f'    ctx.round == 3 and {barrier.code}\n    ctx.count("left"'
    )
    (tmp_path / "side.txt").write_text("x")
    minimr_cluster.fs.write_bytes("in", b"64\n3\n")
    file = write_job(tmp_path, code, steps=make_halving_steps(times=5), files="side.txt")
    job = minimr_cluster.submit(file, "in", "out")
    barrier.wait_for(2)
    assert job.status().stage == "step 2 of 2, round 3"
    root = minimr_cluster.launcher.cluster_file.parent
    wait_until(lambda: len(list(root.glob("workers/*/jobs/*/*.out"))) <= 2)
    minimr_cluster.restart("all")
    barrier.open()
    assert job.wait().counters["User"] == {"left": 6}
    assert job.read() == b"64\t2\n3\t0\n"
    wait_until(lambda: len(list_block_files(minimr_cluster)) == 2 * 3)


def test_overrides_apply_to_the_named_step(tmp_path):
    steps = [{"mapper": "job.py:numbers", "params": {"b": 2}}, {"reducers": 2, "timeout": 9}]
    file = write_job(tmp_path, HALVING, steps=steps, params={"a": 1}, encoding="latin-1")
    first, last = load_job(file, {"reducers": 5, "input": "x", "output": "y"}, {"a": 7}).spec.steps
    assert (first.input, first.reducers, first.params, first.output) == (
        "x",
        1,
        {"a": 7, "b": 2},
        None,
    )
    assert (last.reducers, last.params, last.output, last.encoding) == (5, {"a": 7}, "y", "utf-8")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"steps": [{}], "reducers": 2}, "belongs in one of them"),
        ({"steps": [{}, {"format": "csv"}]}, "step 2: `format` is not allowed here"),
        ({"steps": [{"compress": True}, {}]}, "step 1: `compress` is not allowed here"),
        ({"steps": [{"reduser": "sum"}]}, "Did you mean `reducer`"),
        ({"steps": [{}] * 101}, "limited to 100 steps"),
        ({"steps": [{}, {"repeat": 10_001}]}, "10000"),
        ({"repeat": {"times": 2}}, "reread: true"),
        ({"input": [{"path": "a", "mapper": "job.py:numbers"}]}, "mappers of their own"),
        ({"files": "absent.txt"}, "absent.txt does not exist"),
        ({"mapper": {"command": "sort | uniq"}}, "without a shell"),
        ({"mapper": {"comand": "cat"}}, "Unknown key `comand`"),
    ],
)
def test_invalid_step_structure_is_reported(tmp_path, keys, message):
    with pytest.raises(InvalidArgumentError, match=message):
        load_job(write_job(tmp_path, HALVING, **keys), {"input": "in"})


def test_an_oversized_bundle_is_refused_before_anything_is_read(tmp_path):
    for name, size, keys in (("big.bin", 3 << 30, {"files": "big.bin"}), ("big.py", 17 << 20, {})):
        with (tmp_path / name).open("wb") as file:
            file.truncate(size)
        with pytest.raises(InvalidArgumentError, match="limit"):
            load_job(write_job(tmp_path, **keys))


def test_too_many_counters_fail_the_job(tmp_path):
    assert "1000 counters" in run_and_get_error(
        tmp_path, "def mapper(i, ctx): ctx.count(str(i))", input={"range": 9000}
    )


def test_each_attempt_has_private_side_files_in_its_working_directory(cluster, tmp_path):
    (tmp_path / "lists").mkdir()
    (tmp_path / "lists" / "a.txt").write_text("A")
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("b.txt", "B")
    (tmp_path / "x.zip").write_bytes(packed.getvalue())
    cluster.fs.write_bytes("stored", b"C")
    code = """
    def mapper(i):
        yield "".join(open(name).read() for name in ("lists/a.txt", "unpacked/b.txt", "c")), 1
        open("c", "w").write("spoilt")
    """
    keys = {
        "files": ["lists", f"hdfs:///user/{cluster.user}/stored#c"],
        "archives": "x.zip#unpacked",
    }
    job = cluster.submit(
        write_job(tmp_path, code, input={"range": 20}, split_size=1, reducer="sum", **keys)
    )
    job.wait()
    assert job.read() == b"ABC\t20\n"


def test_many_small_files_share_few_maps(tmp_path):
    code = "def mapper(line, ctx): yield ctx.input_file == line, 1"
    job = write_job(tmp_path, code, {f"f{n}": f"f{n}" for n in range(600)}, reducer="sum")
    status, parts = run_inline(job)
    assert (status.maps.total, parts) == (3, {"part-r-00000": b"True\t600\n"})


def test_custom_partitioner(tmp_path):
    code = "def mapper(i): yield (i, 'x'), None\ndef partitioner(key, reducers): return key // 2"
    keys = {"input": {"range": 4}, "partition_by": 1}
    _, parts = run_inline(write_job(tmp_path, code, reducers=2, **keys))
    assert list(parts.values()) == [b"0\tx\n1\tx\n", b"2\tx\n3\tx\n"]
    error = run_and_get_error(tmp_path, code, reducers=2, **keys | {"input": {"range": 5}})
    assert "from 0 to 1, not 2" in error and "on the key 4" in error


MEAN = "def mapper(line): yield 'k', int(line)\ndef f(k, vs):\n vs = list(vs)\n yield k, "


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "keys", "message"),
    [
        (
            MEAN + "sum(vs) / len(vs)",
            {"combiner": "job.py:f", "reducer": "job.py:f"},
            "combiner changes",
        ),
        (MEAN + "len(vs)", {"combiner": "job.py:f", "reducer": "job.py:f"}, "combiner changes"),
        (
            "seen = []\ndef mapper(x):\n seen.append(x)\n yield len(seen), x",
            {},
            "depends on the split",
        ),
        ("import os\ndef mapper(x): yield x, os.urandom(4)", {}, "random"),
    ],
)
def test_check_reports_sources_of_nondeterminism(tmp_path, code, keys, message):
    assert (
        message
        in run_minimr("check", write_job(tmp_path, code, "1\n2\n3\n10\n", **keys), expect=1).out
    )
