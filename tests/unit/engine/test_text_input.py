"""Line parsing, encodings and compression, for all split boundaries."""

import bz2
import gzip
import io
import zipfile

import pyarrow as pa
import pytest
from helpers import WORD_COUNT, run_and_get_error, run_and_get_output

from minimr.errors import InvalidArgumentError

LINES = "def mapper(line): yield repr(line), None"


@pytest.mark.parametrize(
    ("data", "encoding", "lines"),
    [
        (b"x\r\nx\nx\rx", "utf-8", ["x"] * 4),
        ("\ufeffé中\n\n🙂\x0c\u2028\r\r\n".encode(), "utf-8", ["é中", "", "🙂\x0c\u2028", ""]),
        ("é\r\nb\n".encode("latin-1"), "latin-1", ["é", "b"]),
        ("é\r\n\u0a0a\n".encode("utf-16"), "utf-16", ["é", "\u0a0a"]),
        ("\ufeff".encode(), "utf-8", []),
    ],
)
def test_every_line_is_read_once_at_any_split(tmp_path, data, encoding, lines):
    for size in range(1, len(data) + 2):
        text = run_and_get_output(
            tmp_path, LINES, data, reducers=0, split_size=size, encoding=encoding
        )
        assert text == "".join(f"{line!r}\n" for line in lines), size


@pytest.mark.parametrize(
    ("data", "line"),
    [("a\nb\né\n".encode("latin-1"), 3), ("a\nb\n".encode("utf-16"), 1)],
)
def test_wrong_encoding_error_includes_file_line_and_remedy(tmp_path, data, line):
    error = run_and_get_error(tmp_path, WORD_COUNT, data, split_size=2)
    assert f"a.txt, line {line}" in error and "encoding:" in error


def create_zip(data):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("inner.txt", data)
    return file.getvalue()


COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "zip": create_zip,
}


@pytest.mark.parametrize("extension", COMPRESSORS)
def test_compressed_input_is_decoded_and_truncation_is_detected(tmp_path, extension):
    name, compressed = f"a.{extension}", COMPRESSORS[extension](b"a b\n" * 999)
    assert (
        run_and_get_output(tmp_path, WORD_COUNT, {name: compressed}, reducer="sum", split_size=9)
        == "a\t999\nb\t999\n"
    )
    assert name in run_and_get_error(tmp_path, WORD_COUNT, {name: compressed[:-9]})
    for empty in (b"", COMPRESSORS[extension](b"")):
        assert run_and_get_output(tmp_path, WORD_COUNT, {name: empty}, reducers=2) == ""


@pytest.mark.parametrize("pattern", ["input", "input/", "input/*", "input/{a,b}.txt"])
def test_hidden_files_are_skipped_for_directory_and_glob_inputs(tmp_path, pattern):
    files = {"a.txt": "a", "_SUCCESS": "b", ".x": "c"}
    assert run_and_get_output(tmp_path, WORD_COUNT, files, input=pattern) == "a\t1\n"


def test_subdirectory_requires_recursive_option(tmp_path):
    files = {"a.txt": "a", "more/b.txt": "b"}
    with pytest.raises(InvalidArgumentError, match="recursive: true"):
        run_and_get_output(tmp_path, WORD_COUNT, files)
    code = "def mapper(line, ctx): yield ctx.input_file, line"
    assert run_and_get_output(tmp_path, code, files, recursive=True) == "a.txt\ta\nmore/b.txt\tb\n"


@pytest.mark.slow
def test_long_line_is_read_and_line_over_limit_is_rejected(tmp_path):
    code = "def mapper(line): yield len(line), None"
    data = b"x" * 20_000_000 + b"\ny\n"
    assert run_and_get_output(tmp_path, code, data, split_size="1MiB") == "1\n20000000\n"
    assert "limit for one line" in run_and_get_error(tmp_path, code, b"x" * (65 << 20))
