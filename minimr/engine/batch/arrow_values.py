"""Converts between Python values and the nested, nullable Arrow types of table columns.

columns.py is the counterpart for the shuffle, which must preserve any Python value.
"""

import contextlib
from collections.abc import Iterable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from .arrow_types import Converter, DataType, build_converter, replace_leaves
from .nanoseconds import WithNanoseconds, add_nanoseconds, count_nanoseconds

CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError, AttributeError)
_SEQUENCES: Any = (list, tuple, set, np.ndarray)
# Python types that share a column. `datetime` precedes its base class, `date`.
_TYPE_GROUPS: list[Any] = [_SEQUENCES, bool, (int, float, np.number), dict]
_TYPE_GROUPS += [datetime, date, time, timedelta]


def _has_nanoseconds(data_type: DataType) -> bool:
    return getattr(data_type, "unit", None) == "ns"


def _replace_unit(data_type: DataType, unit: str) -> DataType:
    if pa.types.is_timestamp(data_type):
        return pa.timestamp(unit, data_type.tz)
    if pa.types.is_time64(data_type):
        return pa.time64(unit)
    return pa.duration(unit) if pa.types.is_duration(data_type) else data_type


def _select_nanosecond_decoder(data_type: DataType) -> Converter | None:
    if not _has_nanoseconds(data_type):
        return None
    in_microseconds = _replace_unit(data_type, "us")
    return lambda count: add_nanoseconds(
        pa.scalar(count // 1000, in_microseconds).as_py(), count % 1000
    )


def to_python(array: Any) -> list[Any]:
    """Return `array` as a list. Unlike `to_pylist`, this needs no pandas for nanoseconds."""
    if not (convert := build_converter(array.type, _select_nanosecond_decoder)):
        values: list[Any] = array.to_pylist()
        return values
    integer_type = replace_leaves(array.type, lambda t: pa.int64() if _has_nanoseconds(t) else t)
    return list(map(convert, array.cast(integer_type).to_pylist()))


def to_typed_array(values: Sequence[Any], data_type: DataType) -> Any:
    """Convert `values` to `data_type`. Arrow may coerce silently, so callers must verify."""
    convert = build_converter(
        data_type, lambda leaf: count_nanoseconds if _has_nanoseconds(leaf) else None
    )
    return pa.array(list(map(convert, values)) if convert else values, data_type)


def to_exact_array(values: Sequence[Any], candidate_types: Iterable[DataType]) -> Any:
    """Return an array of the first candidate type that round-trips `values`, or None."""
    for data_type in candidate_types:
        with contextlib.suppress(*CONVERSION_ERRORS):
            array = to_typed_array(values, data_type)
            # `repr` distinguishes 1, 1.0 and True, and compares NaN equal to itself.
            if repr(to_python(array)) == repr(values):
                return array
    return None


def to_inferred_array(values: Sequence[Any], name: str) -> Any:
    """Convert `values` to an array of an inferred type.

    Raise an ArrowException if that would coerce a value, except to widen an integer to a float or a
    decimal.
    """
    if set(map(type, values)) - {type(None)} == {int, Decimal}:
        values = [Decimal(value) if type(value) is int else value for value in values]
    has_nanoseconds = _check_types(values, name)
    array = pa.array(values)
    if pa.types.is_timestamp(array.type) and array.type.tz:
        # Arrow takes the zone of the first value. Several zones give UTC, as in `merge_schemas`.
        samples = {str(value.tzinfo): value for value in values if value}.values()
        if any(pa.scalar(sample).type.tz != array.type.tz for sample in samples):
            array = array.cast(pa.timestamp(array.type.unit, "UTC"))
    if has_nanoseconds:
        return to_typed_array(values, replace_leaves(array.type, lambda t: _replace_unit(t, "ns")))
    return array


def _check_types(values: Sequence[Any], name: str) -> bool:
    """Raise if `values` mixes types at any depth. Return whether any has nanoseconds."""
    types = set(map(type, values)) - {type(None)}
    groups = {next((group for group in _TYPE_GROUPS if issubclass(t, group)), t) for t in types}
    if len(groups) > 1:
        raise pa.ArrowTypeError(f"{name} mixes {' and '.join(sorted(t.__name__ for t in types))}")
    if groups == {_SEQUENCES}:
        return _check_types([item for value in values if value is not None for item in value], name)
    if groups == {dict}:
        fields: dict[Any, list[Any]] = {}
        for key, item in (entry for value in values if value for entry in value.items()):
            fields.setdefault(key, []).append(item)
        return sum(_check_types(items, f"{name}[{key!r}]") for key, items in fields.items()) > 0
    if groups == {datetime} and len({value.tzinfo is None for value in values if value}) > 1:
        raise pa.ArrowTypeError(f"{name} mixes datetimes with and without a time zone")
    if groups == {Decimal} and not all(value.is_finite() for value in values if value is not None):
        raise pa.ArrowInvalid(f"{name} has a Decimal that is NaN or infinite")
    if groups == {datetime} and types != {datetime}:  # A pandas.Timestamp has nanoseconds too.
        return any(getattr(value, "nanosecond", 0) > 0 for value in values)
    return any(issubclass(t, WithNanoseconds) for t in types)
