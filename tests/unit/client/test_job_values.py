"""Typed `params`, and path objects in a job."""

import datetime
import decimal
import threading
from pathlib import Path

import pytest
from helpers import run_inline, write_job

from minimr.client.jobfile.loader import load_job
from minimr.errors import InvalidArgumentError
from minimr.job.params import decode_params
from minimr.job.spec import JobSpec

PARAMS = {
    "date": datetime.date(2024, 1, 1),
    "set": {1},
    "tuple": (1, (2,)),
    "nested": {1: [decimal.Decimal("1.10")]},
    "large": 1 << 70,
    "path": Path("a"),
    "surrogate": "\udc80",
    "plain": [1, "a", None],
}


@pytest.mark.parametrize("default", [None, "text", []])
def test_param_overrides_keep_their_types_after_spec_reencoding(default):
    overrides = {name: PARAMS[name] for name in ("date", "set", "tuple", "path")}
    job = load_job({"steps": [{}], "params": dict.fromkeys(overrides, default)}, params=overrides)
    spec = JobSpec.decode(JobSpec.decode(job.code_bundle.spec).encode())
    assert decode_params(spec.steps[0].params) == overrides


def test_params_are_passed_to_functions_and_commands(cluster, tmp_path):
    write_job(tmp_path, "def mapper(line, ctx): yield 'params', ascii(ctx.params)")
    (tmp_path / "r.py").write_text("import os\nprint(input(), os.environ['date'])")
    cluster.fs.write_bytes("in", b"x")
    options = {"mapper": f"{tmp_path}/job.py:mapper", "reducer": {"command": tmp_path / "r.py"}}
    job = cluster.submit(options | {"params": PARAMS}, "in")
    job.wait()
    assert job.read().decode() == f"params\t{PARAMS!a} 2024-01-01\n"


def test_param_mutation_is_not_visible_to_other_attempts(tmp_path):
    code = "def mapper(line, ctx):\n ctx.params['n'].append(1)\n yield 'n', len(ctx.params['n'])"
    job_file = write_job(tmp_path, code, {"a": "x", "b": "x"}, params={"n": []})
    assert run_inline(job_file)[1] == {"part-r-00000": b"n\t1\nn\t1\n"}


def test_param_that_a_task_cannot_unpickle_is_rejected():
    lock = threading.Lock()
    for value in (lock, lambda: lock):
        with pytest.raises(InvalidArgumentError, match="param `p`"):
            load_job({"params": {"p": value}})


def test_path_objects_are_accepted_as_string_options(cluster, tmp_path):
    (script := tmp_path / "my mapper.py").write_text("print(open('side').read())")
    (tmp_path / "side").write_text("ok")
    cluster.fs.write_bytes("in/a", b"x")
    step = {"mapper": {"command": script, "env": {"A": tmp_path}}, "files": (tmp_path / "side",)}
    job = cluster.submit({"steps": [step]}, [Path("in"), {"path": Path("in/a")}], Path("out"))
    job.wait()
    assert cluster.fs.read_bytes("out/part-r-00000") == b"ok\t\n" * 2
