"""A copy or move that would write one target twice is refused before anything changes."""

import os
import sys
import unicodedata

import pytest


def list_all_paths(cluster, tmp_path):
    return cluster.fs.ls(".", recursive=True), sorted(tmp_path.rglob("*"))


@pytest.mark.parametrize("command", ["-put -f", "-moveFromLocal -f", "-get -f", "-cp -f", "-mv"])
@pytest.mark.parametrize("sources", ["z jan/data/s.csv feb/data/s.csv", "z '*/data'"])
def test_two_sources_for_one_target_are_refused(fs, cluster, tmp_path, command, sources):
    for month in ("jan", "feb"):
        cluster.fs.write_bytes(f"{month}/data/s.csv", month.encode())
    fs("-get jan feb z d .")
    before = list_all_paths(cluster, tmp_path)
    assert "have the same target" in fs(f"{command} {sources} d", 1)
    assert list_all_paths(cluster, tmp_path) == before


def test_directories_merge_and_a_repeated_source_is_copied_once(fs, cluster):
    cluster.fs.write_bytes("other/e/c", b"c")
    fs("-mkdir out")
    fs("-cp d/e other/e d/a d/a out")
    assert fs("-find out").split() == ["out", "out/a", "out/e", "out/e/b", "out/e/c"]


@pytest.mark.parametrize("arguments", ["other/e d/e/b d", "other/e/b d/e/b d/e", "other/e d/e d"])
def test_cp_does_not_replace_one_of_its_sources(fs, cluster, arguments):
    cluster.fs.write_bytes("other/e/b", b"other")
    assert "is both a source and the target" in fs(f"-cp -f {arguments}", 1)
    assert fs("-cat d/e/b") == "0123456789" * 200


@pytest.mark.parametrize("names", [("x", "X"), ("\u00e9", "e\u0301")])
def test_names_collide_where_the_file_system_folds_them(fs, cluster, tmp_path, monkeypatch, names):
    for name in names:
        cluster.fs.write_bytes(f"pair/{name}", name.encode())

    def exists_after_folding(path):
        directory, name = os.path.split(path)
        fold = lambda text: unicodedata.normalize("NFD", text).lower()  # noqa: E731
        return os.path.isdir(directory) and fold(name) in map(fold, os.listdir(directory))

    with monkeypatch.context() as patch:
        patch.setattr(os.path, "lexists", exists_after_folding)
        assert "have the same target" in fs("-get -f pair", 1)
    assert not list(tmp_path.iterdir())
    if sys.platform == "linux":
        fs("-get pair")
        assert {path.read_bytes().decode() for path in tmp_path.glob("pair/*")} == set(names)


@pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")
def test_targets_collide_through_a_symbolic_link(fs, tmp_path):
    (tmp_path / "a").write_text("old")
    (tmp_path / "z").symlink_to("a")
    assert "have the same target" in fs("-get -f d/a z .", 1)
    assert (tmp_path / "a").read_text() == "old"


def test_move_from_local_accepts_a_source_inside_another(fs, tmp_path):
    fs("-get d tree")
    fs("-moveFromLocal tree tree/a .")
    assert fs("-cat a tree/a") == "abcabc"
    assert not list(tmp_path.iterdir())
