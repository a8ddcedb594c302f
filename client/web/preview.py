"""Decodes the start of a file for display, as text or as a table. Time and memory are bounded."""

import codecs
import contextlib
import csv
import io
import itertools
import json
import re
import tarfile
import zipfile
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import IO, Any

lazy import pyarrow as pa

from minimr.engine.inputs.decompression import (
    CorruptFileError,
    decompress_file,
    translate_decode_errors,
)
from minimr.engine.inputs.dialect import Dialect
from minimr.errors import MinimrError
from minimr.job.file_types import get_archive_format, get_codec
from minimr.job.outputs import is_hidden
from minimr.util.units import KIB, MIB, format_count
lazy from minimr.engine.inputs.parquet import open_parquet

MAX_TEXT_BYTES = 32 * KIB
MAX_ROWS = 100
MAX_COLUMNS = 50
MAX_CELL_LENGTH = 200
_MAX_COMPRESSED_BYTES = 2 * MIB  # Holds a whole block of each codec, at its usual settings.
_MAX_DECODED_BYTES = 16 * MIB  # Of Parquet data that expands by more than _MAX_EXPANSION.
_MAX_EXPANSION = 100
_PARQUET_BATCH_ROWS = 8  # A dictionary can repeat one large value in every row.
_PARQUET_HEADER = re.compile(rb"PAR1[\x15\x19]")
_SEQUENCE_FILE_HEADER = re.compile(rb"SEQ[\x01-\x06]")
_DELIMITER_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "vertical bars"}


@dataclass(frozen=True)
class Preview:
    """What the macro `preview` in macros.html shows. Any part may be empty."""

    text: str = ""
    columns: list[str] = field(default_factory=list)  # Empty if the table has no header.
    rows: list[list[str]] = field(default_factory=list)
    is_truncated: bool = False
    notes: tuple[str, ...] = ()  # How the content was decoded, or why it was not.


def build_preview(name: str, file: IO[bytes]) -> Preview:
    """Preview the seekable `file`. As in a job, the extension of `name` selects the codec."""
    header = file.read(5)
    file.seek(0)
    if not header:
        return Preview(notes=("The file is empty.",))
    if _PARQUET_HEADER.match(header):
        return _preview_parquet(file)
    if _SEQUENCE_FILE_HEADER.match(header):
        return Preview(notes=("This is a SequenceFile. Print it with minimr fs -text.",))
    codec = get_codec(name) or ("gz" if header.startswith(b"\x1f\x8b") else None)
    try:
        if archive_format := get_archive_format(name):
            with translate_decode_errors(name):
                if archive_format == "zip":
                    name, data = _read_first_zip_member(file)
                else:
                    name, data = _read_first_tar_member(_read_prefix(name, file, codec, MIB))
            if not name:
                return Preview(notes=("The archive has no file that can be previewed.",))
            note = f"This is {name.encode(errors='replace').decode()}, from the archive."
        else:
            data = _read_prefix(name, file, codec, MAX_TEXT_BYTES + 1)
            note = f"Decompressed from .{codec}." if codec else ""
            name = name.rpartition(".")[0] if get_codec(name) else name
    except CorruptFileError as error:
        return Preview(notes=(str(error),))
    except ValueError as error:  # From `zipfile`, for an invalid offset or name.
        return Preview(notes=(f"{name} cannot be unpacked: {error}.",))
    preview = _preview_bytes(name, data)
    return replace(preview, notes=(note, *preview.notes)) if note else preview


def build_table_preview(columns: Sequence[Any], rows: Iterable[Sequence[Any]]) -> Preview:
    """Preview `rows` of Python values, of which at most MAX_ROWS + 1 are consumed."""
    first_rows = list(itertools.islice(rows, MAX_ROWS + 1))
    column_count = max(map(len, [columns, *first_rows]))
    note = f"Only the first {MAX_COLUMNS} of {column_count:,} columns are shown."
    return Preview(
        columns=list(map(_format_cell, columns[:MAX_COLUMNS])),
        rows=[list(map(_format_cell, row[:MAX_COLUMNS])) for row in first_rows[:MAX_ROWS]],
        is_truncated=len(first_rows) > MAX_ROWS,
        notes=(note,) if column_count > MAX_COLUMNS else (),
    )


