"""Writes each map's fragment of `_bad_records`, and merges the fragments into one CSV file."""

import csv
import io
import itertools
from collections.abc import Callable, Iterator

from minimr.job import counters, outputs
from minimr.job.bad_records import (
    MAX_EXAMPLES,
    BadRecord,
    LineResolver,
    MapSummary,
    make_limit_error,
)
from minimr.stubs.jobs_pb2 import AttemptResult, InputFile, Stage
from minimr.util.units import KIB

from .bad_records import decode_record, get_position
from .context import AttemptContext

_CHUNK_SIZE = 256 * KIB


def write_fragment(context: AttemptContext) -> None:
    """Write the map's fragment, if it skipped a record or a later map needs its line count."""
    spool, stage, repeat = context.bad_records, context.stage, context.spec.repeat
    if not spool.limit or stage.kind != Stage.WORK:
        return
    context.counters.add(counters.MAP_SKIPPED, spool.record_count)
    starts_mid_file = bool(context.input_ranges) and context.input_ranges[0].start > 0
    if spool.record_count or spool.line_count:
        round_number = 1 if repeat and repeat.reread else stage.round
        with context.create_output_file(outputs.BAD_RECORDS) as (output_file, file):
            output_file.schema = MapSummary(
                split_id=(stage.step, round_number, context.attempt.index),
                starts_mid_file=starts_mid_file,
                line_count=spool.line_count,
                record_count=spool.record_count,
                examples=spool.write_fragment(file),
            ).encode()


def write_report(context: AttemptContext, write: Callable[[bytes], object]) -> AttemptResult:
    """Run the map of a REPORT stage. The result's `schema` describes the first record."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(["file", "line", "cause", "record"])
    examples: list[BadRecord] = []
    record_count = 0
    for record in _merge_fragments(context):
        record_count += 1
        if record_count <= MAX_EXAMPLES:
            examples.append(record)
        # A spreadsheet would evaluate a name such as "=1+1". The other cells are never formulas:
        # a cause starts with a word, and a text is a `repr`.
        is_safe = record.file[:1].isalpha() or record.file.startswith(("/", "\\", "./", "../"))
        file = record.file if is_safe else f"./{record.file}"
        writer.writerow([file, record.number if record.unit else "", record.cause, record.text])
        if buffer.tell() > _CHUNK_SIZE:
            write(buffer.getvalue().encode())
            buffer.seek(0)
            buffer.truncate()
            context.progress.record_activity()
    write(buffer.getvalue().encode())
    # Only now is it known how many distinct records the rounds of `reread` skipped.
    if record_count > (limit := max(step.max_bad_records for step in context.all_steps)):
        raise make_limit_error(limit, 0, examples)
    context.counters.add(counters.MAP_SKIPPED, record_count)
    return AttemptResult(
        counters=context.counters.to_messages(), schema=examples[0].describe().encode()
    )


def _merge_fragments(context: AttemptContext) -> Iterator[BadRecord]:
    """Yield each skipped record once, in input order, with its absolute line number."""
    fragments = [(MapSummary.decode(r.file.schema), r.file) for r in context.input_ranges]
    fragments.sort(key=lambda fragment: fragment[0].split_id)
    resolver = LineResolver()
    for _, group in itertools.groupby(fragments, lambda fragment: fragment[0].split_id):
        summaries, files = zip(*group, strict=True)
        resolver.start_split(summaries[0])
        if len(files) == 1:
            yield from map(resolver.resolve_record, _read_fragment(context, files[0]))
            continue
        # The cause is that of the first round that skipped the record.
        records = {r.position: r for f in reversed(files) for r in _read_fragment(context, f)}
        yield from map(resolver.resolve_record, sorted(records.values(), key=get_position))


def _read_fragment(context: AttemptContext, fragment: InputFile) -> Iterator[BadRecord]:
    context.progress.record_activity()
    if fragment.length:
        with context.environment.open_file(fragment) as file:
            remainder = b""
            while data := file.read(_CHUNK_SIZE):
                *lines, remainder = (remainder + data).split(b"\n")
                yield from map(decode_record, lines)
