"""Temporary directories are removed on exit, or by the next process after SIGKILL."""

import subprocess
import sys
import tempfile

import pytest

from minimr.util import temporary_directories

OWNER = """
from minimr.util.temporary_directories import TemporaryDirectory
with TemporaryDirectory() as path:
    (path / "nested").mkdir()
    (path / "nested" / "data").write_text("x")
    (path / "nested").chmod(0o500)
    print(path, flush=True)
    input()
"""


@pytest.fixture(autouse=True)
def use_private_temporary_root(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def test_directory_is_kept_while_its_owner_runs_and_removed_after_sigkill(tmp_path):
    command = [sys.executable, "-P", "-c", OWNER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        owner.stdout.readline()
        temporary_directories.remove_abandoned_directories()
        assert len(list(tmp_path.glob("minimr-*/nested/data"))) == 1
        owner.kill()
        owner.wait()
    with temporary_directories.TemporaryDirectory() as path:
        temporary_directories.remove_abandoned_directories()
        assert list(tmp_path.iterdir()) == [path]
    assert not list(tmp_path.iterdir())


def test_unmarked_directory_with_the_same_prefix_is_kept(tmp_path):
    (tmp_path / "minimr-homework").mkdir()
    temporary_directories.remove_abandoned_directories()
    assert [path.name for path in tmp_path.rglob("*")] == ["minimr-homework"]
