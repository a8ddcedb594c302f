"""Groups the rows of a key column by equal keys."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .columns import BYTES, INT, TEXT, Column, IntArray
from .keys import iterate_leaves
from .rank_sort import Ranks, rank_columns, should_group_by_hash

_MAX_TABLE_SLOTS_PER_ROW = 4  # The table then needs less memory than a sort.


def find_groups(keys: Column) -> tuple[IntArray, Column]:
    """Return each row's group index and each group's first key. Group order is unspecified."""
    if keys.type == INT:
        minimum, maximum = pc.min_max(keys).as_py().values()
        if maximum - minimum < _MAX_TABLE_SLOTS_PER_ROW * len(keys):
            groups, distinct_offsets = _group_by_table(keys.to_numpy() - minimum)
            return groups, pa.array(distinct_offsets + minimum)
    if _is_hashed(keys):
        encoded = keys.dictionary_encode()
        return encoded.indices.to_numpy(), encoded.dictionary
    rows, sorted_groups, distinct_keys = _sort_by_rank(keys)
    groups = np.empty(len(keys), np.int32)
    groups[rows] = sorted_groups
    return groups, distinct_keys


def sort_into_groups(keys: Column) -> tuple[IntArray, IntArray, Column]:
    """Return the row indexes by group, the group index of each, and each group's first key.

    The rows of a group keep their relative order. Group order is unspecified.
    """
    if not _is_hashed(keys):
        return _sort_by_rank(keys)
    encoded = keys.dictionary_encode()
    groups = encoded.indices.to_numpy()
    sorted_groups = np.repeat(np.arange(len(encoded.dictionary)), np.bincount(groups))
    return sort_indexes_by_group(groups), sorted_groups, encoded.dictionary


def _group_by_table(numbers: IntArray) -> tuple[IntArray, IntArray]:
    """Group small, non-negative `numbers` by using them as indexes. This needs no sort or hash."""
    is_present = np.zeros(int(numbers.max()) + 1, bool)
    is_present[numbers] = True
    distinct = np.flatnonzero(is_present)
    groups = np.empty(len(is_present), np.int32)
    groups[distinct] = np.arange(len(distinct), dtype=np.int32)
    return groups[numbers], distinct


def _is_hashed(keys: Column) -> bool:
    return keys.type in (TEXT, BYTES, INT) and should_group_by_hash(keys)


def _sort_by_rank(keys: Column) -> tuple[IntArray, IntArray, Column]:
    ranks = rank_columns(((leaf, "asc") for leaf in iterate_leaves(keys)), len(keys))
    rows, ordered = ranks.sort_rows()
    is_new = np.append(True, ordered[1:] != ordered[:-1])
    return rows, np.cumsum(is_new, dtype=np.int32) - 1, keys.take(rows[is_new])


def find_group_starts(keys: Column) -> IntArray:
    """Return the index of the first row of each group in the sorted column `keys`."""
    is_new = np.zeros(len(keys), bool)
    is_new[0] = True
    for leaf in iterate_leaves(keys):
        is_new[1:] |= pc.not_equal(leaf[1:], leaf[:-1]).to_numpy(zero_copy_only=False)
    return np.flatnonzero(is_new)


def sort_indexes_by_group(groups: IntArray) -> IntArray:
    return Ranks(groups.astype(np.uint64), 32).sort_indexes()
