"""The file objects of `minimr://`: the store's reader and writer, with what fsspec adds to them."""

import contextlib
import errno
import io
import opcode
import sys
import threading
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import IO, Any

from minimr.errors import (
    DiskFullError,
    InvalidArgumentError,
    MasterUnreachableError,
    MinimrError,
    QuotaExceededError,
)
from minimr.store.upload import AtomicFileWriter

from .store import check_not_forked

type CallSite = tuple[CodeType, int] | None

_CALL_EXIT_WITH_EXCEPTION = opcode.opmap["WITH_EXCEPT_START"]


@contextlib.contextmanager
def raise_os_errors() -> Iterator[None]:
    """Convert a failure of the cluster to OSError. Path and permission errors already are."""
    try:
        check_not_forked()
        yield
    except OSError, InvalidArgumentError:
        raise
    except MasterUnreachableError as error:
        raise ConnectionError(str(error)) from error
    except MinimrError as error:
        codes: dict[type, int] = {DiskFullError: errno.ENOSPC, QuotaExceededError: errno.EDQUOT}
        raise OSError(codes.get(type(error), errno.EIO), str(error)) from error


def _get_call_site() -> CallSite:
    """Return the Python instruction that led to the caller, or None on a native thread."""
    frame = sys._getframe(1).f_back
    return (frame.f_code, frame.f_lasti) if frame else None


def _pair_with_seek(read: Callable[..., Any]) -> Any:
    """Wrap `read` so that it starts where the same native call, on the same thread, has sought."""

    def read_after_seek(self: Reader, *arguments: Any) -> Any:
        with self._lock:
            seek = self._seeks_by_thread.pop(threading.get_ident(), None)
            if seek and seek[0] == _get_call_site():
                io.BufferedReader.seek(self, seek[1])
            else:
                self._seeks_by_thread.clear()  # A sequential read uses the shared position.
            return read(self, *arguments)

    return read_after_seek


class Reader(io.BufferedReader):
    """A picklable file with the attributes `fs`, `path` and `size`.

    DuckDB's threads share one file, and each calls `seek` and then `read` with no lock but the GIL,
    which an RPC releases. So such a pair from native code acts as one positional read. Python code
    sees one position, as in any file.
    """

    mode = "rb"
    read = _pair_with_seek(io.BufferedReader.read)
    read1 = _pair_with_seek(io.BufferedReader.read1)
    readinto = _pair_with_seek(io.BufferedReader.readinto)
    readline = _pair_with_seek(io.BufferedReader.readline)

    def __init__(self, fs: Any, path: str, size: int, file: io.RawIOBase) -> None:
        super().__init__(_RawReader(file))
        self.fs = fs
        self.path = path
        self.size = size
        self._lock = threading.RLock()
        self._seeks_by_thread: dict[int, tuple[CallSite, int]] = {}

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        with self._lock:
            position = super().seek(offset, whence)
            self._seeks_by_thread[threading.get_ident()] = _get_call_site(), position
            return position

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return _reopen_reader, (self.fs, self.path, self.tell())


def _reopen_reader(fs: Any, path: str, position: int) -> Reader:
    file: Reader = fs.open(path, "rb")
    file.seek(position)
    return file


class _RawReader(io.RawIOBase):
    def __init__(self, file: io.RawIOBase) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    @raise_os_errors()
    def readinto(self, buffer: Any) -> int | None:
        return self._file.readinto(buffer)

    @raise_os_errors()
    def readall(self) -> bytes:
        return self._file.readall()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def close(self) -> None:
        self._file.close()
        super().close()


class Writer(io.BufferedIOBase):
    """Commits on close or, without `autocommit`, when the transaction calls `commit`.

    It is discarded if it is never closed, or is closed by a `with` statement whose block raised.
    """

    def __init__(self, path: str, mode: str, file: AtomicFileWriter, autocommit: bool) -> None:
        self.path = path
        self.mode = mode
        self._file = file
        self._stream: IO[bytes] | io.BufferedIOBase = file
        self._autocommit = autocommit
        self._position = 0
        self._exception_at_open = sys.exception()

    def enable_compression(self, create_compressor: Callable[..., IO[bytes]]) -> None:
        """Compress the data. fsspec's own wrapping would never close this file, for some codecs."""
        self._stream = create_compressor(_WriteOnlyView(self._file), mode="w")

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def write(self, data: Any) -> int:
        if self.closed:
            raise ValueError("write to closed file")
        try:  # A context manager would multiply the cost of a small write.
            check_not_forked()
            self._stream.write(data)
        except MinimrError:
            with raise_os_errors():
                raise
        byte_count = memoryview(data).nbytes
        self._position += byte_count
        return byte_count

    def close(self) -> None:
        if self.closed:
            return
        if sys.exception() not in (None, self._exception_at_open) and _is_exiting_failed_block():
            self.discard()
            return
        super().close()
        with raise_os_errors():
            if self._stream is not self._file:
                self._stream.close()
            if self._autocommit:
                self._file.close()
            elif self._file.is_committable:
                self._file.upload_remaining_data()

    @raise_os_errors()
    def commit(self) -> None:
        if not self.closed:
            raise InvalidArgumentError(
                f"{self.path} is still open at the end of the transaction. Close it first."
            )
        self._file.close()

    @raise_os_errors()
    def discard(self) -> None:
        super().close()
        self._file.discard()
        self._stream.close()

    def __del__(self) -> None:
        self._dealloc_warn(self)

    def _dealloc_warn(self, source: object) -> None:
        """Discard the file. The finalizer of a TextIOWrapper calls this before `close`."""
        if not self.closed:
            self._file._dealloc_warn(source)


class _WriteOnlyView(io.RawIOBase):
    """Prevents a compressor from closing, and so committing, the file that it writes to."""

    def __init__(self, file: AtomicFileWriter) -> None:
        self._file = file

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        # The finalizer of a compressor writes its trailer, even to a discarded file.
        return self._file.write(data) if self._file.is_committable else memoryview(data).nbytes


def _is_exiting_failed_block() -> bool:
    """Return whether the caller runs within an `__exit__` that was passed an exception.

    `fsspec.open`, TextIOWrapper and pandas call only `close` from their `__exit__`, so the stack is
    the only evidence. `sys.exception()` alone would also match an explicit `close` in a handler.
    """
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_code.co_code[frame.f_lasti] == _CALL_EXIT_WITH_EXCEPTION:
            return True
        frame = frame.f_back
    return False
