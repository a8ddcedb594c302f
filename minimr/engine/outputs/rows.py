"""Converts a pair to a table row.

A row has the key's columns, then the value's. A tuple has one column per field, a dict or a
dataclass one per entry, None has no column, and any other value has one.
"""

import abc
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from minimr.engine.batch.key_value_batch import KeyValueBatch
from minimr.engine.context import AttemptContext
from minimr.engine.usercode.error_reporting import short_repr
from minimr.errors import NonRetryableJobError


class TableEncoder(abc.ABC):
    schema = b""  # Set by `encode_batches` if all parts must have the same columns.

    def __init__(self, context: AttemptContext) -> None:
        self._context = context

    @abc.abstractmethod
    def encode_batches(self, batches: Iterable[KeyValueBatch]) -> Iterator[bytes]: ...


def to_row(key: Any, value: Any, declared_names: Sequence[str] = ()) -> dict[str, Any]:
    """Return the row of a pair, by column name.

    Unnamed key cells take the first `declared_names`, and unnamed value cells take the last.
    """
    cells = [*_get_cells(key, "key", declared_names), *_get_cells(value, "value", declared_names)]
    if len(row := dict(cells)) < len(cells):
        raise NonRetryableJobError(
            f"Duplicate column name in the output row {short_repr.repr(cells)}. Use distinct names "
            "in the key and the value."
        )
    return row


def _get_cells(item: Any, role: str, declared_names: Sequence[str]) -> Iterable[tuple[str, Any]]:
    if item is None:
        return ()
    if isinstance(item, dict):
        return zip(map(str, item), item.values(), strict=True)
    if dataclasses.is_dataclass(item):
        return ((field.name, getattr(item, field.name)) for field in dataclasses.fields(item))
    if hasattr(item, "_fields"):
        return zip(item._fields, item, strict=True)
    cells = item if isinstance(item, tuple) else (item,)
    names = [f"{role}_{n + 1}" for n in range(len(cells))] if cells is item else [role]
    if 0 < len(cells) <= len(declared_names) and names[0] not in declared_names:
        start = 0 if role == "key" else len(declared_names) - len(cells)
        names = list(declared_names[start : start + len(cells)])
    return zip(names, cells, strict=True)
