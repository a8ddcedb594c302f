"""Finds the captured variable that makes a callable unpicklable or too large."""

import contextlib
import functools
import inspect
import types
from collections.abc import Iterator
from typing import Any

import cloudpickle

from minimr.util.units import format_size

from .pickling import CACHED_FUNCTION_TYPE, CallablePickler, SizeLimitError, is_pickled_by_value


def describe_pickling_error(
    objects: list[tuple[str, Any]], error: Exception, max_bytes: int
) -> str:
    """Return the message for `error`, which pickling `objects` raised. Each has a description."""
    is_too_large = isinstance(error, SizeLimitError)
    path: list[str] = []
    ancestors: list[Any] = []
    candidates = objects
    while candidates:
        sizes = [_measure_pickle(value, ancestors, max_bytes) for _, value in candidates]
        # A failure outranks every size, unless the error is about size.
        ranks = [size if is_too_large else size < 0 for size in sizes]
        if max(ranks) <= (max_bytes // 16 if is_too_large else 0) and path:
            break
        description, value = candidates[ranks.index(max(ranks))]
        path.append(description)
        ancestors.append(value)
        candidates = [
            capture
            for capture in _iterate_captures(value)
            if all(capture[1] is not ancestor for ancestor in ancestors)
        ]
    subject = f"The {path[0]}"
    if path[1:]:
        captures, type_name = ", which uses ".join(path[1:]), type(ancestors[-1]).__name__
        subject += f" uses {captures}, of type {type_name}, which"
    if is_too_large:
        return (
            f"{subject} takes the job's code past its limit of {format_size(max_bytes)}. Save the "
            "data to a file, list that under `files`, and read it in the task."
        )
    return (
        f"{subject} cannot be pickled: {error}. Create such an object in the task: inside the "
        "function, or in the `__init__` of a class that is passed in its place."
    )


def _measure_pickle(value: Any, omitted: list[Any], max_bytes: int) -> int:
    """Return the size of the pickle of `value`, up to `max_bytes`, or -1 if it has none."""
    pickler = CallablePickler(max_bytes, omitted)
    try:
        pickler.dump(value)
    except SizeLimitError:
        return max_bytes
    except Exception:
        return -1
    return len(pickler.buffer.data)


def _iterate_captures(value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the description and value of each object of the user's that `value` refers to."""
    if isinstance(value, functools.partial):
        yield "the function of the partial", value.func
        for name, argument in (*enumerate(value.args, start=1), *value.keywords.items()):
            yield f"the argument `{name}`", argument
    elif isinstance(value, types.MethodType):
        yield "`self`", value.__self__
        yield from _iterate_captures(value.__func__)
    elif isinstance(value, CACHED_FUNCTION_TYPE):
        yield from _iterate_captures(value.__wrapped__)
    elif isinstance(value, types.FunctionType):
        if is_pickled_by_value(value):
            yield from _iterate_variables(value)
    elif isinstance(value, type):
        if is_pickled_by_value(value):
            yield from _iterate_attributes(value)
    elif callable(value) or is_pickled_by_value(type(value)):
        yield from _iterate_attributes(value)
        yield f"the class `{type(value).__name__}`", type(value)


def _iterate_attributes(owner: Any) -> Iterator[tuple[str, Any]]:
    for name, value in getattr(owner, "__dict__", {}).items():
        if not (name == "_abc_impl" or inspect.isdatadescriptor(value)):
            yield f"the attribute `{name}`", value


def _iterate_variables(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The cell is empty.
            yield f"the variable `{name}`", cell.cell_contents
    for name in cloudpickle.cloudpickle._extract_code_globals(code):
        if name in function.__globals__:
            yield f"the variable `{name}`", function.__globals__[name]
    names = reversed(code.co_varnames[: code.co_argcount])
    defaults = dict(zip(names, reversed(function.__defaults__ or ()), strict=False))
    for name, default in (defaults | (function.__kwdefaults__ or {})).items():
        yield f"the default of `{name}`", default
