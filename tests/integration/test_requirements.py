"""The job key `requirements`, with wheels that the tests build."""

import contextlib
import os
import subprocess
import zipfile

import pytest
from helpers import MINIMR, write_job
from wheels import write_wheel

from minimr.client import Cluster
from minimr.client.jobfile.loader import load_job
from minimr.errors import InvalidArgumentError, TaskError
from minimr.job.environments import Platform, select_archive

pytestmark = pytest.mark.slow

OFFLINE = ["--no-index", "--find-links wheels"]
CODE = "import tokenizer\ndef mapper(line):\n yield line, tokenizer.VERSION"


@pytest.fixture(autouse=True)
def wheels(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache directory"))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    monkeypatch.chdir(tmp_path)
    write_wheel(tmp_path / "wheels", "tokenizer", requires=["numpy>=1", "stemmer"])
    write_wheel(tmp_path / "wheels", "stemmer")
    return tmp_path / "wheels"


def list_modules(requirements, platforms=()):
    """Return the archives of `requirements`, and the names of the .py files in each."""
    with contextlib.ExitStack() as stack:
        job = load_job({"requirements": requirements})
        archives = job.resolve_requirements(stack, lambda: platforms)
        names = [stack.enter_context(zipfile.ZipFile(file.path)).namelist() for file in archives]
    assert not any("numpy" in name for members in names for name in members)
    return archives, [[name for name in members if name.endswith(".py")] for members in names]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_is_resolved_again_when_an_included_file_changes(tmp_path, encoding):
    text = "\r\n".join(["# Packages", *OFFLINE, "-r base.txt  # Shared", ""])
    (tmp_path / "my requirements.txt").write_bytes(text.encode(encoding))
    (tmp_path / "base.txt").write_text("stemmer")
    assert list_modules("my requirements.txt")[1] == [["stemmer.py"]]
    (tmp_path / "base.txt").write_text("tokenizer==1.0")
    assert list_modules("my requirements.txt")[1] == [["stemmer.py", "tokenizer.py"]]


def test_pip_configuration_is_used(tmp_path, wheels, monkeypatch):
    (tmp_path / "pip.conf").write_text(f"[global]\nno-index = true\nfind-links = {wheels}")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    assert list_modules(["stemmer"])[1] == [["stemmer.py"]]


@pytest.mark.parametrize(
    ("requirements", "expected"),
    [
        ([*OFFLINE, "stemmer>5"], r"cannot be met(?s:.*)stemmer>5"),
        ([*OFFLINE, "legacy"], r"engine runs in the same process.*numpy=="),
        ("stemmer", r"write a list: `requirements: \[stemmer\]`"),
    ],
)
def test_unsatisfiable_requirement_is_explained(wheels, requirements, expected):
    write_wheel(wheels, "legacy", requires=["numpy<2"])
    with pytest.raises(InvalidArgumentError, match=expected):
        list_modules(requirements)


def test_each_platform_gets_its_own_wheel_of_one_version(wheels):
    write_wheel(wheels, "native", files={"arm.py": ""}, tag="py3-none-manylinux_2_28_aarch64")
    write_wheel(wheels, "native", files={"windows.py": ""}, tag="py3-none-win_amd64")
    write_wheel(wheels, "native", "2.0", files={"newer.py": ""}, tag="py3-none-win_amd64")
    platforms = [
        Platform("3.16", "aarch64-manylinux", 41),
        Platform("3.16", "aarch64-manylinux", 30),
        Platform("3.16", "x86_64-pc-windows-msvc", 0),
    ]
    archives, modules = list_modules([*OFFLINE, "native"], platforms)
    assert modules == [["arm.py"], ["windows.py"]]
    with pytest.raises(TaskError, match=r"resolved for Python 3\.16 on aarch64.*this machine has"):
        select_archive(archives)


@pytest.mark.parametrize(
    "arguments",
    [["check"], ["run", "--engine", "inline"], ["run", "--engine", "spark"]],
    ids=["check", "inline", "spark"],
)
def test_local_engines_import_the_requirements(tmp_path, arguments):
    job = write_job(tmp_path, CODE, "a\n", requirements=[*OFFLINE, "tokenizer"])
    result = subprocess.run([*MINIMR, *arguments, job], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "1.0" in result.stdout


def test_cluster_jobs_get_their_own_versions(tmp_path, wheels):
    write_wheel(wheels, "tokenizer", "2.0")
    write_wheel(wheels, "six", "0.1")  # A worker's own copy may be loaded before the job starts.
    (tmp_path / "command.py").write_text(
        "import tokenizer\nprint('a', tokenizer.VERSION, sep='\\t')"
    )
    with Cluster.embedded(1, slots=2) as cluster:
        cluster.fs.write_bytes("in", b"a\n")
        jobs = [
            cluster.submit({"mapper": mapper, "requirements": [*OFFLINE, requirement]}, "in")
            for mapper, requirement in (
                (lambda line: [(line, __import__("tokenizer").VERSION)], "tokenizer<2"),
                ({"command": "python command.py"}, "tokenizer"),
                (lambda line: [(line, __import__("six").VERSION)], "six"),
            )
        ]
        for job in jobs:
            job.wait()
        assert [job.read() for job in jobs] == [b"a\t1.0\n", b"a\t2.0\n", b"a\t0.1\n"]
