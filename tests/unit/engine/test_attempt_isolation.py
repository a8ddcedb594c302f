"""Each attempt gets fresh job code and process state, and job modules shadow no library."""

import json
import os
import sys
import textwrap
import zipfile

import pytest
from helpers import run_and_get_error, run_and_get_output, run_minimr, write_job

from minimr.client.jobfile.loader import load_job

THREE_FILES = dict.fromkeys(("a", "b", "c"), "x\n")
STATEFUL_MODULE = "calls = []\n"


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(textwrap.dedent(text))


def run_job(directory, engine, cluster, *arguments, **options):
    if engine == "in-process":
        return run_and_get_output(directory, *arguments, **options)
    job_file = write_job(directory, *arguments, **options)
    if engine != "cluster":
        return run_minimr("run", job_file, "--engine", engine).out
    for file in (directory / "input").iterdir():
        cluster.fs.write_bytes(f"input/{file.name}", file.read_bytes())
    job = cluster.submit(job_file)
    job.wait()
    return job.read().decode()


ENGINES = ["cluster", "in-process"]
ENGINES += [pytest.param(name, marks=pytest.mark.slow) for name in ("inline", "spark")]


@pytest.mark.parametrize("engine", ENGINES)
def test_shipped_packages_are_fresh_in_each_attempt(tmp_path, cluster, engine):
    if engine == "spark":
        pytest.importorskip("pyspark")
    names = "sibling/__init__.py sibling/state.py namespace/state.py lib/listed/__init__.py"
    write_files(tmp_path, dict.fromkeys(names.split(), STATEFUL_MODULE))
    for name in ("unpacked", "zipped"):
        with zipfile.ZipFile(tmp_path / f"{name}.zip", "w") as archive:
            archive.writestr(f"{name}/__init__.py", STATEFUL_MODULE)
    code = """
        import sys
        sys.path += ["env", "zipped.zip"]
        import listed, namespace.state, sibling.state, unpacked, zipped

        def mapper(line):
            for module in (listed, namespace.state, sibling.state, unpacked, zipped):
                module.calls.append(line)
                yield module.__name__, len(module.calls)
    """
    options = {"files": ["lib/listed", "zipped.zip"], "archives": "unpacked.zip#env"}
    inputs = {str(index): "x\n" for index in range(8)}  # More maps than the cluster has slots.
    output = run_job(tmp_path, engine, cluster, code, inputs, reducer="max", **options)
    assert output.split()[1::2] == ["1"] * 5


def test_process_state_is_fresh_in_each_attempt(tmp_path):
    code = """
        import builtins, csv, decimal, gc, locale, logging, os, random, socket, sys, time, warnings
        import numpy as np

        def mapper(line):
            yield "state", repr([
                decimal.getcontext().prec, os.environ.get("LEAKED"), os.path.basename(os.getcwd()),
                locale.setlocale(locale.LC_CTYPE), sys.getrecursionlimit(), len(warnings.filters),
                len(sys.path), csv.field_size_limit(), csv.list_dialects(), gc.isenabled(),
                sys.get_int_max_str_digits(), socket.getdefaulttimeout(), np.geterr(),
                np.get_printoptions()["precision"], hasattr(builtins, "leaked"), time.tzname,
                logging.getLogger().level, os.umask(0o27),
            ])
            yield "random", random.random()
            yield "numpy", np.random.random()
            random.seed(1), np.random.seed(1), np.seterr(all="raise"), np.set_printoptions(2)
            decimal.getcontext().prec = decimal.DefaultContext.prec = 3
            os.environ.update(LEAKED="yes", TZ="XYZ-3"), getattr(time, "tzset", tuple)()
            locale.setlocale(locale.LC_CTYPE, "C"), sys.setrecursionlimit(777), os.chdir("..")
            warnings.filterwarnings("ignore", "leaked"), sys.path.append("leaked"), gc.disable()
            csv.field_size_limit(5), csv.register_dialect("leaked"), sys.set_int_max_str_digits(999)
            socket.setdefaulttimeout(99), logging.getLogger().setLevel(3)
            builtins.leaked = True

        def reducer(key, values):
            yield key, len(set(values))
    """
    expected = os.getcwd(), dict(os.environ)
    assert run_and_get_output(tmp_path, code, THREE_FILES) == "numpy\t3\nrandom\t3\nstate\t1\n"
    assert (os.getcwd(), dict(os.environ)) == expected


def test_library_inside_the_job_directory_is_loaded_once(tmp_path, monkeypatch):
    write_files(tmp_path, {".venv/site/large_library/__init__.py": STATEFUL_MODULE})
    monkeypatch.syspath_prepend(tmp_path / ".venv/site")
    code = "from large_library import calls\ndef mapper(line): yield calls.append(1) or 'n', 1"
    run_and_get_output(tmp_path, code, THREE_FILES)
    assert sys.modules.pop("large_library").calls == [1, 1, 1]


