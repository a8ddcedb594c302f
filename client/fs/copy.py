"""Copies files and directories between file systems, with the semantics of `hadoop fs`."""

import posixpath
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import IO, NamedTuple

from minimr.errors import (
    InvalidArgumentError,
    MasterUnreachableError,
    MinimrError,
    PathExistsError,
    PathIsDirectoryError,
    PathNotDirectoryError,
    PathNotFoundError,
)
from minimr.store import CHUNK_BYTES, SMALL_FILE_BYTES, paths
from minimr.store.batches import split_into_batches
from minimr.store.file_system import FileSystem, WriteSession
from minimr.store.status import FileStatus

from .parallel import run_in_parallel

# Small files are copied in concurrent batches. Large files are copied sequentially, which keeps
# memory use constant.
_THREAD_COUNT = 4


class Transfer(NamedTuple):
    source: FileStatus
    target: str


def create_target_resolver(
    target_fs: FileSystem, destination: str, source_count: int
) -> Callable[[FileStatus], str]:
    """Return a function that maps each source to its target path. `source_count` is their count.

    The target is a child of `destination` if that is a directory, and otherwise `destination`.
    """
    existing, path = target_fs.stat_or_none(destination), target_fs.make_absolute(destination)
    if existing and existing.is_directory:
        return lambda source: target_fs.join_child(path, source.name) if source.name else path
    if source_count > 1:
        raise PathNotDirectoryError(destination) if existing else PathNotFoundError(destination)
    if destination.endswith(("/", "\\")) or not (
        existing or target_fs.stat_or_none(posixpath.dirname(path))
    ):
        raise PathNotFoundError(destination, f"`{target_fs.to_uri(destination)}'")
    return lambda _: path


def check_distinct_targets(
    source_fs: FileSystem,
    target_fs: FileSystem,
    transfers: Iterable[Transfer],
    merge_directories: bool,
) -> None:
    """Raise if two sources have the same target, unless they are directories that may be merged."""
    candidates_by_id: dict[str, list[Transfer]] = {}
    for source, target in transfers:
        candidates = candidates_by_id.setdefault(target_fs.get_collision_id(target), [])
        for other in candidates:
            is_merge = merge_directories and source.is_directory and other.source.is_directory
            is_duplicate = other == (source, target)
            if not (is_merge or is_duplicate) and target_fs.is_same_location(other.target, target):
                raise InvalidArgumentError(
                    f"`{source_fs.get_display_name(other.source.path)}' and "
                    f"`{source_fs.get_display_name(source.path)}' have "
                    f"the same target, `{target_fs.get_display_name(target)}'. Nothing was "
                    "changed. Specify a separate destination for each source."
                )
        if not any(
            other.target == target and other.source.is_directory == source.is_directory
            for other in candidates
        ):
            candidates.append(Transfer(source, target))


def read_chunks(file: IO[bytes], on_bytes: Callable[[int], object] = bool) -> Iterator[bytes]:
    """Yield the chunks of `file`, pass each length to `on_bytes`, and close the file."""
    with file:
        while data := file.read(CHUNK_BYTES):
            yield data
            on_bytes(len(data))


def _raise_error(error: MinimrError) -> None:
    raise error


