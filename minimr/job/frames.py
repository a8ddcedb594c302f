"""The file format of map outputs, spills and intermediate parts: checksummed frames.

    frame ... frame  index  [table]  footer

    frame   payload length (8 bytes), CRC32C of the payload (4), payload
    index   for each frame, by partition: partition (4), offset (8), length with its header (8)
    table   for each partition: offset (8) and length (8) of its part of the index, and the CRC32C
            of the partition's number (4) followed by that part (4)
    footer  with a table: its number of entries plus 2**63 (8), CRC32C of those 8 bytes (4)
            without: length of the index (8), CRC32C of the index (4)

The table locates a partition in constant time. It is omitted if all frames are in partition 0.
Each frame belongs to one partition. Integers are little-endian. A worker serves frames without
decoding them, and the reduce task verifies their checksums.
"""

import hashlib
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from google_crc32c import value as crc32c

from minimr.errors import DataCorruptionError
from minimr.util.units import MIB

_HEADER = struct.Struct("<QI")
_INDEX_ENTRY = struct.Struct("<IQQ")
_TABLE_ENTRY = struct.Struct("<QQI")
_HAS_TABLE = 1 << 63
_CHUNK_BYTES = 2 * MIB  # Most frames fit in one chunk.
_MAX_OFFSET = 1 << 62
_MAX_INDEX_BYTES = 128 * MIB  # A task writes the file, and its worker reads the index into memory.
_CORRUPT_INDEX_MESSAGE = "the frame index of a map output is corrupt"


def decode_frames(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the verified payload of each frame in `chunks`, which may be split at any byte."""
    buffer = bytearray()
    for chunk in chunks:
        buffer += chunk
        while len(buffer) >= _HEADER.size:
            length, checksum = _HEADER.unpack_from(buffer)
            end = _HEADER.size + length
            if len(buffer) < end:
                break
            payload = bytes(memoryview(buffer)[_HEADER.size : end])
            del buffer[:end]
            if crc32c(payload) != checksum:
                raise DataCorruptionError(f"checksum mismatch in a frame of {length} bytes")
            yield payload
    if buffer:
        raise DataCorruptionError(f"the last frame is truncated after {len(buffer)} bytes")


class FrameWriter:
    """Writes frames, and then their index, through the callback `write`."""

    def __init__(self, write: Callable[[Any], object]) -> None:
        self._write = write
        self._offset = 0
        self._entries: defaultdict[int, bytearray] = defaultdict(bytearray)  # By partition.
        self._digest = hashlib.blake2b(digest_size=16)

    def write_frame(self, partition: int, payload: bytes) -> None:
        header = _HEADER.pack(len(payload), crc32c(payload))
        length = len(header) + len(payload)
        self._entries[partition] += _INDEX_ENTRY.pack(partition, self._offset, length)
        self._offset += length
        self._digest.update(header)
        self._write(header)
        self._write(payload)

    def write_index(self) -> bytes:
        """Write the index and the footer. Return a digest that is equal for identical frames."""
        parts = [self._entries[number] for number in range(max(self._entries, default=0) + 1)]
        index = b"".join(parts)
        if len(parts) == 1:
            self._write(index + _HEADER.pack(len(index), crc32c(index)))
        else:
            table, offset = bytearray(), self._offset
            for partition, entries in enumerate(parts):
                checksum = _compute_entries_checksum(partition, entries)
                table += _TABLE_ENTRY.pack(offset, len(entries), checksum)
                offset += len(entries)
            size = len(parts) | _HAS_TABLE
            self._write(index + table + _HEADER.pack(size, crc32c(size.to_bytes(8, "little"))))
        self._digest.update(index)
        return self._digest.digest()


def read_range(file: IO[bytes], start: int, end: int) -> Iterator[bytes]:
    """Yield the encoded frames of a part with offsets in [`start`, `end`), for `decode_frames`."""
    for _, offset, length in _INDEX_ENTRY.iter_unpack(_read_entries(file, 0)):
        if start <= offset < end:
            file.seek(offset)
            yield file.read(length)


def read_partition(path: Path, partition: int) -> Iterator[bytes]:
    """Yield the encoded frames of `partition` in write order, in chunks for `decode_frames`."""
    with path.open("rb") as file:
        entries = _read_entries(file, partition)
        for frame_partition, offset, length in _INDEX_ENTRY.iter_unpack(entries):
            if frame_partition == partition:
                file.seek(min(offset, _MAX_OFFSET))
                for bytes_read in range(0, length, _CHUNK_BYTES):
                    if not (chunk := file.read(min(_CHUNK_BYTES, length - bytes_read))):
                        raise DataCorruptionError("a frame extends past the end of the map output")
                    yield chunk


def _read_entries(file: IO[bytes], partition: int) -> bytes:
    """Return the verified index entries of `partition`, or all if the file has no table."""
    end = file.seek(0, 2) - _HEADER.size
    size, checksum = _HEADER.unpack(_read_index_bytes(file, end, _HEADER.size))
    if size < _HAS_TABLE:
        entries = _read_index_bytes(file, end - size, size)
        # The size check rejects a zero-filled file, as left by a power failure.
        is_valid = (size > 0 or end == 0) and crc32c(entries) == checksum
    elif crc32c(size.to_bytes(8, "little")) != checksum:
        raise DataCorruptionError(_CORRUPT_INDEX_MESSAGE)
    elif partition >= (partition_count := size - _HAS_TABLE):
        return b""
    else:
        position = end - (partition_count - partition) * _TABLE_ENTRY.size
        table_entry = _read_index_bytes(file, position, _TABLE_ENTRY.size)
        offset, length, checksum = _TABLE_ENTRY.unpack(table_entry)
        entries = _read_index_bytes(file, min(offset, end), length)
        is_valid = _compute_entries_checksum(partition, entries) == checksum
    if not is_valid or len(entries) % _INDEX_ENTRY.size:
        raise DataCorruptionError(_CORRUPT_INDEX_MESSAGE)
    return entries


def _read_index_bytes(file: IO[bytes], offset: int, length: int) -> bytes:
    if offset >= 0 and length <= _MAX_INDEX_BYTES:
        file.seek(offset)
        if len(data := file.read(length)) == length:
            return data
    raise DataCorruptionError(_CORRUPT_INDEX_MESSAGE)


def _compute_entries_checksum(partition: int, entries: bytes | bytearray) -> int:
    """Include `partition`, so that a zero-filled or misplaced table entry fails the check."""
    checksum: int = crc32c(partition.to_bytes(4, "little") + entries)
    return checksum
