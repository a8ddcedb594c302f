"""The store's `FileSystem`, for clients and tasks. Relative paths start at /user/NAME."""

import contextlib
import io
import os
import posixpath
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any

from minimr.errors import (
    InvalidArgumentError,
    PathError,
    PathExistsError,
    PathIsDirectoryError,
    PermissionDeniedError,
)
from minimr.rpc.master_client import MasterClient
from minimr.store import paths
from minimr.store.file_system import FileSystem
from minimr.store.paths import AnyPath
from minimr.store.reader import BlockSource
from minimr.store.status import FileStatus, decode_file_status
from minimr.stubs.admin_pb2 import FileBlockStatus
from minimr.stubs.cluster_pb2 import Settings
from minimr.stubs.store_pb2 import (
    CommitFile,
    Delete,
    Expunge,
    ListRequest,
    MakeDirectory,
    Quota,
    QuotaRequest,
    Rename,
    SetAttributes,
)
lazy from minimr.store.batches import ReadAheadCache
lazy from minimr.store.upload import AtomicFileWriter, AtomicTextWriter, UploadSession

_READ_ACCESS = 4
_MIN_SIBLINGS_TO_LIST = 8  # Listing their directory then replaces a call for each.
_IF_EXISTS_BY_MODE = {"w": CommitFile.REPLACE, "x": CommitFile.REFUSE, "a": CommitFile.APPEND}


