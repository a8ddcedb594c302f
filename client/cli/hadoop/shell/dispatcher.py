"""Registration and argument parsing of shell commands, glob expansion, and per-path errors."""

import contextlib
import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from minimr.client.cli.common import print_stderr
from minimr.client.cli.hadoop.generic_options import GenericOptions
from minimr.client.cli.hadoop.option_parser import END_OF_OPTIONS, Arity, OptionParser
from minimr.config import MAX_BLOCK_SIZE, MAX_REPLICATION
from minimr.errors import (
    InvalidArgumentError,
    MasterUnreachableError,
    MinimrError,
    PathError,
    PathNotDirectoryError,
    PathNotFoundError,
)
from minimr.store import globs
from minimr.store.status import FileStatus
from minimr.util.units import Size
lazy from minimr.client.api.cluster import Cluster
lazy from minimr.client.fs.store import StoreFileSystem


class UsageError(Exception):
    """An invalid command line. The shell prints the command's usage and exits with 255."""


class PathArgument(NamedTuple):
    """A store entry, with its path in the form in which the user specified it."""

    display_path: str
    entry: FileStatus

    @property
    def path(self) -> str:
        return self.entry.path

    def create_descendant(self, entry: FileStatus) -> PathArgument:
        """Return the argument for `entry`, which is this path or a descendant of it."""
        relative_path = entry.path[len(self.path) :].lstrip("/")
        if not relative_path or self.display_path == ".":
            return PathArgument(relative_path or self.display_path, entry)
        return PathArgument(f"{self.display_path.rstrip('/')}/{relative_path}", entry)


class ShellContext:
    """The state of one command."""

    print_stderr = staticmethod(print_stderr)

    def __init__(self) -> None:
        self.name = ""
        self.flags: dict[str, str] = {}
        self.generic_options = GenericOptions()
        self.exit_code = 0
        self.error_count = 0
        self._display_paths: dict[str, str] = {}  # The argument for each absolute path.

    @functools.cached_property
    def cluster(self) -> Cluster:
        cluster = Cluster.connect(self.generic_options.cluster_file, notify=print_stderr)
        for name, value in self.generic_options.properties.items():
            if name not in _PROPERTIES:
                raise InvalidArgumentError(
                    f"-D {name} is not supported. Supported properties: {', '.join(_PROPERTIES)}."
                )
            attribute, limit = _PROPERTIES[name]
            try:
                number = Size.parse(value)
            except ValueError:
                number = Size(0)
            if not 1 <= number <= limit:
                raise InvalidArgumentError(
                    f"-D {name} takes an integer from 1 to {limit}, not {value}."
                )
            setattr(cluster.fs, attribute, number)
        return cluster

    @property
    def fs(self) -> StoreFileSystem:
        return self.cluster.fs

    def close(self) -> None:
        if "cluster" in vars(self):
            self.cluster.close()

    def record_display_path(self, path: str) -> str:
        """Record how `path` was specified, so that error messages use the same form. Return it."""
        self._display_paths[self.fs.make_absolute(path)] = path
        return path

    def resolve_destination(self, pattern: str) -> str:
        """Return the one path that `pattern` matches, or `pattern` if there is no match."""
        matches = self.fs.glob(pattern) if globs.is_pattern(pattern) else []
        if len(matches) > 1:
            raise InvalidArgumentError(f"`{pattern}': Too many matches")
        return self.record_display_path(matches[0] if matches else pattern)

    def report_error(self, error: MinimrError) -> None:
        """Print `error`, and set the exit code to 1."""
        if isinstance(error, PathError):
            error = type(error)(self._display_paths.get(error.path, error.path), error.detail)
        sys.stdout.flush()
        print_stderr(f"{self.name or 'fs'}: {error}")
        self.exit_code = 1
        self.error_count += 1

    @contextlib.contextmanager
    def continue_on_error(self) -> Iterator[None]:
        """Report a `MinimrError` instead of propagating it, unless the master is unreachable."""
        try:
            yield
        except MasterUnreachableError:
            raise
        except MinimrError as error:
            self.report_error(error)

    def expand_patterns(
        self, patterns: Iterable[str], missing_ok: bool = False
    ) -> list[PathArgument]:
        """Return the matches of `patterns`. Report unmatched patterns unless `missing_ok`."""
        items = []
        for pattern in patterns:
            with self.continue_on_error():
                try:
                    items += self._expand_pattern(pattern)
                except PathNotFoundError, PathNotDirectoryError:
                    if not missing_ok:
                        raise
        return items

    def _expand_pattern(self, pattern: str) -> list[PathArgument]:
        paths = self.fs.glob(pattern) if globs.is_pattern(pattern) else [pattern.replace("\\", "/")]
        if not paths:
            raise PathNotFoundError(pattern)
        entries = self.fs.stat_all(list(map(self.record_display_path, paths)))
        return list(map(PathArgument, paths, entries, strict=True))

    def apply_to_each(
        self, items: Iterable[PathArgument], action: Callable[[PathArgument], object]
    ) -> None:
        """Call `action` on each of `items`, and continue after an error."""
        for item in items:
            with self.continue_on_error():
                action(item)

    def list_children(self, item: PathArgument, recursive: bool = False) -> list[PathArgument]:
        """Return the contents of a directory, or the file itself. Report unreadable directories."""
        entries = self.fs.ls(item.path, recursive) if item.entry.is_directory else [item.entry]
        for entry in entries:
            if entry.is_access_denied and recursive:
                with self.continue_on_error():
                    self.fs.ls(entry.path)
        return [item.create_descendant(entry) for entry in entries]

    def list_tree(self, item: PathArgument) -> list[PathArgument]:
        """Return `item` and all its descendants, parents first."""
        return (
            [item, *self.list_children(item, recursive=True)] if item.entry.is_directory else [item]
        )


