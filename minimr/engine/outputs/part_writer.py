"""Writes a part: in the job's output format, or as pairs with their types for the next stage."""

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from minimr.engine.batch import columns
from minimr.engine.batch.columns import Column
from minimr.engine.batch.encoder import BatchEncoder
from minimr.engine.batch.freezing import freeze_value
from minimr.engine.batch.input_schemas import InputSchemas
from minimr.engine.batch.key_value_batch import KeyValueBatch
from minimr.engine.batch.text import TextEncoder
from minimr.engine.context import AttemptContext
from minimr.errors import NonRetryableJobError
from minimr.job.frames import FrameWriter
from minimr.job.outputs import PAIRS_DIRECTORY
from minimr.stubs.jobs_pb2 import Stage

from .delimited import CsvEncoder
from .json_lines import JsonLinesEncoder
from .parquet import ParquetEncoder
from .part_files import WriteFunction, write_part
from .rows import TableEncoder

_TABLE_ENCODERS: dict[str, Callable[[AttemptContext], TableEncoder]] = {
    "csv": CsvEncoder,
    "jsonl": JsonLinesEncoder,
    "parquet": ParquetEncoder,
}


class TypedEncoder:
    """The `BatchEncoder` for pairs that are not sorted, whose keys may have any type."""

    freeze_key: Callable[..., Any] = staticmethod(freeze_value)
    freeze_value: Callable[..., Any] = staticmethod(freeze_value)

    def encode_lists(
        self, keys: list[Any], key_type: type | None, values: list[Any], value_type: type | None
    ) -> KeyValueBatch:
        return KeyValueBatch(
            columns.to_column(keys, key_type), columns.to_column(values, value_type)
        )

    def encode_columns(self, keys: Column, values: Column) -> KeyValueBatch:
        return KeyValueBatch(keys, values)


class _Snapshot(NamedTuple):
    """A mutable item in two forms. The `str` of an unpickled copy may differ, as for a set."""

    frozen: Any
    text: str


@dataclass(slots=True)
class _RenderedBatch(KeyValueBatch):
    rendered: KeyValueBatch


class _TypedAndTextEncoder(TypedEncoder):
    """The `BatchEncoder` for a text part that is also kept as typed pairs."""

    def __init__(self, text: TextEncoder) -> None:
        self._text = text

    def freeze_value(self, value: Any) -> _Snapshot:
        text = self._text.freeze_value(value)
        try:
            return _Snapshot(freeze_value(value), text)
        except NonRetryableJobError:  # A text output accepts a value that cannot be pickled.
            return _Snapshot(text, text)

    freeze_key = freeze_value

    def encode_lists(
        self, keys: list[Any], key_type: type | None, values: list[Any], value_type: type | None
    ) -> KeyValueBatch:
        if not any(
            _Snapshot in map(type, items)
            for items, item_type in ((keys, key_type), (values, value_type))
            if not item_type
        ):
            return super().encode_lists(keys, key_type, values, value_type)

        def select_form(items: list[Any], index: int) -> list[Any]:
            return [item[index] if type(item) is _Snapshot else item for item in items]

        typed = super().encode_lists(select_form(keys, 0), None, select_form(values, 0), None)
        rendered = self._text.encode_lists(select_form(keys, 1), None, select_form(values, 1), None)
        return _RenderedBatch(typed.keys, typed.values, rendered)


class PartWriter:
    def __init__(self, context: AttemptContext, write: WriteFunction, name: str = "") -> None:
        """Write the task's own part, or a part of the named output `name`."""
        stage = context.stage
        self._pairs_name = ""
        if stage.keeps_pairs and (
            name or (stage.writes_output and context.spec is context.last_step)
        ):
            self._pairs_name = f"{PAIRS_DIRECTORY}/{name}".removesuffix("/")
        if name:
            context = copy.copy(context)
            context.spec = copy.replace(context.last_step, schema=None)
        self._context = context
        self._write = write
        spec = context.spec
        self._text = TextEncoder("\t" if spec.separator is None else spec.separator)
        self._format = spec.output_format if stage.writes_output or name else "pairs"
        self.encoder: BatchEncoder = TypedEncoder()
        if self._format == "text":
            self.encoder = _TypedAndTextEncoder(self._text) if self._pairs_name else self._text

    def write_batches(self, batches: Iterable[KeyValueBatch]) -> bytes:
        """Write `batches`. Return the schema of a non-empty Parquet or CSV part, else b"".

        The schema is in serialized form.
        """
        context = self._context
        if self._format == "pairs":
            write_pairs(batches, self._write, context.input_schemas)
            return b""
        if self._pairs_name:
            batches = self._keep_pairs(batches)
        if self._format == "text":
            write_part(context, map(self._text.encode_batch, batches), self._write)
            return b""
        encoder = _TABLE_ENCODERS[self._format](context)
        write_part(context, encoder.encode_batches(batches), self._write)
        return encoder.schema

    def _keep_pairs(self, batches: Iterable[KeyValueBatch]) -> Iterator[KeyValueBatch]:
        with self._context.create_output_file(self._pairs_name) as (_, file):
            writer = FrameWriter(file.write)
            for batch in batches:
                writer.write_frame(0, batch.serialize(self._context.input_schemas))
                yield batch.rendered if isinstance(batch, _RenderedBatch) else batch
            writer.write_index()


def write_named_outputs(context: AttemptContext) -> None:
    """Convert the pairs of `ctx.write` to parts. A sampling stage repeats records, so has none."""
    for name in context.named_outputs.list_names() if context.stage.kind == Stage.WORK else ():
        with context.create_output_file(name) as (output_file, file):
            batches = context.named_outputs.take_batches(name)
            output_file.schema = PartWriter(context, file.write, name).write_batches(batches)


def write_pairs(
    batches: Iterable[KeyValueBatch],
    write: WriteFunction,
    input_schemas: InputSchemas | None = None,
) -> None:
    writer = FrameWriter(write)
    for batch in batches:
        writer.write_frame(0, batch.serialize(input_schemas))
    writer.write_index()
