"""The behaviour that the local, fsspec and store file systems have in common."""

import dataclasses
import os

import pytest

from minimr.client.fs.fsspec import FsspecFileSystem
from minimr.client.fs.local import LocalFileSystem
from minimr.errors import InvalidArgumentError, PathNotFoundError
from minimr.store.status import FileStatus, decode_file_status
from minimr.stubs.store_pb2 import InodeStatus


@pytest.fixture(params=["local", "fsspec", "store"])
def fs_and_root(request, tmp_path):
    """A file system, and a directory in it that contains `a/x` and `b`."""
    if request.param == "store":
        fs = request.getfixturevalue("cluster").fs
        root = fs.make_absolute("root")
    elif request.param == "fsspec":
        fs, root = FsspecFileSystem(), f"memory:///{tmp_path.name}"
    else:
        fs, root = LocalFileSystem(), tmp_path.as_posix()
    fs.mkdir(f"{root}/a")
    for name, data in (("b", b"12"), ("a/x", b"123")):
        with fs.open(f"{root}/{name}", "wb") as file:
            file.write(data)
    yield fs, root
    fs.rm(root, recursive=True)


def test_ls_and_stat_return_file_status_and_glob_returns_paths(fs_and_root):
    fs, root = fs_and_root
    entries = fs.ls(root, recursive=True)
    assert [(entry.name, entry.is_directory, entry.length) for entry in entries] == [
        ("a", True, 0),
        ("x", False, 3),
        ("b", False, 2),
    ]
    assert {type(entry) for entry in entries} == {FileStatus}
    assert fs.ls(f"{root}/b") == [fs.stat(f"{root}/b")] == entries[2:]
    assert fs.glob(f"{root}/[ab]") == [f"{root}/a", f"{root}/b"]


def test_mv_renames_and_rm_deletes_a_directory_tree(fs_and_root):
    fs, root = fs_and_root
    fs.mv(f"{root}/a", f"{root}/c")
    with fs.open_file(fs.stat(f"{root}/c/x")) as file:
        assert file.read() == b"123"
    fs.rm(f"{root}/c", recursive=True)
    assert fs.list_names(root) == ["b"]
    with pytest.raises(PathNotFoundError):
        fs.stat(f"{root}/a")


def test_file_status_is_immutable_and_has_every_protobuf_field():
    status = decode_file_status(InodeStatus(path="/a/b", length=3))
    assert status == FileStatus(path="/a/b", length=3)
    assert dataclasses.asdict(status).keys() == set(InodeStatus.DESCRIPTOR.fields_by_name)
    assert not hasattr(status, "__dict__")
    with pytest.raises(dataclasses.FrozenInstanceError):
        status.length = 4


def test_local_name_that_is_not_utf8_is_rejected(tmp_path):
    try:
        (tmp_path / os.fsdecode(b"\xff")).touch()
    except OSError, UnicodeError:
        pytest.skip("This file system accepts only Unicode names.")
    with pytest.raises(InvalidArgumentError, match="is not UTF-8"):
        LocalFileSystem().ls(str(tmp_path))
