"""Functions and classes that are passed as objects, on the inline engine."""

import dataclasses
import functools
import importlib
import sys
import threading

import pytest
from helpers import run_inline

from minimr.client.jobfile.loader import load_job
from minimr.errors import InvalidArgumentError
from minimr.job import callables


@pytest.fixture
def run_job(tmp_path):
    for name, text in (("a", "to be or\n"), ("b", "not to be\n")):
        (tmp_path / f"{name}.txt").write_text(text)

    def run_keys(**keys):
        status, parts = run_inline({"input": str(tmp_path / "*.txt"), **keys})
        return status.error or b"".join(parts.values()).decode()

    return run_keys


def test_every_kind_of_callable_is_a_mapper(run_job):
    class LocalMapper:
        def __call__(self, line):
            yield from ((word, 1) for word in line.split())

    @functools.cache
    def get_weight(depth: Undefined):  # noqa: F821
        return get_weight(depth - 1) if depth else 1

    for mapper in (
        lambda line: [(word, 1) for word in line.split()],
        lambda line: ((word, get_weight(2)) for word in line.split()),
        functools.partial(lambda count, line: [(word, count) for word in line.split()], 1),
        LocalMapper,
        LocalMapper(),
        LocalMapper().__call__,
    ):
        assert run_job(mapper=mapper, reducer=sum) == "be\t2\nnot\t1\nor\t1\nto\t2\n"


def test_attempts_share_no_state_with_each_other_or_the_caller(run_job):
    lines = []

    class Tally:
        count = 0

    def mapper(line):
        lines.append(line)
        Tally.count += 1
        yield len(lines), Tally.count

    assert run_job(mapper=mapper) == "1\t1\n1\t1\n"
    assert (lines, Tally.count) == ([], 0)


def test_functions_params_and_values_share_a_class(run_job):
    @dataclasses.dataclass(slots=True)
    class Point:
        x: int

    def reducer(key, points, ctx):
        yield key, [type(point) is Point for point in (*points, ctx.params["origin"])]

    steps = [{"mapper": lambda line: [("k", Point(len(line)))]}, {"reducer": reducer}]
    assert run_job(steps=steps, params={"origin": Point(0)}) == "k\t[True, True, True]\n"


def test_users_module_is_shipped_and_imported_afresh(run_job, tmp_path, monkeypatch):
    (tmp_path / "shipped_state.py").write_text("lines = []")
    (tmp_path / "shipped_mapper.py").write_text(
        "from shipped_state import lines\n"
        "def mapper(line):\n lines.append(line)\n yield 'n', len(lines)"
    )
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("shipped_mapper")
    try:
        code = load_job({"mapper": module.mapper}).code_bundle.code
        assert set(code) == {"shipped_mapper.py", "shipped_state.py", callables.CALLABLES_FILE}
        assert run_job(mapper=module.mapper) == "n\t1\nn\t1\n"
        assert module.lines == [] and sys.modules["shipped_mapper"] is module
    finally:
        del sys.modules["shipped_mapper"], sys.modules["shipped_state"]


def test_unpicklable_variable_is_named():
    lock = threading.Lock()

    def check_lock():
        return mapper and lock.locked()

    def mapper(line):
        yield line, check_lock()

    expected = "mapper `mapper` uses the variable `check_lock`, which uses the variable `lock`"
    with pytest.raises(InvalidArgumentError, match=expected):
        load_job({"mapper": mapper})


def test_oversized_variable_is_named():
    small, table = [1], bytes(17 << 20)
    with pytest.raises(InvalidArgumentError, match=r"`<lambda>` uses the variable `table`.*limit"):
        load_job({"reducer": lambda key, values: [(small, table)]})


def test_other_python_version_is_named(run_job, monkeypatch):
    version = callables.PYTHON_VERSION
    shipped_class = callables.ShippedCallables
    read_file = shipped_class.read_file

    def read_as_other_version(directory):
        shipped = read_file(directory)
        shipped.python_version = "3.99"
        return shipped

    monkeypatch.setattr(shipped_class, "read_file", read_as_other_version)
    error = run_job(mapper=lambda line: [])
    assert f"Python 3.99, but this worker runs Python {version}" in error