class StoreClient(FileSystem):
    def __init__(self, connection: MasterClient, settings: Settings, user: str) -> None:
        self.user = user
        self.replication = settings.replication  # This and the next two apply to new files.
        self.block_size = settings.block_size
        self.mode = 0o644
        self.blocks = BlockSource(connection)
        self._connection = connection

    def make_absolute(self, path: AnyPath) -> str:
        return paths.normalize_path(path, self.user)

    def to_uri(self, path: AnyPath) -> str:
        return f"hdfs://{self._connection.addresses[0]}{self.make_absolute(path)}"

    def _list_entries(
        self, path: AnyPath, depth: ListRequest.Depth.ValueType, access: int = 0
    ) -> list[FileStatus]:
        request = ListRequest(
            user=self.user, path=self.make_absolute(path), depth=depth, access=access
        )

        def stream_entries(request: ListRequest, timeout: float) -> Iterator[FileStatus]:
            # Each page is decoded on arrival, while the master builds the next one.
            for page in self._connection.store.List(request, timeout=timeout):
                yield from map(decode_file_status, page.entries)

        return self._connection.call_streaming(stream_entries, request)

    def stat(self, path: AnyPath, access: int = 0) -> FileStatus:
        """Return the status of `path`. Raise if the user lacks `access` (4: read, 2: write)."""
        return self._list_entries(path, ListRequest.SELF, access)[0]

    def stat_all(self, paths: Sequence[str]) -> list[FileStatus]:
        absolute_paths = list(map(self.make_absolute, paths))
        files: dict[str, FileStatus] = {}
        for directory, count in Counter(map(posixpath.dirname, absolute_paths)).items():
            if count >= _MIN_SIBLINGS_TO_LIST:
                with contextlib.suppress(PathError, PermissionDeniedError):  # `stat` reports it.
                    files |= {e.path: e for e in self.ls(directory) if not e.is_directory}
        return [
            files.get(absolute_path) or self.stat(path)
            for path, absolute_path in zip(paths, absolute_paths, strict=True)
        ]

    def ls(self, path: AnyPath = ".", recursive: bool = False) -> list[FileStatus]:
        entries = self._list_entries(
            path, ListRequest.DESCENDANTS if recursive else ListRequest.CHILDREN
        )
        return entries[1:] if entries[0].is_directory else entries

    def get_block_status(self, path: AnyPath = "/") -> list[FileBlockStatus]:
        """Return `path` and its descendants, with each file's blocks and replica locations."""
        depth = ListRequest.DESCENDANTS
        request = ListRequest(user=self.user, path=self.make_absolute(path), depth=depth)
        pages = self._connection.call_streaming(self._connection.admin.Check, request)
        return [entry for page in pages for entry in page.entries]

    def mkdir(self, path: AnyPath, parents: bool = True) -> None:
        """Create a directory. With `parents`, behave like `mkdir -p`."""
        self._request_change(
            make_directory=MakeDirectory(path=self.make_absolute(path), parents=parents)
        )

    def rm(self, path: AnyPath, recursive: bool = False) -> None:
        scope = Delete.TREE if recursive else Delete.FILE
        self._request_change(delete=Delete(path=self.make_absolute(path), scope=scope))

    def move_to_trash(self, path: AnyPath, recursive: bool = False) -> str | None:
        """Move `path` to the user's trash, and return its path there.

        If the cluster has no trash or `path` is already in it, delete it and return None.
        """
        scope = Delete.TREE if recursive else Delete.FILE
        delete = Delete(path=self.make_absolute(path), scope=scope, use_trash=True)
        return self._connection.request_change(self.user, delete=delete).id or None

    def expunge_trash(self, immediate: bool = False) -> None:
        """Delete the expired checkpoints and make a new one or, if `immediate`, empty the trash."""
        self._request_change(expunge=Expunge(is_immediate=immediate))

    def get_quota(self, name: str | None = None) -> Quota:
        """Return the limits and usage of this user or, for the superuser, of the user `name`."""
        request = QuotaRequest(user=self.user, name=name or self.user)
        quota: Quota = self._connection.call_unary(self._connection.store.GetQuota, request)
        return quota

    def rmdir(self, path: AnyPath) -> None:
        self._request_change(
            delete=Delete(path=self.make_absolute(path), scope=Delete.EMPTY_DIRECTORY)
        )

    def mv(self, source: AnyPath, target: AnyPath) -> None:
        self._request_change(
            rename=Rename(source=self.make_absolute(source), target=self.make_absolute(target))
        )

    def set_attributes(self, path: AnyPath, **attributes: Any) -> None:
        """Change any of `mode`, `owner`, `group`, `replication` and `modified_ms`."""
        self._request_change(
            set_attributes=SetAttributes(path=self.make_absolute(path), **attributes)
        )

    def touch(self, path: AnyPath) -> None:
        if self.stat_or_none(path):
            self.set_attributes(path, modified_ms=time.time_ns() // 1_000_000)
        else:
            self._request_change(commit_file=self._build_empty_commit(path))

    def _build_empty_commit(self, path: AnyPath) -> CommitFile:
        commit = CommitFile(path=self.make_absolute(path))
        commit.content.replication, commit.content.block_size = self.replication, self.block_size
        return commit

    def copy_attributes(self, path: AnyPath, source: FileStatus) -> None:
        self.set_attributes(path, mode=source.mode, modified_ms=source.modified_ms)

    def _request_change(self, **change: Any) -> None:
        self._connection.request_change(self.user, **change)

    def open(self, path: AnyPath, mode: str = "rb", encoding: str = "utf-8") -> IO[Any]:
        """Open `path` to read (`r`), write (`w`), create (`x`) or append (`a`); add `b` for bytes.

        Written data is committed atomically on close. It is discarded if the `with` block raises
        or the file is never closed.
        """
        path = os.fspath(path)
        base_mode = mode.replace("b", "").replace("t", "")
        if base_mode == "r":
            file = self.stat_readable_file(path)
            reader = self.blocks.open_file(file.id, file.length, file.path)
            return reader if "b" in mode else io.TextIOWrapper(reader, encoding)
        writer: Any = self.open_writer(path, mode)
        return writer if "b" in mode else AtomicTextWriter(writer, encoding, newline="\n")

    def create_opener(self, files: Sequence[FileStatus]) -> Callable[[FileStatus], IO[bytes]]:
        cache = ReadAheadCache(self.blocks, files)
        return lambda file: cache.open_cached_file(file) or self.open_file(file)

    def stat_readable_file(self, path: str) -> FileStatus:
        """Return the status of `path`. Raise unless it is a file that the user may read."""
        file = self.stat(path, _READ_ACCESS)
        if file.is_directory:
            raise PathIsDirectoryError(path)
        return file

    def open_writer(self, path: str, mode: str) -> AtomicFileWriter:
        """Open `path` to write bytes. `mode` is `w`, `x` or `a`, as for `open`."""
        base_mode = mode.replace("b", "").replace("t", "")
        if base_mode not in _IF_EXISTS_BY_MODE:
            raise InvalidArgumentError(f"Invalid mode {mode!r} for {path}. Use r, w, x or a.")
        # The commit repeats these checks. Failing here avoids an unnecessary upload.
        if existing := self.stat_or_none(path):
            if existing.is_directory:
                raise PathIsDirectoryError(path)
            if base_mode == "x":
                raise PathExistsError(path)
        # Appended blocks use the file's existing block size and replication.
        template = existing if existing and base_mode == "a" else self
        upload = UploadSession(
            self._connection, self.user, template.block_size, template.replication
        )
        target, if_exists = self.make_absolute(path), _IF_EXISTS_BY_MODE[base_mode]
        return AtomicFileWriter(
            upload,
            target,
            lambda data: upload.commit_file(target, data, if_exists, True, self.mode),
        )

    def begin_write(self) -> UploadSession:
        return UploadSession(self._connection, self.user, self.block_size, self.replication)

    def read_bytes(self, path: AnyPath) -> bytes:
        with self.open(path) as file:
            return bytes(file.read())

    def write_bytes(self, path: AnyPath, data: bytes) -> None:
        with self.open(path, "wb") as file:
            file.write(data)
