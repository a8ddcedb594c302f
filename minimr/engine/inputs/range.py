"""Generates the integers of a `range` input as records."""

from collections.abc import Iterator

from minimr.engine.bad_records import Location

from .reader import Reader, Records

_BATCH_ROWS = 8192


class RangeReader(Reader):
    parameters = ("i",)
    position = _batch_start = 0

    def read_records(self) -> Iterator[Records]:
        for start in range(self.input_range.start, self.input_range.end, _BATCH_ROWS):
            self.position = min(start + _BATCH_ROWS, self.input_range.end)
            self._batch_start = start
            yield (list(range(start, self.position)),)

    def locate_record(self, index: int) -> Location:
        return Location(self._file_index, "range", number=self._batch_start + index)

    def describe_location(self, index: int) -> str:
        return "the range"
