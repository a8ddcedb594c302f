"""Pickles the functions and classes of a script or notebook by value, with cloudpickle."""

import dis
import functools
import inspect
import linecache
import marshal
import operator
import os
import sys
import types
import weakref
from collections.abc import Buffer, Collection
from typing import Any

import cloudpickle

from minimr.job.callables import Definition, build_modules, make_cached_function

CACHED_FUNCTION_TYPE = type(functools.cache(len))
DEFINITION_TYPES = (type, types.FunctionType, CACHED_FUNCTION_TYPE)

_alias_module_names: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()


class SizeLimitError(Exception):
    """A pickle exceeded its `max_bytes`."""


class _BoundedBuffer:
    def __init__(self, max_bytes: int) -> None:
        self.data = bytearray()
        self._max_bytes = max_bytes

    def write(self, data: Buffer) -> None:
        if len(self.data) + (view := memoryview(data)).nbytes > self._max_bytes:
            raise SizeLimitError
        self.data += view.tobytes("A")


class CallablePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Writes to `buffer`, and records the modules, sources and definitions that it encounters."""

    def __init__(self, max_bytes: int, omitted: Collection[Any] = ()) -> None:
        """The objects in `omitted` are replaced by a placeholder, to test the rest."""
        self.buffer = _BoundedBuffer(max_bytes)
        super().__init__(self.buffer)
        self.module_names: set[str] = set()
        self.source_lines: dict[str, list[str]] = {}
        self._by_value: list[Any] = []
        self._omitted_ids = set(map(id, omitted))

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self._omitted_ids:
            return object, ()
        if isinstance(value, types.LazyImportType):
            return operator.getitem, ([value.resolve()], 0)
        if isinstance(value, types.CodeType):  # cloudpickle would discard the file name.
            self._record_code(value)
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, types.ModuleType):
            self.module_names.add(value.__name__)
        if not isinstance(value, DEFINITION_TYPES):
            return NotImplemented
        if isinstance(value, CACHED_FUNCTION_TYPE) and is_pickled_by_value(value):
            return make_cached_function, (value.__wrapped__, value.cache_parameters())
        is_copied = isinstance(value, types.FunctionType) and is_pickled_by_value(value)
        reduction = super().reducer_override(
            _drop_invalid_annotations(value) if is_copied else value
        )
        if reduction is NotImplemented:
            self.module_names.add(value.__module__)
        elif is_pickled_by_value(value):
            self._by_value.append(value)
            if isinstance(value, type):
                return _adjust_class_reduction(value, reduction)
        return reduction

    def dump_definitions(self) -> None:
        """Append the names under which a task pickles the classes and functions dumped so far.

        A class that `__main__` does not hold, such as a local one, is given a module of its own,
        in this process too.
        """
        definitions: list[Definition] = []
        for value in self._by_value:
            if _is_found_by_name(value):
                definitions.append((value.__module__, value.__qualname__, value))
            elif isinstance(value, type):
                alias = _alias_module_names.setdefault(value, f"_minimr_{os.urandom(6).hex()}")
                definitions.append(definition := (alias, value.__name__, value))
                sys.modules.update(build_modules([definition]))
        self.dump(definitions)

    def _record_code(self, code: types.CodeType) -> None:
        if code.co_filename not in self.source_lines:
            lines = linecache.getlines(code.co_filename)
            if not lines and code.co_filename != "<string>":  # Generated code shares that name.
                lines = getattr(linecache, "_getlines_from_code", lambda _: [])(code)  # The REPL.
            self.source_lines[code.co_filename] = lines
        for instruction in dis.get_instructions(code):
            if instruction.opname == "IMPORT_NAME":
                self.module_names.add(instruction.argval)
        for constant in code.co_consts:
            if isinstance(constant, types.CodeType):
                self._record_code(constant)


def is_pickled_by_value(definition: Any) -> bool:
    """Return whether another process cannot import the class or function `definition`."""
    if definition.__module__ == "builtins":
        return False
    return definition.__module__ == "__main__" or not _is_found_by_name(definition)


def _is_found_by_name(definition: Any) -> bool:
    try:
        module = sys.modules[definition.__module__]
        return operator.attrgetter(definition.__qualname__)(module) is definition
    except KeyError, AttributeError:
        return False


def _drop_invalid_annotations(function: Any) -> Any:
    """Return `function`, or a copy without annotations if they use a name that is undefined.

    cloudpickle evaluates them, which fails for an import under `if TYPE_CHECKING`.
    """
    try:
        inspect.get_annotations(function)
    except NameError:
        copy = types.FunctionType(
            function.__code__, function.__globals__, closure=function.__closure__
        )
        for name in (
            "__name__",
            "__qualname__",
            "__module__",
            "__defaults__",
            "__kwdefaults__",
            "__dict__",
        ):
            setattr(copy, name, getattr(function, name))
        return copy
    return function


def _adjust_class_reduction(cls: type, reduction: tuple[Any, ...]) -> tuple[Any, ...]:
    """Remove cloudpickle's tracking id, and keep `__slots__`.

    With the id, a process that already has the class would reuse and modify it. Without
    `__slots__`, the state of a pickled instance would not fit the original class.
    """
    make_class, arguments, *remainder = reduction
    if make_class is cloudpickle.cloudpickle._make_skeleton_class and vars(cls).get("__slots__"):
        arguments[3]["__slots__"] = vars(cls)["__slots__"]
    return make_class, (*arguments[:-2], None, arguments[-1]), *remainder
