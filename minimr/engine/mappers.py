"""The four mapper types. Each converts a reader's records into batches of pairs."""

import operator
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from minimr.engine.batch.array_conversion import is_array_like, repeat_value, to_engine_column
from minimr.engine.batch.encoder import BatchEncoder
from minimr.engine.batch.key_value_batch import KeyValueBatch
from minimr.engine.inputs.reader import Reader, Records
from minimr.engine.streaming.command import pipe_lines
from minimr.engine.usercode.collector import Collector
from minimr.engine.usercode.error_reporting import format_traceback, short_repr
from minimr.engine.usercode.functions import PairFunction, UserFunction
from minimr.errors import MinimrError, NonRetryableJobError, TaskError
from minimr.job.bad_records import SKIP_HINT
from minimr.job.spec import Command
from minimr.stubs.jobs_pb2 import Stage

from .context import AttemptContext

# Takes the record count of a batch, and returns the attempt's progress after that batch.
type ReadCallback = Callable[[int], float]

_ENVIRONMENT_ERRORS = MinimrError, MemoryError, ImportError, ConnectionError, TimeoutError
_NOT_SKIPPED_MESSAGE = (
    "`max_bad_records` does not skip this type of error, because it may depend on the worker and "
    "not on the record. To skip the record, catch the error and raise ValueError."
)


class Mapper:
    """The identity mapper, and the base class of the others."""

    def __init__(self, context: AttemptContext, encoder: BatchEncoder) -> None:
        self._context = context
        self._encoder = encoder

    def map_records(self, reader: Reader, on_read: ReadCallback) -> Iterator[KeyValueBatch]:
        for batch in reader.read_pairs():
            self._context.progress.advance_to(on_read(len(batch)))
            yield self._encoder.encode_columns(batch.keys, batch.values)

    def close(self) -> Iterator[KeyValueBatch]:
        return iter(())


class RecordMapper(Mapper):
    def __init__(
        self, context: AttemptContext, encoder: BatchEncoder, target: Any, reader: Reader
    ) -> None:
        super().__init__(context, encoder)
        self._function = UserFunction(context, "mapper", target, reader.parameters)
        self._collector = Collector(context, self._function, encoder)

    def map_records(self, reader: Reader, on_read: ReadCallback) -> Iterator[KeyValueBatch]:
        for records in reader.read_records():
            try:
                yield from self._map_batch(reader, records, on_read(len(records[0])))
            except TaskError as error:
                is_skippable = _is_skippable(error.__cause__)
                if not (is_skippable or self._context.bad_records.limit):
                    raise
                # The hint precedes the traceback, so that the exception remains the last line.
                heading, _, traceback = str(error).partition("\n")
                hint = SKIP_HINT if is_skippable else _NOT_SKIPPED_MESSAGE
                raise TaskError(f"{heading}\n{hint}\n{traceback}") from error.__cause__

    def _map_batch(
        self, reader: Reader, records: Records, fraction: float
    ) -> Iterator[KeyValueBatch]:
        first_arguments = self._context.progress.track_items(records[0], fraction)

        def get_index() -> int:
            return len(records[0]) - 1 - operator.length_hint(first_arguments)

        def skip_record(error: Exception) -> bool:
            if not _is_skippable(error):
                return False
            if self._context.stage.kind == Stage.WORK:
                self._add_bad_record(reader, records, get_index(), error)
            return True

        def describe_record() -> str:
            index = get_index()
            arguments = ", ".join(short_repr.repr(column[index]) for column in records)
            return f"on {reader.describe_location(index)}: {arguments}"

        function = self._function.bind_for_pairs()

        def call_with_pair(record: tuple[Any, Any]) -> Iterable[Any]:
            first, second = record
            return function(first, second)

        call: PairFunction = function
        items: Iterable[Any] = first_arguments
        if len(records) == 2:
            call, items = call_with_pair, zip(first_arguments, records[1], strict=False)
        if self._context.bad_records.limit:
            return self._collector.collect_records(call, items, describe_record, skip_record)
        return self._collector.collect_batches(call, items, describe_record)

    def _add_bad_record(
        self, reader: Reader, records: Records, index: int, error: Exception
    ) -> None:
        context, spool = self._context, self._context.bad_records
        try:
            message = str(error)
        except Exception:  # The job's own `__str__` failed.
            message = ""
        for directory in (context.scratch / "work", context.code):  # They vary between attempts.
            message = message.replace(f"{directory}{os.sep}", "")
        arguments = tuple(column[index] for column in records)
        spool.add_record(
            reader.locate_record(index),
            f"{type(error).__name__}: {message}".removesuffix(": "),
            short_repr.repr(arguments if len(arguments) > 1 else arguments[0]),
            "" if spool.has_traceback else format_traceback(error, context, "").strip(),
        )

    def close(self) -> Iterator[KeyValueBatch]:
        return self._collector.close()


