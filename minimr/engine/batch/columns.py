"""Converts losslessly between Python values and Arrow columns.

Arrow's type inference converts `[1, 2.5]` to floats, `["a", b"b"]` to bytes, and tuples to lists. A
column is therefore typed only if all its items have the same Python type. Tuples of equal length
become a struct with one column per field. All other values are pickled individually.
"""

import contextlib
import itertools
import marshal
import operator
import pickle
import struct
from collections.abc import Callable, Iterator, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from . import datetimes, decimals
from .arrow_values import to_python

type Column = Any  # A pyarrow.Array; pyarrow has no type annotations.
type IntArray = np.ndarray[Any, np.dtype[np.integer[Any]]]

# The large types have 64-bit offsets; the default types are limited to 2 GiB.
TEXT = pa.large_string()
BYTES = pa.large_binary()
INT = pa.int64()
FLOAT = pa.float64()
VARIANT = pa.struct({"int": INT, "float": FLOAT, "pickle": BYTES})

# Structs whose first two fields are integers that determine order and equality.
COMPOSITE_TYPES = (datetimes.NAIVE, datetimes.AWARE, decimals.DECIMAL)

_ARROW_TYPES = {
    str: TEXT,
    bytes: BYTES,
    int: INT,
    float: FLOAT,
    bool: pa.bool_(),
    type(None): pa.null(),
}
_STRUCT_CODES = {int: "q", float: "d"}
SCALARS = frozenset(_ARROW_TYPES)
IMMUTABLE_TYPES = SCALARS | {date, datetime, Decimal}
_NUMPY_INTS = {np.dtype(code).type for code in np.typecodes["AllInteger"]}  # Not timedelta64.
NUMPY_SCALARS: tuple[Any, ...] = (*_NUMPY_INTS, np.floating, np.bool_, np.str_, np.bytes_)
# A struct has a per-field overhead in every batch, so wider tuples are pickled.
MAX_STRUCT_FIELDS = 256


class SerializedValue(bytes):
    """A mutable value that was serialized when it was yielded: by `pickle`, or by `marshal`."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickle to the original value, even when nested in a tuple that is pickled."""
        return pickle.loads if self.startswith(pickle.PROTO) else marshal.loads, (bytes(self),)


def _pack_numbers(items: Sequence[Any], item_type: type) -> Any:
    """Return a NumPy array. `struct` converts numbers twice as fast as NumPy or Arrow."""
    code = _STRUCT_CODES[item_type]
    return np.frombuffer(struct.Struct(f"{len(items)}{code}").pack(*items), code)


def _build_variant_column(items: Sequence[Any]) -> Column:
    """Return a VARIANT column, in which each row is an int, a float or a serialized value.

    Numbers have their own fields because they often share a column with other types.
    """
    objects = np.fromiter(items, object, len(items))
    item_codes = "".join(map(_STRUCT_CODES.get, map(type, items), itertools.repeat("?")))
    needs_pickle = np.ones(len(items), bool)
    fields = []
    for item_type, code in _STRUCT_CODES.items():
        has_type = np.frombuffer(item_codes.encode(), np.uint8) == ord(code)
        numbers = np.zeros(len(items), code)
        try:
            numbers[has_type] = _pack_numbers(objects[has_type].tolist(), item_type)
        except struct.error:  # An integer exceeds 64 bits.
            has_type[:] = False
        fields.append(pa.array(numbers, mask=~has_type))
        needs_pickle &= ~has_type
    pickles = [i if type(i) is SerializedValue else pickle.dumps(i) for i in objects[needs_pickle]]
    fields.append(_scatter_bytes(pa.array(pickles, BYTES), needs_pickle))
    return pa.StructArray.from_arrays(fields, fields=list(VARIANT))


def _scatter_bytes(column: Column, is_valid: Any) -> Column:
    """Return a column with the items of `column` where `is_valid`, and nulls elsewhere."""
    offsets, data = get_offsets_and_data(column)
    buffers = (
        np.packbits(is_valid, bitorder="little"),
        offsets[np.append(0, np.cumsum(is_valid))],
        data,
    )
    return pa.Array.from_buffers(BYTES, len(is_valid), list(map(pa.py_buffer, buffers)))


def _to_variant_column(column: Column) -> Column:
    if column.type in (INT, FLOAT):
        fields = [
            column if f.type == column.type else pa.nulls(len(column), f.type) for f in VARIANT
        ]
        return pa.StructArray.from_arrays(fields, fields=list(VARIANT))
    return column if column.type == VARIANT else _build_variant_column(to_list(column))


def _deserialize_items(items: list[bytes]) -> list[Any]:
    pickle_tag = pickle.PROTO[0]
    return [pickle.loads(i) if i[0] == pickle_tag else marshal.loads(i) for i in items]