def _format_cell(value: Any) -> str:
    if value is None or isinstance(value, bool | list | dict):
        value = json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)
    text = str(value).replace("\0", "␀")  # A browser drops a NUL.
    text = text if len(text) <= MAX_CELL_LENGTH else f"{text[:MAX_CELL_LENGTH]}…"
    return text.encode(errors="replace").decode()  # JSON can hold a lone surrogate.


def _read_prefix(name: str, file: IO[bytes], codec: str | None, byte_count: int) -> bytes:
    """Return the first `byte_count` bytes of the decompressed content, or all of it."""
    if not codec:
        return file.read(byte_count)
    compressed, data = file.read(_MAX_COMPRESSED_BYTES), bytearray()
    try:
        for chunk in decompress_file(name, io.BytesIO(compressed), codec, byte_count):
            data += chunk[: byte_count - len(data)]
            if len(data) == byte_count:
                break
    except CorruptFileError:
        if not file.read(1):
            raise
        raise CorruptFileError(
            f"The first {_MAX_COMPRESSED_BYTES // MIB} MiB of {name} cannot be decompressed as "
            f".{codec}. To decode the whole file, use minimr fs -text."
        ) from None
    return bytes(data)


def _is_visible(member_name: str) -> bool:
    return not any(is_hidden(part) for part in member_name.split("/") if part != ".")


def _read_first_zip_member(file: IO[bytes]) -> tuple[str, bytes]:
    archive = zipfile.ZipFile(file)
    for info in archive.infolist():
        # `zipfile` does not bound the output of the other compression methods.
        is_bounded = info.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        if is_bounded and not info.is_dir() and _is_visible(info.filename):
            with archive.open(info) as member:
                return info.filename, member.read(MAX_TEXT_BYTES + 1)
    return "", b""


def _read_first_tar_member(prefix: bytes) -> tuple[str, bytes]:
    """Unlike the engine's reader, which buffers a whole member, use only the archive's `prefix`."""
    with tarfile.open(fileobj=io.BytesIO(prefix), mode="r:") as archive:
        for info in archive:
            if info.isfile() and _is_visible(info.name):
                return info.name, prefix[info.offset_data :][: min(info.size, MAX_TEXT_BYTES + 1)]
    return "", b""


def _preview_bytes(name: str, data: bytes) -> Preview:
    is_truncated, data = len(data) > MAX_TEXT_BYTES, data[:MAX_TEXT_BYTES]
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    decoder = codecs.getincrementaldecoder("utf-16" if is_utf16 else "utf-8-sig")("replace")
    text = decoder.decode(data, final=not is_truncated)
    # A stray NUL, or text in another encoding, does not make the content binary.
    if not text or ("\0" in text and text.count("\0") + text.count("\ufffd") > len(text) / 20):
        return Preview(notes=("The content is binary." if text else "The content is empty.",))
    lines = io.StringIO(text, newline=None).readlines()
    lines = lines[:-1] if is_truncated else lines
    table, extension = Preview(), name.lower().rpartition(".")[2]
    if extension in ("csv", "tsv"):
        table = _preview_delimited(lines, "\t" if extension == "tsv" else ",", is_truncated)
    elif extension in ("jsonl", "ndjson", "json"):
        table = _preview_json_lines(lines)
        table = table if table.rows or extension != "json" else Preview()
    notes = table.notes
    if "\ufffd" in text:
        notes += ("Bytes that are not UTF-8 are shown as \ufffd.",)
    return replace(table, text=text, is_truncated=is_truncated or table.is_truncated, notes=notes)


