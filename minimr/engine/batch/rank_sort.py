"""Sorts and groups columns by converting them to order-preserving integer ranks.

NumPy sorts integers many times faster than Arrow sorts text or multiple columns. The ranks of all
columns and the row index are therefore packed into 64-bit integers, which are sorted. Including the
row index makes the sort stable.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from . import columns
from .columns import BYTES, FLOAT, TEXT, Column, IntArray

# Text bytes per 64-bit integer. The eighth byte holds the length, or 8 if more follow.
_PREFIX_BYTES = 7
_MAX_PASSES = 3  # Texts that are still tied after this many passes are ranked by Arrow.
_PREFIX_MASKS = np.array(
    [-(1 << 64 - 8 * min(n, _PREFIX_BYTES)) % (1 << 64) for n in range(_PREFIX_BYTES + 2)],
    np.uint64,
)
_SAMPLE_ROWS = 4096


class Ranks(NamedTuple):
    numbers: Any  # Unsigned integers, equal if and only if the rows are equal.
    bits: int  # Bit width of the largest rank.

    def to_dense(self) -> Ranks:
        """Return ranks with the same order and the minimum bit width."""
        order = np.argsort(self.numbers)
        ordered = self.numbers[order]
        dense_ranks = np.zeros(len(order), np.uint64)
        np.cumsum(ordered[1:] != ordered[:-1], out=dense_ranks[1:])
        numbers = np.empty_like(dense_ranks)
        numbers[order] = dense_ranks
        return Ranks(numbers, int(dense_ranks[-1]).bit_length())

    def break_ties(self, other: Ranks) -> Ranks:
        """Return ranks ordered by `self`, with ties broken by `other`."""
        first = self
        while first.bits + other.bits > 64:
            first, other = (
                (first.to_dense(), other) if first.bits > other.bits else (first, other.to_dense())
            )
        if not (first.bits and other.bits):
            return first if first.bits else other
        return Ranks(
            first.numbers << np.uint64(other.bits) | other.numbers, first.bits + other.bits
        )

    def reverse_order(self) -> Ranks:
        return Ranks(np.uint64((1 << self.bits) - 1) - self.numbers, self.bits)

    def sort_indexes(self) -> IntArray:
        """Return the row indexes in rank order. The sort is stable."""
        packed, index_bits = self._sort_with_indexes()
        packed &= np.uint64((1 << index_bits) - 1)
        indexes: IntArray = packed.view(np.int64)
        return indexes

    def sort_rows(self) -> tuple[IntArray, IntArray]:
        """Return `sort_indexes()`, and for each a number that is equal for equal ranks."""
        packed, index_bits = self._sort_with_indexes()
        indexes = packed & np.uint64((1 << index_bits) - 1)
        packed >>= np.uint64(index_bits)
        return indexes.view(np.int64), packed

    def _sort_with_indexes(self) -> tuple[Any, int]:
        """Return the sorted ranks, each with its row index in the low bits, and that bit count."""
        count = len(self.numbers)
        index_bits = (count - 1).bit_length()
        ranks = self.to_dense() if self.bits + index_bits > 64 else self
        packed = ranks.numbers << np.uint64(index_bits)
        packed |= np.arange(count, dtype=np.uint64)
        if (packed[1:] < packed[:-1]).any():  # Input and folded buffers are often sorted.
            packed.sort()
        return packed, index_bits


def rank_columns(leaves: Iterable[tuple[Column, str]], row_count: int) -> Ranks:
    """Rank rows by `leaves`, each a flat column and its direction, `asc` or `desc`."""
    result = Ranks(np.zeros(row_count, np.uint64), 0)
    for leaf, order in leaves:
        ranks = _rank_text(leaf) if leaf.type in (TEXT, BYTES) else _rank_numbers(leaf)
        result = result.break_ties(ranks.reverse_order() if order == "desc" else ranks)
    return result


def should_group_by_hash(leaf: Column) -> bool:
    """Return whether to group with a hash table. Sorting is faster for short, distinct keys."""
    is_long = leaf.type in (TEXT, BYTES) and len(
        columns.get_offsets_and_data(leaf)[1]
    ) > _PREFIX_BYTES * len(leaf)
    return is_long or _has_many_duplicates(leaf)


def _take_sample(leaf: Column) -> Column:
    return leaf.take(np.arange(0, len(leaf), len(leaf) // _SAMPLE_ROWS or 1))


def _has_many_duplicates(leaf: Column) -> bool:
    sample = _take_sample(leaf)
    return bool(len(sample.unique()) < 0.9 * len(sample))


def _rank_numbers(leaf: Column) -> Ranks:
    numbers = leaf.to_numpy(zero_copy_only=False)
    if leaf.type == FLOAT:
        return Ranks(numbers, 64).to_dense()
    numbers = numbers.astype(np.int64, copy=False)
    minimum = numbers.min()
    return Ranks(
        (numbers - minimum).view(np.uint64), (int(numbers.max()) - int(minimum)).bit_length()
    )


def _rank_text(leaf: Column) -> Ranks:
    if len(leaf) > _SAMPLE_ROWS and _has_many_duplicates(leaf):
        encoded = leaf.dictionary_encode()
        distinct = _rank_bytes(encoded.dictionary, _MAX_PASSES).to_dense()
        return Ranks(distinct.numbers[encoded.indices.to_numpy()], distinct.bits)
    return _rank_bytes(leaf, _MAX_PASSES)


def _rank_bytes(leaf: Column, remaining_passes: int, skip_bytes: int = 0) -> Ranks:
    """Rank by the `_PREFIX_BYTES` after `skip_bytes`, then break ties recursively."""
    leaf = leaf.cast(BYTES)
    if not remaining_passes:
        return Ranks(pc.rank(leaf, tiebreaker="dense").to_numpy(), len(leaf).bit_length())
    if _count_common_bytes(_take_sample(leaf)) > skip_bytes:  # A sample usually rules it out.
        skip_bytes = max(skip_bytes, _count_common_bytes(leaf))
    offsets, data = columns.get_offsets_and_data(leaf)
    starts = offsets[:-1] + skip_bytes
    lengths = np.minimum(offsets[1:] - starts, _PREFIX_BYTES + 1)
    numbers = _read_uint64_at(data, starts) & _PREFIX_MASKS[lengths] | lengths.view(np.uint64)
    if lengths.max() <= _PREFIX_BYTES:
        return _drop_constant_bits(numbers)
    ranks = Ranks(numbers, 64).to_dense()
    indexes = ranks.numbers.view(np.int64)
    tied = np.flatnonzero((np.bincount(indexes)[indexes] > 1) & (lengths > _PREFIX_BYTES))
    if not len(tied):
        return ranks
    tied_ranks = _rank_bytes(
        leaf.take(tied), remaining_passes - 1, skip_bytes + _PREFIX_BYTES
    ).to_dense()
    suffix_ranks = np.zeros(len(leaf), np.uint64)
    suffix_ranks[tied] = tied_ranks.numbers
    return ranks.break_ties(Ranks(suffix_ranks, tied_ranks.bits))


def _drop_constant_bits(numbers: Any) -> Ranks:
    """Remove the high bits of each byte that are equal in all `numbers`, such as 4 of a digit.

    Ranks that then fit in 64 bits with a row index need one sort instead of two.
    """
    varying = int(np.bitwise_or.reduce(numbers) ^ np.bitwise_and.reduce(numbers))
    widths = [byte.bit_length() for byte in varying.to_bytes(8, "little")]
    if sum(widths) + len(numbers).bit_length() > 64:
        return Ranks(numbers, 64)
    packed, field, bits = np.zeros_like(numbers), np.empty_like(numbers), 0
    for index, width in enumerate(widths):
        if width:
            np.right_shift(numbers, 8 * index - bits, out=field)
            field &= (1 << width) - 1 << bits
            packed |= field
            bits += width
    return Ranks(packed, bits)


def _count_common_bytes(leaf: Column) -> int:
    """Return the length of the prefix that all rows have in common."""
    first, second = pc.min_max(leaf).as_py().values()
    length = min(len(first), len(second))
    differs = np.frombuffer(first, np.uint8, length) != np.frombuffer(second, np.uint8, length)
    return int(differs.argmax()) if differs.any() else length


def _read_uint64_at(data: memoryview, starts: IntArray) -> Any:
    """Return the 8 bytes at each of `starts` as a big-endian integer, zero-padded at the end."""
    if len(data) < 8:
        data = memoryview(bytes(data).ljust(8, b"\0"))
    last = len(data) - 8
    windows: Any = np.ndarray(last + 1, ">u8", data, strides=(1,))
    numbers = windows[np.minimum(starts, last)].astype(np.uint64)
    first_padded_index = int(np.searchsorted(starts, last, "right"))
    numbers[first_padded_index:] <<= (np.minimum(starts[first_padded_index:] - last, 7) * 8).astype(
        np.uint64
    )
    return numbers
