"""Hadoop's less common flags, `file:` URIs, and path objects as store paths."""

import ntpath
import types
import urllib.request
from pathlib import Path, PureWindowsPath

import pytest


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-count -u d", "        none             inf            none             inf d\n"),
        ("-count -x -e d/a", f"{0:12} {1:12} {3:18} {'Replicated':>20} d/a\n"),
        ("-count -s z", f"{0:12} {1:12} {0:18} {0:18} {0:24} {0:24} {0:28} z\n"),
        (
            "-count -q -v -t ssd d",
            f"{'SSD_QUOTA':>14} {'REM_SSD_QUOTA':>18} PATHNAME\n{'none':>14} {'inf':>18} d\n",
        ),
        ("-stat -R %n d", "d\na\ne\nb\n"),
        ("-find -L d -name a", "d/a\n"),
        ("-dus d", "2003  6009  d\n"),
    ],
)
def test_less_common_flags_print_hadoop_output(fs, line, expected):
    assert fs(line) == expected


def test_ls_e_and_checksum_v_add_a_column(fs, cluster):
    assert fs("-ls -e z").split()[3:6] == ["supergroup", "Replicated", "0"]
    assert fs("-checksum -v z").endswith(f"\tBlockSize={cluster.fs.block_size}\n")


@pytest.mark.parametrize(("mode", "expected"), [("+755", "755"), ("u+x,", "744"), ("a+-r", "200")])
def test_chmod_accepts_hadoop_modes(fs, mode, expected):
    fs(f"-chmod {mode} z")
    assert fs("-stat %a z") == f"{expected}\n"


def test_cp_preserves_the_selected_attributes(fs, cluster):
    cluster.fs.set_attributes("z", mode=0o600, modified_ms=1000)
    fs("-cp -pt z times")
    fs("-cp -ptopax ~/z ~/all", user="admin")
    assert fs("-stat '%a %Y %u' times all") == "644 1000 me\n600 1000 me\n"


def test_file_uri_is_accepted_as_any_local_path(fs, cluster, tmp_path):
    root = tmp_path.as_uri()
    fs(f"-get d/a {root}/a%20%C3%A9%2541#1")
    assert (tmp_path / "a é%41#1").read_text() == "abc"
    fs(f"-put {root}/a%20?%25* globbed")
    fs(f"-appendToFile -n {root.replace('://', '://localhost')}/a%20é%2541%231 globbed")
    fs(f"-getmerge globbed {root.replace(':///', ':/')}/merged")
    fs(f"-moveFromLocal {root}/merged")
    cluster.fs.get("merged", f"{root}/copy")
    cluster.fs.put(f"{root}/copy")
    assert fs("-cat copy") == "abcabc" and not (tmp_path / "merged").exists()
    assert "three slashes" in fs("-put file:///a%00b", 1)


@pytest.mark.parametrize("uri", ["file:///C:/a%20b", "file:/C:/a%20b", "file:C:/a%20b"])
def test_file_uri_with_a_windows_drive(monkeypatch, uri):
    from minimr.client.fs.local_paths import decode_file_uri

    monkeypatch.setattr(urllib.request, "os", types.SimpleNamespace(name="nt", path=ntpath))
    assert decode_file_uri(uri) == "C:\\a b"


def test_path_object_is_accepted_as_a_store_path(cluster, tmp_path):
    fs, directory = cluster.fs, Path("d")
    fs.mkdir(directory)
    fs.write_bytes(directory / "a", b"abc")
    fs.touch(directory / "z")
    fs.set_attributes(directory / "z", mode=0o600)
    fs.mv(directory / "z", directory / "y")
    fs.get(directory / "a", tmp_path)
    fs.put(tmp_path / "a", directory / "b")
    assert fs.read_bytes(PureWindowsPath("d\\b")) == b"abc"
    assert fs.glob(directory / "[ab]") == ["d/a", "d/b"]
    assert fs.compute_checksum(directory / "a") == fs.compute_checksum("d/b")
    assert fs.to_uri(directory) == fs.to_uri("d") and not fs.exists(directory / "z")
    assert len(fs.ls(directory)) == len(fs.get_block_status(directory)) - 1 == 3
    fs.rm(directory, recursive=True)
    assert fs.stat_or_none(directory) is None
