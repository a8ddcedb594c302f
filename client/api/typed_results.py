"""Reads a job's result as Python pairs or as one Arrow table."""

import itertools
import pickle
import posixpath
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any

import pyarrow as pa

from minimr.client.fs.parallel import run_in_parallel
from minimr.engine.batch.arrow_types import merge_schemas
from minimr.engine.batch.input_schemas import InputSchemas
from minimr.engine.batch.key_value_batch import KeyValueBatch
from minimr.engine.inputs.parquet import open_parquet
from minimr.engine.outputs.parquet import get_stored_schema
from minimr.engine.outputs.tables import TABLE_ERRORS, TableBuilder, cast_table
from minimr.engine.outputs.text_tables import read_csv_tables, read_json_tables
from minimr.errors import InvalidArgumentError, NonRetryableJobError
from minimr.job import frames
from minimr.job.outputs import NO_HEADER, PAIRS_DIRECTORY, is_part_of, list_named_outputs
from minimr.job.spec import JobSpec

type Opener = Callable[[], IO[bytes]]

_THREAD_COUNT = 8  # Parts in transfer at once. gRPC and Arrow release the GIL.
_UNPICKLING_ERRORS = (ImportError, AttributeError, pickle.UnpicklingError)


class TypedResult:
    """The main result of a job that succeeded, or one of its named outputs."""

    def __init__(
        self,
        job_id: str,
        step: JobSpec,
        files: Mapping[str, Opener],
        name: str,
        get_csv_schema: Callable[[], bytes],
        notify: Callable[[str], None],
    ) -> None:
        """`step` is the job's last step, and `files` is the result of `Job.list_files`."""
        if name and name not in (names := list_named_outputs(files)):
            # Not an error: a job on clean data writes nothing to an output such as "errors".
            existing = f" Its named outputs are: {', '.join(names)}." if names else ""
            notify(f"{job_id} wrote nothing to {name!r}, so the result is empty.{existing}")
        self._job_id = job_id
        self._step = step
        self._get_csv_schema = get_csv_schema
        pairs_directory = posixpath.join(PAIRS_DIRECTORY, name).removesuffix("/")
        self._parts, self._pair_parts = (
            [open_file for path, open_file in files.items() if is_part_of(path, directory)]
            for directory in (name, pairs_directory)
        )
        self._has_pairs = bool(self._pair_parts or not (self._parts or step.jar))

    def iterate_pairs(self) -> Iterator[tuple[Any, Any]]:
        if not self._has_pairs:
            method = "read()" if self._step.output_format == "text" else "to_arrow()"
            raise InvalidArgumentError(
                f"{self._job_id} kept no typed pairs. Submit it with Cluster.submit and without "
                f"`output`, or use {method}."
            )
        return itertools.chain.from_iterable(self._iterate_pair_lists())

    def _iterate_pair_lists(self) -> Iterator[list[tuple[Any, Any]]]:
        for open_file in self._pair_parts:
            with open_file() as file:
                for batch in _read_batches(file):
                    try:
                        pairs = batch.to_list()
                    except _UNPICKLING_ERRORS as error:
                        raise self._make_unpickling_error(error) from error
                    yield pairs

    def read_table(self) -> Any:
        try:
            tables = self._read_tables()
            if not tables:
                return pa.table({})
            schemas = (schema for schema, _ in itertools.groupby(t.schema for t in tables))
            schema = get_stored_schema(merge_schemas(schemas))
            return pa.concat_tables(
                table if table.schema == schema else cast_table(table, schema) for table in tables
            ).replace_schema_metadata()
        except (*TABLE_ERRORS, NonRetryableJobError) as error:
            method = "iter_pairs()" if self._has_pairs else "read()"
            raise InvalidArgumentError(
                f"The result of {self._job_id} is not a table, in which each column has one name "
                f"and one type: {str(error).rstrip('.')}. Change what the job yields, or use "
                f"{method}."
            ) from None
        except _UNPICKLING_ERRORS as error:
            raise self._make_unpickling_error(error) from error

    def _read_tables(self) -> list[Any]:
        step = self._step
        if step.output_format == "parquet":  # The parts have the declared `schema`, if any.
            return _convert_in_parallel(self._parts, _convert_parquet_part)
        if self._has_pairs:
            return _convert_in_parallel(self._pair_parts, _convert_pair_part)
        files = (open_file() for open_file in self._parts)
        if step.output_format == "csv":
            return read_csv_tables(files, step, self._get_csv_schema() != NO_HEADER)
        if step.output_format == "jsonl":
            return read_json_tables(files, step)
        raise InvalidArgumentError(
            f"{self._job_id} wrote text, which has no columns or types. Submit it with "
            'Cluster.submit, either without `output` or with `output_format="parquet"`, or get the '
            "text with read()."
        )

    def _make_unpickling_error(self, error: Exception) -> InvalidArgumentError:
        return InvalidArgumentError(
            f"A value in the result of {self._job_id} cannot be unpickled: {error}. Make its class "
            "importable in this process, or yield built-in types."
        )


def _read_batches(
    file: IO[bytes], input_schemas: InputSchemas | None = None
) -> Iterator[KeyValueBatch]:
    for payload in frames.decode_frames(frames.read_range(file, 0, file.seek(0, 2))):
        yield KeyValueBatch.deserialize(payload, input_schemas)


def _convert_pair_part(file: IO[bytes]) -> Iterator[Any]:
    input_schemas = InputSchemas(is_needed=True)
    return TableBuilder(input_schemas).build_tables(_read_batches(file, input_schemas))


def _convert_parquet_part(file: IO[bytes]) -> Iterator[Any]:
    # One sequential read is faster than a request for each column chunk.
    yield open_parquet(pa.BufferReader(file.read())).read()


def _convert_in_parallel(
    parts: list[Opener], convert: Callable[[IO[bytes]], Iterator[Any]]
) -> list[Any]:
    """Return the tables that `convert` yields for all `parts`, in the order of `parts`."""
    tables_by_part: list[list[Any]] = [[] for _ in parts]
    cancelled = threading.Event()

    def convert_part(index: int) -> None:
        with parts[index]() as file:
            for table in convert(file):
                if cancelled.is_set():
                    return
                tables_by_part[index].append(table)

    run_in_parallel(convert_part, range(len(parts)), _THREAD_COUNT, cancelled)
    return [*tables for tables in tables_by_part]