def _preview_delimited(lines: list[str], default_delimiter: str, is_truncated: bool) -> Preview:
    """Split with the delimiter that gives most rows the same number of fields, and name it."""

    def parse_rows(delimiter: str, quote: str = '"') -> list[list[str]]:
        has_spaces = all(line.count(delimiter) == line.count(f"{delimiter} ") for line in lines[:1])
        parsed_rows = Dialect(delimiter, quote, None, has_spaces).parse_lines(lines)[1]
        rows: list[list[str]] = []
        try:
            rows.extend(row for row in parsed_rows if "".join(row).strip())
        except csv.Error as error:
            if quote and delimiter == default_delimiter == "\t":  # TSV often has literal quotes.
                return parse_rows(delimiter, quote="")
            if not (is_truncated and "unexpected end" in str(error)):
                return []
        return rows

    def find_common_width(rows: list[list[str]]) -> tuple[int, int]:
        """Return the number of rows that have the most frequent width above 1, and that width."""
        widths = Counter(len(row) for row in rows if len(row) > 1)
        return max(((count, width) for width, count in widths.items()), default=(0, 1))

    candidates = {d: parse_rows(d) for d in (default_delimiter, *_DELIMITER_NAMES)}
    delimiter = max(candidates, key=lambda d: find_common_width(candidates[d]))
    if not (rows := candidates[delimiter]):
        return Preview(notes=("It is shown as text, because its rows cannot be parsed.",))
    width = find_common_width(rows)[1]
    has_header = len(rows) > 1 and len(rows[0]) == width and not any(map(_is_number, rows[0]))
    table = build_table_preview(rows[0] if has_header else [], rows[has_header:])
    if delimiter == default_delimiter:
        return table
    return replace(table, notes=(f"Split at {_DELIMITER_NAMES[delimiter]}.", *table.notes))


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[\d.]+", text))


def _preview_json_lines(lines: list[str]) -> Preview:
    records: list[dict[str, Any]] = []
    for number, line in enumerate(lines, 1):
        if len(records) > MAX_ROWS or line.isspace():
            continue
        record = None
        with contextlib.suppress(ValueError, RecursionError):
            record = json.loads(line)
        if not isinstance(record, dict):
            return Preview(notes=(f"It is shown as text, as line {number} is not a JSON object.",))
        records.append(record)
    names = list(dict.fromkeys(itertools.chain.from_iterable(records)))
    return build_table_preview(names, ([row.get(name, "") for name in names] for row in records))


def _preview_parquet(file: IO[bytes]) -> Preview:
    file_bytes = file.seek(0, io.SEEK_END)
    try:
        parquet = open_parquet(file)
        names = parquet.schema_arrow.names
        rows = _iterate_parquet_rows(parquet, names[:MAX_COLUMNS], file_bytes)
        table = build_table_preview(names, rows)
    except MinimrError:
        raise
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        return Preview(notes=(f"The file cannot be previewed as Parquet: {error}",))
    row_count = parquet.metadata.num_rows
    note = f"Parquet, with {format_count(row_count, 'row')}."
    return replace(table, is_truncated=row_count > len(table.rows), notes=(note, *table.notes))


def _iterate_parquet_rows(
    parquet: Any, names: list[str], file_bytes: int
) -> Iterable[Sequence[Any]]:
    decoded_bytes = 0
    for index in range(parquet.num_row_groups):
        group = parquet.metadata.row_group(index)
        if group.total_byte_size > max(_MAX_DECODED_BYTES, _MAX_EXPANSION * file_bytes):
            raise ValueError(f"row group {index} expands more than {_MAX_EXPANSION} times.")
        for batch in parquet.iter_batches(_PARQUET_BATCH_ROWS, [index], names, use_threads=False):
            yield from zip(*map(_convert_column, batch.columns), strict=True)
            if (decoded_bytes := decoded_bytes + batch.nbytes) > _MAX_DECODED_BYTES:
                return


def _convert_column(column: Any) -> Any:
    # Python has no type for a nanosecond timestamp, and prints a float32 with spurious digits.
    if pa.types.is_temporal(column.type) or pa.types.is_floating(column.type):
        column = column.cast(pa.string())
    return column.to_pylist()
