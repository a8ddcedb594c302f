"""Applies a job's combiner, and its built-in reducer, to the output of a map."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from minimr.engine.batch.grouping import sort_into_groups
from minimr.engine.batch.key_value_batch import KeyValueBatch, coalesce_batches
from minimr.engine.context import AttemptContext
from minimr.engine.streaming.command import pipe_pairs
from minimr.engine.usercode.collector import Collector
from minimr.engine.usercode.functions import UserFunction
from minimr.engine.usercode.grouper import Grouper
from minimr.job.spec import BUILT_IN_REDUCERS, Command

from .aggregates import Aggregate
from .encoder import ShuffleEncoder


def combine_batches(
    context: AttemptContext,
    functions: dict[Any, Any],
    batches: Iterator[KeyValueBatch],
    encoder: ShuffleEncoder,
) -> Iterator[KeyValueBatch]:
    combiner, reducer = context.spec.combiner, context.spec.reducer
    if isinstance(combiner, Command):
        batches = _run_command_combiner(context, combiner, batches, encoder)
    elif combiner in functions:
        batches = _run_python_combiner(context, functions[combiner], batches, encoder)
    for name in dict.fromkeys(str(n) for n in (combiner, reducer) if n in BUILT_IN_REDUCERS):
        aggregate = Aggregate(name)
        partials = map(aggregate.create_partials, batches)
        batches = aggregate.fold_unsorted(
            partials, context.buffer_bytes, context.order, max_retained_ratio=0.1
        )
    return batches


def _run_command_combiner(
    context: AttemptContext,
    command: Command,
    batches: Iterator[KeyValueBatch],
    encoder: ShuffleEncoder,
) -> Iterator[KeyValueBatch]:
    for batch in coalesce_batches(batches, context.buffer_bytes, context.order):
        sorted_pairs = batch.take_rows(context.order.sort_indexes(batch.keys)).split_by_size(
            context.batch_bytes
        )
        del batch
        for combined in pipe_pairs(context, "combiner", command, sorted_pairs):
            yield encoder.encode_columns(combined.keys, combined.values)


def _run_python_combiner(
    context: AttemptContext, target: Any, batches: Iterator[KeyValueBatch], encoder: ShuffleEncoder
) -> Iterator[KeyValueBatch]:
    combiner = UserFunction(context, "combiner", target, ("key", "values"))
    collector = Collector(context, combiner, encoder)
    grouper = Grouper(context, combiner, collector)
    for batch in coalesce_batches(batches, context.buffer_bytes, context.order):
        # Moving each row's group index is faster than moving its key.
        rows, groups, distinct_keys = sort_into_groups(batch.keys)
        grouped = KeyValueBatch(pa.array(groups), batch.values.take(rows))
        del batch, rows
        yield from grouper.reduce_groups(
            grouped.split_by_size(context.batch_bytes),
            lambda: context.progress.fraction,
            distinct_keys,
        )
    yield from collector.close()
