"""`minimr://`: adapts `cluster.fs` to fsspec. Nothing is cached, so no listing is stale."""

import contextlib
import datetime
import functools
import os
import posixpath
import stat
from collections.abc import Iterator
from typing import Any

import fsspec
from fsspec.callbacks import DEFAULT_CALLBACK
from fsspec.compression import compr
from fsspec.config import apply_config
from fsspec.core import get_compression
from fsspec.spec import AbstractFileSystem
from fsspec.utils import isfilelike, stringify_path

from minimr.client.fs.copy import Copier
from minimr.client.fs.fsspec_files import Reader, Writer, raise_os_errors
from minimr.client.fs.local import LocalFileSystem
from minimr.client.fs.move import move_paths
from minimr.client.fs.store import StoreFileSystem
from minimr.errors import InvalidArgumentError, PathExistsError, PathNotFoundError
from minimr.store import paths
from minimr.store.status import FileStatus

from .storage_options import ClusterReference, connect_store, resolve_options

type Info = dict[str, Any]


class _OptionResolver(type(AbstractFileSystem)):  # type: ignore[misc]
    """Resolves the default cluster first, so that it is part of the instance cache's key."""

    def __call__(cls, cluster: object = None, user: str | None = None, **options: Any) -> Any:
        options = apply_config(cls, options)
        cluster, user = cluster or options.get("cluster"), user or options.get("user")
        return super().__call__(**options | resolve_options(cluster, user))


