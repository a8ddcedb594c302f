"""Reads records that end with `record_delimiter` instead of a line break."""

import codecs
import itertools
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from minimr.engine.batch.columns import TEXT, Column
from minimr.errors import NonRetryableJobError
from minimr.job.spec import InputOptions
from minimr.job.splits import has_plain_line_ends
from minimr.stubs.jobs_pb2 import InputRange
from minimr.util.units import MIB

from .lines import MAX_LINE_BYTES, LineReader


class RecordReader(LineReader):
    """As in Hadoop, line breaks inside a record are kept as stored. The file is one split."""

    _unit = "record"

    def __init__(self, input_range: InputRange, options: InputOptions, *arguments: Any) -> None:
        super().__init__(input_range, options, *arguments)
        assert options.record_delimiter
        encoding = options.encoding if has_plain_line_ends(options.encoding) else "utf-8"
        self._delimiter = options.record_delimiter.encode(encoding)

    def iterate_offsets(self) -> Iterator[tuple[list[int], list[str]]]:
        offset = 0
        for records in self._split_records():
            sizes = (len(record) + len(self._delimiter) for record in records)
            *offsets, offset = itertools.accumulate(sizes, initial=offset)
            if offsets[0] == 0:
                records[0] = records[0].removeprefix(codecs.BOM_UTF8)
            skipped_count = min(len(records), max(0, self._skip_lines - self.lines_before))
            self.lines_before += skipped_count
            start = skipped_count
            for end, error in [*self._find_undecodable(records, start), (len(records), None)]:
                if texts := [self._decode_text(r, n) for n, r in enumerate(records[start:end])]:
                    yield offsets[start:end], texts
                    self.lines_before += len(texts)
                if error and self.on_undecodable:
                    self.lines_before += 1
                    self.on_undecodable(self.lines_before, records[end], error)
                start = end + 1

    def _find_undecodable(
        self, records: list[bytes], start: int
    ) -> Iterator[tuple[int, UnicodeError]]:
        for index in range(start, len(records)) if self.on_undecodable else ():
            if error := self._find_decode_error(records[index]):
                yield index, error

    def _split_records(self) -> Iterator[list[bytes]]:
        pending = bytearray()
        for data in self._read_chunks():
            search_start = max(0, len(pending) - len(self._delimiter) + 1)
            pending += data
            if pending.find(self._delimiter, search_start) >= 0:
                *records, remainder = bytes(pending).split(self._delimiter)
                pending = bytearray(remainder)
                yield records
            if len(pending) > MAX_LINE_BYTES:
                raise NonRetryableJobError(
                    f"{self.describe_location(0)} is longer than {MAX_LINE_BYTES // MIB} MiB, the "
                    f"limit for one record. Check `record_delimiter`, which is {self._delimiter!r}."
                )
        if pending and pending != codecs.BOM_UTF8:
            yield [bytes(pending)]

    def __iter__(self) -> Iterator[list[str]]:
        return (records for _, records in self.iterate_offsets())

    def iterate_arrays(self) -> Iterator[Column]:
        return (pa.array(records, TEXT) for records in self)

    def iterate_encoded(self) -> Iterator[tuple[bytes, int]]:
        return (("\n".join([*records, ""]).encode(), len(records)) for records in self)
