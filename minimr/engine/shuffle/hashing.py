"""Assigns keys to partitions exactly as Hadoop's HashPartitioner does.

Text and bytes hash as Hadoop's Text, and integers as LongWritable (which agrees with IntWritable).
Keys that are equal in Python must share a partition, so booleans and integral floats hash as
integers; other floats hash as DoubleWritable. A tuple combines the hashes of its fields, so a
1-tuple has the hash of its field.

Hadoop has no counterpart for dates, datetimes and decimals. An integral decimal hashes as an
integer. Days, microseconds and fractions are scrambled, because they are often multiples of a
round number, which would leave partitions empty.
"""

import math
import struct
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from minimr.engine.batch import columns, datetimes, decimals
from minimr.engine.batch.columns import BYTES, FLOAT, TEXT, Column, IntArray
from minimr.engine.batch.key_fields import slice_keys
from minimr.engine.batch.keys import MIXED
from minimr.job.key_fields import KeyFields, parse_key_specs

type Hashes = np.ndarray[Any, np.dtype[np.uint32]]  # Wraps around like Java's int.

_MASK = 0xFFFFFFFF
_MASK_64 = (1 << 64) - 1
_INVERSE_OF_31 = pow(31, -1, 1 << 32)
_WINDOW_BYTES = 1 << 16  # Bytes hashed per iteration, sized to fit in the CPU cache.


def hash_partitions(keys: Column, reducer_count: int) -> IntArray:
    return to_partitions(hash_column(keys), reducer_count)


def to_partitions(hashes: Hashes, reducer_count: int) -> IntArray:
    partitions: IntArray = (hashes & 0x7FFFFFFF) % np.uint32(reducer_count)
    return partitions


def hash_key(key: Any) -> int:
    """Return the hash of `key`. This is the reference for the vectorized `hash_column`."""
    if isinstance(key, str | bytes):
        result = 1
        for byte in memoryview(key.encode() if isinstance(key, str) else key).cast("b"):
            result = (31 * result + byte) & _MASK
        return result
    if isinstance(key, tuple):
        result = 0
        for field in key:
            result = (31 * result + hash_key(field)) & _MASK
        return result
    if isinstance(key, float) and not key.is_integer():
        return 0 if math.isnan(key) else int.from_bytes(struct.pack(">d", key)) & _MASK
    if isinstance(key, datetime):
        microseconds, nanosecond = datetimes.to_instant(key)
        return int(_scramble_bits(microseconds) + nanosecond) & _MASK
    if isinstance(key, date):
        return int(_scramble_bits(datetimes.count_days(key)))
    if isinstance(key, Decimal):
        integer, fraction = decimals.split_decimal(key) if key.is_finite() else (0, 0)
        return int(integer + _scramble_bits(fraction)) & _MASK
    return int(key or 0) & _MASK


def _scramble_bits(bits: Any) -> Any:
    """Hash an int64, or a uint64 array, to 32 bits with SplitMix64's finalizer. 0 gives 0."""
    bits = bits & _MASK_64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & _MASK_64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & _MASK_64
    return (bits ^ bits >> 31) & _MASK


def hash_column(keys: Column) -> Hashes:
    if keys.type in (TEXT, BYTES):
        return _hash_bytes(keys)
    if keys.type == MIXED:
        return np.array(list(map(hash_key, columns.to_list(keys))), np.uint32)
    if columns.is_tuple_column(keys):
        result = np.zeros(len(keys), np.uint32)
        for field in keys.flatten():
            result = result * np.uint32(31) + hash_column(field)
        return result
    if pa.types.is_null(keys.type):
        return np.zeros(len(keys), np.uint32)
    if keys.type in columns.COMPOSITE_TYPES:
        first, second = (keys.field(index).to_numpy().astype(np.uint64) for index in (0, 1))
        plain, scrambled = (first, second) if keys.type == decimals.DECIMAL else (second, first)
        sums: Hashes = (plain + _scramble_bits(scrambled)).astype(np.uint32)
        return sums
    numbers = keys.to_numpy(zero_copy_only=False)
    if keys.type == datetimes.DATE:
        numbers = _scramble_bits(numbers.view(np.uint64))
    elif keys.type == FLOAT:
        is_integral = np.isfinite(numbers) & (numbers == np.floor(numbers))
        low_bits = np.fmod(np.where(is_integral, numbers, 0), 2.0**32).astype(np.int64)
        numbers = np.where(is_integral, low_bits, numbers.view(np.int64))
    hashes: Hashes = numbers.astype(np.uint32)
    return hashes


def hash_field_columns(fields: KeyFields, keys: Column) -> Hashes:
    """Return `hash_key_fields` of each of the text `keys`. `fields` must have a key spec."""
    hashes = np.zeros(len(keys), np.uint32)
    for spec in parse_key_specs(fields.key_fields):
        parts, _ = slice_keys(keys, spec, fields.separator.encode())
        lengths = np.diff(columns.get_offsets_and_data(parts)[0]).astype(np.uint32)
        # `_hash_bytes` starts from 1. Continue from the hash of the previous parts instead.
        hashes = (hashes - np.uint32(1)) * np.uint32(31) ** lengths + _hash_bytes(parts)
    return hashes


def _compute_powers(base: int) -> Hashes:
    factors = np.full(_WINDOW_BYTES + 1, base, np.uint32)
    factors[0] = 1
    return np.cumprod(factors, dtype=np.uint32)


_POWERS, _INVERSE_POWERS = _compute_powers(31), _compute_powers(_INVERSE_OF_31)


def _hash_bytes(keys: Column) -> Hashes:
    """Hash all keys with one running sum, and no loop over keys or bytes.

    31 is odd, so it has an inverse modulo 2**32. With S[n] the sum of byte[i] / 31**(i+1) for all
    i below n, the bytes from a to b hash to 31**(b-a) + 31**b * (S[b] - S[a]).
    """
    offsets, data = columns.get_offsets_and_data(keys)
    signed = np.frombuffer(data, np.int8)
    hashes = np.empty(len(keys), np.uint32)
    row = 0
    while row < len(keys):
        stop = int(np.searchsorted(offsets, offsets[row] + _WINDOW_BYTES, "right")) - 1
        if stop == row:  # One key that is longer than the window.
            hashes[row] = hash_key(keys[row].as_py())
            row += 1
            continue
        boundaries = offsets[row : stop + 1] - offsets[row]
        terms = np.zeros(boundaries[-1] + 1, np.uint32)
        terms[1:] = signed[offsets[row] : offsets[stop]]
        terms *= _INVERSE_POWERS[: len(terms)]
        sums = np.cumsum(terms, dtype=np.uint32)[boundaries]
        hashes[row:stop] = _POWERS[np.diff(boundaries)] + _POWERS[boundaries[1:]] * np.diff(sums)
        row = stop
    return hashes
