"""Calls a reducer or combiner once per group, on a stream in which equal keys are adjacent."""

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from minimr.engine.batch import columns
from minimr.engine.batch.columns import Column
from minimr.engine.batch.grouping import find_group_starts
from minimr.engine.batch.key_encoding import encode_sort_key
from minimr.engine.batch.key_value_batch import KeyValueBatch
from minimr.engine.context import AttemptContext
from minimr.errors import NonRetryableJobError

from .collector import Collector, validate_pair
from .error_reporting import short_repr
from .functions import PairFunction, UserFunction


class Values:
    """A single-pass iterator over one group's values, which need not fit in memory."""

    __slots__ = ("_iterator", "_was_iterated")

    def __init__(self, iterator: Iterator[Any]) -> None:
        self._iterator = iterator
        self._was_iterated = False

    def __iter__(self) -> Iterator[Any]:
        if self._was_iterated and not operator.length_hint(self._iterator):
            try:
                self._iterator = itertools.chain([next(self._iterator)], self._iterator)
            except StopIteration:
                raise NonRetryableJobError(
                    "The `values` of a key can be iterated only once, and are already exhausted. "
                    "To iterate again, start with `values = list(values)`."
                ) from None
        self._was_iterated = True
        return self._iterator

    def __next__(self) -> Any:
        return next(self._iterator)


class _Batch(NamedTuple):
    keys: list[Any]  # One key per group.
    starts: list[int]
    values: list[Any]
    fraction: float  # The attempt's progress after this batch.

    def get_group(self, index: int) -> list[Any]:
        return self.values[self.starts[index] : self.starts[index + 1]]


class Grouper:
    def __init__(
        self, context: AttemptContext, function: UserFunction, collector: Collector
    ) -> None:
        self.group_count = 0
        self._progress = context.progress
        self._function = function.bind_for_pairs()
        self._must_keep_keys = function.role == "combiner"
        self._collector = collector
        self._batches: Iterator[_Batch] = iter(())
        self._current_batch: _Batch | None = None
        self._next_group_index = 0  # Index of the first unprocessed group in the current batch.
        self._failure: BaseException | None = None

    def reduce_groups(
        self,
        batches: Iterable[KeyValueBatch],
        get_progress: Callable[[], float],
        distinct_keys: Column | None = None,
    ) -> Iterator[KeyValueBatch]:
        """With `distinct_keys`, the keys of `batches` are indexes into that column."""
        self._batches = (self._to_python(batch, distinct_keys, get_progress()) for batch in batches)
        self._current_batch, self._next_group_index = next(self._batches, None), 0
        while batch := self._current_batch:
            # Every group except the last is complete. The last may continue in later batches.
            yield from self._reduce_complete_groups(batch)
            slices = self._iterate_last_group(batch)
            try:
                yield from self._reduce_last_group(batch, slices)
            finally:
                # The job's code may have caught this error, or had it attributed to it.
                if self._failure:
                    raise self._failure
            for _ in slices:  # Skip the values that the function did not read.
                pass

    @staticmethod
    def _to_python(batch: KeyValueBatch, distinct_keys: Column | None, fraction: float) -> _Batch:
        starts = find_group_starts(batch.keys)
        keys = batch.keys.take(starts)
        keys = columns.to_list(keys if distinct_keys is None else distinct_keys.take(keys))
        return _Batch(keys, [*starts.tolist(), len(batch)], columns.to_list(batch.values), fraction)

    def _iterate_last_group(self, batch: _Batch) -> Iterator[Iterator[Any]]:
        key = encode_sort_key(batch.keys[-1])
        values = batch.get_group(len(batch.keys) - 1)
        while True:
            self._progress.values = iter(values)
            yield self._progress.values
            if self._current_batch is not batch:
                return
            try:
                self._current_batch, self._next_group_index = next(self._batches, None), 0
            except Exception as error:
                self._failure = error
                raise
            if not self._current_batch or encode_sort_key(self._current_batch.keys[0]) != key:
                return
            values, self._next_group_index = self._current_batch.get_group(0), 1
            if len(self._current_batch.keys) == 1:
                batch = self._current_batch

    def _reduce_complete_groups(self, batch: _Batch) -> Iterator[KeyValueBatch]:
        function, progress, values = self._function, self._progress, batch.values
        start = batch.starts[self._next_group_index]
        ends = iter(batch.starts[self._next_group_index + 1 :])

        def reduce_next_group(key: Any) -> Iterable[Any]:
            nonlocal start
            end = next(ends)
            progress.values = iterator = iter(values[start:end])
            start = end
            return function(key, Values(iterator))

        keys = batch.keys[self._next_group_index : -1]
        return self._call_per_key(reduce_next_group, keys, batch.fraction)

    def _reduce_last_group(
        self, batch: _Batch, slices: Iterator[Iterator[Any]]
    ) -> Iterator[KeyValueBatch]:
        values = Values(itertools.chain.from_iterable(slices))
        return self._call_per_key(
            lambda key: self._function(key, values), batch.keys[-1:], batch.fraction
        )

    def _call_per_key(
        self, call: PairFunction, keys: list[Any], fraction: float
    ) -> Iterator[KeyValueBatch]:
        self.group_count += len(keys)
        key_iterator = self._progress.track_items(keys, fraction)

        def describe_key() -> str:
            return f"on the key {short_repr.repr(keys[-1 - operator.length_hint(key_iterator)])}"

        if self._must_keep_keys:
            pairs = _check_keys_unchanged(call, key_iterator)
            return self._collector.collect_batches(iter, [pairs], describe_key)
        return self._collector.collect_batches(call, key_iterator, describe_key)


def _check_keys_unchanged(call: PairFunction, keys: Iterator[Any]) -> Iterator[Any]:
    for key in keys:
        for pair in call(key):
            output_key = pair[0] if type(pair) is tuple and pair else validate_pair(pair)[0]
            if (
                output_key is not key
                and output_key != key
                and encode_sort_key(output_key) != encode_sort_key(key)
            ):
                raise NonRetryableJobError(
                    f"The combiner changed the key {short_repr.repr(key)} to "
                    f"{short_repr.repr(output_key)}. A combiner may run any number of times, so it "
                    "must yield its input key."
                )
            yield pair
