"""Defines the sort order of keys, by encoding each key as order-preserving bytes.

The order is None, numbers by value, NaN, text by its UTF-8 bytes, bytes, tuples field by field,
dates, naive datetimes, then aware datetimes by instant. Keys that are equal in Python, such as 1,
1.0, Decimal("1.00") and True, have the same encoding, as do all NaNs.
The encoding is prefix-free, so inverting its bytes reverses the order.
"""

import math
import struct
import sys
from collections.abc import Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from minimr.errors import NonRetryableJobError

from .datetimes import count_days, to_instant
from .decimals import get_significant_digits

_END, _NONE, _NUMBER, _NAN, _TEXT, _BYTES, _TUPLE = (bytes([tag]) for tag in range(7))
_DATE, _NAIVE_DATETIME, _AWARE_DATETIME = (bytes([tag]) for tag in range(7, 10))
_BELOW_FLOAT, _EQUALS_FLOAT, _ABOVE_FLOAT = (bytes([tag]) for tag in range(3))
_INVERT = bytes(range(255, -1, -1))
_DOUBLE = struct.Struct(">d")
_LARGEST_FLOAT = int(sys.float_info.max)


def encode_sort_key(key: Any, order: str | Sequence[str] = "asc") -> bytes:
    """Encode `key`. `order` is `asc`, `desc`, or one of those per leading tuple field."""
    if isinstance(order, str):
        return (
            _encode_ascending(key) if order == "asc" else _encode_ascending(key).translate(_INVERT)
        )
    fields = [
        *map(encode_sort_key, key, order, strict=False),
        *map(_encode_ascending, key[len(order) :]),
    ]
    return b"".join((_TUPLE, *fields, _END))


def _encode_ascending(key: Any) -> bytes:
    if isinstance(key, str):
        return _TEXT + _escape_and_terminate(key.encode())
    if isinstance(key, int):
        nearest = float(max(-_LARGEST_FLOAT, min(key, _LARGEST_FLOAT)))
        if key == nearest:
            return _NUMBER + _encode_float(nearest) + _EQUALS_FLOAT
        return _encode_decimal(Decimal(key))
    if isinstance(key, tuple):
        return b"".join((_TUPLE, *map(_encode_ascending, key), _END))
    if key is None:
        return _NONE
    if isinstance(key, float):
        return _NAN if math.isnan(key) else _NUMBER + _encode_float(key) + _EQUALS_FLOAT
    if isinstance(key, bytes):
        return _BYTES + _escape_and_terminate(key)
    if isinstance(key, datetime):
        microseconds, nanosecond = to_instant(key)
        tag = _NAIVE_DATETIME if key.utcoffset() is None else _AWARE_DATETIME
        return tag + _encode_int64(microseconds) + nanosecond.to_bytes(2)
    if isinstance(key, date):
        return _DATE + _encode_int64(count_days(key))
    if isinstance(key, Decimal):
        return (
            _encode_decimal(key)
            if key.is_finite()
            else _encode_ascending(math.nan if key.is_nan() else float(key))
        )
    raise make_key_type_error(key)


def make_key_type_error(key: Any) -> NonRetryableJobError:
    remedy = "Use a tuple" if isinstance(key, list | set | frozenset | dict) else "Use str(key)"
    return NonRetryableJobError(
        f"A key cannot be a {type(key).__name__}. Keys are None, bool, int, float, Decimal, str, "
        f"bytes, date, datetime, or tuples of those. {remedy} instead."
    )


def _escape_and_terminate(data: bytes) -> bytes:
    return data.replace(b"\0", b"\0\xff") + b"\0\x01"


def _encode_float(number: float) -> bytes:
    magnitude = _DOUBLE.pack(abs(number))
    return b"\0" + magnitude.translate(_INVERT) if number < 0 else b"\1" + magnitude


def _encode_int64(number: int) -> bytes:
    return (number + (1 << 63)).to_bytes(8)


def _encode_decimal(number: Decimal) -> bytes:
    """Encode a finite `number`. The nearest float orders it among floats; its digits break ties."""
    nearest = max(-sys.float_info.max, min(float(number), sys.float_info.max))
    prefix, exact = _NUMBER + _encode_float(nearest), Decimal.from_float(nearest)
    if number == exact:
        return prefix + _EQUALS_FLOAT
    magnitude = _encode_int64(number.adjusted()) + get_significant_digits(number).encode() + b"\0"
    side = _BELOW_FLOAT if number < exact else _ABOVE_FLOAT
    return prefix + side + (magnitude.translate(_INVERT) if number.is_signed() else magnitude)
