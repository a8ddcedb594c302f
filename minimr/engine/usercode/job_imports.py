"""Makes a job's modules importable for one attempt, without letting them shadow a library.

A job module whose name also belongs to a library, such as json.py, is loaded under an alias. Only
the imports in the job's own files are redirected to it, so `sys.modules["json"]` is always the
library.
"""

import builtins
import contextlib
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from importlib.machinery import BuiltinImporter, FrozenImporter, ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

_ALIAS_PREFIX = "_job_"
# The engine's libraries try to import these, so the names are reserved even if not installed.
_OPTIONAL_LIBRARIES = {"pandas", "pytz", "dateutil", "tzdata", "cloudpickle", "scipy", "fsspec"}


class JobImporter:
    """A meta path finder for the aliases, and for the library names that the job also uses."""

    def __init__(
        self,
        code_root: Path,
        code_directories: list[Path],
        scratch: Path,
        shipped_names: Sequence[str] = (),
    ) -> None:
        """`shipped_names` are modules in `code_root` that replace any others of those names."""
        self._code_root = code_root
        self._shipped_names = set(shipped_names)
        self._code_directories = list(map(str, code_directories))
        self._job_path = [*self._code_directories, str(scratch / "work")]
        self._library_path = [p for p in sys.path if os.path.abspath(p) not in self._job_path]
        self._job_prefixes = _to_prefixes([code_root, scratch])
        # Inline, `code_root` is the user's directory, which may hold the virtual environment.
        self._library_prefixes = _to_prefixes(
            [path for path in map(Path, self._library_path) if code_root in path.parents]
        )
        self._job_names: set[str] = set()  # Top-level names that no library uses.
        self._reserved_names: set[str] = set()
        self._aliased_names: set[str] = set()

    @contextlib.contextmanager
    def enable_imports(self) -> Iterator[None]:
        """Enable imports of the job's modules. On exit unload them, but not their libraries."""
        # Inline, the caller has imported the shipped modules, and its copies must not change.
        hidden_modules = {
            name: sys.modules.pop(name)
            for name in (list(sys.modules) if self._shipped_names else ())
            if name.partition(".")[0] in self._shipped_names
        }
        saved_path, loaded_names = sys.path, set(sys.modules)
        with contextlib.ExitStack() as stack:
            stack.callback(sys.modules.update, hidden_modules)
            stack.callback(setattr, sys, "path", saved_path)
            stack.callback(self._unload_modules, loaded_names)
            importlib.invalidate_caches()
            sys.path = list(self._library_path)
            self._find_conflicts()
            sys.path += self._job_path
            sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
            stack.callback(sys.meta_path.remove, self)
            if self._aliased_names:
                self._redirect_imports(stack)
            yield

    def load_file(self, file: Path) -> ModuleType:
        """Execute `file` once per attempt, under a name that is the same in every attempt."""
        name = _ALIAS_PREFIX + file.stem if file.stem in self._reserved_names else file.stem
        while module := sys.modules.get(name):
            if getattr(module, "__file__", None) == str(file):
                return module
            name += "_"  # Files in two directories have the same name.
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in self._shipped_names:
            return PathFinder.find_spec(name, [str(self._code_root)])
        # Applies even if the job prepends its directory to sys.path.
        if name in self._reserved_names:
            spec = PathFinder.find_spec(name, self._library_path)
            if not spec and name in _OPTIONAL_LIBRARIES:
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)
            return spec
        original_name = name.removeprefix(_ALIAS_PREFIX)
        if original_name not in self._aliased_names:
            return None
        spec = PathFinder.find_spec(original_name, self._job_path)
        return spec and importlib.util.spec_from_file_location(name, spec.origin)

    def _find_conflicts(self) -> None:
        names = {
            entry.partition(".")[0]
            for directory in filter(os.path.isdir, self._job_path)
            for entry in os.listdir(directory)
            if entry.removesuffix(".py").isidentifier()
        }
        for name in names - self._shipped_names:
            is_installed = name in sys.modules or importlib.util.find_spec(name) is not None
            if not is_installed and name not in _OPTIONAL_LIBRARIES:
                self._job_names.add(name)
                continue
            self._reserved_names.add(name)
            if BuiltinImporter.find_spec(name) or FrozenImporter.find_spec(name):
                continue  # Python prefers these to a script's siblings.
            # A sibling of the job's code takes precedence over a library; a side file does not.
            search_path = self._code_directories if is_installed else self._job_path
            if (spec := PathFinder.find_spec(name, search_path)) and spec.origin:
                self._aliased_names.add(name)

    def _redirect_imports(self, stack: contextlib.ExitStack) -> None:
        original_import, original_import_module = builtins.__import__, importlib.import_module

        def import_name(
            name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
        ) -> ModuleType:
            # C code passes an empty list, with the globals of whichever Python code called it.
            if level == 0 and fromlist != []:
                name = self._resolve_name(name, globals or sys._getframe(1).f_globals)
            return original_import(name, globals, locals, fromlist, level)

        def import_module(name: str, package: str | None = None) -> ModuleType:
            name = self._resolve_name(name, sys._getframe(1).f_globals)
            return original_import_module(name, package)

        for owner, attribute, replacement in (
            (builtins, "__import__", import_name),
            (importlib, "import_module", import_module),
        ):
            stack.callback(setattr, owner, attribute, getattr(owner, attribute))
            setattr(owner, attribute, replacement)

    def _resolve_name(self, name: str, importer: Mapping[str, Any]) -> str:
        top_name = name.partition(".")[0]
        if top_name not in self._aliased_names or not self._is_job_module(importer):
            return name
        if importer.get("__name__") == _ALIAS_PREFIX + top_name and "__path__" not in importer:
            return name  # `import random` in random.py means the library.
        return _ALIAS_PREFIX + name

    def _is_job_module(self, namespace: Mapping[str, Any]) -> bool:
        if namespace.get("__package__") and namespace["__package__"].split(".")[0] == "minimr":
            return False
        spec = namespace.get("__spec__")
        if not isinstance(spec, ModuleSpec):
            return False
        locations = [spec.origin] if spec.has_location else spec.submodule_search_locations
        return bool(locations) and all(self._is_job_path(str(path)) for path in locations or ())

    def _is_job_path(self, path: str) -> bool:
        """Return whether `path` belongs to the job.

        A relative path does: it is in the working directory, as after `sys.path.append("lib.zip")`.
        """
        prefix = os.path.join(path, "")
        return not os.path.isabs(path) or (
            prefix.startswith(self._job_prefixes) and not prefix.startswith(self._library_prefixes)
        )

    def _unload_modules(self, loaded_names: set[str]) -> None:
        # Also match by name: a module may replace itself in sys.modules.
        names = self._job_names | self._shipped_names
        for name in sys.modules.keys() - loaded_names:
            # Not `vars`, which would execute a lazily loaded module.
            with contextlib.suppress(AttributeError):
                if self._is_job_module(object.__getattribute__(sys.modules[name], "__dict__")):
                    names.add(name)
        # Include submodules that a module registered itself, as `six` does.
        for name in sys.modules.keys() - loaded_names:
            if name in names or name.partition(".")[0] in names:
                del sys.modules[name]
        sys.meta_path[:] = [f for f in sys.meta_path if getattr(f, "__module__", "") not in names]
        for path in list(filter(self._is_job_path, sys.path_importer_cache)):
            del sys.path_importer_cache[path]


def _to_prefixes(directories: list[Path]) -> tuple[str, ...]:
    return tuple(os.path.join(path, "") for d in directories for path in (d, d.resolve()))
