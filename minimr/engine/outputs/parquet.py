"""Encodes Parquet parts, with a declared or inferred schema."""

import contextlib
import io
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from minimr.engine.batch.arrow_types import merge_schemas, parse_schema
from minimr.engine.batch.key_value_batch import KeyValueBatch
from minimr.engine.context import AttemptContext
from minimr.errors import MinimrError, NonRetryableJobError
from minimr.job.spec import JobSpec
from minimr.util.units import MIB

from .rows import TableEncoder
from .tables import TABLE_ERRORS, TableBuilder, cast_table


@contextlib.contextmanager
def translate_type_errors(step: JobSpec) -> Iterator[None]:
    try:
        yield
    except MinimrError:
        raise
    except TABLE_ERRORS as error:
        if step.schema:
            raise NonRetryableJobError(
                f"The output pairs do not match `schema`: {error}."
            ) from None
        raise NonRetryableJobError(
            "The output pairs cannot be written as Parquet, where each column has one type: "
            f"{error}. Convert them to one type, declare it in `schema`, or use `output_format: "
            "jsonl`."
        ) from None


class ParquetEncoder(TableEncoder):
    def __init__(self, context: AttemptContext) -> None:
        super().__init__(context)
        self._declared_schema = parse_schema(context.spec.schema) if context.spec.schema else None

    def encode_batches(self, batches: Iterable[KeyValueBatch]) -> Iterator[bytes]:
        context = self._context
        with translate_type_errors(context.spec):
            builder = TableBuilder(
                context.input_schemas, self._declared_schema, context.buffer_bytes // 4
            )
            tables: Iterator[Any] = builder.build_tables(batches)
            if (schema := self._declared_schema) is None:
                schema, tables = self._spill_tables(tables)
            elif (first := next(tables, None)) is not None:
                tables = itertools.chain([first], tables)
            elif context.attempt.index > 0:
                return  # The first part is written even if empty, so that readers find the schema.
            if schema.names:
                self.schema = get_stored_schema(schema).serialize().to_pybytes()
                yield from encode_tables(tables, schema, context.spec, context.buffer_bytes // 4)

    def _spill_tables(self, tables: Iterator[Any]) -> tuple[Any, Iterator[Any]]:
        """Spill `tables` to disk, and return their merged schema and an iterator over them.

        A column's type cannot be inferred until all of its rows have been read.
        """
        schema, path = pa.schema([]), str(self._context.scratch / "rows.arrow")
        with pa.OSFile(path, "wb") as sink:
            for table in tables:
                if table.schema != schema:
                    schema = merge_schemas([schema, table.schema])
                with pa.ipc.new_stream(sink, table.schema) as stream:
                    stream.write(table)

        def read_tables() -> Iterator[Any]:
            with pa.OSFile(path) as source:
                while source.tell() < source.size():
                    yield pa.ipc.open_stream(source).read_all()

        return schema, read_tables()


def get_stored_schema(schema: Any) -> Any:
    """Return the schema that readers will see. Parquet has no unit of seconds, for example."""
    import pyarrow.parquet as pq

    pq.write_metadata(schema, file := io.BytesIO())
    return pq.read_schema(file).remove_metadata()


class _ChunkSink(io.RawIOBase):
    def __init__(self) -> None:
        self.chunks: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.chunks.append(bytes(data))
        return len(data)

    def take_chunks(self) -> list[bytes]:
        chunks, self.chunks = self.chunks, []
        return chunks


def encode_tables(
    tables: Iterable[Any], schema: Any, step: JobSpec, row_group_bytes: int = 10 * MIB
) -> Iterator[bytes]:
    """Yield one Parquet file with the rows of all `tables`, cast to `schema`."""
    import pyarrow.parquet as pq

    sink, row_group, size = _ChunkSink(), [], 0
    with pq.ParquetWriter(sink, schema, compression=step.compress or "snappy") as writer:
        for table in tables:
            row_group.append(cast_table(table, schema))
            if (size := size + row_group[-1].nbytes) > row_group_bytes:
                writer.write(pa.concat_tables(row_group))
                row_group, size = [], 0
                yield from sink.take_chunks()
        if row_group:
            writer.write(pa.concat_tables(row_group))
    yield from sink.take_chunks()
