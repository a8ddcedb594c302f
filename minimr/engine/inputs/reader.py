"""The base class of readers, which provide records, Arrow columns, or lines for a command."""

import abc
import base64
import json
import re
from collections.abc import Callable, Iterator
from typing import IO, Any

import msgspec
import pyarrow as pa

from minimr.engine.bad_records import Location
from minimr.engine.batch import columns
from minimr.engine.batch.arrow_values import to_inferred_array
from minimr.engine.batch.freezing import freeze_value
from minimr.engine.batch.key_value_batch import KeyValueBatch
from minimr.engine.batch.text import TextEncoder
from minimr.engine.context import AttemptContext
from minimr.errors import NonRetryableJobError
from minimr.job.key_types import describe_columns
from minimr.job.spec import InputOptions
from minimr.stubs.jobs_pb2 import InputRange

_MAX_EXCERPT_BYTES = 300
_ENCODING_REMEDY = "If a whole file has another encoding, name it, as in `encoding: cp1252`."

type Opener = Callable[[], IO[bytes]]  # Opens the input range's whole file, seekable.
type Records = tuple[list[Any], ...]  # One list per mapper parameter.


class Reader(abc.ABC):
    """Derives columns and lines from `read_records`. Subclasses may override them for speed."""

    parameters: tuple[str, ...]

    def __init__(
        self,
        context: AttemptContext,
        input_range: InputRange,
        options: InputOptions,
        open_file: Opener,
    ) -> None:
        self.open_file = open_file
        self.context = context
        self.input_range = input_range
        self.options = options
        self._file_index = next(context.bad_records.file_indexes)

    @abc.abstractmethod
    def read_records(self) -> Iterator[Records]:
        """Yield non-empty batches of records."""

    @property
    @abc.abstractmethod
    def position(self) -> int:
        """The byte offset in the file up to which input has been read."""

    @abc.abstractmethod
    def describe_location(self, index: int) -> str:
        """Return the location of record `index` of the current batch, for error messages."""

    def locate_record(self, index: int) -> Location:
        """Return the location of record `index` of the current batch, without reading the file."""
        return Location(self._file_index, self.input_range.file.label)

    @property
    def line_count(self) -> int:
        """The number of lines that have been read, or 0 if the format has none."""
        return 0

    def _skip_record(self, location: Location, cause: str, text: str, remedy: str) -> None:
        # A sample's input ranges overlap, and are read beyond their last record.
        if not self.input_range.record_limit:
            self.context.bad_records.add_record(location, cause, text, remedy=remedy)
        self.context.progress.record_activity()

    def _skip_undecodable(self, location: Location, data: bytes, error: UnicodeError) -> None:
        start = getattr(error, "start", 0)
        cause = f"Not {self.options.encoding} text at {data[start : start + 4]!r}"
        self._skip_record(location, cause, repr(data[:_MAX_EXCERPT_BYTES]), _ENCODING_REMEDY)

    def iterate_files(self) -> Iterator[Reader]:
        """Yield one reader per file. Only an archive contains several files."""
        yield self

    def read_pairs(self) -> Iterator[KeyValueBatch]:
        """Yield the output of the identity mapper."""
        for records in self.read_records():
            frozen = [columns.to_column(list(map(_freeze_item, items))) for items in records]
            if len(frozen) == 1:
                frozen.insert(self.parameters != ("row",), pa.nulls(len(records[0])))
            yield KeyValueBatch(*frozen)

    def read_tables(self) -> Iterator[Any]:
        """Yield batch mapper input: arrays, or record batches for multi-field records."""
        for records in self.read_records():
            if self.parameters == ("row",):
                yield pa.RecordBatch.from_struct_array(self._infer_array(records[0], "row"))
            elif len(records) == 1:
                yield columns.to_column(records[0])
            else:
                arrays = list(map(self._infer_array, records, self.parameters, strict=False))
                yield pa.record_batch(arrays, list(self.parameters))

    def _infer_array(self, items: list[Any], name: str) -> Any:
        try:
            return to_inferred_array(items, name)
        except (pa.ArrowException, OverflowError) as error:
            raise NonRetryableJobError(
                "Each column of a batch must have one type, but in the batch at "
                f"{self.describe_location(0)}: {error}. Use `mapper` instead of `batch_mapper`."
            ) from None

    def read_lines(self, separator: str) -> Iterator[tuple[Any, int]]:
        """Yield batches of UTF-8 lines for a command's stdin, each with its line count."""
        text = TextEncoder(separator)
        if self.parameters != ("row",):
            yield from ((text.encode_batch(batch), len(batch)) for batch in self.read_pairs())
        elif self.options.format == "jsonl":
            encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode
            for (rows,) in self.read_records():
                encoded = "\n".join([*map(encode, rows), ""])
                yield encoded.encode(errors="backslashreplace"), len(rows)
        else:
            for (records,) in self.read_records():
                label, source = self.input_range.file.label, self.input_range.file.source
                self.context.input_layouts.register_type(
                    describe_columns(list(records[0]), source, label)
                )
                rows = [{name: _to_field(cell) for name, cell in row.items()} for row in records]
                self._reject_embedded_delimiters(rows, separator)
                cells = columns.to_column([tuple(map(_freeze_item, row.values())) for row in rows])
                yield text.encode_batch(KeyValueBatch(pa.nulls(len(rows)), cells)), len(rows)

    def _reject_embedded_delimiters(self, rows: list[dict[str, Any]], separator: str) -> None:
        delimiter_pattern = re.compile(
            "|".join(map(re.escape, filter(None, ["\r", "\n", separator])))
        )
        for index, row in enumerate(rows):
            if any(
                isinstance(cell, str) and delimiter_pattern.search(cell) for cell in row.values()
            ):
                raise NonRetryableJobError(
                    f"{self.describe_location(index)} has a line break or {separator!r} in a "
                    "field, which a command would parse as a delimiter. Use a Python mapper, or "
                    "`format: text`."
                )


def _to_field(cell: Any) -> Any:
    """Return a table's cell in a form that a command can parse."""
    if isinstance(cell, bytes):
        return base64.b64encode(cell).decode()
    if isinstance(cell, list | dict):
        return msgspec.json.encode(cell, enc_hook=str).decode()
    return "" if cell is None else cell


def _freeze_item(item: Any) -> Any:
    return item if type(item) in columns.SCALARS else freeze_value(item)
