"""Lossless columns of decimals.

An Arrow decimal has one scale for all rows, so a column is a struct: the integer part and the
signed fraction, which determine order and equality, and the text, which preserves the scale.
"""

from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

DECIMAL = pa.struct({"integer": pa.int64(), "fraction": pa.int64(), "text": pa.large_string()})

_DIGITS = 18  # The digits that fit in an int64, on each side of the decimal point.
_TEXT_THAT_FITS = r"^-?(\d{1,18}(\.\d{1,18})?|\d(\.\d{1,9})?E[-+]\d|0E-1[0-8])$"
_HASHED_INTEGER_DIGITS = 32  # Earlier digits contribute a multiple of 2**32.
_MAX_PADDED_EXPONENT = 100  # Bounds the zeros that `normalize_decimal` writes out.


def build_column(texts: Any) -> Any:
    """Return a column of the decimals written as `texts`, or None if one does not fit."""
    if not pc.all(pc.match_substring_regex(texts, _TEXT_THAT_FITS)).as_py():
        return None
    scaled = texts.cast(pa.decimal128(2 * _DIGITS, _DIGITS))
    integers = pc.cast(
        scaled, options=pc.CastOptions(pa.int64(), allow_decimal_truncate=True)
    ).to_numpy()
    # The fraction fits in 64 bits, so arithmetic modulo 2**64 on the low words is exact.
    low_words = np.frombuffer(scaled.buffers()[1], np.int64, 2 * len(scaled))[::2]
    fractions = low_words - integers * 10**_DIGITS
    return pa.StructArray.from_arrays([integers, fractions, texts], fields=list(DECIMAL))


def decode_column(column: Any) -> list[Decimal]:
    return list(map(Decimal, column.field("text").to_numpy(zero_copy_only=False)))


def get_significant_digits(value: Decimal) -> str:
    """Return the digits of a finite `value` without trailing zeros, in any decimal context."""
    return f"{value.copy_abs():e}".partition("e")[0].replace(".", "").rstrip("0")


def split_decimal(value: Decimal) -> tuple[int, int]:
    """Return the integer part of a finite `value` modulo 10**32, and its fraction as in a column.

    The cost does not depend on the exponent.
    """
    digits, point = get_significant_digits(value), value.adjusted() + 1
    start, width = point - _HASHED_INTEGER_DIGITS, _HASHED_INTEGER_DIGITS + _DIGITS
    window = "0" * min(max(-start, 0), width) + digits[max(start, 0) : max(start + width, 0)]
    integer, fraction = divmod(int(window.ljust(width, "0")), 10**_DIGITS)
    return (-integer, -fraction) if value.is_signed() else (integer, fraction)


def normalize_decimal(value: Decimal) -> Decimal:
    """Return the representation that all decimals equal to `value` share, without rounding."""
    if not value.is_finite():
        return Decimal("NaN") if value.is_nan() else Decimal(value)
    if not (digits := get_significant_digits(value)):
        return Decimal(0)
    exponent = value.adjusted() + 1 - len(digits)
    if 0 < exponent <= _MAX_PADDED_EXPONENT:
        digits, exponent = digits + "0" * exponent, 0
    return Decimal(f"{digits}e{exponent}").copy_sign(value)
