"""Replaces the callables among a job's options with references, and packs them for its bundle."""

import functools
from collections.abc import Container, Mapping
from typing import Any

import msgspec

from minimr.errors import InvalidArgumentError
from minimr.job import callables

from .imports import find_user_modules
lazy from .pickling import DEFINITION_TYPES, CallablePickler, is_pickled_by_value
lazy from .pickling_errors import describe_pickling_error

_ROLES = ("mapper", "batch_mapper", "combiner", "reducer", "partitioner")


class CallableCollector:
    def __init__(self) -> None:
        self._objects: dict[str, Any] = {}  # By the NAME of their reference.
        self._descriptions: dict[str, str] = {}  # By the same names, for error messages.
        self._module_names: set[str] = set()

    def replace_callables(self, value: Any, option: str = "") -> Any:
        """Return the job options `value`, with a FILE:NAME reference in place of each callable."""
        if option in _ROLES and callable(value):
            if option in ("combiner", "reducer") and any(value is f for f in (sum, min, max)):
                return value.__name__  # The built-in reducer of that name.
            name = self._add_object(value, f"{option} `{_get_display_name(value)}`")
            return f"{callables.CALLABLES_REFERENCE_FILE}:{name}"
        if isinstance(value, Mapping) and option in ("", "steps", "input"):
            return {name: self.replace_callables(item, name) for name, item in value.items()}
        if isinstance(value, list | tuple) and option in ("steps", "input"):
            return [self.replace_callables(item, option) for item in value]
        return value

    def reduce_param_item(self, param_name: str, value: Any) -> Any:
        """Pickle a class or function inside a param as a reference to the job's copy of it."""
        if not isinstance(value, DEFINITION_TYPES):
            return NotImplemented
        if not is_pickled_by_value(value):
            self._module_names.add(value.__module__)
            return NotImplemented
        description = f"param `{param_name}`, through `{_get_display_name(value)}`,"
        return callables.get_shipped_object, (self._add_object(value, description),)

    def _add_object(self, value: Any, description: str) -> str:
        for name, other in self._objects.items():
            if other is value:
                return name
        self._objects[name := f"callable_{len(self._objects)}"] = value
        self._descriptions[name] = description
        return name

    def build_files(self, excluded_names: Container[str], max_bytes: int) -> dict[str, bytes]:
        """Return the bundle files for the collected objects and the user's modules that they need.

        `excluded_names` are modules that are already distributed as side files.
        """
        if not (self._objects or self._module_names):
            return {}
        pickler = CallablePickler(max_bytes)
        try:
            pickler.dump(self._objects)
            pickler.dump_definitions()
        except Exception as error:
            objects = [(self._descriptions[name], value) for name, value in self._objects.items()]
            raise InvalidArgumentError(describe_pickling_error(objects, error, max_bytes)) from None
        files = find_user_modules(self._module_names | pickler.module_names, excluded_names)
        if not (self._objects or files):
            return {}
        shipped = callables.ShippedCallables(
            callables.PYTHON_VERSION,
            sorted({name.partition("/")[0].removesuffix(".py") for name in files}),
            pickler.source_lines,
            bytes(pickler.buffer.data),
        )
        contents = {name: path.read_bytes() for name, path in files.items()}
        return contents | {callables.CALLABLES_FILE: msgspec.msgpack.encode(shipped)}


def _get_display_name(value: Any) -> str:
    if isinstance(value, functools.partial):
        return _get_display_name(value.func)
    return str(getattr(value, "__qualname__", type(value).__qualname__)).rpartition("<locals>.")[2]