class MinimrFileSystem(AbstractFileSystem, metaclass=_OptionResolver):  # type: ignore[misc]
    """The store of a minimr cluster.

    `minimr:///a/b` is absolute, and `minimr://a/b` is relative to the user's home directory. The
    names in a result are relative if the argument is, because pyarrow requires a common prefix.

    Args:
        cluster: A `Cluster`, or the path of a cluster.yaml. By default, the most recent open
            embedded cluster, or else the cluster.yaml that the command line would find.
        user: The user name to act as. By default that of `cluster`, or as on the command line.
    """

    protocol = "minimr"

    def __init__(
        self, cluster: ClusterReference = None, user: str | None = None, **options: Any
    ) -> None:
        super().__init__(**options)
        self._cluster = cluster
        self._user = user

    @functools.cached_property
    def _store(self) -> StoreFileSystem:
        """Connects on first use: a scheduler may unpickle this without access to the cluster."""
        return connect_store(self._cluster, self._user)

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(item) for item in path]
        return posixpath.normpath(paths.strip_scheme(stringify_path(path))).replace("//", "/")

    @classmethod
    def _parent(cls, path: Any) -> str:
        parent: str = posixpath.dirname(cls._strip_protocol(path))
        return parent or "."

    @raise_os_errors()
    def info(self, path: Any, **options: Any) -> Info:
        path = self._strip_protocol(path)
        return _build_info(path, self._store.stat(path))

    @raise_os_errors()
    def ls(self, path: Any, detail: bool = True, **options: Any) -> list[Any]:
        infos = self._list_infos(self._strip_protocol(path), recursive=False)
        return infos if detail else [info["name"] for info in infos]

    def _list_infos(self, path: str, recursive: bool) -> list[Info]:
        prefix_length = len(self._store.make_absolute(path).rstrip("/")) + 1
        return [
            _build_info(posixpath.normpath(posixpath.join(path, entry.path[prefix_length:])), entry)
            for entry in self._store.ls(path, recursive)
        ]

    @raise_os_errors()
    def find(
        self,
        path: Any,
        maxdepth: int | None = None,
        withdirs: bool = False,
        detail: bool = False,
        **options: Any,
    ) -> Any:
        """List a tree with one RPC. The inherited method would also hide a connection error."""
        if maxdepth is not None and maxdepth < 1:
            raise InvalidArgumentError(f"`maxdepth` must be at least 1, but is {maxdepth}.")
        root = self._strip_protocol(path)
        infos = list(self._iterate_descendants(root, maxdepth))
        if withdirs and path and self.isdir(root):  # `glob` passes "" for a pattern such as `*`.
            infos.append(self.info(root))
        infos_by_name = {
            info["name"]: info
            for info in sorted(infos, key=lambda info: info["name"])
            if withdirs or info["type"] == "file"
        }
        return infos_by_name if detail else list(infos_by_name)

    def _iterate_descendants(self, path: str, maxdepth: int | None) -> Iterator[Info]:
        try:
            infos = self._list_infos(path, recursive=maxdepth is None)
        except FileNotFoundError, NotADirectoryError:
            return
        for info in infos:
            yield info
            if maxdepth and maxdepth > 1 and info["type"] == "directory":
                with contextlib.suppress(PermissionError):  # As in a recursive listing.
                    yield from self._iterate_descendants(info["name"], maxdepth - 1)

    def _get_type(self, path: Any) -> str | None:
        """Return None for a missing path. The inherited predicates treat any error as that."""
        try:
            return str(self.info(path)["type"])
        except FileNotFoundError, NotADirectoryError:
            return None

    def exists(self, path: Any, **options: Any) -> bool:
        return self._get_type(path) is not None

    def isdir(self, path: Any) -> bool:
        return self._get_type(path) == "directory"

    def isfile(self, path: Any) -> bool:
        return self._get_type(path) == "file"

    def modified(self, path: Any) -> datetime.datetime:
        return datetime.datetime.fromtimestamp(self.info(path)["mtime"], datetime.UTC)

    def expand_path(
        self,
        path: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        assume_literal: bool = False,
        **options: Any,
    ) -> list[str]:
        """As in the shell, a name such as `r[1].txt` is a glob only if no such file exists."""
        expanded: set[str] = set()
        for item in self._strip_protocol(_as_list(path)):
            is_literal = assume_literal or not fsspec.core.has_magic(item) or self.exists(item)
            with contextlib.suppress(FileNotFoundError):
                expanded.update(
                    super().expand_path([item], recursive, maxdepth, is_literal, **options)
                )
        if not expanded:
            raise PathNotFoundError(str(path))
        return sorted(expanded)

    @raise_os_errors()
    def mkdir(self, path: Any, create_parents: bool = True, **options: Any) -> None:
        path = self._strip_protocol(path)
        if create_parents:
            if self.exists(path):
                raise PathExistsError(path)
            self._store.mkdir(self._parent(path))
        self._store.mkdir(path, parents=False)

    @raise_os_errors()
    def makedirs(self, path: Any, exist_ok: bool = False) -> None:
        if exist_ok:
            self._store.mkdir(self._strip_protocol(path))
        else:
            self.mkdir(path)

    @raise_os_errors()
    def rmdir(self, path: Any) -> None:
        self._store.rmdir(self._strip_protocol(path))

    @raise_os_errors()
    def rm_file(self, path: Any) -> None:
        self._store.rm(self._strip_protocol(path))

    @raise_os_errors()
    def rm(self, path: Any, recursive: bool = False, maxdepth: int | None = None) -> None:
        if path == []:
            return
        if any(item == "" for item in _as_list(path)):  # It would select the home directory.
            raise InvalidArgumentError("A path cannot be empty.")
        is_depth_limited = recursive and maxdepth is not None
        for item in reversed(self.expand_path(path, is_depth_limited, maxdepth)):
            if is_depth_limited and self.isdir(item):
                self._store.rmdir(item)
            else:
                self._store.rm(item, recursive)

    @raise_os_errors()
    def mv(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        **options: Any,
    ) -> None:
        """Rename without copying. A file is replaced only if `path2` is its own path."""
        if maxdepth is not None:
            raise InvalidArgumentError("`mv` renames whole directories. Omit `maxdepth`.")
        if isinstance(path2, list):
            for source, target in list(zip(_as_list(path1), path2, strict=True)):
                self.mv(source, target)
            return
        sources = self.expand_path(path1)
        is_single_source = sources == [self._strip_protocol(path1)]
        is_directory = not is_single_source or (
            stringify_path(path2).endswith("/") and not self.isdir(path1)
        )
        move_paths(self._store, sources, self._strip_protocol(path2), is_directory)

    def _make_absolute(self, path: Any) -> Any:
        """Keep a trailing slash. fsspec derives wrong targets from a source with no directory."""
        if isinstance(path, list):
            return [self._make_absolute(item) for item in path]
        suffix = "/" if stringify_path(path).endswith("/") else ""
        return self._store.make_absolute(self._strip_protocol(path)) + suffix

    @raise_os_errors()
    def copy(self, path1: Any, path2: Any, *arguments: Any, **options: Any) -> None:
        path1, path2 = self._make_absolute(path1), self._make_absolute(path2)
        super().copy(path1, path2, *arguments, **options)

    @raise_os_errors()
    def get(self, rpath: Any, lpath: Any, *arguments: Any, **options: Any) -> None:
        super().get(self._make_absolute(rpath), lpath, *arguments, **options)

    @raise_os_errors()
    def cp_file(self, path1: Any, path2: Any, **options: Any) -> None:
        self._copy_entry(path1, self._store, self._strip_protocol(path2), DEFAULT_CALLBACK)

    @raise_os_errors()
    def get_file(
        self, rpath: Any, lpath: Any = None, callback: Any = DEFAULT_CALLBACK, **options: Any
    ) -> None:
        if lpath is None or isfilelike(lpath) or options.get("outfile"):
            super().get_file(rpath, lpath, callback, **options)
        else:
            self._copy_entry(rpath, LocalFileSystem(), os.fspath(lpath), callback)

    def _copy_entry(
        self, path: Any, target_fs: StoreFileSystem | LocalFileSystem, target: str, callback: Any
    ) -> None:
        """Copy a file atomically, or a directory without its entries."""
        source = self._store.stat(self._strip_protocol(path))
        target = target_fs.make_absolute(target)
        target_fs.mkdir(target if source.is_directory else posixpath.dirname(target))
        if not source.is_directory:
            callback.set_size(source.length)
            copier = Copier(self._store, target_fs, overwrite=True)
            copier.add_source(source, target)
            copier.copy_files(callback.relative_update)

    def cat_file(
        self, path: Any, start: int | None = None, end: int | None = None, **options: Any
    ) -> bytes:
        with self.open(path, "rb", **options) as file:
            start, end, _ = slice(start, end).indices(file.size)
            file.seek(start)
            return bytes(file.read(max(0, end - start)))

    def pipe_file(self, path: Any, value: bytes, mode: str = "overwrite", **options: Any) -> None:
        with self.open(path, "xb" if mode == "create" else "wb", **options) as file:
            file.write(value)

    @raise_os_errors()
    def touch(self, path: Any, truncate: bool = True, **options: Any) -> None:
        if truncate or not self.exists(path):
            self.pipe_file(path, b"")
        else:
            self._store.touch(self._strip_protocol(path))

    def open(
        self,
        path: Any,
        mode: str = "rb",
        block_size: int | None = None,
        cache_options: Any = None,
        compression: str | None = None,
        **options: Any,
    ) -> Any:
        if "r" in mode or "b" not in mode:  # For text, the inherited method calls this one again.
            return super().open(path, mode, block_size, cache_options, compression, **options)
        codec = get_compression(self._strip_protocol(path), compression)
        file = super().open(path, mode, **options)
        if codec:
            file.enable_compression(compr[codec])
        return file

    @raise_os_errors()
    def _open(
        self, path: str, mode: str = "rb", autocommit: bool = True, **options: Any
    ) -> Reader | Writer:
        if mode != "rb":
            return Writer(path, mode, self._store.open_writer(path, mode), autocommit)
        file = self._store.stat_readable_file(path)
        reader = self._store.blocks.open_file(
            file.id, file.length, file.path, is_random_access=True
        )
        return Reader(self, path, file.length, reader.detach())


def _as_list(path: Any) -> list[Any]:
    return [path] if isinstance(path, str | os.PathLike) else list(path)


def _build_info(name: str, entry: FileStatus) -> Info:
    return {
        "name": name,
        "size": entry.length,
        "type": "directory" if entry.is_directory else "file",
        "mtime": entry.modified_ms / 1000,
        "mode": entry.mode | (stat.S_IFDIR if entry.is_directory else stat.S_IFREG),
        "owner": entry.owner,
        "group": entry.group,
        "replication": entry.replication,
        "block_size": entry.block_size,
        "ino": entry.id,  # Makes `ukey` differ for two versions within one millisecond.
    }
