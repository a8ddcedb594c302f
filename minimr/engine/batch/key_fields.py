"""Hadoop's KeyFieldBasedPartitioner and KeyFieldBasedComparator.

The functions on one key are the reference for those on a text column, which are much faster.
"""

import functools
import re
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from minimr.errors import NonRetryableJobError
from minimr.job.key_fields import KeyFields, KeyFieldSpec, parse_key_specs

from .columns import BYTES, INT, TEXT, Column, IntArray, get_offsets_and_data
from .key_encoding import encode_sort_key
from .slicing import find_field_ends, slice_ranges

_NUMBER = re.compile(rb"(-?)0*(\d*)(?:\.(\d*))?")
_MAX_INT64_DIGITS = 18


def _encode_text_key(key: Any) -> bytes:
    if not isinstance(key, str):
        raise NonRetryableJobError(f"`key_fields` requires text keys, but got {key!r}.")
    return key.encode()


def hash_key_fields(fields: KeyFields, key: Any) -> int:
    data, separator = _encode_text_key(key), fields.separator.encode()
    if specs := parse_key_specs(fields.key_fields):
        return _compute_java_hash(
            b"".join([spec.slice_key(data, separator) or b"" for spec in specs]), "b"
        )
    return _compute_java_hash(key.encode("utf-16")[2:], "H")  # Java's String.hashCode.


@functools.lru_cache(256)  # Many keys have the same partition fields.
def _compute_java_hash(data: bytes, unit: Literal["b", "H"]) -> int:
    result = 0
    for number in memoryview(data).cast(unit):
        result = (31 * result + number) & 0xFFFFFFFF
    return result


def encode_key_fields(fields: KeyFields, key: Any) -> bytes:
    data, separator = _encode_text_key(key), fields.separator.encode()
    parts = []
    for spec in parse_key_specs(fields.key_fields):
        part = spec.slice_key(data, separator)
        if part is not None and "n" in spec.flags:
            part = _encode_number(part)
        parts.append(encode_sort_key(part, "desc" if "r" in spec.flags else "asc"))
    return b"".join(parts) or data


def _encode_number(text: bytes) -> bytes:
    """Encode the numeric prefix of `text` as sort bytes, at any precision. No prefix is 0."""
    match = _NUMBER.match(text)
    assert match
    digits = match[2] + (match[3] or b"").rstrip(b"0")
    magnitude = len(match[2]).to_bytes(4) + digits
    return b"\0" + encode_sort_key(magnitude, "desc") if match[1] and digits else b"\1" + magnitude


def slice_keys(keys: Column, spec: KeyFieldSpec, separator: bytes) -> tuple[Column, Any]:
    """Apply `spec.slice_key` to a text column. Return the bytes, and a mask of the Nones."""
    offsets, data = get_offsets_and_data(keys)
    key_ends = offsets[1:]

    def find_field_starts(number: int) -> IntArray:
        """A missing field starts after the end of its key."""
        if number == 1:
            return offsets[:-1]
        return find_field_ends(keys, separator, number - 1) + np.int64(len(separator))

    starts, ends = find_field_starts(spec.first_field) + np.int64(spec.first_byte - 1), key_ends
    if spec.last_field and spec.last_byte:
        ends = np.minimum(find_field_starts(spec.last_field) + spec.last_byte, key_ends)
    elif spec.last_field:
        ends = find_field_ends(keys, separator, spec.last_field)
    starts = np.minimum(starts, key_ends)
    return slice_ranges(data, starts, np.maximum(starts, ends)), starts == key_ends


def iterate_field_columns(fields: KeyFields, keys: Column) -> Iterator[tuple[Column, str]]:
    """Yield columns, each with its direction, that order text `keys` as `encode_key_fields` does.

    The columns for different `keys` are not comparable.
    """
    if not (specs := parse_key_specs(fields.key_fields)):
        yield keys, "asc"
    for spec in specs:
        order = "desc" if "r" in spec.flags else "asc"
        parts, is_missing = slice_keys(keys, spec, fields.separator.encode())
        if is_missing.any():
            yield pa.array(~is_missing), order
        yield _to_sortable_numbers(parts) if "n" in spec.flags else parts, order


def _to_sortable_numbers(parts: Column) -> Column:
    """Return a column that sorts as `_encode_number` of each of `parts` does."""
    is_short = pc.max(pc.binary_length(parts)).as_py() <= _MAX_INT64_DIGITS
    if is_short and pc.all(pc.ascii_is_decimal(text := parts.view(TEXT))).as_py():
        return text.cast(INT)
    encoded = parts.dictionary_encode()
    numbers = pa.array(list(map(_encode_number, encoded.dictionary.to_pylist())), BYTES)
    return numbers.take(encoded.indices)
