"""Runs a reduce attempt: fetch one partition of every map, then sort, group, reduce and write."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from minimr.engine.batch.encoder import BatchEncoder
from minimr.engine.batch.grouping import find_group_starts
from minimr.engine.batch.key_value_batch import KeyValueBatch
from minimr.engine.outputs.part_files import WriteFunction
from minimr.engine.outputs.part_writer import PartWriter, write_named_outputs
from minimr.engine.shuffle.aggregates import Aggregate
from minimr.engine.shuffle.sorting import sort_batches
from minimr.engine.streaming.aggregate import reduce_aggregate
from minimr.engine.streaming.command import pipe_pairs
from minimr.engine.usercode.collector import Collector
from minimr.engine.usercode.functions import UserFunction
from minimr.engine.usercode.grouper import Grouper
from minimr.engine.usercode.loader import load_job_functions
from minimr.job import SHUFFLE_PROGRESS_FRACTION, counters
from minimr.job.spec import AGGREGATE, BUILT_IN_REDUCERS, Command
from minimr.stubs.jobs_pb2 import AttemptResult

from .context import AttemptContext
from .key_sampler import KeySampler


def run_reduce(
    context: AttemptContext,
    map_outputs: Iterable[Iterable[bytes]],
    map_count: int,
    write: WriteFunction,
) -> AttemptResult:
    """Reduce `map_outputs`, the payloads of each map by map index, and write an output part.

    Reading by map index instead of by arrival time keeps a group's values in input order.
    """
    with load_job_functions(context) as functions:
        reducer, part_writer = context.spec.reducer, PartWriter(context, write)
        key_sampler = KeySampler(context)
        batches = key_sampler.sample_batches(
            _deserialize_map_outputs(context, map_outputs, map_count)
        )
        batches = context.count_records(batches, counters.REDUCE_INPUT)
        if isinstance(reducer, Command):
            batches = pipe_pairs(
                context,
                "reducer",
                reducer,
                _run_reducer(context, None, batches, part_writer.encoder),
            )
        elif reducer in BUILT_IN_REDUCERS:
            batches = _run_built_in_reducer(context, Aggregate(reducer), batches)
        else:
            target = reduce_aggregate if reducer == AGGREGATE else functions.get(reducer)
            batches = _run_reducer(context, target, batches, part_writer.encoder)
        schema = part_writer.write_batches(context.count_records(batches, counters.REDUCE_OUTPUT))
        write_named_outputs(context)
        return AttemptResult(
            counters=context.collect_counters().to_messages(),
            schema=schema,
            files=context.output_files,
            frequent_key=key_sampler.find_frequent_key(),
        )


def _deserialize_map_outputs(
    context: AttemptContext, map_outputs: Iterable[Iterable[bytes]], map_count: int
) -> Iterator[KeyValueBatch]:
    context.counters.add(counters.SHUFFLE_BYTES, 0)
    for number, payloads in enumerate(map_outputs, start=1):
        for payload in payloads:
            context.counters.add(counters.SHUFFLE_BYTES, len(payload))
            yield KeyValueBatch.deserialize(payload, context.input_schemas)
        context.progress.advance_to(SHUFFLE_PROGRESS_FRACTION * number / map_count)


def _compute_progress(context: AttemptContext, reduced_row_count: int) -> float:
    return (
        SHUFFLE_PROGRESS_FRACTION
        + (1 - SHUFFLE_PROGRESS_FRACTION)
        * reduced_row_count
        / context.counters[counters.REDUCE_INPUT]
    )


def _to_group_keys(context: AttemptContext, batch: KeyValueBatch) -> KeyValueBatch:
    return KeyValueBatch(
        context.order.extract_prefix(batch.keys, context.spec.group_by), batch.values
    )


def _run_built_in_reducer(
    context: AttemptContext, built_in: Aggregate, batches: Iterator[KeyValueBatch]
) -> Iterator[KeyValueBatch]:
    order = context.order.get_prefix_order(context.spec.group_by)
    batches = (_to_group_keys(context, batch) for batch in batches)
    batches = built_in.fold_unsorted(
        batches, 2 * context.buffer_bytes, order, max_retained_ratio=0.5
    )
    batches = built_in.fold_sorted(sort_batches(context, batches, order), order)
    for batch in context.count_records(batches, counters.REDUCE_GROUPS):
        context.progress.advance_to(
            _compute_progress(context, int(context.counters[counters.REDUCE_GROUPS]))
        )
        yield built_in.finalize_partials(batch)


def _run_reducer(
    context: AttemptContext, target: Any, batches: Iterator[KeyValueBatch], encoder: BatchEncoder
) -> Iterator[KeyValueBatch]:
    reduced_row_count = 0

    def iterate_sorted_batches() -> Iterator[KeyValueBatch]:
        nonlocal reduced_row_count
        for batch in sort_batches(context, batches, context.order):
            reduced_row_count += len(batch)
            yield batch

    if target is None:  # The identity reducer passes each pair through with its full key.
        yield from _count_groups(
            context, iterate_sorted_batches(), lambda: _compute_progress(context, reduced_row_count)
        )
        return
    reducer = UserFunction(context, "reducer", target, ("key", "values"))
    collector = Collector(context, reducer, encoder)
    grouper = Grouper(context, reducer, collector)
    grouped = (_to_group_keys(context, batch) for batch in iterate_sorted_batches())
    yield from grouper.reduce_groups(grouped, lambda: _compute_progress(context, reduced_row_count))
    context.counters.add(counters.REDUCE_GROUPS, grouper.group_count)
    yield from collector.close()


def _count_groups(
    context: AttemptContext, batches: Iterator[KeyValueBatch], get_progress: Callable[[], float]
) -> Iterator[KeyValueBatch]:
    order = context.order.get_prefix_order(context.spec.group_by)
    group_count, last_key = 0, None
    for batch in batches:
        keys = _to_group_keys(context, batch).keys
        group_count += len(find_group_starts(order.get_comparable_keys(keys))) - (
            order.encode_sort_key_at(keys, 0) == last_key
        )
        last_key = order.encode_sort_key_at(keys, len(keys) - 1)
        context.progress.advance_to(get_progress())
        yield batch
    context.counters.add(counters.REDUCE_GROUPS, group_count)
