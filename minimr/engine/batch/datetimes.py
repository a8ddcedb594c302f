"""Lossless columns of dates and datetimes.

A date column is Arrow's date32. A datetime column is a struct, because an Arrow timestamp has one
time zone for all rows, and cannot hold both nanoseconds and the years 1 to 9999. Its first two
fields are the instant, which alone determines order and equality.
"""

import contextlib
import itertools
import operator
import pickle
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta, timezone
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from minimr.errors import NonRetryableJobError

from .arrow_values import to_python
from .nanoseconds import add_nanoseconds

DATE = pa.date32()
NAIVE = pa.struct({"microseconds": pa.int64(), "nanosecond": pa.int16()})
AWARE = pa.struct([*NAIVE, pa.field("zone", pa.dictionary(pa.int32(), pa.binary()))])  # Pickled.

_TEXT = pa.large_string()
_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_DAY = timedelta(days=1) // _MICROSECOND
_MIN, _MAX = ((limit - _EPOCH) // _MICROSECOND for limit in (datetime.min, datetime.max))
_MICROSECONDS_PER_UNIT = {"s": 1_000_000, "ms": 1000, "us": 1}


def count_days(value: date) -> int:
    return value.toordinal() - _EPOCH.toordinal()


def to_instant(value: datetime) -> tuple[int, int]:
    """Return the microseconds since 1970, in UTC if `value` is aware, and its nanosecond."""
    epoch = _EPOCH if value.utcoffset() is None else _UTC_EPOCH
    return datetime.__sub__(value, epoch) // _MICROSECOND, getattr(value, "nanosecond", 0)


def normalize_datetime(value: datetime) -> datetime:
    """Return the representation that all datetimes equal to `value` share: UTC, if aware."""
    microseconds, nanosecond = to_instant(value)
    # Within a day of the limits, an instant may have no representation in UTC.
    local = max(_MIN, min(microseconds, _MAX))
    zone = None if value.utcoffset() is None else timezone((local - microseconds) * _MICROSECOND)
    result: datetime = add_nanoseconds(
        _EPOCH.replace(tzinfo=zone) + local * _MICROSECOND, nanosecond
    )
    return result


def build_column(items: Sequence[datetime]) -> Any:
    """Return a column of `items`, exact datetimes, or None if it would not preserve them."""
    zones = list(map(operator.attrgetter("tzinfo"), items))
    zone_types = set(map(type, zones))
    folds = bytes(map(operator.attrgetter("fold"), items))
    if zone_types == {type(None)} and 1 not in folds:
        return _assemble_column(pa.array(items, pa.timestamp("us")).view(pa.int64()))
    if not zone_types <= {timezone, ZoneInfo}:
        return None
    deltas = list(map(operator.sub, items, itertools.repeat(_UTC_EPOCH)))
    microseconds = pa.array(deltas, pa.duration("us")).view(pa.int64())
    if not _is_in_range(microseconds.to_numpy(), _MIN + _DAY, _MAX - _DAY):
        return None
    column = _assemble_column(microseconds, zones=_encode_zones(zones, zone_types == {timezone}))
    # A local time that its zone skips, or a `fold` that has no effect, does not round-trip.
    rows = np.flatnonzero(_estimate_offsets(column)[1] | np.frombuffer(folds, bool)).tolist()
    for row in rows:
        restored = (_UTC_EPOCH + deltas[row]).astimezone(zones[row])
        if restored != items[row] or restored.fold != folds[row]:
            return None
    return column


def _encode_zones(zones: list[Any], are_fixed: bool) -> Any:
    if all(map(operator.is_, zones, itertools.repeat(zones[0]))):
        return _repeat_zone(zones[0], len(zones))
    # Parsing creates one `timezone` per datetime, and their equality ignores their names.
    identify: Any = operator.methodcaller("__getinitargs__") if are_fixed else id
    first_rows: dict[Any, int] = {}
    rows = np.fromiter(
        map(first_rows.setdefault, map(identify, zones), itertools.count(), strict=False), np.int32
    )
    pickles = pa.array([pickle.dumps(zones[row]) for row in first_rows.values()])
    return pickles.dictionary_encode().take(np.searchsorted(list(first_rows.values()), rows))


def _repeat_zone(zone: Any, row_count: int) -> Any:
    return pa.DictionaryArray.from_arrays(np.zeros(row_count, np.int32), [pickle.dumps(zone)])


def _assemble_column(microseconds: Any, nanoseconds: Any = None, zones: Any = None) -> Any:
    fields = [
        microseconds,
        np.zeros(len(microseconds), np.int16) if nanoseconds is None else nanoseconds,
    ]
    if zones is None:
        return pa.StructArray.from_arrays(fields, fields=list(NAIVE))
    return pa.StructArray.from_arrays([*fields, zones], fields=list(AWARE))


def _is_in_range(numbers: Any, minimum: int, maximum: int) -> bool:
    return minimum <= int(numbers.min()) and int(numbers.max()) <= maximum


def convert_array(array: Any) -> Any:
    """Convert a date or timestamp array to a column, or to a list if a column cannot hold it."""
    if len(array) and not array.null_count and (column := _convert_dense_array(array)) is not None:
        return column
    try:
        return to_python(array)
    except OverflowError, ValueError:
        raise make_range_error(f"An array of type {array.type}") from None


def _convert_dense_array(array: Any) -> Any:
    if pa.types.is_date(array.type):
        days = array.cast(DATE, safe=False).view(pa.int32()).to_numpy()
        is_valid = _is_in_range(days, _MIN // _DAY, _MAX // _DAY)
        return pa.array(days.copy()).view(DATE) if is_valid else None
    counts, nanoseconds = array.view(pa.int64()).to_numpy(), None
    if array.type.unit == "ns":
        microseconds, nanoseconds = counts // 1000, (counts % 1000).astype(np.int16)
    else:
        factor = _MICROSECONDS_PER_UNIT[array.type.unit]
        if not _is_in_range(counts, (_MIN + _DAY) // factor, (_MAX - _DAY) // factor):
            return None
        microseconds = counts * factor
    if array.type.tz is None:
        return _assemble_column(microseconds, nanoseconds)
    zone = pa.scalar(0, pa.timestamp("us", array.type.tz)).as_py().tzinfo
    return _assemble_column(microseconds, nanoseconds, _repeat_zone(zone, len(array)))


def convert_numpy_array(array: Any) -> Any:
    """Convert a datetime64 array to Arrow. A unit of a day or more gives dates, as in NumPy."""
    unit = np.datetime_data(array.dtype)[0]
    if unit in ("Y", "M", "W", "D", "generic"):
        days = array.astype("M8[D]")
        clipped = days.view(np.int64).clip(_MIN // _DAY - 1, _MAX // _DAY + 1)  # Fits in 32 bits.
        return pa.array(clipped.astype(np.int32), mask=np.isnat(days)).view(DATE)
    if unit in ("ps", "fs", "as"):
        raise NonRetryableJobError(
            f"{array.dtype} is more precise than a nanosecond. Use `.astype('datetime64[ns]')`."
        )
    return pa.array(array.astype(f"M8[{'s' if unit in ('h', 'm') else unit}]"))


def convert_numpy_scalar(value: np.datetime64) -> Any:
    """Return `value` as a date or datetime, or None for NaT."""
    if not isinstance(item := value.item(), int):
        return item
    with contextlib.suppress(OverflowError, ValueError):  # It has nanoseconds, or is out of range.
        return to_python(convert_numpy_array(np.array([value])))[0]
    raise make_range_error(repr(value))


def make_range_error(subject: str) -> NonRetryableJobError:
    return NonRetryableJobError(
        f"{subject} has a value outside the years 1 to 9999, which Python cannot represent. Check "
        "its unit, or convert it to integers."
    )


def decode_column(column: Any) -> list[Any]:
    microseconds, nanoseconds = column.field(0).to_numpy(), column.field(1).to_numpy()
    items: list[Any]
    if column.type == NAIVE:
        items = microseconds.view("M8[us]").tolist()
    else:
        instants = map(_UTC_EPOCH.__add__, microseconds.view("m8[us]").tolist())
        zones = map(_load_zones(column).__getitem__, column.field(2).indices.to_numpy().tolist())
        items = list(map(datetime.astimezone, instants, zones, strict=True))
    if nanoseconds.any():
        return list(map(add_nanoseconds, items, nanoseconds.tolist(), strict=True))
    return items


def _load_zones(column: Any) -> list[Any]:
    return list(map(pickle.loads, column.field(2).dictionary.to_pylist()))


def _estimate_offsets(column: Any) -> tuple[Any, Any]:
    """Return each row's UTC offset, and a mask of the rows near a transition, where it is inexact.

    A zone is evaluated a day before and after each distinct day. No zone of the tz database has two
    transitions within three days.
    """
    microseconds, indexes = column.field(0).to_numpy(), column.field(2).indices.to_numpy()
    offsets, is_inexact = np.zeros(len(column), np.int64), np.zeros(len(column), bool)
    for index, zone in enumerate(_load_zones(column)):
        rows = indexes == index
        if (fixed_offset := zone.utcoffset(None)) is not None:
            offsets[rows] = fixed_offset // _MICROSECOND
            continue
        days, inverse = np.unique(microseconds[rows] // _DAY, return_inverse=True)
        before, after = (
            _compute_offsets(((days + shift) * _DAY).clip(_MIN + _DAY, _MAX - _DAY), zone)
            for shift in (-1, 2)
        )
        offsets[rows], is_inexact[rows] = before[inverse], (before != after)[inverse]
    return offsets, is_inexact


def _compute_offsets(microseconds: Any, zone: Any) -> Any:
    deltas = microseconds.view("m8[us]").tolist()
    offsets = [(_UTC_EPOCH + delta).astimezone(zone).utcoffset() for delta in deltas]
    return pa.array(offsets, pa.duration("us")).view(pa.int64()).to_numpy()


def format_column(column: Any) -> Any:
    """Return the `str` of each row."""
    microseconds, needs_python = column.field(0).to_numpy(), column.field(1).to_numpy() > 0
    if column.type == NAIVE:
        texts = _format_local_times(microseconds)
    else:
        offsets, is_inexact = _estimate_offsets(column)
        needs_python |= is_inexact
        distinct = pa.array(offsets).dictionary_encode()
        zones = [timezone(offset * _MICROSECOND) for offset in distinct.dictionary.to_pylist()]
        suffixes = [str(_EPOCH.replace(tzinfo=zone)).removeprefix(str(_EPOCH)) for zone in zones]
        texts = pc.binary_join_element_wise(
            _format_local_times(microseconds + offsets),
            pa.array(suffixes, _TEXT).take(distinct.indices),
            pa.scalar("", _TEXT),
        )
    if not needs_python.any():
        return texts
    replacements = list(map(str, decode_column(column.filter(needs_python))))
    return pc.replace_with_mask(texts, needs_python, pa.array(replacements, _TEXT))


def _format_local_times(microseconds: Any) -> Any:
    return pc.replace_substring(pa.array(microseconds.view("M8[us]")).cast(_TEXT), ".000000", "")
