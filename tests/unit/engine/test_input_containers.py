"""Compressed files, archives, and binary files that are read as text."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
import zlib
from compression import zstd

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import CONFORMANCE, WORD_COUNT, run_and_get_error, run_and_get_output

from minimr.engine.inputs.unpacking import iterate_content

NAMED_LINES = "def mapper(line, ctx): yield ctx.input_file, line"
ENCODERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: zstd.compress(data, options={zstd.CompressionParameter.checksum_flag: 1}),
    "deflate": zlib.compress,
    "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
}


def create_tar(members, mode="w"):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return file.getvalue()


def create_zip(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def create_parquet():
    pq.write_table(pa.table({"n": range(2000)}), file := io.BytesIO())
    return file.getvalue()


def flip_bit(data, index):
    return data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :]


@pytest.mark.parametrize("extension", ENCODERS)
def test_concatenated_streams_are_all_read_or_the_job_fails(tmp_path, extension):
    name, stream = f"a.{extension}", ENCODERS[extension](b"a b\n" * 50_000)
    counts = run_and_get_output(tmp_path, WORD_COUNT, {name: stream * 3}, reducer="sum")
    assert counts == "a\t150000\nb\t150000\n"
    for corrupt in (flip_bit(stream * 3, len(stream) + 1), (stream * 3)[:-5]):
        assert f"{name} cannot be unpacked" in run_and_get_error(
            tmp_path, "", {name: corrupt}, reducers=0
        )


@pytest.mark.parametrize("extension", ["snappy", "lz4", "deflate"])
def test_files_written_by_hadoop_codecs_decode(tmp_path, extension):
    name = f"lines.{extension}"
    data = (CONFORMANCE / "codecs" / name).read_bytes()
    assert b"".join(iterate_content(name, io.BytesIO(data), 1000)) == b"a b\n" * 200_000
    assert (
        run_and_get_output(tmp_path, WORD_COUNT, {name: data}, reducer="sum")
        == "a\t200000\nb\t200000\n"
    )
    assert name in run_and_get_error(tmp_path, "", {name: data[:-3]}, reducers=0)


MEMBERS = {
    "a.txt": b"\xef\xbb\xbfone",
    "sub/b.txt.gz": gzip.compress(b"two\n"),
    "sub/._b.txt": b"\0\5\x16\7",
    "empty": b"",
}


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("x.tar", create_tar(MEMBERS)),
        ("x.tar.gz", create_tar(MEMBERS, "w:gz")),
        ("x.TGZ", create_tar(MEMBERS, "w:gz")),
        ("x.tar.zst", create_tar(MEMBERS, "w:zst")),
        ("x.zip", create_zip(MEMBERS)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_archive_members_are_read_as_files(tmp_path, name, data):
    expected = f"{name}/a.txt\tone\n{name}/sub/b.txt.gz\ttwo\n"
    assert run_and_get_output(tmp_path, NAMED_LINES, {name: data}, split_size=100) == expected
    assert b"".join(iterate_content(name, io.BytesIO(data), 100)) == b"\xef\xbb\xbfonetwo\n"


def test_each_archive_member_has_separate_header_and_command_process(tmp_path):
    archive = {"x.tar": create_tar({"a.csv": b"k,v\n1,2\n", "b.csv": b"v,k\n4,3\n"})}
    code = "def mapper(row): yield row['k'], row['v']"
    assert run_and_get_output(tmp_path, code, archive, format="csv") == "1\t2\n3\t4\n"
    code = "import os\nprint(os.environ['map_input_file'][-11:])"
    names = run_and_get_output(tmp_path, code, archive, mapper={"command": "job.py"})
    assert names.split() == ["x.tar/a.csv", "x.tar/b.csv"]


def test_large_nested_and_parquet_archive_members_are_read(tmp_path):
    inner = create_zip({"t.parquet": create_parquet(), "u.parquet": create_parquet()})
    code = "def mapper(row): yield 'n', row['n']"
    archive = {"x.tar": create_tar({"inner.zip": inner})}
    assert (
        run_and_get_output(tmp_path, code, archive, format="parquet", reducer="count")
        == "n\t4000\n"
    )
    code = "def mapper(line): yield len(line), None"
    assert (
        run_and_get_output(tmp_path, code, {"x.tar": create_tar({"a": b"x" * 9_000_000})})
        == "9000000\n"
    )


def test_corrupt_archive_fails_job(tmp_path):
    members = {"a": b"one\n", "b": b"two\n", "c": b"three\n"}
    tar, zip_data = create_tar(members), create_zip(members)
    cases = [
        ("x.tar", flip_bit(tar, 1024)),
        ("x.tar", tar[:1100]),
        ("x.tar", tar[:1538]),
        ("x.tar.gz", gzip.compress(tar)[:-4]),
        ("x.zip", flip_bit(zip_data, zip_data.index(b"two"))),
    ]
    for index, (name, data) in enumerate(cases):
        error = run_and_get_error(tmp_path / str(index), "", {name: data})
        assert f"{name} cannot be unpacked" in error


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("a.parquet", create_parquet(), "`format: parquet`"),
        ("a.xlsx", create_zip({"xl/workbook.xml": b"<x/>"}), "is a spreadsheet"),
        ("part-00000", b"SEQ\x06\x19org.apache.hadoop.io.Text", "SequenceFile"),
        ("log", gzip.compress(b"a\n"), "end in .gz"),
        ("backup", create_tar({"a": b"a\n"}), "end in .tar"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_binary_file_read_as_text_is_identified(tmp_path, name, data, expected):
    for options in ({}, {"encoding": "latin-1"}, {"encoding_errors": "replace"}, {"format": "csv"}):
        error = run_and_get_error(tmp_path, "", {name: data}, **options)
        assert expected in error and "latin-1" not in error
