"""Existing data survives `--overwrite`, an empty `-getmerge`, and a writer that is never closed."""

import gc
import io

import pytest
from helpers import EXAMPLES, run_minimr

from minimr.errors import InvalidArgumentError
from minimr.job.outputs import check_replaceable


@pytest.mark.parametrize(
    "name",
    ["part-r-00000.xlsx", "part-list", "part-20240101", ".part-r-00000.swp", "part-r-00000.gz"],
)
def test_overwrite_refuses_a_name_that_the_job_did_not_write(name):
    entries = [(entry_name, False) for entry_name in ("_SUCCESS", "part-r-00000", name)]
    with pytest.raises(InvalidArgumentError, match=name):
        check_replaceable("out", True, entries, contains_input=False)


@pytest.mark.parametrize("name", ["part-00000", "part-m-123456.zst", "part-r-00001.bz2"])
def test_overwrite_accepts_job_output(name):
    names = ("_SUCCESS", "._SUCCESS.crc", ".DS_Store", name, f".{name}.crc")
    check_replaceable(
        "out", True, [(entry_name, False) for entry_name in names], contains_input=False
    )


def test_overwrite_rejects_output_with_unrelated_file_locally_and_in_store(cluster, tmp_path):
    output, job = tmp_path / "out", EXAMPLES / "wordcount"
    output.mkdir()
    for name in ("_SUCCESS", "part-r-00000", "part-r-00000.xlsx"):
        (output / name).write_text(name)
    assert ".xlsx" in run_minimr("run", job, job / "input", output, "--overwrite", expect=1).err
    cluster.fs.put(output)
    cluster.fs.write_bytes("in", b"a\n")
    with pytest.raises(InvalidArgumentError, match="xlsx"):
        cluster.submit(job, "in", "out", overwrite=True)


@pytest.mark.parametrize("names", [[], ["year=2023/part-00000"], ["_SUCCESS", "year=2023/f"]])
def test_getmerge_without_files_keeps_the_local_file(fs, cluster, tmp_path, names):
    cluster.fs.mkdir("table")
    for name in names:
        cluster.fs.write_bytes(f"table/{name}", b"")
    (tmp_path / "out").write_text("old")
    assert ("only subdirectories" if names else "No files") in fs("-getmerge table out", 1)
    assert (tmp_path / "out").read_text() == "old"


@pytest.mark.parametrize("is_in_cycle", [False, True])
@pytest.mark.parametrize(
    ("mode", "wrapper", "data"),
    [
        ("wb", None, b"half"),
        ("ab", None, b"half"),
        ("w", None, "half"),
        ("a", None, "half"),
        ("wb", io.TextIOWrapper, "half"),
        ("wb", io.BufferedWriter, b"half"),
    ],
)
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_unclosed_file_is_discarded(cluster, mode, wrapper, data, is_in_cycle):
    cluster.fs.write_bytes("f", b"old")
    file = cluster.fs.open("f", mode)
    file = wrapper(file) if wrapper else file
    file.write(data)
    if is_in_cycle:
        file.cycle = file
    with pytest.warns(ResourceWarning, match="/f was opened for writing and never closed"):
        del file
        gc.collect()
    assert cluster.fs.read_bytes("f") == b"old"


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_unknown_encoding_keeps_the_old_file(cluster):
    cluster.fs.write_bytes("f", b"old")
    with pytest.raises(LookupError):
        cluster.fs.open("f", "w", encoding="unknown")
    gc.collect()
    assert cluster.fs.read_bytes("f") == b"old"
