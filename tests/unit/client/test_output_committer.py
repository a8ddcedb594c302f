"""Atomicity of the output commit, for a local directory and for a remote URI."""

import pytest

from minimr.client.fs.fsspec import FsspecFileSystem
from minimr.client.runners.committer import OutputCommitter
from minimr.errors import InvalidArgumentError

PART = "part-r-00000"


@pytest.fixture
def fs():
    return FsspecFileSystem()


@pytest.fixture(params=["local", "remote"])
def output(request, fs, tmp_path):
    """The path of a committed output whose part contains `old`."""
    root = tmp_path.as_posix() if request.param == "local" else f"memory:///{tmp_path.name}"
    commit_data(fs, OutputCommitter(fs, f"{root}/out", False, []), b"old")
    yield f"{root}/out"
    fs.rm(root, recursive=True)


def commit_data(fs, committer, data):
    committer.commit_files({PART: data}, lambda part, path: write_file(fs, path, part))


def write_file(fs, path, data):
    with fs.open(path, "wb") as file:
        file.write(data)


def assert_output(fs, output, expected_data, extra_names=()):
    assert fs.list_names(output.rpartition("/")[0]) == ["out"]
    assert fs.list_names(output) == ["_SUCCESS", *extra_names, PART]
    with fs.open(f"{output}/{PART}") as file:
        assert file.read() == expected_data


def test_existing_output_is_replaced_only_with_overwrite(fs, output):
    with pytest.raises(InvalidArgumentError, match="already exists"):
        OutputCommitter(fs, output, False, [])
    commit_data(fs, OutputCommitter(fs, output, True, []), b"new")
    assert_output(fs, output, b"new")


def test_previous_output_is_kept_if_staging_fails(fs, output):
    with pytest.raises(TypeError):
        commit_data(fs, OutputCommitter(fs, output, True, []), None)
    assert_output(fs, output, b"old")


def test_previous_output_is_restored_if_the_final_rename_fails(fs, output, monkeypatch):
    rename, pending_errors = fs.mv, [OSError("injected")]

    def fail_first_rename_to_output(source, target):
        if target == output and pending_errors:
            raise pending_errors.pop()
        rename(source, target)

    monkeypatch.setattr(fs, "mv", fail_first_rename_to_output)
    with pytest.raises(OSError, match="injected"):
        commit_data(fs, OutputCommitter(fs, output, True, []), b"new")
    assert_output(fs, output, b"old")


def test_file_added_to_the_output_during_the_job_prevents_the_overwrite(fs, output):
    committer = OutputCommitter(fs, output, True, [])
    write_file(fs, f"{output}/notes", b"")
    with pytest.raises(InvalidArgumentError, match="notes"):
        commit_data(fs, committer, b"new")
    assert_output(fs, output, b"old", ["notes"])
