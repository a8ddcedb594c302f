"""Pins an input file to the length that it had when the job was planned."""

import io
from typing import IO

from minimr.errors import NonRetryableJobError


class FixedLengthFile(io.BufferedIOBase):
    """Hides bytes appended to a local file after planning, and fails if it was truncated."""

    def __init__(self, file: IO[bytes], length: int, label: str) -> None:
        self._file = file
        self._length = length
        self._label = label
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = self._file.seek(offset + (0, self._position, self._length)[whence])
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        remaining = max(0, self._length - self._position)
        size = remaining if size is None or size < 0 else min(size, remaining)
        data = self._file.read(size)
        self._position += len(data)
        if len(data) < size:
            raise NonRetryableJobError(
                f"{self._label} was truncated while the job ran: it had {self._length} bytes, but "
                f"now ends before byte {self._position}. Do not modify the input while the job "
                "runs."
            )
        return data

    def close(self) -> None:
        self._file.close()
        super().close()
