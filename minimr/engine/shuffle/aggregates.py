"""The built-in reducers, which operate on whole columns and match Python's built-in functions.

They run in three steps, so that maps do most of the work: `create_partials` converts each value to
a partial result, the `fold` methods merge the partial results of each key any number of times, and
`finalize_partials` computes the final value.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from minimr.engine.batch import columns
from minimr.engine.batch.columns import FLOAT, INT, Column, IntArray
from minimr.engine.batch.grouping import find_group_starts, find_groups, sort_indexes_by_group
from minimr.engine.batch.key_value_batch import BatchBuffer, KeyValueBatch, concat_batches
from minimr.engine.batch.keys import KeyOrder
from minimr.engine.usercode.error_reporting import short_repr
from minimr.errors import NonRetryableJobError


class Aggregate:
    def __init__(self, name: str) -> None:
        self.name = name

    def create_partials(self, batch: KeyValueBatch) -> KeyValueBatch:
        if self.name not in ("count", "mean"):
            return batch
        ones = pa.array(np.ones(len(batch), np.int64))
        partials = ones if self.name == "count" else columns.to_tuples([batch.values, ones])
        return KeyValueBatch(batch.keys, partials)

    def finalize_partials(self, batch: KeyValueBatch) -> KeyValueBatch:
        if self.name != "mean":
            return batch
        means = [total / n for total, n in columns.to_list(batch.values)]
        return KeyValueBatch(batch.keys, columns.to_column(means))

    def fold_unsorted(
        self,
        batches: Iterable[KeyValueBatch],
        capacity_bytes: int,
        order: KeyOrder,
        max_retained_ratio: float,
    ) -> Iterator[KeyValueBatch]:
        """Merge partial results by key. A key is yielded once, unless the buffer overflows.

        A folded buffer is retained for further merging if its size is at most `max_retained_ratio`
        of `capacity_bytes`.
        """
        buffer = BatchBuffer(capacity_bytes, order)
        for batch in batches:
            if buffer.add_batch(batch):
                folded = self._fold_buffer(buffer.take_contents())
                if folded.size_bytes > capacity_bytes * max_retained_ratio:
                    yield folded
                else:
                    buffer.add_batch(folded)
        if buffer:
            yield self._fold_buffer(buffer.take_contents())

    def _fold_buffer(self, batch: KeyValueBatch) -> KeyValueBatch:
        groups, keys = find_groups(batch.keys)
        return KeyValueBatch(keys, self._fold_groups(batch.values, groups, len(keys)))

    def fold_sorted(
        self, batches: Iterable[KeyValueBatch], order: KeyOrder
    ) -> Iterator[KeyValueBatch]:
        """Yield exactly one pair per key of the sorted stream `batches`."""
        # The last pair, whose key may continue in the next batch.
        pending: list[KeyValueBatch] = []
        for batch in batches:
            batch = concat_batches([*pending, batch], order)
            starts = find_group_starts(batch.keys)
            if len(starts) < len(batch):
                groups = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(batch)))
                batch = KeyValueBatch(
                    batch.keys.take(starts), self._fold_groups(batch.values, groups, len(starts))
                )
            pending = [batch.slice_rows(len(batch) - 1, len(batch))]
            if len(batch) > 1:
                yield batch.slice_rows(0, len(batch) - 1)
        yield from pending

    def _fold_groups(self, values: Column, groups: IntArray, group_count: int) -> Column:
        if self.name == "mean":
            return columns.to_tuples(
                [self._sum_groups(part, groups, group_count) for part in values.flatten()]
            )
        if self.name in ("sum", "count"):
            return self._sum_groups(values, groups, group_count)
        if values.type not in (INT, FLOAT):
            return self._fold_in_python(
                min if self.name == "min" else max, values, groups, group_count
            )
        numbers = values.to_numpy()
        result = np.empty(group_count, numbers.dtype)
        result[groups] = numbers  # Initialize each group with any one of its values.
        with np.errstate(invalid="ignore"):
            (np.minimum if self.name == "min" else np.maximum).at(result, groups, numbers)
        return pa.array(result)

    def _sum_groups(self, values: Column, groups: IntArray, group_count: int) -> Column:
        if pa.types.is_boolean(values.type):
            values = values.cast(INT)
        if values.type not in (INT, FLOAT):
            return self._fold_in_python(sum, values, groups, group_count)
        numbers = values.to_numpy()
        if values.type == INT:
            largest = max(int(numbers.max()), -int(numbers.min()))
            if largest * len(numbers) >= 1 << 63:  # A 64-bit sum might overflow.
                return self._fold_in_python(sum, values, groups, group_count)
        result = np.zeros(group_count, numbers.dtype)
        with np.errstate(all="ignore"):
            np.add.at(result, groups, numbers)
        return pa.array(result)

    def _fold_in_python(
        self,
        function: Callable[[list[Any]], Any],
        values: Column,
        groups: IntArray,
        group_count: int,
    ) -> Column:
        items = columns.to_list(values.take(sort_indexes_by_group(groups)))
        boundaries = [0, *np.cumsum(np.bincount(groups, minlength=group_count)).tolist()]
        results = []
        for start, end in pairwise(boundaries):
            group = items[start:end]
            try:
                # As in NumPy, a NaN at any index propagates to the result.
                results.append(function([v for v in group if _is_nan(v)] or group))
            except (TypeError, ValueError, OverflowError) as error:
                remedy = f"{error}. In the mapper, convert them with int() or float()."
                if any(value is None for value in group):
                    remedy = "one of them is None. In the mapper, skip it or yield a number for it."
                raise NonRetryableJobError(
                    f"The built-in `{self.name}` cannot aggregate the values "
                    f"{short_repr.repr(group)}: " + remedy
                ) from None
        return columns.to_column(results)


def _is_nan(value: Any) -> bool:
    return type(value) is float and value != value
