"""Writes store files from a client: uploads blocks under a lease, then commits each file."""

import contextlib
import io
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from minimr.errors import DiskFullError, MinimrError, QuotaExceededError, RetryableError
from minimr.rpc.errors import decode_error_detail
from minimr.rpc.master_client import MasterClient, generate_request_id
from minimr.stubs.store_pb2 import (
    ChangeRequest,
    ChangeRequests,
    CommitFile,
    Empty,
    FileBlocks,
    Lease,
    WrittenBlock,
)
from minimr.util.units import format_count

from . import CHUNK_BYTES, LEASE_SECONDS
from .file_system import WriteSession
from .writer import BlockSink, FileWriter


class UploadSession(WriteSession):
    """A lease, renewed by a background thread, under which any number of files can be written."""

    def __init__(
        self, connection: MasterClient, user: str, block_size: int, replication: int
    ) -> None:
        self._connection = connection
        self._user = user
        self._block_size = block_size
        self._replication = replication
        self._lease = Lease(id=connection.request_change(user, open_lease=Empty()).id)
        self._sink = BlockSink(connection, self._lease.id)
        self._closed = threading.Event()
        self._is_abandoned = False
        threading.Thread(target=self._renew_lease, daemon=True).start()

    def _renew_lease(self) -> None:
        while not self._closed.wait(LEASE_SECONDS / 6):
            try:
                self._connection.call_once(self._connection.store.Renew, self._lease)
            except RetryableError:
                continue
            except MinimrError, ValueError:  # The next write reports the error.
                return
        if self._is_abandoned:
            with contextlib.suppress(MinimrError, ValueError):  # The connection may be closed.
                self.close()

    def abandon_lease(self) -> None:
        """Close in the background. A finalizer may run inside gRPC, so it must make no RPC."""
        self._is_abandoned = True
        self._closed.set()

    def create_writer(self) -> FileWriter:
        return FileWriter(self._sink, self._block_size, self._replication)

    def upload_blocks(self, data: Iterable[bytes]) -> FileBlocks:
        """Write `data` to new blocks, which belong to no file until they are committed."""
        with self.create_writer() as file:
            file.writelines(data)
            return file.finish_blocks()

    def write(self, path: str, data: Iterable[bytes], overwrite: bool) -> None:
        self.commit_file(
            path, self.upload_blocks(data), CommitFile.REPLACE if overwrite else CommitFile.REFUSE
        )

    def write_batch(self, files: Mapping[str, bytes], overwrite: bool) -> dict[str, MinimrError]:
        if len(files) < 2 or any(len(data) > self._block_size for data in files.values()):
            return super().write_batch(files, overwrite)
        contents = [
            [data[offset : offset + CHUNK_BYTES] for offset in range(0, len(data), CHUNK_BYTES)]
            for data in files.values()
            if data
        ]
        try:
            blocks = self._sink.write_blocks(contents, self._replication) if contents else []
        except QuotaExceededError, DiskFullError:  # Some of the files may fit.
            return super().write_batch(files, overwrite)
        batch, unused_blocks = ChangeRequests(), iter(blocks)
        for path, data in files.items():
            commit = batch.requests.add(
                request_id=generate_request_id(), user=self._user
            ).commit_file
            commit.path = path
            commit.if_exists = CommitFile.REPLACE if overwrite else CommitFile.REFUSE
            commit.content.block_size = self._block_size
            commit.content.replication = self._replication
            if data:
                commit.content.blocks.append(next(unused_blocks))
        errors = self._connection.call_unary(self._connection.store.ChangeBatch, batch).errors
        self._warn_of_missing_replicas(blocks)
        return {
            path: decode_error_detail(errors[index])
            for index, path in enumerate(files)
            if index in errors
        }

    def commit_file(
        self,
        path: str,
        content: FileBlocks,
        if_exists: CommitFile.IfExists.ValueType,
        parents: bool = False,
        mode: int | None = None,
    ) -> None:
        commit = CommitFile(
            path=path, content=content, if_exists=if_exists, parents=parents, mode=mode
        )
        self._connection.request_change(self._user, commit_file=commit)
        self._warn_of_missing_replicas(content.blocks)

    def _warn_of_missing_replicas(self, blocks: Iterable[WrittenBlock]) -> None:
        replica_count = min((len(block.worker_ids) for block in blocks), default=self._replication)
        if replica_count < self._replication:
            self._connection.notify(
                f"Warning: stored on {format_count(replica_count, 'worker')}, not "
                f"{self._replication}, because no other worker accepted the data. The missing "
                "replicas are created when workers become available."
            )

    def close(self) -> None:
        """Release uncommitted blocks. If the master is unreachable, the lease expires instead."""
        self._closed.set()
        request = ChangeRequest(
            request_id=generate_request_id(), user=self._user, close_lease=self._lease
        )
        self._connection.call_once(self._connection.store.Change, request)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AtomicFileWriter(io.BufferedIOBase):
    """A writable file that is committed on close, unless its `with` block raises.

    Garbage collection discards it, because an exception may have interrupted the writer.
    """

    def __init__(
        self, upload: UploadSession, path: str, commit: Callable[[FileBlocks], None]
    ) -> None:
        self._upload = upload
        self._path = path
        self._is_abandoned = False
        self._file = upload.create_writer()
        self._commit: Callable[[FileBlocks], None] | None = commit

    @property
    def is_committable(self) -> bool:
        """Whether `close` would commit the file."""
        return not (self.closed or self._is_abandoned)

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if self.closed:
            raise ValueError("write to closed file")
        if self._is_abandoned:  # A wrapper flushes while it is finalized.
            return memoryview(data).nbytes
        try:
            return self._file.write(data)
        except BaseException:
            self.discard()  # The file would be missing this write's data.
            raise

    def upload_remaining_data(self) -> None:
        """Upload the buffered data, so that `close` only commits. No `write` may follow."""
        try:
            self._file.finish_blocks()
        except BaseException:
            self.discard()
            raise

    def discard(self) -> None:
        self._commit = None
        self.close()

    def close(self) -> None:
        if not self.closed:
            super().close()
            if self._is_abandoned:
                return
            with self._upload, self._file:
                if self._commit:
                    self._commit(self._file.finish_blocks())

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self.discard() if error_type else self.close()

    def __del__(self) -> None:
        self._dealloc_warn(self)

    def _dealloc_warn(self, source: object) -> None:
        """Discard the file. TextIOWrapper and BufferedWriter finalizers call this before close."""
        if not self.is_committable:
            return
        self._is_abandoned = True
        self._upload.abandon_lease()
        warnings.warn(
            f"{self._path} was opened for writing and never closed, so the data was discarded. "
            "Use a `with` block, or call close().",
            ResourceWarning,
            stacklevel=2,
            source=source,
        )


class AtomicTextWriter(io.TextIOWrapper):
    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        binary_writer: Any = self.buffer
        binary_writer.discard() if error_type else self.close()
