"""`minimr://`: what fsspec's own test suite does not cover."""

import datetime
import errno
import gc
import gzip
import pickle
import random
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest

from minimr.client import Cluster
from minimr.errors import InvalidArgumentError, MasterUnreachableError, StorageUnavailableError
from minimr.store import CHUNK_BYTES
from minimr.store.reader import BlockSource


@pytest.fixture
def fs(cluster):
    return fsspec.filesystem("minimr", cluster=cluster)


def test_names_are_relative_or_absolute_like_the_argument(fs, cluster):
    home = f"/user/{cluster.user}"
    fs.pipe({"minimr://out/a.txt": b"a", f"minimr://{home}/out/deep/b.txt": b"b"})

    assert fs.ls("out", detail=False) == ["out/a.txt", "out/deep"]
    assert fs.ls("out/a.txt", detail=False) == ["out/a.txt"]
    assert fs.glob("*") == ["out"]
    assert fs.glob(f"{home}/**/*.txt") == [f"{home}/out/a.txt", f"{home}/out/deep/b.txt"]
    assert fs.find("out", maxdepth=1) == ["out/a.txt"]
    assert "/user" in fs.ls("minimr:///", detail=False)
    for uri in ("minimr://out", f"minimr://{home}/out", f"minimr://host:9000{home}/out"):
        assert cluster.fs.make_absolute(uri) == f"{home}/out"
    cluster.fs.rm("minimr://out/a.txt")
    assert fs.ls("out", detail=False) == ["out/deep"]


def test_info_and_ranges(fs, cluster):
    fs.pipe("a", b"0123456789")
    cluster.fs.set_attributes("a", modified_ms=1_500)

    assert fs.info("a").items() >= {"size": 10, "type": "file", "mtime": 1.5}.items()
    assert fs.modified("a") == datetime.datetime(1970, 1, 1, 0, 0, 1, 500_000, datetime.UTC)
    for start, end in [(2, 5), (-3, None), (None, -8), (5, 2), (8, 99), (99, None)]:
        assert fs.cat_file("a", start, end) == b"0123456789"[start:end]


def test_errors_are_os_errors(fs, cluster):
    other_fs = fsspec.filesystem("minimr", cluster=cluster, user="other")
    fs.pipe("directory/a", b"a")
    for code, operation in [
        (errno.ENOENT, lambda: fs.open("missing")),
        (errno.ENOENT, lambda: fs.rm("missing")),
        (errno.EEXIST, lambda: fs.open("directory/a", "x")),
        (errno.EEXIST, lambda: fs.mkdir("directory")),
        (errno.EISDIR, lambda: fs.rm("directory")),
        (errno.ENOTDIR, lambda: fs.rmdir("directory/a")),
        (errno.ENOTEMPTY, lambda: fs.rmdir("directory")),
        (errno.EACCES, lambda: other_fs.rm(f"/user/{cluster.user}/directory/a")),
    ]:
        with pytest.raises(OSError) as raised:
            operation()
        assert raised.value.errno == code
    with pytest.raises(InvalidArgumentError, match="cannot be empty"):
        fs.rm("", recursive=True)
    with pytest.raises(InvalidArgumentError, match="Pass a Cluster"):
        fsspec.filesystem("minimr", cluster=3)


@pytest.mark.parametrize(
    ("cause", "expected"),
    [(MasterUnreachableError, ConnectionError), (StorageUnavailableError, OSError)],
)
def test_cluster_failure_is_not_reported_as_a_missing_path(fs, monkeypatch, cause, expected):
    def raise_error(*_):
        raise cause("no reply")

    monkeypatch.setattr(fs._store, "_list_entries", raise_error)
    for operation in (fs.exists, fs.isdir, fs.isfile, fs.glob, fs.find):
        with pytest.raises(expected, match="no reply"):
            operation("*")


@pytest.mark.slow
@pytest.mark.parametrize("compression", [None, "gzip", "bz2"])
@pytest.mark.parametrize("mode", ["wb", "w"])
def test_write_appears_whole_or_not_at_all(fs, cluster, mode, compression):
    data = b"new" if "b" in mode else "new"
    fs.pipe("a", b"old")
    openers = [
        lambda: fs.open("a", mode, compression=compression),
        lambda: fsspec.open("minimr://a", mode, compression=compression, cluster=cluster),
    ]
    for open_file in openers:
        with pytest.raises(ZeroDivisionError), open_file() as file:
            file.write(data)
            raise ZeroDivisionError
        assert fs.cat("a") == b"old"
    with pytest.warns(ResourceWarning, match="never closed"):
        openers[0]().write(data)
        gc.collect()
    assert fs.cat("a") == b"old"
    for open_file in openers:
        fs.rm("a")
        with open_file() as file:
            file.write(data)
        assert fs.read_text("a", compression=compression) == "new"


