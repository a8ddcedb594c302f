"""Snapshots a yielded value, which the job's function may change afterwards."""

import marshal
import pickle
from collections.abc import Iterator
from typing import Any

from minimr.errors import NonRetryableJobError

from . import columns
from .columns import SCALARS, SerializedValue

# `marshal` has a third of the cost per call of `pickle`, but it converts some types silently, so
# each item must be checked. For a longer list, the check costs more than that saves.
_MAX_MARSHALED_ITEMS = 32
_MARSHAL_VERSION = 2  # It writes no references, so the bytes do not depend on reference counts.


def unwrap_scalar(item: Any) -> Any:
    """Convert a NumPy scalar to Python. Reject iterators, whose `str` is only an address."""
    if isinstance(item, Iterator):
        raise NonRetryableJobError(
            f"A pair cannot contain an iterator, but got a {type(item).__name__}. Consume it "
            "first: `list(values)`, `sum(values)` or `','.join(values)`."
        )
    return item.item() if isinstance(item, columns.NUMPY_SCALARS) else item


def freeze_value(value: Any) -> Any:
    """Return an immutable snapshot of `value` that preserves its type."""
    if (
        type(value) is list
        and len(value) <= _MAX_MARSHALED_ITEMS
        and SCALARS.issuperset(map(type, value))
    ):
        return SerializedValue(marshal.dumps(value, _MARSHAL_VERSION))
    if type(value) is tuple:
        return tuple([v if type(v) in SCALARS else freeze_value(v) for v in value])
    if type(value) not in (list, dict):
        value = unwrap_scalar(value)
        if type(value) in SCALARS:
            return value
    try:
        return SerializedValue(pickle.dumps(value))
    except Exception as error:
        raise NonRetryableJobError(
            f"A value of type {type(value).__name__} cannot be sent to a reducer or a later step "
            f"({error}). Yield numbers, text, lists, dicts, or other picklable values."
        ) from None
