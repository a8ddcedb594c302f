"""The cache that holds the environments of `requirements`."""

import os

import pytest

from minimr.util.directory_cache import DirectoryCache


def write_data(directory):
    (directory / "data").write_bytes(bytes(10))


def list_entries(cache):
    return sorted(path.name for path in cache.root.iterdir() if path.is_dir())


def test_least_recently_used_entry_is_evicted_unless_in_use(tmp_path):
    cache = DirectoryCache(tmp_path / "cache", 35)
    with cache.use_entry("a", write_data):
        for mtime, key in enumerate("abcd"):
            with cache.use_entry(key, write_data):
                os.utime(cache.root / f"{key}.size", (mtime, mtime))
        assert list_entries(cache) == ["a", "c", "d"]


def test_entries_in_use_may_exceed_the_bound(tmp_path):
    cache = DirectoryCache(tmp_path / "cache", 0)
    with cache.use_entry("a", write_data), cache.use_entry("b", write_data):
        assert list_entries(cache) == ["a", "b"]
    assert list_entries(cache) == []


def test_only_a_complete_entry_is_reused(tmp_path):
    cache = DirectoryCache(tmp_path / "cache", 100)
    (cache.root / "a").mkdir(parents=True)  # As a crash during `populate` leaves it.
    (cache.root / "a" / "partial").touch()
    with cache.use_entry("a", write_data) as directory:
        assert os.listdir(directory) == ["data"]
    with cache.use_entry("a", pytest.fail) as directory:
        (directory / "data").write_bytes(b"")
    with cache.use_entry("a", write_data) as directory:
        assert (directory / "data").read_bytes() == bytes(10)
