"""Validates the types of the keys that a mapper yields."""

import reprlib
from collections.abc import Sequence
from datetime import MAXYEAR, MINYEAR, date, datetime
from decimal import Decimal
from typing import Any

import numpy as np

from minimr.errors import NonRetryableJobError
from minimr.job import key_types
from minimr.job.key_types import KeyTypeRegistry
from minimr.stubs.jobs_pb2 import KeyType

from . import columns
from .datetimes import convert_numpy_scalar, make_range_error
from .key_encoding import make_key_type_error


def freeze_key(key: Any) -> Any:
    """Validate a key that is not a scalar or flat tuple, and convert its NumPy scalars."""
    if type(key) in columns.IMMUTABLE_TYPES:
        return key
    if isinstance(key, tuple):
        fields = tuple(map(freeze_key, key))
        return key._make(fields) if hasattr(key, "_make") else fields
    if isinstance(key, date):
        if key != key:  # pandas.NaT is a datetime that is unequal to itself.
            return None
        if not MINYEAR <= key.year <= MAXYEAR:  # Possible for a pandas.Timestamp.
            raise make_range_error(f"The key {key}")
        return key
    if isinstance(key, columns.NUMPY_SCALARS):
        return key.item()
    if isinstance(key, np.datetime64):
        return convert_numpy_scalar(key)
    if isinstance(key, str | int | float | bytes | Decimal):
        return key
    raise make_key_type_error(key)


class KeyTypeValidator:
    """Checks that a map's keys have consistent types, and the fields that the spec requires."""

    def __init__(self, min_field_count: int) -> None:
        self.key_types = KeyTypeRegistry()
        self._min_field_count = min_field_count

    def validate_keys(self, keys: Sequence[Any], source: str) -> None:
        for key in keys:
            min_field_count = self._min_field_count
            if min_field_count and not (isinstance(key, tuple) and len(key) >= min_field_count):
                raise NonRetryableJobError(
                    "`group_by`, `partition_by` or `order` needs keys that are tuples of "
                    f"{self._min_field_count} or more fields, but {source} produced "
                    f"{reprlib.repr(key)}."
                )
            self._register_field_types(key, "", source)

    def _register_field_types(self, item: Any, field: str, source: str) -> None:
        if isinstance(item, tuple):
            for number, part in enumerate(item, start=1):
                self._register_field_types(
                    part, f"{field}.{number}" if field else str(number), source
                )
        elif item is not None:
            self._register_type(item, field, _get_type_name(item), source)
            if isinstance(item, float | Decimal):  # Either can share a field with integers.
                type_name = key_types.FLOAT if isinstance(item, float) else key_types.DECIMAL
                self._register_type(item, field + key_types.FRACTION_SUFFIX, type_name, source)

    def _register_type(self, item: Any, field: str, type_name: str, source: str) -> None:
        if field not in self.key_types or self.key_types[field].type_name != type_name:
            text = f"{item!s:.40}" if isinstance(item, date | Decimal) else reprlib.repr(item)
            example = f"the {type(item).__name__} {text} from {source}"
            self.key_types.register_type(KeyType(field=field, type_name=type_name, example=example))


def _get_type_name(item: Any) -> str:
    if isinstance(item, str):
        return "text"
    if isinstance(item, datetime):
        return key_types.NAIVE_DATETIME if item.utcoffset() is None else key_types.AWARE_DATETIME
    if isinstance(item, date):
        return key_types.DATE
    return "bytes" if isinstance(item, bytes) else "a number"
