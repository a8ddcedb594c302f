"""A batch of key-value pairs, the unit of data in the engine's pipelines, and its buffer."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

import pyarrow as pa

from minimr.job import frames
from minimr.stubs.jobs_pb2 import InputFile

from . import columns
from .columns import Column, IntArray
from .input_schemas import InputSchemas
from .keys import KeyOrder

_BYTES_PER_ROW = 8  # Sorting and grouping overhead, so that even (None, None) fills a buffer.


@dataclass(slots=True)
class KeyValueBatch:
    keys: Column
    values: Column

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def size_bytes(self) -> int:
        return int(self.keys.nbytes + self.values.nbytes) + _BYTES_PER_ROW * len(self)

    def to_lists(self) -> tuple[list[Any], list[Any]]:
        return columns.to_list(self.keys), columns.to_list(self.values)

    def to_list(self) -> list[tuple[Any, Any]]:
        return list(zip(*self.to_lists(), strict=True))

    def slice_rows(self, start: int, end: int) -> KeyValueBatch:
        return KeyValueBatch(self.keys[start:end], self.values[start:end])

    def take_rows(self, rows: IntArray) -> KeyValueBatch:
        indices = pa.array(rows)
        return KeyValueBatch(self.keys.take(indices), self.values.take(indices))

    def split_by_size(self, target_bytes: int) -> Iterator[KeyValueBatch]:
        """Yield slices of about `target_bytes`, recursively because large rows may cluster."""
        slice_count = min(len(self), self.size_bytes // target_bytes)
        if slice_count <= 1:
            yield self
        else:
            for n in range(slice_count):
                yield from self.slice_rows(
                    len(self) * n // slice_count, len(self) * (n + 1) // slice_count
                ).split_by_size(target_bytes)

    def serialize(self, input_schemas: InputSchemas | None = None) -> bytes:
        metadata = input_schemas.to_metadata() if input_schemas else None
        batch = pa.record_batch([self.keys, self.values], ["key", "value"], metadata=metadata)
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        return bytes(sink.getvalue().to_pybytes())

    @classmethod
    def deserialize(
        cls, payload: bytes, input_schemas: InputSchemas | None = None
    ) -> KeyValueBatch:
        batch = pa.ipc.open_stream(payload).read_next_batch()
        if input_schemas:
            input_schemas.add_metadata(batch.schema.metadata or {})
        return cls(*batch.columns)


def read_pairs(
    open_file: Callable[[InputFile], IO[bytes]], parts: Iterable[InputFile]
) -> Iterator[KeyValueBatch]:
    """Yield all batches in `parts`, the output of an earlier stage."""
    for part in parts:
        with open_file(part) as file:
            yield from map(
                KeyValueBatch.deserialize,
                frames.decode_frames(frames.read_range(file, 0, part.length)),
            )


def concat_batches(batches: Sequence[KeyValueBatch], order: KeyOrder) -> KeyValueBatch:
    if len(batches) == 1:
        return batches[0]
    keys = order.concat_keys([batch.keys for batch in batches])
    return KeyValueBatch(keys, columns.concat_columns([batch.values for batch in batches]))


class BatchBuffer:
    """Accumulates batches up to `capacity_bytes`, to be sorted or grouped together."""

    def __init__(self, capacity_bytes: int, order: KeyOrder, extra_bytes_per_row: int = 0) -> None:
        self._extra_bytes_per_row = extra_bytes_per_row
        self._capacity_bytes = capacity_bytes
        self._order = order
        self._batches: list[KeyValueBatch] = []
        self._size_bytes = 0

    def __bool__(self) -> bool:
        return bool(self._batches)

    def add_batch(self, batch: KeyValueBatch) -> bool:
        """Append `batch`, and return whether the buffer is full."""
        self._batches.append(batch)
        self._size_bytes += batch.size_bytes + self._extra_bytes_per_row * len(batch)
        return self._size_bytes >= self._capacity_bytes

    def take_contents(self) -> KeyValueBatch:
        batches, self._batches, self._size_bytes = self._batches, [], 0
        return concat_batches(batches, self._order)


def coalesce_batches(
    batches: Iterable[KeyValueBatch], capacity_bytes: int, order: KeyOrder
) -> Iterator[KeyValueBatch]:
    """Concatenate `batches` into batches of at least `capacity_bytes`, except the last."""
    buffer = BatchBuffer(capacity_bytes, order)
    for batch in batches:
        if buffer.add_batch(batch):
            yield buffer.take_contents()
    if buffer:
        yield buffer.take_contents()
