"""Converts the Arrow, NumPy and pandas arrays that a batch mapper returns to engine columns."""

from typing import Any

import numpy as np
import pyarrow as pa

from . import columns, datetimes, decimals
from .arrow_values import to_python
from .columns import BYTES, FLOAT, INT, TEXT, Column
from .freezing import freeze_value


def is_array_like(item: Any) -> bool:
    return isinstance(item, list | pa.Array | pa.ChunkedArray) or getattr(item, "ndim", 0) > 0


def repeat_value(value: Any, count: int) -> Column:
    return pa.repeat(_freeze_items([value])[0], count)


def _freeze_items(items: list[Any]) -> Column:
    return columns.to_column([i if type(i) in columns.SCALARS else freeze_value(i) for i in items])


def to_engine_column(items: Any) -> Column:
    """Convert `items` to an engine column type, preserving their Python values."""
    if not isinstance(items, list | pa.Array | pa.ChunkedArray):  # A NumPy or pandas object.
        if items.ndim == 1 and items.dtype.kind in "biuf":
            items = pa.array(items, from_pandas=False)
        elif items.ndim == 1 and items.dtype.kind == "M":
            is_numpy = isinstance(items.dtype, np.dtype)  # Otherwise pandas has a time zone for it.
            items = (
                datetimes.convert_numpy_array(np.asarray(items)) if is_numpy else pa.array(items)
            )
        else:  # `tolist` converts datetime64 and timedelta64 to integers.
            items = list(items) if items.dtype.kind in "mM" else items.tolist()
    if isinstance(items, pa.ChunkedArray):
        items = items.combine_chunks()
    if isinstance(items, list):
        column = columns.build_date_or_decimal_column(items)
        return _freeze_items(items) if column is None else column
    data_type = items.type
    if pa.types.is_dictionary(data_type):
        return to_engine_column(items.dictionary_decode())
    if pa.types.is_struct(data_type) and data_type.num_fields and not items.null_count:
        return columns.to_tuples([to_engine_column(field) for field in items.flatten()])
    if pa.types.is_date(data_type) or pa.types.is_timestamp(data_type):
        converted = datetimes.convert_array(items)
        return to_engine_column(converted) if isinstance(converted, list) else converted
    is_dense_decimal = pa.types.is_decimal(data_type) and not items.null_count
    if is_dense_decimal and (column := decimals.build_column(items.cast(TEXT))) is not None:
        return column
    engine_type = INT if pa.types.is_signed_integer(data_type) else _ENGINE_TYPES.get(data_type)
    if engine_type is None or items.null_count:
        return to_engine_column(to_python(items))
    # Copy numbers: they may share memory with a NumPy array that the mapper reuses.
    return (
        pa.array(items.to_numpy().copy()) if data_type in (INT, FLOAT) else items.cast(engine_type)
    )


_ENGINE_TYPES = {
    **dict.fromkeys((pa.string(), TEXT), TEXT),
    **dict.fromkeys((pa.binary(), BYTES), BYTES),
    **dict.fromkeys((pa.uint8(), pa.uint16(), pa.uint32()), INT),
    **dict.fromkeys((pa.float32(), FLOAT), FLOAT),
    pa.bool_(): pa.bool_(),
}