def _is_skippable(error: BaseException | None) -> bool:
    """Return whether the record can be the cause of `error`, and not the machine or the engine."""
    if isinstance(error, OSError) and error.errno is not None:  # Parsers raise it without one.
        return False
    return (
        isinstance(error, Exception)
        and not isinstance(error, _ENVIRONMENT_ERRORS)
        and type(error).__module__ != "bdb"  # The debugger was quit.
    )


class CommandMapper(Mapper):
    """Starts one process per input file, because its environment variables name the file."""

    def __init__(self, context: AttemptContext, encoder: BatchEncoder, command: Command) -> None:
        super().__init__(context, encoder)
        self._command = command

    def map_records(self, reader: Reader, on_read: ReadCallback) -> Iterator[KeyValueBatch]:
        for file_reader in reader.iterate_files():
            lines = self._read_lines(file_reader, on_read)
            for batch in pipe_lines(
                self._context, "mapper", self._command, lines, file_reader.input_range
            ):
                yield self._encoder.encode_columns(batch.keys, batch.values)
            if self._context.bad_records.limit:
                for _ in lines:  # Bad records count even if the command did not read that far.
                    pass

    def _read_lines(self, reader: Reader, on_read: ReadCallback) -> Iterator[Any]:
        for data, count in reader.read_lines(self._command.input_separator):
            self._context.progress.advance_to(on_read(count))
            yield data


class BatchMapper(Mapper):
    def __init__(self, context: AttemptContext, encoder: BatchEncoder, target: Any) -> None:
        super().__init__(context, encoder)
        self._function = UserFunction(context, "batch_mapper", target, ("batch",))

    def map_records(self, reader: Reader, on_read: ReadCallback) -> Iterator[KeyValueBatch]:
        for table in reader.read_tables():
            self._context.progress.advance_to(on_read(len(table)))
            with self._function.annotate_errors(
                lambda: f"on the batch that starts at {reader.describe_location(0)}"
            ):
                batches = self._to_batches(self._function.call_with_context(table))
            yield from batches

    def close(self) -> Iterator[KeyValueBatch]:
        with self._function.annotate_errors(lambda: "in close()"):
            return iter(self._to_batches(self._function.close()))

    def _to_batches(self, result: Any) -> list[KeyValueBatch]:
        results = [] if result is None else result if isinstance(result, Iterator) else [result]
        batches = []
        for pair in results:
            if not (isinstance(pair, tuple | list) and len(pair) == 2 and is_array_like(pair[0])):
                raise NonRetryableJobError(
                    "A batch_mapper must return (keys, values), two arrays, not "
                    f"{short_repr.repr(pair)}."
                )
            keys = to_engine_column(pair[0])
            values = (
                to_engine_column(pair[1])
                if is_array_like(pair[1])
                else repeat_value(pair[1], len(keys))
            )
            if len(keys) != len(values):
                raise NonRetryableJobError(
                    f"The batch_mapper returned {len(keys)} keys but {len(values)} values. The "
                    "lengths must be equal."
                )
            if len(keys):
                batches.append(self._encoder.encode_columns(keys, values))
        return batches
