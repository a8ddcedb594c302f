"""The `FileSystem` interface, against which copying, globbing and input listing are written."""

import abc
import contextlib
import os
import posixpath
import stat
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO

from minimr.errors import (
    MasterUnreachableError,
    MinimrError,
    PathNotDirectoryError,
    PathNotFoundError,
)

from . import globs
from .paths import AnyPath
from .status import FileStatus


class WriteSession(abc.ABC):
    @abc.abstractmethod
    def write(self, path: str, data: Iterable[bytes], overwrite: bool) -> None:
        """Write `data` to `path` atomically."""

    def write_batch(self, files: Mapping[str, bytes], overwrite: bool) -> dict[str, MinimrError]:
        """Write each of `files` atomically, and return the errors of those that failed by path."""
        errors = {}
        for path, data in files.items():
            try:
                self.write(path, [data], overwrite)
            except MasterUnreachableError:
                raise
            except MinimrError as error:
                errors[path] = error
        return errors


class FileSystem(abc.ABC):
    """A hierarchy of files and directories."""

    missing_input_hint: str  # The remedy in the error message for a missing job input.

    @abc.abstractmethod
    def make_absolute(self, path: str) -> str: ...

    @abc.abstractmethod
    def stat(self, path: str) -> FileStatus: ...

    @abc.abstractmethod
    def ls(self, path: str = ".", recursive: bool = False) -> list[FileStatus]:
        """Return a directory's entries, sorted by name and depth-first, or a file's own status."""

    @abc.abstractmethod
    def mkdir(self, path: str, parents: bool = True) -> None: ...

    @abc.abstractmethod
    def mv(self, source: str, target: str) -> None:
        """Rename `source` to `target`, which is the full new path and must not exist."""

    @abc.abstractmethod
    def rm(self, path: str, recursive: bool = False) -> None:
        """Delete a file or, if `recursive`, a directory tree."""

    @abc.abstractmethod
    def open(self, path: str, mode: str = "rb") -> IO[bytes]:
        """Open `path` with mode `rb` or `wb`. For an atomic write, use `begin_write`."""

    @abc.abstractmethod
    def begin_write(self) -> contextlib.AbstractContextManager[WriteSession]: ...

    @abc.abstractmethod
    def copy_attributes(self, path: str, source: FileStatus) -> None:
        """Set the mode and modification time of `path` to those of `source`."""

    def open_file(self, file: FileStatus) -> IO[bytes]:
        """Open a file that `stat` or `ls` returned, for reading."""
        return self.open(file.path)

    def create_opener(self, files: Sequence[FileStatus]) -> Callable[[FileStatus], IO[bytes]]:
        """Return an `open_file` for one thread that opens `files` in order. It may read ahead."""
        return self.open_file

    def get_display_name(self, path: str) -> str:
        """Format the absolute `path` for a message."""
        return path

    def to_uri(self, path: str) -> str:
        return Path(self.make_absolute(path)).as_uri()

    def join_child(self, directory: str, name: str) -> str:
        return posixpath.join(directory, name)

    def get_collision_id(self, path: str) -> str:
        """Return a value that is equal for all paths for which `is_same_location` may be true."""
        return path

    def is_same_location(self, first: str, second: str) -> bool:
        """Return whether writing to both absolute paths would write the same file."""
        return first == second

    def is_stream(self, path: str) -> bool:
        """Return whether `path` is a pipe, device or descriptor, on which I/O may block forever."""
        return False

    def stat_all(self, paths: Sequence[str]) -> list[FileStatus]:
        """Return the status of each path, such as the matches of a glob."""
        return list(map(self.stat, paths))

    def stat_or_none(self, path: AnyPath) -> FileStatus | None:
        try:
            return self.stat(os.fspath(path))
        except PathNotFoundError:
            return None

    def exists(self, path: AnyPath) -> bool:
        try:
            return self.stat_or_none(path) is not None
        except PathNotDirectoryError:
            return False

    def list_names(self, directory: str) -> list[str]:
        """Return the names in the absolute `directory`, or [] if it is missing or is a file."""
        with contextlib.suppress(PathNotFoundError, PathNotDirectoryError):
            return [entry.name for entry in self.ls(directory) if entry.path != directory]
        return []

    def glob(self, pattern: AnyPath) -> list[str]:
        """Return the paths that match `pattern`. They are relative if `pattern` is relative."""
        literal = os.fspath(pattern).replace("\\", "/")
        matches = globs.expand_pattern(
            literal,
            lambda directory: self.list_names(self.make_absolute(directory or ".")),
            self.exists,
        )
        return matches or ([literal] if self.exists(literal) else [])


def format_mode(entry: FileStatus) -> str:
    """Format the type and permissions of `entry` as `ls -l` does."""
    return stat.filemode(entry.mode | (stat.S_IFDIR if entry.is_directory else stat.S_IFREG))
