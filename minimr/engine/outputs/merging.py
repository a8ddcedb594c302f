"""Unifies the schemas of a table's parts, and merges the parts into one file.

Each task infers the columns of its own part. If they differ, a UNIFY stage rewrites every part.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import pyarrow as pa

from minimr.engine.batch.arrow_types import merge_schemas
from minimr.engine.context import AttemptContext
from minimr.engine.inputs.decompression import decompress_file, open_chunks
from minimr.engine.inputs.parquet import iterate_row_group, open_parquet
from minimr.errors import InvalidArgumentError
from minimr.job.outputs import NO_HEADER
from minimr.job.spec import CODECS, JobSpec
from minimr.stubs.jobs_pb2 import AttemptResult
from minimr.util.units import MIB

from .delimited import encode_rows, merge_headers, rewrite_with_header
from .parquet import encode_tables, translate_type_errors
from .part_files import WriteFunction, compress_chunks, write_part


def unify_part(context: AttemptContext, write: WriteFunction) -> AttemptResult:
    """Run one map of a UNIFY stage."""
    step, part = context.spec, context.input_ranges[0].file
    with context.environment.open_file(part) as file, translate_type_errors(step):
        if step.output_format == "csv":
            header = merge_headers(context.stage.schemas, step)
            schema = encode_rows([header], step)
            chunks = rewrite_with_header(open_text_part(file, step), header, step)
        else:
            merged = merge_schemas(
                pa.ipc.read_schema(pa.py_buffer(s)) for s in context.stage.schemas
            )
            schema = merged.serialize().to_pybytes()
            tables = _read_tables(file)
            chunks = encode_tables(tables, merged, step, context.buffer_bytes // 4)
        is_written = bool(part.schema) or (
            step.output_format == "csv" and not step.skip_empty_parts
        )
        write_part(context, chunks if is_written else (), write)
    return AttemptResult(
        counters=context.collect_counters().to_messages(), schema=schema if is_written else b""
    )


def merge_csv_parts(parts: Iterable[IO[bytes]], schema: bytes, step: JobSpec) -> Iterator[bytes]:
    """Yield one CSV file. Every part that has rows starts with `schema`, if that is a header."""
    header = b"" if schema == NO_HEADER else schema

    def iterate_content() -> Iterator[bytes]:
        yield header
        for part in parts:
            with part:
                content = open_text_part(part, step)
                if content.read(len(header)) not in (header, b""):
                    raise InvalidArgumentError(
                        f"A part does not start with the job's header, {header!r}. The output "
                        "directory was replaced after the job ended; read its files instead."
                    )
                while data := content.read(MIB):
                    yield data

    return compress_chunks(iterate_content(), step)


def merge_parquet_parts(
    open_parts: Callable[[], Iterable[IO[bytes]]], step: JobSpec
) -> Iterator[bytes]:
    """Yield one Parquet file, or nothing if there is no part."""

    def iterate_parts() -> Iterator[IO[bytes]]:
        for part in open_parts():
            with part:
                yield part

    with translate_type_errors(step):
        schema = merge_schemas(open_parquet(part).schema_arrow for part in iterate_parts())
        if schema.names:
            tables = (table for part in iterate_parts() for table in _read_tables(part))
            yield from encode_tables(tables, schema, step)


def open_text_part(file: IO[bytes], step: JobSpec) -> IO[bytes]:
    return open_chunks(decompress_file("A part", file, CODECS.get(str(step.compress)), MIB))


def _read_tables(file: IO[bytes]) -> Iterator[Any]:
    parquet = open_parquet(file)
    for index in range(parquet.num_row_groups):
        yield from iterate_row_group(parquet, index, MIB)