class Copier:
    """Plans transfers in `add_source`. `copy_files` validates all targets before it writes.

    A failed transfer does not abort the others, unless `on_error` raises.
    """

    def __init__(
        self,
        source_fs: FileSystem,
        target_fs: FileSystem,
        overwrite: bool = False,
        preserve: bool = False,
        on_error: Callable[[MinimrError], None] = _raise_error,
    ) -> None:
        self._source_fs = source_fs
        self._target_fs = target_fs
        self._overwrite = overwrite
        self._preserve = preserve
        self._on_error = on_error
        # By source path and target, so that a repeated source is copied once. Parents come first.
        self._transfers: dict[tuple[str, str], Transfer] = {}
        self._source_paths: set[str] = set()  # Includes the sources that `add_source` rejected.
        self._cancelled = threading.Event()
        self.completed: list[Transfer] = []  # A directory precedes its contents.

    @property
    def total_bytes(self) -> int:
        return sum(source.length for source, _ in self._transfers.values())

    def add_source(self, source: FileStatus, target: str) -> None:
        """Plan to copy `source`, with all its descendants, to `target`."""
        descendants = self._source_fs.ls(source.path, recursive=True) if source.is_directory else []
        self._source_paths.update(entry.path for entry in (source, *descendants))
        if self._source_fs is self._target_fs and paths.is_within(target, source.path):
            reason = "are identical" if target == source.path else "is a subdirectory of itself"
            raise InvalidArgumentError(f"`{source.path}' to `{target}': {reason}")
        self._add_transfer(source, target)
        targets = {source.path: target}
        for entry in descendants:
            if directory := targets.get(posixpath.dirname(entry.path)):
                self._try_operation(self._add_descendant, entry, directory, targets)

    def _add_descendant(self, source: FileStatus, directory: str, targets: dict[str, str]) -> None:
        target = self._target_fs.join_child(directory, source.name)
        self._add_transfer(source, target)
        if source.is_directory:
            targets[source.path] = target

    def _add_transfer(self, source: FileStatus, target: str) -> None:
        if source.is_access_denied:
            self._source_fs.ls(source.path)  # Raises an error that names the directory's owner.
        self._transfers[source.path, target] = Transfer(source, target)

    def copy_files(self, on_bytes: Callable[[int], object] = bool) -> None:
        self._check_plan()
        small_transfers: list[Transfer] = []
        large_transfers: list[Transfer] = []
        for transfer in self._create_directories():
            source, target = transfer
            # Streams stay on the main thread, where Ctrl-C interrupts a blocked read or write.
            is_stream = self._target_fs.is_stream(target) or (
                not source.length and self._source_fs.is_stream(source.path)
            )
            is_large = source.length > SMALL_FILE_BYTES
            (large_transfers if is_large or is_stream else small_transfers).append(transfer)
        batches = list(split_into_batches(small_transfers, lambda each: each.source.length))
        with self._target_fs.begin_write() as session:

            def copy_batch(batch: list[Transfer]) -> None:
                self._try_operation(self._copy_batch, session, batch, large_transfers, on_bytes)

            run_in_parallel(copy_batch, batches, _THREAD_COUNT, self._cancelled)
            for transfer in large_transfers:
                self._try_operation(self._copy_large_file, session, transfer, on_bytes)
        for source, target in reversed(self.completed) if self._preserve else ():
            if source.is_directory:
                self._try_operation(self._target_fs.copy_attributes, target, source)

    def _check_plan(self) -> None:
        transfers = self._transfers.values()
        check_distinct_targets(self._source_fs, self._target_fs, transfers, merge_directories=True)
        if self._source_fs is self._target_fs:
            for source, target in transfers:
                if not source.is_directory and target in self._source_paths:
                    raise InvalidArgumentError(
                        f"`{target}' is both a source and the target of `{source.path}'. Nothing "
                        "was changed. Copy them with separate commands."
                    )

    def _create_directories(self) -> list[Transfer]:
        """Create the target directories. Return the file transfers whose directory exists."""
        files = []
        failed_directories: set[str] = set()
        for transfer in self._transfers.values():
            source, target = transfer
            if posixpath.dirname(target) in failed_directories:
                failed_directories.add(target)
            elif not source.is_directory:
                files.append(transfer)
            elif self._try_operation(self._target_fs.mkdir, target):
                self.completed.append(transfer)
            else:
                failed_directories.add(target)
        return files

    def _copy_batch(
        self,
        session: WriteSession,
        batch: list[Transfer],
        large_transfers: list[Transfer],
        on_bytes: Callable[[int], object],
    ) -> None:
        """Copy small files. Add those that are larger than was listed to `large_transfers`."""
        open_file = self._source_fs.create_opener([transfer.source for transfer in batch])
        contents: dict[str, bytes] = {}  # By target.

        def read_file(transfer: Transfer) -> None:
            with open_file(transfer.source) as file:
                data = file.read(transfer.source.length)
                if file.read(1):
                    large_transfers.append(transfer)
                else:
                    contents[transfer.target] = data
                    on_bytes(len(data))

        # Everything is read first, so that a thread that is blocked on a worker at exit has no
        # temporary file to leave behind.
        for transfer in batch:
            self._try_operation(read_file, transfer)
            if self._cancelled.is_set():
                return
        errors = session.write_batch(contents, self._overwrite)
        for transfer in batch:
            if transfer.target in contents and transfer.target not in errors:
                self._try_operation(self._complete_transfer, transfer)
        for error in errors.values():
            self._report_error(error)

    def _copy_large_file(
        self, session: WriteSession, transfer: Transfer, on_bytes: Callable[[int], object]
    ) -> None:
        source, target = transfer
        existing = self._target_fs.stat_or_none(target) if source.length else None
        # Fail before a long transfer, not at its commit.
        if existing and (existing.is_directory or not self._overwrite):
            raise PathIsDirectoryError(target) if existing.is_directory else PathExistsError(target)
        data = read_chunks(self._source_fs.open_file(source), on_bytes)
        session.write(target, data, self._overwrite)
        self._complete_transfer(transfer)

    def _complete_transfer(self, transfer: Transfer) -> None:
        if self._preserve:
            self._target_fs.copy_attributes(transfer.target, transfer.source)
        self.completed.append(transfer)

    def _try_operation(self, operation: Callable[..., None], *arguments: object) -> bool:
        """Call `operation` and return whether it succeeded. Pass its error to `on_error`."""
        try:
            operation(*arguments)
        except MasterUnreachableError:
            raise
        except MinimrError as error:
            self._report_error(error)
            return False
        return True

    def _report_error(self, error: MinimrError) -> None:
        if not self._cancelled.is_set():
            self._on_error(error)
