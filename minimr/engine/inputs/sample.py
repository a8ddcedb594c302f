"""Reads a subrange of an input's records, for sampling."""

from collections.abc import Callable, Iterator
from typing import Any

from minimr.engine.bad_records import Location

from .reader import Reader, Records


class SampleReader(Reader):
    """Reads the records of another reader that `skip_count` and `record_limit` select."""

    def __init__(self, reader: Reader) -> None:
        super().__init__(reader.context, reader.input_range, reader.options, reader.open_file)
        self.parameters = reader.parameters
        self._reader = reader
        self._first_index = 0  # Index of the first selected record in the current batch.

    def read_records(self) -> Iterator[Records]:
        for records, rows in self._select_records(
            self._reader.read_records(), lambda records: len(records[0])
        ):
            yield tuple(items[rows] for items in records)

    def read_tables(self) -> Iterator[Any]:
        return (
            table[rows] for table, rows in self._select_records(self._reader.read_tables(), len)
        )

    def _select_records[T](
        self, batches: Iterator[T], count_records: Callable[[T], int]
    ) -> Iterator[tuple[T, slice]]:
        skip_count, remaining_count = self.input_range.skip_count, self.input_range.record_limit
        for batch in batches:
            self._first_index, size = skip_count, count_records(batch)
            if skip_count < size:
                yield batch, slice(skip_count, min(size, skip_count + remaining_count))
                remaining_count -= size - skip_count
            skip_count = max(0, skip_count - size)
            if remaining_count <= 0:
                return

    @property
    def position(self) -> int:
        return self._reader.position

    def locate_record(self, index: int) -> Location:
        return self._reader.locate_record(self._first_index + index)

    def describe_location(self, index: int) -> str:
        return self._reader.describe_location(self._first_index + index)
