"""Finds the local modules and packages that a job's Python files import.

Sources are scanned as text, so that Python 2 scripts are covered too. Only .py files are returned,
and a directory that the code never references is not traversed.
"""

import importlib.machinery
import importlib.util
import os
import re
import sys
from collections.abc import Container, Iterable, Iterator
from pathlib import Path

_IMPORT = re.compile(r"\bfrom[ \t]+(\w+)[\w.]*[ \t]+import\b|\bimport[ \t]+([\w., \t]+)")
_QUOTED_NAME = re.compile(r"""["'](?:\.?/)?(\w+)[\w./]*["']""")  # As in sys.path.append("lib").
_DYNAMIC_IMPORT = re.compile(r"\b(import_module|__import__)\(")
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")
_EXCLUDED_NAMES = {"__pycache__", "node_modules"}


def find_imported_files(
    scripts: Iterable[Path], directory: Path, excluded_names: Container[str] = ()
) -> list[Path]:
    """Return the files under `directory` that `scripts` import, directly or indirectly.

    `excluded_names` are entries of `directory` that are already distributed as side files.
    """
    pending, visited_names = list(scripts), set[str]()
    imported_files: list[Path] = []
    while pending:
        for name in _find_imported_names(pending.pop(), directory) - visited_names:
            visited_names.add(name)
            files = [] if name in excluded_names else list(_walk_package(directory / name))
            if os.path.isfile(module := directory / f"{name}.py"):
                files.append(module)
            imported_files += files
            pending += files
    return sorted(imported_files)


def find_user_modules(names: Iterable[str], excluded_names: Container[str]) -> dict[str, Path]:
    """Return the files of the modules `names`, and of their imports, that are not installed.

    Each key is a file's path relative to its entry of `sys.path`.
    """
    pending, visited_names = {name.partition(".")[0] for name in names if name}, set[str]()
    files: dict[str, Path] = {}
    while pending:
        visited_names.add(name := pending.pop())
        for location in [] if name in excluded_names else _locate_user_module(name):
            for file in _walk_package(location) if location.is_dir() else [location]:
                files[file.relative_to(location.parent).as_posix()] = file
                pending |= _find_imported_names(file, location.parent) - visited_names
    return dict(sorted(files.items()))


def _locate_user_module(name: str) -> list[Path]:
    """Return the file or directories of a top-level module, or [] if it is a library."""
    if name in ("__main__", "minimr") or name in sys.stdlib_module_names:
        return []
    try:
        spec = importlib.util.find_spec(name)
    except ImportError, ValueError:
        return []
    if not spec:
        return []
    extension_suffixes = tuple(importlib.machinery.EXTENSION_SUFFIXES)
    return [
        path
        for path in map(Path, spec.submodule_search_locations or [spec.origin or ""])
        if path.name in (name, f"{name}.py")
        and path.exists()
        and not {"site-packages", "dist-packages"} & set(path.parts)
        # The .py files of a compiled package would shadow a complete installation.
        and not any(file.name.endswith(extension_suffixes) for file in path.glob("*"))
    ]


def _find_imported_names(file: Path, directory: Path) -> set[str]:
    source = file.read_text("utf-8", errors="replace").replace("\\\n", " ")
    names = {
        name
        for package, modules in _IMPORT.findall(source)
        for name in re.findall(r"(?:^|,)\s*(\w+)", package or modules)
    }
    if "sys.path" in source or _DYNAMIC_IMPORT.search(source):
        names.update(
            name
            for name in set(_QUOTED_NAME.findall(source))
            if os.path.isfile(directory / f"{name}.py") or any(directory.glob(f"{name}/*.py"))
        )
    if _DYNAMIC_IMPORT.search(source):  # The module name may be computed at run time.
        names.update(marker.parent.name for marker in directory.glob("*/__init__.py"))
    return names


def _walk_package(package: Path, ancestors: tuple[str, ...] = ()) -> Iterator[Path]:
    if (
        not package.name.isidentifier()
        or package.name in _EXCLUDED_NAMES
        or not os.path.isdir(package)
        or not os.access(package, os.R_OK)
        or any(os.path.exists(package / marker) for marker in _ENVIRONMENT_MARKERS)
        or (real_path := os.path.realpath(package)) in ancestors
    ):
        return
    for entry in package.iterdir():
        if entry.info.is_dir():
            yield from _walk_package(entry, (*ancestors, real_path))
        elif entry.suffix == ".py" and entry.info.is_file():
            yield entry
