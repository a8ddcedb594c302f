"""Merges Hadoop SequenceFiles without Java.

A file is a header, which ends with a random sync marker, and then records or blocks, among which
that marker recurs. So files with otherwise equal headers merge by replacing their markers.
"""

from collections.abc import Iterable, Iterator
from typing import IO

from minimr.errors import InvalidArgumentError
from minimr.store import CHUNK_BYTES

MAGIC = b"SEQ\x06"
_MARKER_BYTES = 16
_MAX_FIELD_BYTES = 1 << 24


def merge_sequence_files(parts: Iterable[tuple[str, IO[bytes]]]) -> Iterator[bytes]:
    """Yield one SequenceFile with the records of all `parts`, which are (name, file) pairs."""
    first_header, first_marker = b"", b""
    for name, file in parts:
        with file:
            header = _HeaderReader(name, file).read_header()
            header, marker = header[:-_MARKER_BYTES], header[-_MARKER_BYTES:]
            if not first_header:
                first_header, first_marker = header, marker
                yield header + marker
            elif header != first_header:
                raise InvalidArgumentError(
                    f"{name} has other classes, compression or metadata than the first part, so "
                    "they cannot be one SequenceFile. Read the parts separately."
                )
            pending = b""
            while data := file.read(CHUNK_BYTES):
                data = (pending + data).replace(marker, first_marker)
                pending = data[1 - _MARKER_BYTES :]  # It may be the start of a marker.
                yield data[: len(data) - len(pending)]
            yield pending


class _HeaderReader:
    def __init__(self, name: str, file: IO[bytes]) -> None:
        self._file = file
        self._header = bytearray()
        self._error = InvalidArgumentError(
            f"{name} is not a SequenceFile as the first part is. Read the parts separately."
        )

    def read_header(self) -> bytes:
        if self._read_bytes(len(MAGIC)) != MAGIC:
            raise self._error
        self._read_texts(2)  # The classes of the key and the value.
        is_compressed, _ = self._read_bytes(2)
        if is_compressed:
            self._read_texts(1)  # The codec's class.
        self._read_texts(2 * int.from_bytes(self._read_bytes(4)))  # The metadata.
        self._read_bytes(_MARKER_BYTES)
        return bytes(self._header)

    def _read_texts(self, count: int) -> None:
        """Read `count` strings, each after its length as a VInt of Hadoop's WritableUtils."""
        for _ in range(count):
            length = int.from_bytes(self._read_bytes(1), signed=True)
            if length < -112:
                length = int.from_bytes(self._read_bytes(-112 - length))
            self._read_bytes(length)

    def _read_bytes(self, length: int) -> bytes:
        if not 0 <= length <= _MAX_FIELD_BYTES or len(data := self._file.read(length)) < length:
            raise self._error
        self._header += data
        return data
