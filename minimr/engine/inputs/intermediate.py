"""Reads the pairs that an earlier stage wrote."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from minimr.engine.bad_records import Location
from minimr.engine.batch import columns
from minimr.engine.batch.key_value_batch import KeyValueBatch
from minimr.job import frames

from .reader import Reader, Records


class IntermediateReader(Reader):
    parameters = ("key", "value")
    position = _pairs_before_batch = 0

    def read_pairs(self) -> Iterator[KeyValueBatch]:
        with self.open_file() as file:
            for payload in frames.decode_frames(
                frames.read_range(file, self.input_range.start, self.input_range.end)
            ):
                self.position = file.tell()
                batch = KeyValueBatch.deserialize(payload, self.context.input_schemas)
                yield batch
                self._pairs_before_batch += len(batch)

    def read_records(self) -> Iterator[Records]:
        return (batch.to_lists() for batch in self.read_pairs())

    def read_tables(self) -> Iterator[Any]:
        for batch in self.read_pairs():
            arrays = list(
                map(
                    self._to_native_array, (batch.keys, batch.values), self.parameters, strict=False
                )
            )
            yield pa.record_batch(arrays, list(self.parameters))

    def _to_native_array(self, column: columns.Column, name: str) -> Any:
        """Convert `column` to native Arrow types. Tuples stay structs, as in batch mappers."""
        if columns.is_tuple_column(column):
            return columns.to_tuples(
                [self._to_native_array(field, name) for field in column.flatten()]
            )
        if columns.is_row_column(column):
            return column.field(0)
        if not pa.types.is_struct(column.type):
            return column
        items = columns.to_list(column)
        if all(type(item) is tuple and len(item) == len(items[0]) > 0 for item in items):
            return columns.to_tuples(
                [self._infer_array(list(f), name) for f in zip(*items, strict=True)]
            )
        return self._infer_array(items, name)

    def locate_record(self, index: int) -> Location:
        """Name only the step, since the part that holds a pair can depend on earlier splits."""
        stage, repeat = self.context.stage, self.context.spec.repeat
        name = f"input of step {stage.step + 1}"
        if repeat and not repeat.reread:
            name += f", round {stage.round}"
        return Location(self._file_index, name, number=self._pairs_before_batch + index)

    def describe_location(self, index: int) -> str:
        return self.input_range.file.label
