"""The `FileSystem` implementation for local paths."""

import contextlib
import os
import posixpath
import shutil
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from minimr import errors
from minimr.errors import InvalidArgumentError, PathError, PathExistsError, PathNotFoundError
from minimr.job.outputs import is_hidden
from minimr.store import globs
from minimr.store.file_system import FileSystem, WriteSession
from minimr.store.paths import AnyPath
from minimr.store.status import FileStatus
from minimr.util import platform_support
from minimr.util.atomic_files import open_atomic
from minimr.util.special_files import describe_special_file, is_stream

from .local_paths import decode_file_uri, fold_name, is_same_location


class LocalFileSystem(FileSystem, WriteSession):
    """Accepts paths and `file:` URIs. Rejects special files as sources, except in `stat_source`."""

    missing_input_hint = (
        "`run` and `check` read the local file system, not the store: download a stored file with "
        "`minimr fs -get`. Paths in a job file are relative to that file's directory."
    )

    def __init__(self, base: Path | None = None, allows_hidden_special_files: bool = False) -> None:
        """Resolve relative paths against `base`, which defaults to the working directory.

        Set `allows_hidden_special_files` to list a job's input, because jobs skip hidden names.
        """
        self._allows_hidden_special_files = allows_hidden_special_files
        self._base_directory = base or Path()
        self._working_directory_prefix = posixpath.join(Path.cwd().as_posix(), "")
        self._stream_sources: set[str] = set()

    def get_display_name(self, path: str) -> str:
        return path.removeprefix(self._working_directory_prefix)

    def make_absolute(self, path: str) -> str:
        if not path:
            raise InvalidArgumentError("A path cannot be an empty string.")
        path = decode_file_uri(path)
        # Not every command interpreter expands `~`. An existing file of that name takes precedence.
        if path.startswith("~") and not os.path.lexists(self._base_directory / path):
            path = os.path.expanduser(path)
        full_path = self._base_directory / path
        if (
            ".." in full_path.parts
        ):  # After a symbolic link, `..` is the parent of the link's target.
            full_path = (
                full_path.resolve()
                if full_path.name == ".."
                else full_path.parent.resolve() / full_path.name
            )
        return Path(os.path.abspath(full_path)).as_posix()

    def resolve_links(self, path: str) -> str:
        """Return the absolute form of `path`, with every symbolic link resolved."""
        return Path(self.make_absolute(path)).resolve().as_posix()

    def stat(self, path: str) -> FileStatus:
        entry = self._stat_any_type(path)
        self._reject_special_file(entry.path)
        return entry

    def stat_source(self, path: str) -> FileStatus:
        """Return the status of a user-supplied source, which may be a stream like `<(command)`."""
        entry = self._stat_any_type(path)
        if self.is_stream(entry.path):
            self._stream_sources.add(entry.path)
        return entry

    def stat_or_none(self, path: AnyPath) -> FileStatus | None:
        path = os.fspath(path)
        if os.path.exists(self.make_absolute(path)):  # A target may be a device, such as /dev/null.
            return self._stat_any_type(path)
        return super().stat_or_none(path)

    def exists(self, path: AnyPath) -> bool:
        return os.path.exists(self.make_absolute(os.fspath(path))) or super().exists(path)

    def _reject_special_file(self, path: str) -> None:
        with _convert_os_errors(path):
            file_type = describe_special_file(os.stat(path).st_mode)
        if file_type:
            raise InvalidArgumentError(
                f"`{self.get_display_name(path)}' is {file_type}, not a regular file. Move it "
                "elsewhere, or specify only regular files."
            )

    def _stat_any_type(self, path: str) -> FileStatus:
        absolute_path = self.make_absolute(path)
        if globs.is_pattern(path) and not os.path.lexists(absolute_path):
            raise PathNotFoundError(path)  # Windows would report an invalid name instead.
        with _convert_os_errors(path):
            status = os.stat(absolute_path)
        try:
            absolute_path.encode()  # Paths are sent in protobuf strings, which must be UTF-8.
        except UnicodeError:
            raise InvalidArgumentError(f"The name of {path!r} is not UTF-8. Rename it.") from None
        return FileStatus(
            path=absolute_path,
            is_directory=stat.S_ISDIR(status.st_mode),
            length=status.st_size if stat.S_ISREG(status.st_mode) else 0,
            mode=status.st_mode & 0o1777,
            modified_ms=status.st_mtime_ns // 1_000_000,
        )

    def ls(self, path: str = ".", recursive: bool = False) -> list[FileStatus]:
        root = self.stat(path)
        if not root.is_directory:
            return [root]
        entries = list(self._walk_directory(root.path, recursive, ()))
        for entry in entries:
            has_hidden_name = any(map(is_hidden, entry.path.removeprefix(root.path).split("/")))
            if not (has_hidden_name and self._allows_hidden_special_files):
                self._reject_special_file(entry.path)
        return entries

    def _walk_directory(
        self, directory: str, recursive: bool, ancestors: tuple[str, ...]
    ) -> Iterator[FileStatus]:
        real_path = self.resolve_links(directory)
        if real_path in ancestors:
            raise InvalidArgumentError(
                f"{directory} is a symbolic link to one of its ancestors. Remove the link."
            )
        for entry in self._iterate_children(directory):
            yield entry
            if recursive and entry.is_directory:
                yield from self._walk_directory(entry.path, recursive, (*ancestors, real_path))

    def _iterate_children(self, directory: str) -> Iterator[FileStatus]:
        for name in self.list_names(directory):
            yield self._stat_any_type(posixpath.join(directory, name))

    def list_names(self, directory: str) -> list[str]:
        """List names without checking file types, so an unmatched special file fails no glob."""
        if not os.path.isdir(directory):
            return [] if os.path.exists(directory) else super().list_names(directory)
        with _convert_os_errors(directory):
            names = sorted(os.listdir(directory))
        # An editor's lock file is a hidden, dangling symbolic link.
        return [
            name
            for name in names
            if not name.startswith(".") or os.path.exists(posixpath.join(directory, name))
        ]

    def glob(self, pattern: AnyPath) -> list[str]:
        return super().glob(decode_file_uri(os.fspath(pattern)))

    def get_collision_id(self, path: str) -> str:
        return fold_name(os.path.realpath(path))

    def is_same_location(self, first: str, second: str) -> bool:
        return is_same_location(first, second)

    def is_stream(self, path: str) -> bool:
        return is_stream(Path(path))

    def mkdir(self, path: str, parents: bool = True) -> None:
        with _convert_os_errors(path):
            Path(self.make_absolute(path)).mkdir(parents=parents, exist_ok=parents)

    def mv(self, source: str, target: str) -> None:
        source_path, target_path = self.make_absolute(source), self.make_absolute(target)
        with _convert_os_errors(source):
            platform_support.retry_on_sharing_violation(lambda: os.rename(source_path, target_path))

    def rm(self, path: str, recursive: bool = False) -> None:
        target = Path(self.make_absolute(path))
        with _convert_os_errors(path):
            if recursive and target.is_dir(follow_symlinks=False):
                shutil.rmtree(target)
            else:
                target.unlink()

    def remove_if_exists(self, path: str) -> None:
        """Delete a file, a symbolic link or an empty directory, if it exists."""
        target = Path(self.make_absolute(path))
        with _convert_os_errors(path):
            if target.is_dir(follow_symlinks=False):
                target.rmdir()
            else:
                target.unlink(missing_ok=True)

    def open(self, path: str, mode: str = "rb") -> IO[bytes]:
        with _convert_os_errors(path):
            return open(self.make_absolute(path), mode)

    def open_file(self, file: FileStatus) -> IO[bytes]:
        if file.path not in self._stream_sources:
            self._reject_special_file(file.path)
        return super().open_file(file)

    def begin_write(self) -> contextlib.AbstractContextManager[WriteSession]:
        return contextlib.nullcontext(self)

    def write(self, path: str, data: Iterable[bytes], overwrite: bool) -> None:
        target = Path(self.make_absolute(path))
        if not overwrite and os.path.lexists(target):
            raise PathExistsError(path)
        with (
            _convert_os_errors(path),
            open_atomic(target if is_stream(target) else target.resolve()) as file,
        ):
            file.writelines(data)

    def copy_attributes(self, path: str, source: FileStatus) -> None:
        if self.is_stream(self.make_absolute(path)):
            return
        with _convert_os_errors(path):
            os.utime(self.make_absolute(path), ns=(source.modified_ms * 1_000_000,) * 2)
            os.chmod(self.make_absolute(path), source.mode)

    def join_child(self, directory: str, name: str) -> str:
        if not platform_support.is_plain_file_name(name):
            raise InvalidArgumentError(
                f"`{name}' cannot be a file's name on this system. Specify another target name."
            )
        return super().join_child(directory, name)


@contextlib.contextmanager
def _convert_os_errors(path: str) -> Iterator[None]:
    """Convert an OSError to the corresponding MinimrError for `path`."""
    try:
        yield
    except errors.MinimrError, BrokenPipeError:
        raise
    except OSError as error:
        for error_class in PathError.__subclasses__():
            if issubclass(error_class, type(error)) and type(error) is not OSError:
                raise error_class(path) from None
        raise errors.MinimrError(f"`{path}': {error.strerror or error}") from None
