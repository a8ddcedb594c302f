"""Converts between pairs and Hadoop's text lines: key, separator, value, LF.

A None key or value is omitted with its separator, a tuple is written as its fields, and any other
value is formatted by `str`. Arrow formats text and integers, but not floats, because it would write
2.0 as 2.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import columns, datetimes, decimals
from .columns import INT, TEXT, Column
from .freezing import unwrap_scalar
from .key_value_batch import KeyValueBatch
from .slicing import find_field_ends, slice_ranges


@functools.lru_cache
def _to_text_scalar(value: str) -> Any:
    return pa.scalar(value, TEXT)


def split_lines(data: bytes) -> Column:
    """Split `data`, LF-terminated UTF-8 lines, into a column without the terminators."""
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
    return slice_ranges(data, np.append(0, ends + 1)[:-1], ends).view(TEXT)


def split_keys(lines: Column, separator: str, key_fields: int = 1) -> tuple[Column, Column]:
    """Split each line at separator number `key_fields`, into a key and a value.

    A line with fewer separators is the key, and has an empty value.
    """
    offsets, data = columns.get_offsets_and_data(lines)
    starts, ends = offsets[:-1], offsets[1:]
    key_ends = find_field_ends(lines, separator.encode(), key_fields)
    value_starts = np.minimum(key_ends + len(separator.encode()), ends)
    return (
        slice_ranges(data, starts, key_ends).view(TEXT),
        slice_ranges(data, value_starts, ends).view(TEXT),
    )


class TextEncoder:
    def __init__(self, separator: str) -> None:
        self._separator = separator

    def encode_batch(self, batch: KeyValueBatch) -> memoryview:
        lines = self._to_text_column(batch.keys)
        if not pa.types.is_null(batch.values.type):
            keys, values = lines, self._to_text_column(batch.values)
            lines = pc.binary_join_element_wise(keys, values, _to_text_scalar(self._separator))
            if lines.null_count:
                lines = pc.coalesce(lines, keys, values)
        items = pa.concat_arrays(
            [lines.drop_null(), pa.repeat(_to_text_scalar(""), 1)]
        )  # For the last LF.
        offsets = pa.array(np.array([0, len(items)], np.int64))
        text = pc.binary_join(pa.LargeListArray.from_arrays(offsets, items), _to_text_scalar("\n"))
        return columns.get_offsets_and_data(text)[1]

    def _to_text_column(self, column: Column) -> Column:
        if column.type in (TEXT, INT, datetimes.DATE, pa.null()):
            return column.cast(TEXT)
        if columns.is_tuple_column(column):
            fields = [self._to_text_column(field).fill_null("None") for field in column.flatten()]
            return pc.binary_join_element_wise(*fields, _to_text_scalar(self._separator))
        if column.type == decimals.DECIMAL:
            return column.field("text")
        if column.type in (datetimes.NAIVE, datetimes.AWARE):
            return datetimes.format_column(column)
        return self._render_items(columns.to_list(column))

    def _render_items(self, items: Sequence[Any]) -> Column:
        return pa.array([None if item is None else self._render_item(item) for item in items], TEXT)

    def _render_item(self, item: Any) -> str:
        if isinstance(item, tuple):
            return self._separator.join(map(self._render_item, item))
        return str(item if type(item) in columns.IMMUTABLE_TYPES else unwrap_scalar(item))

    # The `BatchEncoder` interface. Mutable values are rendered as soon as they are yielded.

    freeze_key = freeze_value = _render_item

    def encode_lists(
        self, keys: list[Any], key_type: type | None, values: list[Any], value_type: type | None
    ) -> KeyValueBatch:
        return KeyValueBatch(
            columns.to_column(keys, key_type, self._render_items),
            columns.to_column(values, value_type, self._render_items),
        )

    def encode_columns(self, keys: Column, values: Column) -> KeyValueBatch:
        return KeyValueBatch(keys, values)
