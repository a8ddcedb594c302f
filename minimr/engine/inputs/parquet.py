"""Reads Parquet input. An input range owns the row groups whose estimated start is in it.

`RowGroupMetaData.column` aborts the process if the footer is corrupt, so it is called only for a
column chunk that has been read, which raises an exception instead.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from minimr.engine.bad_records import Location
from minimr.engine.batch import columns
from minimr.engine.batch.arrow_types import get_storage_type
from minimr.engine.batch.arrow_values import to_python
from minimr.engine.batch.key_value_batch import KeyValueBatch
from minimr.errors import MinimrError, NonRetryableJobError
from minimr.job.partition_columns import get_partition_value

from .projection import check_read_columns
from .reader import Reader, Records

_MAX_BATCH_ROWS = 8192
_MIN_BATCH_BYTES = 64 * 1024


def open_parquet(file: Any) -> Any:
    import pyarrow.parquet as pq

    # Spark's INT96 timestamps overflow nanoseconds outside the years 1678 to 2261.
    options = {"coerce_int96_timestamp_unit": "us", "buffer_size": 1 << 20, "pre_buffer": False}
    return pq.ParquetFile(file, **options)


def iterate_row_group(
    parquet: Any, index: int, batch_bytes: int, names: list[str] | None = None
) -> Iterator[Any]:
    """Yield record batches of about `batch_bytes`, with the columns `names` or else all."""
    group = parquet.metadata.row_group(index)
    if not group.num_rows:
        return
    # The stored size is that of the encoded data, which a dictionary can shrink without bound.
    first_row = next(parquet.iter_batches(1, [index], names, use_threads=False))
    stored_bytes = group.total_byte_size
    if names is not None:
        prefixes = tuple(f"{name}." for name in names)
        stored_bytes = sum(
            group.column(column_index).total_uncompressed_size
            for column_index, column in enumerate(parquet.schema)
            if f"{column.path}.".startswith(prefixes)
        )
    row_bytes = max(1, stored_bytes // group.num_rows, first_row.nbytes)
    row_count = max(batch_bytes, _MIN_BATCH_BYTES) // row_bytes
    yield from parquet.iter_batches(
        max(1, min(row_count, _MAX_BATCH_ROWS)), [index], names, use_threads=False
    )


def _estimate_row_group_starts(parquet: Any, file_length: int) -> list[int]:
    """Return an offset below `file_length` for each row group, whatever the footer claims."""
    groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
    sizes = (max(1, group.total_byte_size) for group in groups)
    *starts, total = itertools.accumulate(sizes, initial=0)
    return [start * file_length // total for start in starts]


class ParquetReader(Reader):
    parameters = ("row",)
    position = 0
    _rows_before_batch = 0

    def read_tables(self) -> Iterator[Any]:
        for batch in self._read_batches():
            for column in self.input_range.file.partition_columns:
                if column.name not in batch.schema.names:
                    data_type = pa.int32() if column.is_integer else pa.string()
                    value = pa.scalar(get_partition_value(column), data_type)
                    batch = batch.append_column(column.name, pa.repeat(value, len(batch)))
            if self.options.read_columns:
                batch = batch.select(self.options.read_columns)
            self.context.input_schemas.add_schema(batch.schema)
            yield batch

    def _read_batches(self) -> Iterator[Any]:
        input_range, rows_before = self.input_range, 0
        with self.open_file() as file:
            try:
                parquet = open_parquet(file)
                names = self._select_stored_columns(parquet)
                starts = _estimate_row_group_starts(parquet, input_range.file.length)
                for index, start in enumerate(starts):
                    group = parquet.metadata.row_group(index)
                    self._rows_before_batch, rows_before = rows_before, rows_before + group.num_rows
                    if input_range.start <= start < input_range.end:
                        self.position = start
                        for batch in iterate_row_group(
                            parquet, index, self.context.buffer_bytes // 16, names
                        ):
                            yield batch
                            self._rows_before_batch += len(batch)
            except MinimrError:
                raise
            except (pa.ArrowException, OSError) as error:
                raise NonRetryableJobError(
                    f"{input_range.file.label} cannot be read as Parquet: {error}"
                ) from None

    def _select_stored_columns(self, parquet: Any) -> list[str] | None:
        if not (read_columns := self.options.read_columns):
            return None
        stored_names = parquet.schema_arrow.names
        check_read_columns(read_columns, self.input_range.file, stored_names)
        return [name for name in read_columns if name in stored_names]

    def read_records(self) -> Iterator[Records]:
        for batch in self.read_tables():
            try:
                rows = to_python(_to_struct_array(batch))
            except (ValueError, OverflowError) as error:
                raise NonRetryableJobError(
                    f"The batch at {self.describe_location(0)} has a value that Python cannot "
                    f"represent: {error} Use a `batch_mapper`, which receives the Arrow values "
                    "unconverted."
                ) from None
            yield (rows,)

    def read_pairs(self) -> Iterator[KeyValueBatch]:
        for batch in self.read_tables():
            yield KeyValueBatch(pa.nulls(len(batch)), columns.to_rows(_to_struct_array(batch)))

    def locate_record(self, index: int) -> Location:
        number = self._rows_before_batch + index + 1
        return Location(self._file_index, self.input_range.file.label, "row", number)

    def describe_location(self, index: int) -> str:
        return f"{self.input_range.file.label}, row {self._rows_before_batch + index + 1}"


def _to_struct_array(batch: Any) -> Any:
    arrays = [array.cast(get_storage_type(array.type)) for array in batch.columns]
    return pa.StructArray.from_arrays(arrays, batch.schema.names)
