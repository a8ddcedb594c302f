"""The store as a Java attempt sees it: what it writes below the job's output stays private.

The job's own OutputCommitter runs against this view. The files that it leaves outside `_temporary`
are the attempt's result, which the master links only if it commits the attempt.
"""

import itertools
import posixpath
from pathlib import Path
from typing import IO, Any

from minimr import errors
from minimr.rpc.master_client import MasterClient
from minimr.store import paths
from minimr.store.client import StoreClient
from minimr.store.paths import AnyPath
from minimr.store.reader import BlockSource
from minimr.store.status import FileStatus
from minimr.stubs.admin_pb2 import FileBlockStatus
from minimr.stubs.cluster_pb2 import Settings


class OutputOverlay(StoreClient):
    def __init__(
        self,
        master: MasterClient,
        settings: Settings,
        user: str,
        blocks: BlockSource,
        output: str | None,
        spool_directory: Path,
    ) -> None:
        super().__init__(master, settings, user)
        self.blocks = blocks
        self._output = output
        # By store path: a local file, or None for a directory. Local names are numbers, because a
        # store name need not be valid on this system.
        self._entries: dict[str, Path | None] = {output: None} if output else {}
        self._spool_files = (spool_directory / f"output-{index}" for index in itertools.count())

    def list_output_files(self) -> dict[str, Path]:
        """Return the attempt's result, by name relative to the output directory."""
        files = {
            posixpath.relpath(path, self._output): file
            for path, file in sorted(self._entries.items())
            if file
        }
        return {name: file for name, file in files.items() if "_temporary" not in name.split("/")}

    def _is_private(self, path: AnyPath) -> bool:
        return bool(self._output and paths.is_within(str(path), self._output))

    def _list_subtree(self, path: AnyPath) -> list[str]:
        self.stat(path)
        if path not in self._entries or path == self._output:
            raise errors.PermissionDeniedError(f"{path} does not belong to this attempt.")
        return [entry for entry in self._entries if paths.is_within(entry, str(path))]

    def stat(self, path: AnyPath, access: int = 0) -> FileStatus:
        if path not in self._entries:
            return super().stat(path, access)
        file = self._entries[str(path)]
        return FileStatus(
            path=str(path),
            is_directory=not file,
            length=file.stat().st_size if file else 0,
            replication=self.replication,
            block_size=self.block_size,
            owner=self.user,
            mode=0o644 if file else 0o755,
        )

    def exists(self, path: AnyPath) -> bool:
        return path in self._entries or super().exists(path)

    def ls(self, path: AnyPath = ".", recursive: bool = False) -> list[FileStatus]:
        if path not in self._entries:
            return super().ls(path)
        if self._entries[str(path)]:
            return [self.stat(path)]
        try:
            statuses = {status.path: status for status in super().ls(path)}
        except errors.PathNotFoundError:
            statuses = {}
        children = (entry for entry in self._entries if posixpath.dirname(entry) == path)
        statuses |= {child: self.stat(child) for child in children}
        return [statuses[child] for child in sorted(statuses)]

    def get_block_status(self, path: AnyPath = "/") -> list[FileBlockStatus]:
        return [] if path in self._entries else super().get_block_status(path)

    def mkdir(self, path: AnyPath, parents: bool = True) -> None:
        if not self._is_private(path):
            super().mkdir(path, parents)
        elif self._entries.get(str(path)):
            raise errors.PathNotDirectoryError(str(path))
        elif path not in self._entries:
            self.mkdir(posixpath.dirname(path))
            self._entries[str(path)] = None

    def rm(self, path: AnyPath, recursive: bool = False) -> None:
        if not self._is_private(path):
            super().rm(path, recursive)
            return
        if path not in self._entries and not self.stat(path).is_directory:
            return  # The master replaces this file when it commits the job.
        subtree = self._list_subtree(path)
        if len(subtree) > 1 and not recursive:
            raise errors.DirectoryNotEmptyError(str(path))
        for entry in subtree:
            del self._entries[entry]

    def rmdir(self, path: AnyPath) -> None:
        self.rm(path) if self._is_private(path) else super().rmdir(path)

    def mv(self, source: AnyPath, target: AnyPath) -> None:
        if not self._is_private(source) and not self._is_private(target):
            super().mv(source, target)
            return
        if not self._is_private(source) or not self._is_private(target):
            raise errors.PermissionDeniedError(
                f"A task cannot rename {source} to {target}, across the boundary of the job's "
                f"output {self._output}. Copy the file instead."
            )
        if target in self._entries or paths.is_within(str(target), str(source)):
            raise errors.PathExistsError(str(target))
        subtree = self._list_subtree(source)
        self.mkdir(posixpath.dirname(target))
        for entry in subtree:
            self._entries[str(target) + entry.removeprefix(str(source))] = self._entries.pop(entry)

    def set_attributes(self, path: AnyPath, **attributes: Any) -> None:
        if path not in self._entries:  # Output files get the default attributes.
            super().set_attributes(path, **attributes)

    def open(self, path: AnyPath, mode: str = "rb", encoding: str = "utf-8") -> IO[Any]:
        if not self._is_private(path) or (mode in ("rb", "ab") and path not in self._entries):
            return super().open(path, mode, encoding)
        if path not in self._entries:
            self.mkdir(posixpath.dirname(path))
            self._entries[str(path)] = next(self._spool_files)
        elif mode == "xb":
            raise errors.PathExistsError(str(path))
        if not (file := self._entries[str(path)]):
            raise errors.PathIsDirectoryError(str(path))
        return file.open(mode)
