"""Encodes JSON Lines parts. A dict paired with None is the row; other pairs become objects.

Types that JSON lacks are written as Spark writes them: a decimal as a full-precision number, bytes
as Base64, and a map as an object. NaN and Infinity are written as Python's `json` does.
"""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from datetime import timedelta
from decimal import Decimal
from typing import Any

import msgspec
import pyarrow as pa

from minimr.engine.batch.arrow_types import Converter, DataType, build_converter
from minimr.engine.batch.key_value_batch import KeyValueBatch
from minimr.engine.batch.nanoseconds import count_nanoseconds
from minimr.engine.usercode.error_reporting import short_repr
from minimr.errors import NonRetryableJobError

from .rows import TableEncoder

# `json` cannot emit a raw number, so a decimal is encoded as a string between two lone surrogates.
_RAW_MARK = "\udfff"
_RAW_NUMBER = re.compile(f'"{_RAW_MARK}([-+.\\w]+){_RAW_MARK}"')


class JsonLinesEncoder(TableEncoder):
    def encode_batches(self, batches: Iterable[KeyValueBatch]) -> Iterator[bytes]:
        encode = json.JSONEncoder(ensure_ascii=False, default=_to_json_value).encode
        for batch in batches:
            converters = self._build_map_converters()
            lines = []
            for key, value in batch.to_list():
                if converters:
                    key, value = (
                        _convert_columns(key, converters),
                        _convert_columns(value, converters),
                    )
                row = value if key is None else key if value is None else None
                try:
                    lines.append(
                        encode(row if isinstance(row, dict) else {"key": key, "value": value})
                    )
                except (TypeError, ValueError) as error:
                    raise NonRetryableJobError(
                        f"{short_repr.repr((key, value))} cannot be written as JSON: {error}. "
                        "Yield text, numbers, lists and dicts."
                    ) from None
            text = "\n".join([*lines, ""])
            if _RAW_MARK in text:
                text = _RAW_NUMBER.sub(r"\1", text)
            yield text.encode(errors="backslashreplace")

    def _build_map_converters(self) -> dict[str, Converter]:
        column_types = self._context.input_schemas.get_column_types()
        return {
            name: converter
            for name, types in column_types.items()
            if (converter := build_converter(types[0], _select_map_converter))
        }


def _convert_columns(row: Any, converters: dict[str, Converter]) -> Any:
    if isinstance(row, dict):
        for name in converters.keys() & row.keys():
            # The job may have put another type of value in the column.
            with contextlib.suppress(TypeError, ValueError, AttributeError):
                row[name] = converters[name](row[name])
    return row


def _select_map_converter(data_type: DataType) -> Converter | None:
    return _to_object if pa.types.is_map(data_type) else None


def _to_object(entries: Any) -> Any:
    """Convert an Arrow map, a list of (key, value), to a dict unless it has duplicate keys."""
    if not (isinstance(entries, list) and all(type(entry) is tuple for entry in entries)):
        return entries
    result = {_to_object_key(key): value for key, value in entries}
    return result if len(result) == len(entries) else entries


def _to_object_key(key: Any) -> Any:
    return key if isinstance(key, str | int | float) else str(_to_json_value(key)).strip(_RAW_MARK)


def _to_json_value(item: Any) -> Any:
    if isinstance(item, Decimal):
        return f"{_RAW_MARK}{item}{_RAW_MARK}" if item.is_finite() else float(item)
    if isinstance(item, timedelta):
        return f"PT{Decimal(f'{count_nanoseconds(item)}e-9'):f}S"
    for method in ("tolist", "isoformat"):  # NumPy's types; dates and times.
        if hasattr(item, method):
            return getattr(item, method)()
    if isinstance(item, set | frozenset):  # A set has no deterministic order.
        raise TypeError("it contains a set")
    return msgspec.to_builtins(item)
