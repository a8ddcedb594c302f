"""Cuts the items of a text column by byte offsets, which is faster than Arrow's splitting."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import columns
from .columns import BYTES, Column, IntArray


def slice_ranges(data: Any, starts: IntArray, ends: IntArray) -> Column:
    """Return a bytes column of `data[start:end]`. The ranges must ascend and not overlap."""
    offsets = np.zeros(2 * len(starts) + 1, np.int64)
    offsets[1::2], offsets[2::2] = starts, ends
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    gaps_and_ranges = pa.Array.from_buffers(BYTES, 2 * len(starts), buffers)
    return gaps_and_ranges.take(np.arange(1, 2 * len(starts), 2))


def find_field_ends(lines: Column, separator: bytes, field_number: int) -> IntArray:
    """Return each line's offset of separator number `field_number`, or else of its end.

    The offsets are relative to the data that `get_offsets_and_data` returns.
    """
    offsets, data = columns.get_offsets_and_data(lines)
    starts, ends = offsets[:-1], offsets[1:]
    if len(separator) == 1 and field_number == 1:
        positions = np.flatnonzero(np.frombuffer(data, np.uint8) == separator[0])
        if len(positions) == len(lines) and ((starts <= positions) & (positions < ends)).all():
            return positions  # The usual case, of one separator in each line, is much faster.
    parts = pc.split_pattern(lines.view(BYTES), separator, max_splits=field_number)
    part_offsets, _ = columns.get_offsets_and_data(parts.values)
    first_parts = parts.offsets.to_numpy()
    field_counts = np.minimum(np.diff(first_parts), field_number)
    field_bytes = part_offsets[first_parts[:-1] + field_counts] - part_offsets[first_parts[:-1]]
    field_ends: IntArray = starts + field_bytes + (field_counts - 1) * np.int64(len(separator))
    return field_ends
