"""Serializes `params` in the job spec with their exact types.

The spec is MessagePack, which has no tuple, set or date. Such a value is stored as an extension
that holds its pickle and its `repr`. Only a task unpickles it: the master and the web gateway
handle other users' specs, and use the `repr`.
"""

import functools
import io
import pickle
import re
from collections.abc import Callable, Mapping
from typing import Any

from msgspec import msgpack

from minimr.errors import InvalidArgumentError, NonRetryableJobError

_PICKLE_EXTENSION_CODE = 1
_MAX_REPR_LENGTH = 1000


# Takes a param's name and an object inside it, and returns what `reducer_override` does.
type ReduceItem = Callable[[str, Any], Any]


def encode_params(
    params: Mapping[str, Any], reduce_item: ReduceItem = lambda *_: NotImplemented
) -> dict[str, Any]:
    return {name: _encode_param(name, value, reduce_item) for name, value in params.items()}


def decode_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return a fresh copy of the values. This unpickles, so it runs only inside a task."""
    return {name: _decode_param(name, value) for name, value in params.items()}


def describe_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values for display, with each pickled one replaced by its `repr`."""
    return {
        name: msgpack.decode(value.data)[1] if isinstance(value, msgpack.Ext) else value
        for name, value in params.items()
    }


class _ParamPickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, reduce_item: Callable[[Any], Any]) -> None:
        super().__init__(file)
        self._reduce_item = reduce_item

    def reducer_override(self, value: Any) -> Any:
        return self._reduce_item(value)


def _decode_param(name: str, value: Any) -> Any:
    if not isinstance(value, msgpack.Ext):
        return msgpack.decode(msgpack.encode(value))
    try:
        return pickle.loads(msgpack.decode(value.data)[0])
    except Exception as error:
        raise NonRetryableJobError(
            f"The param `{name}` cannot be unpickled in the task: {error}. Define its type in a "
            "module that the job's code imports, or list its package under `requirements`."
        ) from None


def _encode_param(name: str, value: Any, reduce_item: ReduceItem) -> Any:
    try:
        if _is_native(value):
            return value
        _ParamPickler(buffer := io.BytesIO(), functools.partial(reduce_item, name)).dump(value)
        payload = msgpack.encode([buffer.getvalue(), repr(value)[:_MAX_REPR_LENGTH]])
    except Exception as error:
        raise InvalidArgumentError(
            f"The param `{name}`, of type {type(value).__name__}, cannot be pickled: {error}. "
            "Pass data, and create such objects in the job's code."
        ) from None
    return msgpack.Ext(_PICKLE_EXTENSION_CODE, payload)


def _is_native(value: Any) -> bool:
    """Return whether MessagePack preserves the type and value of `value`."""
    if type(value) is list:
        return all(map(_is_native, value))
    if type(value) is dict:
        return all(type(k) is str and _is_native(k) and _is_native(v) for k, v in value.items())
    if type(value) is int:
        return -(1 << 63) <= value < 1 << 63
    if type(value) is str:
        return not re.search("[\ud800-\udfff]", value)  # UTF-8 has no surrogates.
    return value is None or type(value) in (bool, float, bytes)