def _decode_variant_column(column: Column) -> list[Any]:
    items = np.empty(len(column), object)
    for field in column.flatten():
        if field.null_count < len(field):
            present = field.drop_null().to_numpy(zero_copy_only=False)
            if field.type == BYTES:
                present = np.fromiter(_deserialize_items(present.tolist()), object, len(present))
            items[field.is_valid().to_numpy(zero_copy_only=False)] = present
    result: list[Any] = items.tolist()
    return result


def to_column(
    items: Sequence[Any],
    item_type: type | None = None,
    fallback: Callable[[Sequence[Any]], Column] = _build_variant_column,
) -> Column:
    """Convert `items` to a column. `item_type` is the type of every item, if known."""
    if (
        item_type is None
        and items
        and operator.countOf(map(type, items), type(items[0])) == len(items)
    ):
        item_type = type(items[0])
    if item_type is type(None):
        return pa.nulls(len(items))
    if item_type in _ARROW_TYPES:
        with contextlib.suppress(struct.error, UnicodeEncodeError):
            if item_type in _STRUCT_CODES:
                return pa.array(_pack_numbers(items, item_type))
            return pa.array(items, _ARROW_TYPES[item_type])
    elif (
        item_type is tuple
        and 0 < len(items[0]) <= MAX_STRUCT_FIELDS
        and operator.countOf(map(len, items), len(items[0])) == len(items)
    ):
        flat, width = list(itertools.chain.from_iterable(items)), len(items[0])
        return to_tuples([to_column(flat[n::width], None, fallback) for n in range(width)])
    return fallback(items)


def build_date_or_decimal_column(items: Sequence[Any]) -> Column | None:
    """Return a typed column if `items` are all dates, all datetimes or all decimals, and fit."""
    item_type = type(items[0]) if items else None
    if item_type not in (date, datetime, Decimal) or len(set(map(type, items))) > 1:
        return None
    if item_type is Decimal:
        return decimals.build_column(pa.array(list(map(str, items)), TEXT))
    return pa.array(items, datetimes.DATE) if item_type is date else datetimes.build_column(items)


def to_list(column: Column) -> list[Any]:
    if is_tuple_column(column):
        return list(zip(*map(to_list, column.flatten()), strict=True))
    if column.type == VARIANT:
        return _decode_variant_column(column)
    if column.type == decimals.DECIMAL:
        return decimals.decode_column(column)
    if column.type in COMPOSITE_TYPES:
        return datetimes.decode_column(column)
    if is_row_column(column):
        return to_python(column.field(0))
    if pa.types.is_struct(column.type):  # A MIXED key column; see keys.py.
        return list(map(pickle.loads, to_list(column.field("pickle"))))
    if pa.types.is_null(column.type):
        return [None] * len(column)
    items: list[Any] = column.to_numpy(zero_copy_only=False).tolist()
    return items


def to_tuples(fields: Sequence[Column]) -> Column:
    return pa.StructArray.from_arrays(fields, [str(index) for index in range(len(fields))])


def to_rows(rows: Any) -> Column:
    """Wrap a struct array of table rows, which keep their Arrow types until Python needs dicts."""
    return pa.StructArray.from_arrays([rows], ["row"])


def is_row_column(column: Column) -> bool:
    return bool(pa.types.is_struct(column.type) and column.type.field(0).name == "row")


def is_tuple_column(column: Column) -> bool:
    return bool(pa.types.is_struct(column.type) and column.type.field(0).name == "0")


def iterate_fields(column: Column) -> Iterator[Column]:
    """Yield `column`, or for a tuple column, its leaf fields at any depth."""
    if is_tuple_column(column):
        for field in column.flatten():
            yield from iterate_fields(field)
    else:
        yield column


def has_uniform_type(columns: Sequence[Column]) -> bool:
    first = columns[0].type
    return all(column.type == first for column in columns)


def concat_columns(columns: Sequence[Column]) -> Column:
    """Concatenate value columns, whose types may differ between batches or maps."""
    if has_uniform_type(columns):
        return pa.concat_arrays(columns)
    if all(map(is_tuple_column, columns)) and len({c.type.num_fields for c in columns}) == 1:
        by_field = zip(*(column.flatten() for column in columns), strict=True)
        return to_tuples([concat_columns(field) for field in by_field])
    return pa.concat_arrays(list(map(_to_variant_column, columns)))


def get_offsets_and_data(column: Column) -> tuple[IntArray, memoryview]:
    """Return the zero-based item offsets and the data buffer of a text or bytes column."""
    _, offset_buffer, data = column.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(column) + 1, column.offset * 8)
    return offsets - offsets[0], memoryview(data or b"")[offsets[0] : offsets[-1]]
