"""The operations of StoreFileSystem.java, with the semantics of Hadoop's `FileSystem`."""

import itertools
import posixpath
from typing import IO

from minimr import errors
from minimr.store import paths
from minimr.store.client import StoreClient
from minimr.store.status import FileStatus

from .bridge import Fields, export


class FileService:
    def __init__(self, fs: StoreClient) -> None:
        self._fs = fs
        self._open_files: dict[int, IO[bytes]] = {}
        self._handles = itertools.count()

    @export
    def get_defaults(self) -> Fields:
        return self._fs.block_size, self._fs.replication

    @export
    def get_status(self, path: str) -> Fields:
        return _encode_status(self._find_status(path))

    @export
    def list_directory(self, path: str) -> Fields:
        return [*_encode_status(entry) for entry in self._fs.ls(path)]

    @export
    def list_blocks(self, path: str, start: int, length: int) -> Fields:
        """Yield the worker addresses, worker names, offset and length of each block in a range."""
        for file in self._fs.get_block_status(path)[:1]:
            for located in file.blocks:
                if start - located.block.length < located.offset < start + length:
                    yield ",".join(worker.address for worker in located.replica_locations)
                    yield ",".join(worker.name for worker in located.replica_locations)
                    yield from (located.offset, located.block.length)

    @export
    def make_directory(self, path: str) -> None:
        self._fs.mkdir(path)

    @export
    def delete_path(self, path: str, recursive: bool) -> Fields:
        if path == "/" or not self._fs.exists(path):
            return [False]
        if not recursive and self._fs.stat(path).is_directory:
            self._fs.rmdir(path)
        else:
            self._fs.rm(path, recursive)
        return [True]

    @export
    def rename_path(self, source: str, target: str) -> Fields:
        """As in HDFS, move `source` into `target` if that is a directory, and replace nothing."""
        try:
            if (
                source != target
                and (status := self._fs.stat_or_none(target))
                and status.is_directory
            ):
                target = paths.join_path(target, posixpath.basename(source))
            if source == target:
                return [self._fs.exists(source)]
            self._fs.mv(source, target)
        except errors.PathError, errors.InvalidArgumentError:
            return [False]
        return [True]

    @export
    def set_attribute(self, path: str, name: str, value: str) -> None:
        self._fs.set_attributes(path, **{name: value if name in ("owner", "group") else int(value)})

    @export
    def open_reader(self, path: str) -> Fields:
        status = self._find_status(path)
        if status.is_directory:
            raise errors.PathNotFoundError(path, "it is a directory")
        return self._add_file(self._fs.open(path)), status.length

    @export
    def open_writer(self, path: str, mode: str) -> Fields:
        """As in HDFS, a new file exists at once. Its data appears when it is closed."""
        if mode != "a" and not self._fs.exists(path):
            self._fs.write_bytes(path, b"")
            mode = "w"
        return [self._add_file(self._fs.open(path, f"{mode}b"))]

    @export
    def read_bytes(self, handle: int, offset: int, length: int) -> Fields:
        file = self._get_file(handle)
        file.seek(offset)
        return [file.read(length)]

    @export
    def write_bytes(self, handle: int, data: bytes) -> None:
        self._get_file(handle).write(data)

    @export
    def close_file(self, handle: int) -> None:
        if file := self._open_files.pop(handle, None):
            file.close()

    def close_all_files(self) -> None:
        for handle in list(self._open_files):
            self.close_file(handle)

    def _get_file(self, handle: int) -> IO[bytes]:
        if handle not in self._open_files:
            raise errors.InvalidArgumentError("The stream is closed. Open the file again.")
        return self._open_files[handle]

    def _add_file(self, file: IO[bytes]) -> int:
        handle = next(self._handles)
        self._open_files[handle] = file
        return handle

    def _find_status(self, path: str) -> FileStatus:
        try:
            return self._fs.stat(path)
        except errors.PathNotDirectoryError:
            raise errors.PathNotFoundError(path) from None


def _encode_status(status: FileStatus) -> Fields:
    return (
        *(status.path, status.length, status.is_directory, status.replication, status.block_size),
        *(status.modified_ms, status.mode, status.owner, status.group),
    )