@pytest.mark.parametrize("engine", ENGINES)
def test_job_modules_with_library_names_are_visible_only_to_job_code(tmp_path, cluster, engine):
    if engine == "spark":
        pytest.importorskip("pyspark")
    names = ["json", "csv", "decimal", "numpy", "pandas", "pyarrow", "datetime", "zoneinfo"]
    write_files(tmp_path, {f"{name}.py": f"OWN = {name!r}" for name in names})
    write_files(tmp_path, {"email/__init__.py": "", "email/own.py": "from json import OWN"})
    code = f"""
        import importlib, os, sys
        sys.path.insert(0, os.path.dirname(__file__))
        import {", ".join(names)}, email.own
        lazy from csv import OWN

        def mapper(row):
            modules = [{", ".join(names)}, email.own, importlib.import_module("json")]
            yield row["id"], [module.OWN for module in modules] + [OWN]
    """
    output = run_job(
        tmp_path, engine, cluster, code, "id\nx\n", format="csv", output_format="jsonl"
    )
    assert list(json.loads(output).values()) == ["x", [*names, "json", "json", "csv"]]


def test_job_file_named_like_a_library_imports_it_and_pickles_its_own_classes(tmp_path):
    source = """
        import statistics

        class Mean:
            value = statistics.mean([1, 3])

        def mapper(line): yield line, Mean()
        def reducer(key, values): yield key, next(values).value
    """
    write_files(tmp_path, {"statistics.py": source})
    options = {role: f"statistics.py:{role}" for role in ("mapper", "reducer")}
    assert run_and_get_output(tmp_path, "", "x", **options) == "x\t2\n"


def test_only_imported_packages_are_shipped(tmp_path):
    shipped = {
        "helpers/__init__.py": "from deep.er import module",
        "helpers/sub/text.py": "",
        "deep/er/module.py": "",
        "lib/extra.py": "",
    }
    others = "helpers/big.csv helpers/env/pyvenv.cfg helpers/env/site.py venv/pyvenv.cfg venv/a.py"
    others += " data/convert.py unrelated/__init__.py"
    write_files(tmp_path, shipped | dict.fromkeys(others.split(), ""))
    code = "import sys, venv, helpers as h\nsys.path.append('lib')\ndef mapper(line): pass"
    assert load_job(write_job(tmp_path, code)).code_bundle.code.keys() == {"job.py", *shipped}
    job = load_job(write_job(tmp_path, code, mapper={"command": "job.py"}))
    assert {file.name for file in job.side_files} == {"job.py", *shipped}


def test_streaming_script_listed_in_files_can_import_its_package(tmp_path):
    write_files(tmp_path, {"helpers/text.py": "WORD = 'ok'"})
    code, mapper = "from helpers.text import WORD\nprint(WORD)", {"command": "python3 job.py"}
    assert run_and_get_output(tmp_path, code, "x", mapper=mapper, files="job.py") == "ok\t\n"


def test_package_listed_in_files_includes_data_files(tmp_path, cluster):
    source = "import pathlib\nWORD = pathlib.Path(__file__).with_name('word.txt').read_text()"
    write_files(tmp_path, {"helpers/__init__.py": source, "helpers/word.txt": "ok"})
    code = "import helpers\ndef mapper(line): yield helpers.WORD, 1"
    assert run_job(tmp_path, "cluster", cluster, code, "x", files="helpers") == "ok\t1\n"


def test_python2_syntax_error_includes_hint(tmp_path):
    assert "Python 2" in run_and_get_error(tmp_path, "def mapper(line):\n    print line", "x")
    assert "Python 2" not in run_and_get_error(tmp_path, "def mapper(line)\n    print(line)", "x")


def test_breakpoint_without_a_terminal_names_the_inline_engine(tmp_path, cluster):
    cluster.fs.write_bytes("in", b"x")
    code = "def mapper(line):\n    breakpoint()\n    yield line, 1"
    job = cluster.submit(write_job(tmp_path, code), "in")
    error = job.wait(check=False).error
    assert "breakpoint() in job.py, line 2" in error and "--engine inline" in error
    assert "must not exit" not in error and len(job.attempts()) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_forked_child_that_yields_adds_no_output_inline(tmp_path):
    code = """
    import os
    def mapper(line):
        if pid := os.fork():
            os.waitpid(pid, 0)
        yield line, 1
    """
    assert run_minimr("run", write_job(tmp_path, code, "a"), "--engine", "inline").out == "a\t1\n"