_PROPERTIES = {
    "dfs.replication": ("replication", MAX_REPLICATION),
    "dfs.blocksize": ("block_size", MAX_BLOCK_SIZE),
    "dfs.block.size": ("block_size", MAX_BLOCK_SIZE),
}

type Handler = Callable[[ShellContext, list[str]], None]


@dataclass(frozen=True)
class Command:
    synopsis: str
    handler: Handler
    min_arguments: int
    max_arguments: int | None

    @property
    def usage(self) -> str:
        return f"Usage: minimr fs {self.synopsis}"

    @property
    def help(self) -> str:
        return inspect.cleandoc(self.handler.__doc__ or "")

    def _parse_flags(self, arguments: list[str]) -> tuple[dict[str, str], list[str]]:
        """Return the leading flags with their values, and the operands.

        The synopsis declares the flags: `[-f]`, `[-t N]` for a flag with a value, and `[-p[abc]]`
        for a flag with any of those letters attached.
        """
        declared = re.findall(r"\[-([\w-]+)( [\w:]+)?\]", self.synopsis)
        if not declared:
            return {}, arguments
        suffixed = re.findall(r"\[-(\w)(\[\w+\])\]", self.synopsis)
        parser = OptionParser(
            {name: Arity.ONE if metavar else Arity.NONE for name, metavar in declared},
            lambda name: UsageError(f"-{name} needs a value"),
            {name + letters: f"{name}({letters}+)" for name, letters in suffixed},
            allows_combined_flags=True,
        )
        flags, operands = parser.parse_arguments(arguments)
        if operands[:1] == [END_OF_OPTIONS]:
            return dict(flags), operands[1:]
        is_chmod = self.synopsis.startswith("-chmod")  # Its mode operand may be `-w`.
        if operands and operands[0].startswith("-") and operands[0] != "-" and not is_chmod:
            raise UsageError(f"Illegal option {operands[0]}")
        return dict(flags), operands

    def run_handler(self, shell: ShellContext, arguments: list[str]) -> None:
        shell.flags, operands = self._parse_flags(arguments)
        if len(operands) < self.min_arguments:
            raise UsageError(
                f"Not enough arguments: expected {self.min_arguments} but got {len(operands)}"
            )
        if self.max_arguments is not None and len(operands) > self.max_arguments:
            raise UsageError(
                f"Too many arguments: expected {self.max_arguments} but got {len(operands)}"
            )
        self.handler(shell, operands)


COMMANDS: dict[str, Command] = {}


def register_command(
    names: str, arguments: str, min_arguments: int = 0, max_arguments: int | None = None
) -> Callable[[Handler], Handler]:
    """Register a handler under each of `names`. Its docstring is its help."""

    def register_handler(handler: Handler) -> Handler:
        for name in names.split():
            COMMANDS[name] = Command(f"-{name} {arguments}", handler, min_arguments, max_arguments)
        return handler

    return register_handler
