"""Sorts the keys of a Java map's output with the engine's sort, for SortBuffer.java."""

lazy import numpy as np
lazy import pyarrow as pa

from minimr.java.bridge import Fields, export
lazy from minimr.engine.batch.columns import BYTES, INT
lazy from minimr.engine.batch.rank_sort import rank_columns


class KeySorter:
    @export
    def sort_keys(self, key_count: int, data: bytes, offsets: bytes) -> Fields:
        """Return the keys' indexes in ascending order of key. The sort is stable.

        With `offsets`, `data` has byte strings, and without, signed integers of one width. All
        integers are big-endian, and offsets and indexes have 32 bits.
        """
        if offsets:
            column_type, arrays = BYTES, [np.frombuffer(offsets, ">i4").astype(np.int64), data]
        else:
            numbers = np.frombuffer(data, f">i{len(data) // key_count}")
            column_type, arrays = INT, [numbers.astype(np.int64)]
        keys = pa.Array.from_buffers(column_type, key_count, [None, *map(pa.py_buffer, arrays)])
        return [rank_columns([(keys, "asc")], key_count).sort_indexes().astype(">i4").tobytes()]
