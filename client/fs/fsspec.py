"""Extends the local file system to remote URIs, for the Spark driver and executors."""

from collections.abc import Iterator
from typing import IO, Any

import fsspec

from minimr.errors import InvalidArgumentError, PathNotFoundError
from minimr.store.status import FileStatus

from .local import LocalFileSystem
from .local_paths import is_remote_uri


class FsspecFileSystem(LocalFileSystem):
    """Accesses a remote URI through fsspec, and any other path as `LocalFileSystem` does.

    `begin_write` and `copy_attributes` support only local paths.
    """

    def make_absolute(self, path: str) -> str:
        return path.rstrip("/") if is_remote_uri(path) else super().make_absolute(path)

    def resolve_links(self, path: str) -> str:
        return self.make_absolute(path) if is_remote_uri(path) else super().resolve_links(path)

    def to_uri(self, path: str) -> str:
        return path if is_remote_uri(path) else super().to_uri(path)

    def mkdir(self, path: str, parents: bool = True) -> None:
        if is_remote_uri(path):
            backend, backend_path = _resolve_uri(path)
            backend.makedirs(backend_path, exist_ok=parents)
        else:
            super().mkdir(path, parents)

    def mv(self, source: str, target: str) -> None:
        if is_remote_uri(source):
            backend, backend_path = _resolve_uri(source)
            backend.mv(backend_path, _resolve_uri(target)[1], recursive=True)
        else:
            super().mv(source, target)

    def rm(self, path: str, recursive: bool = False) -> None:
        if is_remote_uri(path):
            backend, backend_path = _resolve_uri(path)
            backend.rm(backend_path, recursive=recursive)
        else:
            super().rm(path, recursive)

    def open(self, path: str, mode: str = "rb") -> IO[bytes]:
        if not is_remote_uri(path):
            return super().open(path, mode)
        backend, backend_path = _resolve_uri(path)
        file: IO[bytes] = backend.open(backend_path, mode)
        return file

    def _stat_any_type(self, path: str) -> FileStatus:
        if not is_remote_uri(path):
            return super()._stat_any_type(path)
        backend, backend_path = _resolve_uri(path)
        try:
            return _convert_info(self.make_absolute(path), backend.info(backend_path))
        except FileNotFoundError:
            raise PathNotFoundError(path) from None

    def _iterate_children(self, directory: str) -> Iterator[FileStatus]:
        if not is_remote_uri(directory):
            yield from super()._iterate_children(directory)
            return
        backend, backend_path = _resolve_uri(directory)
        for info in sorted(backend.ls(backend_path, detail=True), key=lambda info: info["name"]):
            name = info["name"].rstrip("/").rpartition("/")[2]
            yield _convert_info(f"{directory}/{name}", info)

    def _reject_special_file(self, path: str) -> None:
        if not is_remote_uri(path):
            super()._reject_special_file(path)


def _resolve_uri(uri: str) -> tuple[Any, str]:
    """Return the fsspec backend for `uri`, and the path within that backend."""
    try:
        backend, backend_path = fsspec.core.url_to_fs(uri)
    except (ImportError, ValueError, OSError) as error:
        raise InvalidArgumentError(f"fsspec cannot open {uri}: {error}") from None
    return backend, backend_path


def _convert_info(path: str, info: dict[str, Any]) -> FileStatus:
    is_directory = info["type"] == "directory"
    return FileStatus(path, is_directory=is_directory, length=0 if is_directory else info["size"])
