"""Builds, concatenates and sorts key columns.

Most keys are stored in a typed column, which Arrow compares as Python does. Where it does not
(mixed types, NaN, -0.0, integers beyond 64 bits, tuples of different lengths, long decimals), a
MIXED column stores each key's sort bytes and pickle. Both representations have the same order and
groups, so they can be combined at any point.
"""

import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from minimr.job.key_fields import KeyFields

from . import columns, datetimes
from .columns import BYTES, FLOAT, TEXT, Column, IntArray
from .key_encoding import encode_sort_key
from .key_fields import encode_key_fields, iterate_field_columns
from .rank_sort import Ranks, rank_columns

MIXED = pa.struct({"order": BYTES, "pickle": BYTES})


class _NoTypedColumnError(Exception):
    pass


def _require_typed_column(items: Sequence[Any]) -> Column:
    if (column := columns.build_date_or_decimal_column(items)) is None:
        raise _NoTypedColumnError
    return column


@dataclass(frozen=True)
class KeyOrder:
    """The operations on keys that depend on the job's `order`."""

    order: str | tuple[str, ...] | KeyFields = "asc"

    def to_column(self, keys: Sequence[Any], key_type: type | None = None) -> Column:
        try:
            column = columns.to_column(keys, key_type, _require_typed_column)
        except _NoTypedColumnError:
            return self._to_mixed_column(keys)
        return column if self.is_valid_key_column(column) else self._to_mixed_column(keys)

    def is_valid_key_column(self, keys: Column) -> bool:
        """Return whether the value column `keys` can be used as a key column unchanged."""
        if isinstance(self.order, KeyFields):
            return bool(keys.type == TEXT)
        is_typed = all(
            field.type in columns.COMPOSITE_TYPES or not pa.types.is_struct(field.type)
            for field in columns.iterate_fields(keys)
        )
        return is_typed and not _has_nan_or_negative_zero(keys)

    def _encode_key(self, key: Any) -> bytes:
        if isinstance(self.order, KeyFields):
            return encode_key_fields(self.order, key)
        return encode_sort_key(key, self.order)

    def _to_mixed_column(self, keys: Sequence[Any]) -> Column:
        order = pa.array(list(map(self._encode_key, keys)), BYTES)
        pickles = pa.array(list(map(pickle.dumps, keys)), BYTES)
        return pa.StructArray.from_arrays([order, pickles], ["order", "pickle"])

    def concat_keys(self, parts: Sequence[Column]) -> Column:
        if not columns.has_uniform_type(parts):
            parts = [
                p if p.type == MIXED else self._to_mixed_column(columns.to_list(p)) for p in parts
            ]
        return pa.concat_arrays(parts)

    def encode_sort_key_at(self, keys: Column, row: int) -> bytes:
        """Return the sort bytes of `keys[row]`, which are comparable across columns."""
        return self._encode_key(columns.to_list(keys.slice(row, 1))[0])

    def sort_indexes(self, keys: Column) -> IntArray:
        """Return the row indexes in key order. The sort is stable."""
        return self._rank_keys(keys).sort_indexes()

    def get_comparable_keys(self, keys: Column) -> Column:
        """Return a key column whose rows are equal where `keys` compare equal in this order."""
        if isinstance(self.order, KeyFields):
            return columns.to_tuples([leaf for leaf, _ in self._iterate_sort_columns(keys)])
        return keys

    def _rank_keys(self, keys: Column) -> Ranks:
        return rank_columns(self._iterate_sort_columns(keys), len(keys))

    def compare_less(self, keys: Column, others: Column) -> Any:
        """Return a mask of the rows where `keys` sorts before `others`, of the same type."""
        if isinstance(self.order, KeyFields):
            ranks = self._rank_keys(pa.concat_arrays([keys, others])).numbers
            return ranks[: len(keys)] < ranks[len(keys) :]
        before, undecided = np.zeros(len(keys), bool), np.ones(len(keys), bool)
        pairs = zip(
            self._iterate_sort_columns(keys), self._iterate_sort_columns(others), strict=True
        )
        for (leaf, order), (other, _) in pairs:
            compare = pc.greater if order == "desc" else pc.less
            before |= undecided & compare(leaf, other).to_numpy(zero_copy_only=False)
            if leaf is not keys:
                undecided &= pc.equal(leaf, other).to_numpy(zero_copy_only=False)
        return before

    def _iterate_sort_columns(self, keys: Column) -> Iterator[tuple[Column, str]]:
        if keys.type == MIXED:
            yield keys.field("order"), "asc"
        elif isinstance(self.order, KeyFields):
            yield from iterate_field_columns(self.order, keys)
        elif not isinstance(self.order, tuple):
            yield from ((leaf, str(self.order)) for leaf in iterate_leaves(keys))
        else:
            for index, field in enumerate(keys.flatten()):
                order = self.order[index] if index < len(self.order) else "asc"
                yield from ((leaf, order) for leaf in iterate_leaves(field))

    def get_prefix_order(self, field_count: int | None) -> KeyOrder:
        if field_count is None or not isinstance(self.order, tuple):
            return self
        return KeyOrder(self.order[0] if field_count == 1 else self.order[:field_count])

    def extract_prefix(self, keys: Column, field_count: int | None) -> Column:
        """Return the first `field_count` fields of tuple keys, for `get_prefix_order`.

        A single field is returned as a scalar column.
        """
        if field_count is None:
            return keys
        if keys.type == MIXED:
            prefixes = [
                key[0] if field_count == 1 else tuple(key[:field_count])
                for key in columns.to_list(keys)
            ]
            return self.get_prefix_order(field_count).to_column(prefixes)
        return (
            keys.field(0) if field_count == 1 else columns.to_tuples(keys.flatten()[:field_count])
        )


def iterate_leaves(keys: Column) -> Iterator[Column]:
    """Yield the flat columns that determine key equality."""
    if keys.type == MIXED:
        yield keys.field("order")
    elif columns.is_tuple_column(keys):
        for field in keys.flatten():
            yield from iterate_leaves(field)
    elif keys.type in columns.COMPOSITE_TYPES:
        yield from (keys.field(0), keys.field(1))
    elif keys.type == datetimes.DATE:
        yield keys.view(pa.int32())
    elif not pa.types.is_null(keys.type):
        yield keys


def _has_nan_or_negative_zero(keys: Column) -> bool:
    """Return whether `keys` has NaN or -0.0, which Arrow distinguishes by bit pattern."""
    floats = (leaf.to_numpy() for leaf in iterate_leaves(keys) if leaf.type == FLOAT)
    return any((np.isnan(f) | ((f == 0) & np.signbit(f))).any() for f in floats)
