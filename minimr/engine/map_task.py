"""Runs a map attempt: read, map, combine and partition. Only the reduce attempt sorts."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from minimr.engine.batch.columns import IntArray
from minimr.engine.batch.encoder import BatchEncoder
from minimr.engine.batch.grouping import sort_indexes_by_group
from minimr.engine.batch.key_value_batch import KeyValueBatch, coalesce_batches
from minimr.engine.inputs.decompression import CorruptFileError
from minimr.engine.inputs.formats import get_input_options, open_reader
from minimr.engine.inputs.reader import Reader
from minimr.engine.outputs.merging import unify_part
from minimr.engine.outputs.part_files import WriteFunction
from minimr.engine.outputs.part_writer import PartWriter, write_named_outputs, write_pairs
from minimr.engine.shuffle.combiners import combine_batches
from minimr.engine.shuffle.encoder import ShuffleEncoder
from minimr.engine.shuffle.partitioners import compute_boundaries, create_partitioner
from minimr.engine.usercode.loader import load_job_functions
from minimr.job import counters
from minimr.job.frames import FrameWriter
from minimr.job.spec import BUILT_IN_REDUCERS, Command
from minimr.stubs.jobs_pb2 import AttemptResult, Stage

from .bad_record_report import write_fragment, write_report
from .context import AttemptContext
from .mappers import BatchMapper, CommandMapper, Mapper, RecordMapper


def run_map(context: AttemptContext, write: WriteFunction) -> AttemptResult:
    """Write the partitions for the reducers, or an output part if the stage has no reducers."""
    if context.stage.kind == Stage.UNIFY:
        return unify_part(context, write)
    if context.stage.kind == Stage.REPORT:
        return write_report(context, write)
    result = AttemptResult()
    with load_job_functions(context) as functions:
        if context.reducer_count:
            result = _write_partitions(context, functions, write)
        elif context.stage.kind == Stage.SAMPLE:
            sample = _run_mappers(context, functions, ShuffleEncoder(context))
            write_pairs(compute_boundaries(context, sample), write)
        else:
            part_writer = PartWriter(context, write)
            result.schema = part_writer.write_batches(
                _run_mappers(context, functions, part_writer.encoder)
            )
        write_named_outputs(context)
    write_fragment(context)
    result.files.extend(context.output_files)
    result.key_types.extend(context.input_layouts.values())
    result.counters.extend(context.collect_counters().to_messages())
    return result


def _write_partitions(
    context: AttemptContext, functions: dict[Any, Any], write: WriteFunction
) -> AttemptResult:
    encoder = ShuffleEncoder(context)
    batches = _run_mappers(context, functions, encoder)
    if context.spec.combiner or context.spec.reducer in BUILT_IN_REDUCERS:
        batches = context.count_records(batches, counters.COMBINE_INPUT)
        batches = combine_batches(context, functions, batches, encoder)
        batches = context.count_records(batches, counters.COMBINE_OUTPUT)
    writer, partition_keys = FrameWriter(write), create_partitioner(context, functions)
    record_counts = [0] * context.reducer_count
    for batch in coalesce_batches(batches, context.buffer_bytes // 4, context.order):
        parts = (
            _split_by_partition(batch, partition_keys(batch.keys))
            if context.reducer_count > 1
            else [(0, batch)]
        )
        for partition, pairs in parts:
            record_counts[partition] += len(pairs)
            for part in pairs.split_by_size(context.batch_bytes):
                writer.write_frame(partition, part.serialize(context.input_schemas))
    return AttemptResult(
        partition_records=record_counts,
        digest=writer.write_index(),
        key_types=encoder.key_validator.key_types.values(),
    )


def _run_mappers(
    context: AttemptContext, functions: dict[Any, Any], encoder: BatchEncoder
) -> Iterator[KeyValueBatch]:
    return context.count_records(
        _map_input_ranges(context, functions, encoder), counters.MAP_OUTPUT
    )


def _map_input_ranges(
    context: AttemptContext, functions: dict[Any, Any], encoder: BatchEncoder
) -> Iterator[KeyValueBatch]:
    bytes_read = 0
    total_bytes = sum(r.end - r.start for r in context.input_ranges) or 1
    context.counters.add(counters.MAP_INPUT, 0)

    def record_progress(record_count: int) -> float:
        context.counters.add(counters.MAP_INPUT, record_count)
        range_bytes_read = max(0, min(reader.position, input_range.end) - input_range.start)
        return (bytes_read + range_bytes_read) / total_bytes

    # Only a SAMPLE stage has input ranges from several sources.
    for _, source_ranges in itertools.groupby(
        context.input_ranges, key=lambda input_range: input_range.file.source
    ):
        mapper = options = None
        for input_range in source_ranges:
            context.job_context.input_file = input_range.file.name or None
            if isinstance(encoder, ShuffleEncoder):
                encoder.source = input_range.file.label
            options = options or get_input_options(context, input_range.file)
            reader = open_reader(context, input_range, options)
            mapper = mapper or _create_mapper(context, functions, reader, encoder)
            try:
                yield from mapper.map_records(reader, record_progress)
            except CorruptFileError as error:
                if not context.bad_records.limit:
                    raise
                raise CorruptFileError(
                    f"{error} `max_bad_records` cannot skip it, because the number of lost "
                    "records is unknown."
                ) from None
            if input_range.end < input_range.file.length:
                context.bad_records.line_count = reader.line_count
            bytes_read += input_range.end - input_range.start
        yield from mapper.close() if mapper else ()
    if context.stage.step == 0 and not context.spec.is_range:
        context.counters.add(counters.BYTES_READ, bytes_read)


def _create_mapper(
    context: AttemptContext, functions: dict[Any, Any], reader: Reader, encoder: BatchEncoder
) -> Mapper:
    options = reader.options
    if isinstance(options.mapper, Command):
        return CommandMapper(context, encoder, options.mapper)
    if options.batch_mapper:
        return BatchMapper(context, encoder, functions[options.batch_mapper])
    if options.mapper:
        return RecordMapper(context, encoder, functions[options.mapper], reader)
    return Mapper(context, encoder)


def _split_by_partition(
    batch: KeyValueBatch, partitions: IntArray
) -> Iterator[tuple[int, KeyValueBatch]]:
    sorted_pairs = batch.take_rows(sort_indexes_by_group(partitions))
    start = 0
    for partition, count in enumerate(np.bincount(partitions).tolist()):
        if count:
            yield partition, sorted_pairs.slice_rows(start, start + count)
            start += count
