"""Assigns keys to partitions with the job's partitioner: hash, range, key fields or a function."""

import numbers
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from minimr.engine.batch import columns, datetimes, decimals
from minimr.engine.batch.columns import Column, IntArray
from minimr.engine.batch.grouping import find_groups
from minimr.engine.batch.key_fields import hash_key_fields
from minimr.engine.batch.key_value_batch import KeyValueBatch, concat_batches, read_pairs
from minimr.engine.batch.keys import MIXED, KeyOrder
from minimr.engine.context import AttemptContext
from minimr.engine.usercode.error_reporting import short_repr
from minimr.engine.usercode.functions import UserFunction
from minimr.errors import NonRetryableJobError
from minimr.job.key_fields import KeyFields, parse_key_specs

from .hashing import hash_field_columns, hash_partitions, to_partitions

type Partitioner = Callable[[Column], IntArray]

_MAX_SAMPLE_KEYS = 200_000


def _get_partition_prefix(context: AttemptContext) -> tuple[int | None, KeyOrder]:
    field_count = context.spec.partition_by or context.spec.group_by
    return field_count, context.order.get_prefix_order(field_count)


def create_partitioner(context: AttemptContext, functions: dict[Any, Any]) -> Partitioner:
    partitioner, reducer_count = context.spec.partitioner, context.reducer_count
    field_count, order = _get_partition_prefix(context)

    def partition_keys(full_keys: Column) -> IntArray:
        keys = context.order.extract_prefix(full_keys, field_count)
        if isinstance(partitioner, KeyFields):
            if keys.type == columns.TEXT and parse_key_specs(partitioner.key_fields):
                return to_partitions(hash_field_columns(partitioner, keys), reducer_count)
            return _partition_distinct_keys(
                keys, lambda key: (hash_key_fields(partitioner, key) & 0x7FFFFFFF) % reducer_count
            )
        if partitioner == "hash":
            return hash_partitions(keys, reducer_count)
        return (
            _search_boundaries(boundaries, keys, order)
            if partitioner == "range"
            else _partition_distinct_keys(keys, user_partitioner)
        )

    boundaries = [
        batch.keys for batch in read_pairs(context.environment.open_file, context.stage.boundaries)
    ]
    user_partitioner = (
        _wrap_user_partitioner(context, functions[partitioner])
        if partitioner in functions
        else bool
    )
    return partition_keys


def _partition_distinct_keys(keys: Column, partition_key: Callable[[Any], int]) -> IntArray:
    """Return the partition of each row, calling `partition_key` once per distinct key."""
    # Keys with equal sort bytes may differ in fields that are not sorted.
    if keys.type == MIXED:
        keys = KeyOrder().to_column(columns.to_list(keys))
    groups, distinct = find_groups(keys)
    distinct_keys: Iterable[Any] = columns.to_list(distinct)
    types_to_normalize = (MIXED, datetimes.AWARE, decimals.DECIMAL)
    if any(field.type in types_to_normalize for field in columns.iterate_fields(distinct)):
        distinct_keys = map(_normalize_key, distinct_keys)
    partitions: IntArray = np.array(list(map(partition_key, distinct_keys)), np.int32)
    return partitions[groups]


def _normalize_key(key: Any) -> Any:
    """Remove the time zone and scale, by which a partitioner could separate equal keys."""
    if isinstance(key, tuple):
        fields = tuple(map(_normalize_key, key))
        return key._make(fields) if hasattr(key, "_make") else fields
    if isinstance(key, datetime):
        return datetimes.normalize_datetime(key)
    return decimals.normalize_decimal(key) if isinstance(key, Decimal) else key


def _wrap_user_partitioner(context: AttemptContext, target: Any) -> Callable[[Any], int]:
    function = UserFunction(context, "partitioner", target, ("key", "reducers"))
    valid_partitions = range(context.reducer_count)

    def partition_key(key: Any) -> int:
        try:
            partition = function.call_with_context(key, len(valid_partitions))
            if type(partition) is int and partition in valid_partitions:
                return partition
            if (
                not isinstance(partition, numbers.Integral)
                or int(partition) not in valid_partitions
            ):
                raise NonRetryableJobError(
                    f"A partitioner must return an integer from 0 to {valid_partitions[-1]}, not "
                    f"{short_repr.repr(partition)}. Apply `% reducers` to the result."
                )
            return int(partition)
        except Exception, SystemExit:
            with function.annotate_errors(lambda: f"on the key {short_repr.repr(key)}"):
                raise

    return partition_key


def compute_boundaries(
    context: AttemptContext, sample: Iterable[KeyValueBatch]
) -> Iterator[KeyValueBatch]:
    """Yield the first key of each partition after the first, to divide `sample` evenly."""
    field_count, order = _get_partition_prefix(context)
    retained: list[KeyValueBatch] = []
    sampling_interval, rng = 1, np.random.default_rng(0)
    for batch in sample:
        keys = context.order.extract_prefix(batch.keys, field_count).filter(
            rng.random(len(batch)) < 1 / sampling_interval
        )
        retained += [KeyValueBatch(keys, pa.nulls(len(keys)))] if len(keys) else []
        if sum(map(len, retained)) > _MAX_SAMPLE_KEYS:
            merged, sampling_interval = concat_batches(retained, order), sampling_interval * 2
            retained = [merged.take_rows(np.flatnonzero(rng.random(len(merged)) < 0.5))]
    if retained:
        merged, reducer_count = concat_batches(retained, order), context.spec.reducers
        yield merged.take_rows(
            order.sort_indexes(merged.keys)[
                np.arange(1, reducer_count) * len(merged) // reducer_count
            ]
        )


def _search_boundaries(boundaries: list[Column], keys: Column, order: KeyOrder) -> IntArray:
    """Return each key's partition, by a vectorized binary search in `boundaries`."""
    combined = order.concat_keys([*boundaries, keys])  # Concatenation converts them to one type.
    bounds, keys = combined[: len(combined) - len(keys)], combined[len(combined) - len(keys) :]
    partitions = np.zeros(len(keys), np.int32)
    for power in reversed(range(len(bounds).bit_length())):
        candidates = partitions + (1 << power)
        is_before = order.compare_less(keys, bounds.take(np.minimum(candidates, len(bounds)) - 1))
        partitions = np.where(is_before | (candidates > len(bounds)), partitions, candidates)
    return partitions
