"""Converts pairs to Arrow tables, for Parquet output and for `Job.to_arrow`."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from minimr.engine.batch import columns, datetimes
from minimr.engine.batch.arrow_types import DataType, get_storage_type
from minimr.engine.batch.arrow_values import (
    CONVERSION_ERRORS,
    to_exact_array,
    to_inferred_array,
    to_typed_array,
)
from minimr.engine.batch.input_schemas import InputSchemas
from minimr.engine.batch.key_value_batch import KeyValueBatch
from minimr.errors import NonRetryableJobError
from minimr.util.units import MIB

from .rows import to_row

TABLE_ERRORS = (pa.ArrowException, OverflowError, UnicodeError)  # Values do not fit their column.
_MIN_TABLE_ROWS = 256  # Each table has a per-column overhead, so wide rows are accumulated.
_TIMESTAMP = pa.timestamp("us")
# Per-row conversion would infer the same type for a column that has one of these types.
_INFERRED_TYPES = (
    columns.TEXT,
    columns.INT,
    columns.FLOAT,
    pa.bool_(),
    pa.null(),
    datetimes.DATE,
    _TIMESTAMP,
)


class TableBuilder:
    def __init__(
        self, input_schemas: InputSchemas, declared_schema: Any = None, buffer_bytes: int = 10 * MIB
    ) -> None:
        """Without `declared_schema`, each table that is built has its own inferred schema."""
        self._input_schemas = input_schemas
        self._declared_schema = declared_schema
        self._buffer_bytes = buffer_bytes
        self._key_names: list[str] = []  # They come first, although a None key sorts first.

    def build_tables(self, batches: Iterable[KeyValueBatch]) -> Iterator[Any]:
        """Convert `batches` to Arrow tables. As in text output, (None, None) produces no row."""
        declared_names = self._declared_schema.names if self._declared_schema else []
        rows: list[dict[str, Any]] = []
        rows_bytes = 0
        for batch in batches:
            if (arrays := self._get_arrays(batch, declared_names)) is None:
                pairs = [
                    pair for pair in batch.to_list() if pair[0] is not None or pair[1] is not None
                ]
                if not self._key_names:
                    first_key = next((key for key, _ in pairs if key is not None), None)
                    self._key_names = list(to_row(first_key, None, declared_names))
                rows += [to_row(key, value, declared_names) for key, value in pairs]
                rows_bytes += batch.size_bytes
                if len(rows) < _MIN_TABLE_ROWS and rows_bytes < self._buffer_bytes:
                    continue
            if rows:
                yield self._convert_rows(rows)
                rows, rows_bytes = [], 0
            if arrays:
                yield self._create_table(arrays, len(batch))
        if rows:
            yield self._convert_rows(rows)

    def _get_arrays(
        self, batch: KeyValueBatch, declared_names: Sequence[str]
    ) -> dict[str, Any] | None:
        """Return the columns of `batch` by name, or None if it needs per-row conversion."""
        key, value = (None if pa.types.is_null(c.type) else c for c in (batch.keys, batch.values))
        if key is None and value is not None and columns.is_row_column(value):
            rows, input_types = value.field(0), self._input_schemas.get_column_types()
            return {
                name: array if name in input_types else _widen_text(array)
                for name, array in zip(rows.type.names, rows.flatten(), strict=True)
            }
        if not any(pa.types.is_struct(column.type) for column in (batch.keys, batch.values)):
            return to_row(key, value, declared_names)
        key, value = _to_cells(key), _to_cells(value)
        try:
            arrays = to_row(key, value, declared_names)
        except NonRetryableJobError:  # A pickled item may have other column names than assumed.
            return None
        has_input_types = not arrays.keys().isdisjoint(self._input_schemas.get_column_types())
        if has_input_types or any(array.type not in _INFERRED_TYPES for array in arrays.values()):
            return None
        return arrays

    def _convert_rows(self, rows: list[dict[str, Any]]) -> Any:
        input_types = self._input_schemas.get_column_types()
        declared_types = {field.name: field.type for field in self._declared_schema or ()}
        names = dict.fromkeys(itertools.chain.from_iterable(rows))
        arrays = {
            name: _to_array(
                [row.get(name) for row in rows],
                name,
                input_types.get(name, []),
                declared_types.get(name),
            )
            for name in sorted(names, key=lambda name: name not in self._key_names)
        }
        return self._create_table(arrays, len(rows))

    def _create_table(self, arrays: dict[str, Any], row_count: int) -> Any:
        if (schema := self._declared_schema) is not None:
            if unknown := sorted(arrays.keys() - set(schema.names)):
                raise pa.ArrowInvalid(f"it has the columns {schema.names}, but not {unknown}")
            return _cast_to_schema(arrays, row_count, schema)
        for name, input_types in self._input_schemas.get_column_types().items():
            if name in arrays and arrays[name].type == get_storage_type(input_types[0]):
                with contextlib.suppress(pa.ArrowException):  # The indexes may be too narrow.
                    arrays[name] = arrays[name].cast(input_types[0])
        return pa.table(arrays)


def _to_cells(column: Any) -> Any:
    """Return `column` in the form that `to_row` takes: None, an array, or a tuple of arrays."""
    if column is None:
        return None
    if columns.is_tuple_column(column):
        return tuple(map(_convert_datetimes, column.flatten()))
    return _convert_datetimes(column)


def _convert_datetimes(column: Any) -> Any:
    """Return a column of naive datetimes without nanoseconds as timestamps, and any other as is."""
    if column.type == datetimes.NAIVE and not column.field("nanosecond").to_numpy().any():
        return column.field("microseconds").view(_TIMESTAMP)
    return column


def _to_array(
    values: list[Any], name: str, input_types: list[DataType], declared_type: DataType | None
) -> Any:
    candidate_types = input_types if declared_type is None else [declared_type, *input_types]
    if (array := to_exact_array(values, map(get_storage_type, candidate_types))) is not None:
        return array
    if declared_type is not None and "map<" in str(declared_type):  # Never inferred.
        try:
            return to_typed_array(values, declared_type)
        except CONVERSION_ERRORS as error:
            raise pa.ArrowInvalid(f"the column `{name}`: {error}") from None
    if declared_type is not None and len(set(map(type, values)) - {type(None)}) > 1:
        # Cast each type separately, so the result does not depend on batch boundaries.
        runs = (to_inferred_array(list(run), name) for _, run in itertools.groupby(values, type))
        return pa.concat_arrays([_cast_array(run, pa.field(name, declared_type)) for run in runs])
    return _widen_text(to_inferred_array(values, name))


def _widen_text(array: Any) -> Any:
    return array.cast(columns.TEXT) if pa.types.is_string(array.type) else array


def cast_table(table: Any, schema: Any) -> Any:
    """Cast a table or a record batch to `schema`, whose columns are matched by name."""
    arrays = dict(zip(table.schema.names, table.columns, strict=True))
    return _cast_to_schema(arrays, len(table), schema)


def _cast_to_schema(arrays: dict[str, Any], row_count: int, schema: Any) -> Any:
    """Cast `arrays` to `schema` losslessly, and fill missing columns with nulls."""
    nulls = pa.nulls(row_count)
    return pa.table(
        [_cast_array(arrays.get(field.name, nulls), field) for field in schema], schema=schema
    )


def _cast_array(array: Any, field: Any) -> Any:
    if array.type == field.type:
        return array
    if pa.types.is_null(array.type):
        return pa.nulls(len(array), field.type)
    is_parsed = pa.types.is_primitive(field.type) or pa.types.is_decimal(field.type)
    if is_parsed and array.type in (pa.string(), columns.TEXT):
        array = pc.if_else(pc.equal(array, ""), None, array)  # An empty CSV cell.
    try:
        return array.cast(field.type)
    except pa.ArrowException as error:
        raise pa.ArrowInvalid(f"the column `{field.name}`: {error}") from None
