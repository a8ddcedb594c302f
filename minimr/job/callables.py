"""The bundle file that holds the functions and classes of a script or notebook, and its loader.

All of a job's callables are in one pickle, so they share the globals and classes that they shared
in the script. Only a task unpickles it. While an attempt runs, its copies of the classes are
importable under names that the submitting process resolves to the originals. Their instances
therefore need only the standard pickler, which writes a reference to the class.
"""

import contextlib
import functools
import io
import linecache
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, Self

import msgspec

from minimr.errors import NonRetryableJobError

CALLABLES_FILE = "_minimr_callables.msgpack"
# The FILE of a FILE:NAME reference to a shipped object. No such file exists.
CALLABLES_REFERENCE_FILE = "_minimr_callables.py"
PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"

type Definition = tuple[str, str, Any]  # A module name, a qualified name, and a class or function.

_loaded_objects: dict[str, Any] = {}  # Of the running attempt.


class ShippedCallables(msgspec.Struct):
    python_version: str
    module_names: list[str]  # The user's top-level modules, which are in the code bundle's root.
    source_lines: dict[str, list[str]]  # By file name, for tracebacks.
    pickles: bytes  # The objects by name, then their `Definition`s. The two share a memo.

    @classmethod
    def read_file(cls, code_directory: Path) -> Self | None:
        try:
            data = (code_directory / CALLABLES_FILE).read_bytes()
        except FileNotFoundError:
            return None
        return msgspec.msgpack.decode(data, type=cls)

    @contextlib.contextmanager
    def load_objects(self) -> Iterator[None]:
        """Unpickle new copies of the objects, which `get_shipped_object` returns in the block."""
        if self.source_lines and self.python_version != PYTHON_VERSION:
            raise NonRetryableJobError(
                f"The job's functions were compiled by Python {self.python_version}, but this "
                f"worker runs Python {PYTHON_VERSION}. Submit the job with Python "
                f"{PYTHON_VERSION}, or put the functions in a file and name them as FILE:NAME."
            )
        unpickler = pickle.Unpickler(io.BytesIO(self.pickles))
        objects, definitions = unpickler.load(), unpickler.load()
        for module_name, qualified_name, value in definitions:
            value.__module__, value.__qualname__ = module_name, qualified_name
        with (
            _override_items(sys.modules, build_modules(definitions)),
            _override_items(_loaded_objects, objects),
        ):
            yield

    def install_source_lines(self) -> contextlib.AbstractContextManager[None]:
        """Make tracebacks show the shipped lines. Without an mtime, `linecache` reads no file."""
        entries = {
            name: (sum(map(len, lines)), None, lines, name)
            for name, lines in self.source_lines.items()
            if lines
        }
        return _override_items(linecache.cache, entries)


def get_shipped_object(name: str) -> Any:
    """Return the running attempt's copy of an object. Pickled params refer to this function."""
    return _loaded_objects[name]


def make_cached_function(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    """Rebuild a `functools.lru_cache` wrapper. Pickled callables refer to this function."""
    return functools.lru_cache(**options)(function)


def build_modules(definitions: Iterable[Definition]) -> dict[str, ModuleType]:
    """Return new modules by name, in which `pickle` finds each of `definitions`."""
    modules: dict[str, ModuleType] = {}
    for module_name, qualified_name, value in sorted(definitions, key=lambda entry: entry[:2]):
        owner: Any = modules.setdefault(module_name, ModuleType(module_name))
        *outer_names, name = qualified_name.split(".")
        for outer_name in outer_names:
            if not hasattr(owner, outer_name):
                setattr(owner, outer_name, SimpleNamespace())
            owner = getattr(owner, outer_name)
        if not hasattr(owner, name):
            setattr(owner, name, value)
    return modules


@contextlib.contextmanager
def _override_items(mapping: MutableMapping[str, Any], items: dict[str, Any]) -> Iterator[None]:
    saved = {key: mapping[key] for key in items if key in mapping}
    mapping.update(items)
    try:
        yield
    finally:
        for key in items.keys() - saved.keys():
            mapping.pop(key, None)
        mapping.update(saved)
