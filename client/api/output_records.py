"""Reads a job's output, or a file of expected results, as records that do not depend on parts."""

import codecs
import contextlib
import csv
import io
import posixpath
import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal

lazy import pyarrow as pa

from minimr.engine.inputs.decompression import decompress_file, open_chunks
from minimr.errors import InvalidArgumentError, MinimrError
from minimr.job.file_types import get_archive_format, get_codec
from minimr.job.outputs import is_hidden
from minimr.store.file_system import FileSystem
from minimr.store.status import FileStatus
from minimr.util.units import MIB
lazy from minimr.engine.batch.arrow_types import get_storage_type
lazy from minimr.engine.batch.arrow_values import to_python
lazy from minimr.engine.inputs.parquet import iterate_row_group, open_parquet

type RecordFormat = Literal["text", "csv", "parquet"]

_PARQUET_MAGIC = b"PAR1"
_SEQUENCE_FILE_MAGIC = b"SEQ\x06"
_MAX_FIELD_LENGTH = (1 << 31) - 1  # The largest value that `csv` accepts on Windows.
_COLUMN_NAMES = re.compile(r"[^\W\d][^,\t]*(,[^\W\d][^,\t]*)+")


class OutputReader:
    """Reads the file or directory `path`.

    Attributes:
        parts: The non-empty files of each named output. The main output has the name "".
    """

    def __init__(self, fs: FileSystem, path: str) -> None:
        self._fs = fs
        root = fs.stat(path)
        self.uri = fs.to_uri(root.path)
        self.parts: dict[str, list[FileStatus]] = {}
        for entry in sorted(fs.ls(root.path, recursive=True), key=_get_natural_order):
            name = entry.path.removeprefix(root.path).lstrip("/")
            if any(map(is_hidden, name.split("/"))):
                continue
            if entry.is_access_denied:
                fs.ls(entry.path)  # Raises: omitting its files would give a wrong result.
            if get_archive_format(entry.path) and not entry.is_directory:
                raise InvalidArgumentError(f"{entry.path} is an archive. Unpack it first.")
            if entry.length:
                self.parts.setdefault(posixpath.dirname(name), []).append(entry)

    def detect_format(self, name: str) -> RecordFormat:
        """Return the format of the output `name`, by the content and extension of its parts."""
        parts = self.parts.get(name, [])
        if parts and self._is_parquet(parts[0]):
            return "parquet"
        has_extension = any(re.search(r"(?i)\.csv(\.\w+)?$", part.path) for part in parts)
        return "csv" if has_extension else "text"

    def _is_parquet(self, part: FileStatus) -> bool:
        with self._fs.open_file(part) as file:
            start = file.read(len(_PARQUET_MAGIC) + 1)
        # A line of text may start with the magic too. In Parquet, a control byte follows it.
        return start.startswith(_PARQUET_MAGIC) and start[-1] < 0x20 and start[-1] not in b"\t\r\n"

    def has_repeated_header(self, name: str) -> bool:
        """Return whether several parts all start with one line of comma-separated names."""
        header = self._find_repeated_record(self._read_lines(p) for p in self.parts.get(name, []))
        return bool(header and _COLUMN_NAMES.fullmatch(header))

    def _find_repeated_record(self, parts: Iterable[Iterator[str]]) -> str | None:
        """Return the first record of the non-empty `parts`, if two or more all start with it."""
        first_records = [record for part in parts if (record := next(part, None)) is not None]
        return first_records[0] if len(first_records) > 1 == len(set(first_records)) else None

    def read_records(self, name: str, record_format: RecordFormat) -> Iterator[str]:
        """Yield the records of the output `name`. A CSV header is one record."""
        parts = self.parts.get(name, [])
        read_part = {
            "text": self._read_lines,
            "csv": self._read_csv_records,
            "parquet": self._read_parquet_records,
        }[record_format]
        is_csv = record_format == "csv"
        header = self._find_repeated_record(map(read_part, parts)) if is_csv else None
        if header is not None:
            yield header
        for records in map(read_part, parts):
            if header is not None:
                next(records, None)
            yield from records

    def _open_text(self, part: FileStatus, stack: contextlib.ExitStack) -> Iterable[str]:
        file = stack.enter_context(self._fs.open_file(part))
        content: Any = open_chunks(decompress_file(part.path, file, get_codec(part.path), MIB))
        if (start := content.peek(len(_SEQUENCE_FILE_MAGIC))).startswith(_SEQUENCE_FILE_MAGIC):
            raise InvalidArgumentError(
                f"{part.path} is a SequenceFile. Convert it with `minimr fs -text` first."
            )
        # PowerShell's `>` writes UTF-16.
        if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return io.TextIOWrapper(content, "utf-16", "backslashreplace")
        return io.TextIOWrapper(content, "utf-8-sig", "surrogateescape")

    def _read_lines(self, part: FileStatus) -> Iterator[str]:
        with contextlib.ExitStack() as stack:
            for line in self._open_text(part, stack):
                yield line.removesuffix("\n")

    def _read_csv_records(self, part: FileStatus) -> Iterator[str]:
        if self._is_parquet(part):
            yield from map(_format_csv_row, self._read_parquet_rows(part))
            return
        with contextlib.ExitStack() as stack:
            csv.field_size_limit(_MAX_FIELD_LENGTH)
            yield from map(_format_csv_row, filter(None, csv.reader(self._open_text(part, stack))))

    def _read_parquet_records(self, part: FileStatus) -> Iterator[str]:
        rows = self._read_parquet_rows(part)
        names = next(rows)
        indexes = sorted(range(len(names)), key=names.__getitem__)
        for row in rows:
            yield ", ".join(f"{names[index]}={row[index]!r}" for index in indexes)

    def _read_parquet_rows(self, part: FileStatus) -> Iterator[tuple[Any, ...]]:
        """Yield the column names, and then the values of each row."""
        with self._fs.open_file(part) as file:
            try:
                parquet = open_parquet(file)
                yield tuple(parquet.schema_arrow.names)
                for index in range(parquet.num_row_groups):
                    for batch in iterate_row_group(parquet, index, MIB):
                        yield from zip(*map(_convert_column, batch.columns), strict=True)
            except MinimrError:
                raise
            except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
                raise InvalidArgumentError(
                    f"{part.path} cannot be read as Parquet: {error}"
                ) from None


def _convert_column(column: Any) -> Any:
    return to_python(column.cast(get_storage_type(column.type)))


def _format_csv_row(row: Iterable[object]) -> str:
    """Return `row` with minimal quoting, so that the quoting of the file does not matter."""
    cells = ("" if value is None else str(value) for value in row)
    return ",".join(
        '"' + cell.replace('"', '""') + '"' if re.search('[,"\n]', cell) else cell for cell in cells
    )


def _get_natural_order(entry: FileStatus) -> list[str | int]:
    """Sort part-99999 before part-100000."""
    fields = re.split(r"([0-9]+)", entry.path)
    return [int(field) if index % 2 else field for index, field in enumerate(fields)]
