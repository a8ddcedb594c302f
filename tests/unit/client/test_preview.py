"""Previews decode each codec and table format, within their limits."""

import datetime
import gzip
import io
import tarfile
import tracemalloc
import zipfile
import zlib
from compression import bz2, lzma, zstd

import cramjam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from minimr.client.web import preview
from minimr.job.file_types import CODEC_EXTENSIONS

CSV = 'name,note\nÅsa,"a, b\nc"\n'.encode()
CSV_ROWS = [["Åsa", "a, b\nc"]]


def compress_snappy(data):
    blocks = (data[offset : offset + (1 << 18)] for offset in range(0, len(data), 1 << 18))
    pairs = ((len(block), bytes(cramjam.snappy.compress_raw(block))) for block in blocks)
    return b"".join(size.to_bytes(4) + len(chunk).to_bytes(4) + chunk for size, chunk in pairs)


def create_zip(data):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__MACOSX/._t.csv", b"\0")
        archive.writestr("t.csv", data)
    return buffer.getvalue()


def create_tar(data):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        info = tarfile.TarInfo("./t.csv")
        info.size = len(data)
        archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


ENCODERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "zst": zstd.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "deflate": zlib.compress,
    "snappy": compress_snappy,
    "lz4": lambda data: bytes(cramjam.lz4.compress(data)),
}
ARCHIVERS = {"zip": create_zip, "tgz": create_tar}


def preview_bytes(name, data):
    return preview.build_preview(name, io.BytesIO(data))


def encode_parquet(table, **options):
    pq.write_table(table, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


@pytest.mark.parametrize("extension", [*CODEC_EXTENSIONS, *ARCHIVERS])
def test_compressed_table_is_decoded_and_truncated_one_is_reported(extension):
    data = (ENCODERS | ARCHIVERS)[extension](CSV)
    result = preview_bytes(f"t.csv.{extension}", data)
    assert (result.columns, result.rows, result.is_truncated) == (["name", "note"], CSV_ROWS, False)
    result = preview_bytes(f"t.csv.{extension}", data[: len(data) // 2])
    assert "cannot be unpacked" in result.notes[0] and not result.text


@pytest.mark.slow
@pytest.mark.parametrize("extension", [*CODEC_EXTENSIONS, *ARCHIVERS])
def test_memory_is_bounded_for_data_that_expands_greatly(extension):
    data = (ENCODERS | ARCHIVERS)[extension](b"a" * (32 << 20))
    tracemalloc.start()
    try:
        result = preview_bytes(f"a.{extension}", data)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.text == "a" * preview.MAX_TEXT_BYTES and result.is_truncated
    assert peak_bytes < 12 << 20


@pytest.mark.parametrize(
    ("name", "data", "columns", "rows"),
    [
        ("t.CSV", b"\xef\xbb\xbfa;b\r\n1,5;2\r\n", ["a", "b"], [["1,5", "2"]]),
        ("t.csv", "a,b\ré,2\r".encode("utf-16"), ["a", "b"], [["é", "2"]]),
        ("t.csv", b"Title\n\na,b\n1,2\n", [], [["Title"], ["a", "b"], ["1", "2"]]),
        ("t.csv", b"x,1\ny,2\n", [], [["x", "1"], ["y", "2"]]),
        ("t.csv", b'a, b\n  \nLovelace\0, "x, y"\n', ["a", "b"], [["Lovelace␀", "x, y"]]),
        ("t.tsv", b'"a"\t"b"\n"x\ty"\tz\n', ["a", "b"], [["x\ty", "z"]]),
        ("t.tsv", b'a\tb\n5" disk\t"x\n', ["a", "b"], [['5" disk', '"x']]),
        ("t.jsonl", b'{"a":[1]}\n\n{"b":"\\ud800"}', ["a", "b"], [["[1]", ""], ["", "?"]]),
    ],
)
def test_table_is_split_into_cells(name, data, columns, rows):
    result = preview_bytes(name, data)
    assert (result.columns, result.rows) == (columns, rows)


@pytest.mark.parametrize(
    ("name", "data", "note"),
    [
        ("t.csv", b'a,b\n"1,2\n', "cannot be parsed"),
        ("t.jsonl", b'{"a":1}\n[2]\n', "line 2 is not a JSON object"),
        ("t.txt", b"caf\xe9", "not UTF-8"),
        ("t", b"\0\1", "binary"),
        ("t", b"", "empty"),
        ("t", b"SEQ\x06", "fs -text"),
        ("t", b"PAR1\x15", "cannot be previewed as Parquet"),
    ],
)
def test_file_that_is_not_shown_as_a_table_has_a_cause(name, data, note):
    result = preview_bytes(name, data)
    assert note in result.notes[0] and not result.rows


def test_row_that_the_byte_limit_cuts_is_omitted():
    row = ["é" * 90, "x\n" * 90]
    result = preview_bytes("t.csv", ("a,b\n" + f'{row[0]},"{row[1]}"\n' * 200).encode())
    assert result.rows == [row] * 90 and result.is_truncated and not result.notes


def test_parquet_is_limited_in_rows_and_cell_length():
    days = [datetime.date(2020, 1, 2), None] * 100
    table = pa.table({"n": range(200), "day": days, "text": ["x" * 999] * 200})
    result = preview_bytes("part-0", encode_parquet(table, row_group_size=30))
    assert result.columns == ["n", "day", "text"] and result.notes == ("Parquet, with 200 rows.",)
    assert result.rows[0] == ["0", "2020-01-02", "x" * 200 + "…"]
    assert result.rows[-1][:2] == ["99", "null"] and result.is_truncated


@pytest.mark.slow
def test_parquet_that_expands_greatly_is_not_decoded():
    data = encode_parquet(pa.table({"text": ["x" * (32 << 20)]}), compression="zstd")
    assert "expands more than" in preview_bytes("t", data).notes[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["t.parquet", "t.zip"])
def test_corrupt_file_neither_raises_nor_aborts_the_process(name):
    data = create_zip(CSV) if name == "t.zip" else encode_parquet(pa.table({"a": [[1], None]}))
    for offset in range(len(data)):
        for mask in (0x02, 0x80):
            corrupt_data = bytearray(data)
            corrupt_data[offset] ^= mask
            result = preview_bytes(name, corrupt_data)
            assert result.notes or result.text
