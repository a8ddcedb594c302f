"""Readers for the line-based input formats other than CSV and TSV."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec
import pyarrow as pa

from minimr.engine.bad_records import Location
from minimr.engine.batch.key_value_batch import KeyValueBatch
from minimr.engine.batch.text import split_keys
from minimr.engine.context import AttemptContext
from minimr.engine.usercode.error_reporting import short_repr
from minimr.errors import NonRetryableJobError
from minimr.job.bad_records import SKIP_HINT
from minimr.job.partition_columns import get_partition_value
from minimr.job.spec import InputOptions
from minimr.stubs.jobs_pb2 import InputRange
from minimr.util.units import KIB, MIB

from .lines import MAX_LINE_BYTES, READ_BYTES, LineReader
from .reader import Opener, Reader, Records
from .records import RecordReader

MAX_WHOLE_FILE_BYTES = 256 * MIB
_RECORD_BYTES = 256 * KIB  # Read size for a mapper. More lines would exceed the CPU cache.
_COLUMN_BYTES = MIB  # Read size when no Python code runs per line.


class LineBasedReader(Reader):
    _max_line_bytes = MAX_LINE_BYTES

    def __init__(
        self,
        context: AttemptContext,
        input_range: InputRange,
        options: InputOptions,
        open_file: Opener,
    ) -> None:
        super().__init__(context, input_range, options, open_file)
        size = _RECORD_BYTES if isinstance(options.mapper, str) else _COLUMN_BYTES
        size = min(size, READ_BYTES + (0 if input_range.record_limit else context.batch_bytes))
        reader_type = RecordReader if options.record_delimiter else LineReader
        self._lines = reader_type(
            input_range, options, open_file, options.skip_lines, size, self._max_line_bytes
        )
        if context.bad_records.limit:
            self._lines.on_undecodable = self._skip_line

    def _skip_line(self, line_number: int, data: bytes, error: UnicodeError) -> None:
        self._skip_undecodable(self._lines.locate_line(self._file_index, line_number), data, error)

    def locate_record(self, index: int) -> Location:
        return self._lines.locate_line(self._file_index, self._lines.lines_before + index + 1)

    @property
    def line_count(self) -> int:
        return self._lines.lines_before

    @property
    def position(self) -> int:
        return self._lines.position

    def describe_location(self, index: int) -> str:
        return self._lines.describe_location(index)


class TextReader(LineBasedReader):
    parameters = ("line",)

    def read_records(self) -> Iterator[Records]:
        return ((lines,) for lines in self._lines)

    def read_tables(self) -> Iterator[Any]:
        return self._lines.iterate_arrays()

    def read_pairs(self) -> Iterator[KeyValueBatch]:
        return (KeyValueBatch(lines, pa.nulls(len(lines))) for lines in self.read_tables())

    def read_lines(self, separator: str) -> Iterator[tuple[Any, int]]:
        return self._lines.iterate_encoded()


class OffsetsReader(LineBasedReader):
    """Reads (byte offset, line) records, like Hadoop's TextInputFormat."""

    parameters = ("offset", "line")

    def read_records(self) -> Iterator[Records]:
        return self._lines.iterate_offsets()


class KeyValueReader(LineBasedReader):
    parameters = ("key", "value")

    def read_pairs(self) -> Iterator[KeyValueBatch]:
        for lines in self._lines.iterate_arrays():
            yield KeyValueBatch(*split_keys(lines, self.options.delimiter or "\t"))

    def read_records(self) -> Iterator[Records]:
        return (batch.to_lists() for batch in self.read_pairs())

    def read_tables(self) -> Iterator[Any]:
        return (
            pa.record_batch([b.keys, b.values], list(self.parameters)) for b in self.read_pairs()
        )


_JSON_REMEDY = "`format: jsonl` expects one per line; for other JSON use `format: file`."
_decode_json_object = msgspec.json.Decoder(dict).decode


def _parse_json_object(line: str) -> Any:
    try:
        return _decode_json_object(line)
    except msgspec.MsgspecError:
        # The slower standard parser also accepts NaN and Infinity, which Python and Spark write.
        if not isinstance(row := json.loads(line), dict):
            raise ValueError(f"it is a {type(row).__name__}") from None
        return row


class JsonLinesReader(LineBasedReader):
    parameters = ("row",)
    _line_indexes: list[int]  # The line index of each row in the current batch.

    def read_records(self) -> Iterator[Records]:
        for lines in self._lines:
            self._line_indexes = [n for n, line in enumerate(lines) if line and not line.isspace()]
            rows: list[Any] = []
            remaining_indexes = iter(self._line_indexes.copy())
            while len(rows) < len(self._line_indexes):
                try:
                    rows.extend(_parse_json_object(lines[index]) for index in remaining_indexes)
                except (ValueError, RecursionError) as error:
                    self._reject_line(len(rows), lines[self._line_indexes[len(rows)]], error)
                    del self._line_indexes[len(rows)]
            for column in self.input_range.file.partition_columns:
                name, value = column.name, get_partition_value(column)
                for row in rows:
                    row.setdefault(name, value)
            if rows:
                yield (rows,)

    def _reject_line(self, index: int, line: str, error: Exception) -> None:
        # The message of a RecursionError has the stack usage, which varies between engines.
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        text = short_repr.repr(line)
        if not self.context.bad_records.limit:
            raise NonRetryableJobError(
                f"{self.describe_location(index)} is not one whole JSON object ({cause}): {text}. "
                f"{_JSON_REMEDY} {SKIP_HINT}"
            ) from None
        location = self.locate_record(index)
        self._skip_record(location, f"Not one whole JSON object ({cause})", text, _JSON_REMEDY)

    def locate_record(self, index: int) -> Location:
        return super().locate_record(self._line_indexes[index])

    def describe_location(self, index: int) -> str:
        return self._lines.describe_location(self._line_indexes[index])


class WholeFileReader(LineBasedReader):
    parameters = ("name", "text")
    _max_line_bytes = MAX_WHOLE_FILE_BYTES
    _is_skipped = False

    def _skip_line(self, line_number: int, data: bytes, error: UnicodeError) -> None:
        """Skip the whole file, and list it once, with its first undecodable line."""
        if not self._is_skipped:
            super()._skip_line(line_number, data, error)
        self._is_skipped = True

    def locate_record(self, index: int) -> Location:
        return Reader.locate_record(self, index)

    def read_records(self) -> Iterator[Records]:
        texts, size = [], 0
        for text in self._lines.iterate_text():
            texts.append(text)
            if (size := size + len(text)) > MAX_WHOLE_FILE_BYTES:
                raise NonRetryableJobError(
                    f"{self.describe_location(0)} exceeds 256 MiB, the limit for `format: file`. "
                    "Read it by lines, with `format: text`."
                )
        if not self._is_skipped:
            yield [self.input_range.file.name], ["".join(texts)]

    def describe_location(self, index: int) -> str:
        return self.input_range.file.label