def test_explicit_close_in_an_exception_handler_commits(fs):
    file = fs.open("a", "w")
    try:
        file.write("a")
        raise KeyError
    except KeyError:
        file.close()
    with fs.open("a", "a") as file:
        file.write("b")
    assert fs.cat("a") == b"ab"


def test_transaction_defers_or_discards_its_files(fs, cluster):
    with fs.transaction:
        with fsspec.open("minimr://a.gz", "w", compression="infer", cluster=cluster) as file:
            file.write("a")
        assert not fs.exists("a.gz")
    with pytest.raises(ZeroDivisionError), fs.transaction:
        fs.pipe("b", b"b")
        raise ZeroDivisionError
    assert fs.find(".") == ["a.gz"]
    assert gzip.decompress(fs.cat("a.gz")) == b"a"


@pytest.mark.slow
def test_move_and_remove_destroy_only_named_files(fs):
    fs.pipe({"a": b"a", "b": b"b", "d/b": b"inner", "r[1]": b"", "r1": b"", "e/b": b"e"})
    inode = fs.info("a")["ino"]

    fs.mv("a", "b")
    fs.mv("b", "./b")
    assert fs.info("b")["ino"] == inode
    for source, target in [("b", "d"), ("d", "b")]:
        with pytest.raises(FileExistsError):
            fs.mv(source, target)
    with pytest.raises(InvalidArgumentError, match="same target"):
        fs.mv("*/b", "f")
    fs.rm("r[1]")
    fs.mv("d", "new/d", recursive=True)
    fs.mv("r*", "new")
    fs.cp("b", "new/")

    expected = {"b": b"a", "e/b": b"e", "new/b": b"a", "new/d/b": b"inner", "new/r1": b""}
    assert fs.cat(fs.find(".")) == expected


@pytest.mark.slow
def test_ranged_read_requests_only_its_chunks(fs, monkeypatch):
    generator = random.Random(1)
    data = generator.randbytes(9 * CHUNK_BYTES)
    fs.pipe("a", data)
    chunk_counts = []
    read_chunks = BlockSource.read_chunks

    def record_request(self, peer, ranges):
        chunk_counts.extend(each.chunks for each in ranges)
        return read_chunks(self, peer, ranges)

    monkeypatch.setattr(BlockSource, "read_chunks", record_request)
    assert fs.cat_file("a", CHUNK_BYTES - 5, CHUNK_BYTES + 5) == data[CHUNK_BYTES - 5 :][:10]
    assert chunk_counts == [1, 1]
    with fs.open("a") as file:
        for _ in range(100):
            offset, length = generator.randrange(3 * CHUNK_BYTES), generator.randrange(500_000)
            file.seek(offset)
            assert file.read(length) == data[offset : offset + length]
    assert fs.cat("a") == data


def test_file_system_and_reader_work_in_threads_and_after_pickling(fs):
    fs.pipe("a", b"0123")
    with fs.open("a") as file, ThreadPoolExecutor(4) as executor:
        file.seek(1)
        readers = executor.map(pickle.loads, [pickle.dumps(file)] * 4)
        assert list(executor.map(lambda reader: reader.read(), readers)) == [b"123"] * 4
        executor.submit(file.seek, 2).result()
        assert file.read() == b"23"
    assert fsspec.AbstractFileSystem.from_json(fs.to_json()).cat("a") == b"0123"


def run_script(source, stdin=b"", **options):
    command = [sys.executable, "-c", textwrap.dedent(source)]
    return subprocess.check_output(command, input=stdin, **options).decode().strip()


@pytest.mark.slow
def test_another_process_uses_a_pickle_or_the_cluster_file(fs, cluster, monkeypatch):
    fs.pipe("a", b"a")
    monkeypatch.setenv("MINIMR_CLUSTER", str(cluster.launcher.cluster_file))
    monkeypatch.setenv("MINIMR_USER", cluster.user)
    source = """
        import asyncio, fsspec, pickle, sys
        async def main():
            print(pickle.load(sys.stdin.buffer).cat("a"), fsspec.filesystem("minimr").cat("a"))
        asyncio.run(main())
    """
    assert run_script(source, pickle.dumps(fs)) == "b'a' b'a'"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork.")
def test_forked_child_gets_an_error_instead_of_a_deadlock(fs):
    source = """
        import os, pickle, sys, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        fs = pickle.load(sys.stdin.buffer)
        fs.ls("/")
        if not os.fork():
            try:
                fs.ls("/")
            except OSError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
        fs.ls("/")
    """
    assert 'Use the start method "spawn"' in run_script(source, pickle.dumps(fs))


@pytest.mark.slow
def test_default_is_the_most_recent_open_embedded_cluster():
    for name in ("first", "second"):
        with Cluster.embedded(workers=1) as cluster:
            fs = fsspec.filesystem("minimr")
            fs.touch(name)
            assert [entry.name for entry in cluster.fs.ls()] == [name]
        with pytest.raises(ValueError, match="closed"):
            fs.ls(".")
