"""The file format of a block replica.

    header  "MMRB", format version (4 bytes), length (8), CRC32C of those and the block's id (4)
    chunks  CRC32C of the data (4), then 1 MiB of data; the last may be shorter

Integers are little-endian. The writer computes the chunk checksums, and every reader verifies them.
"""

import struct
from collections.abc import Iterator
from pathlib import Path

from google_crc32c import value as crc32c

from minimr.errors import DataCorruptionError, InvalidArgumentError, PathNotFoundError
from minimr.store import CHUNK_BYTES
from minimr.store.packets import Chunk
from minimr.stubs.store_pb2 import Block

FORMAT_VERSION = 1

_MAGIC = b"MMRB"
_FIELDS = struct.Struct("<4sIQ")
_CRC = struct.Struct("<I")
_HEADER_BYTES = _FIELDS.size + _CRC.size


def encode_header(block: Block, version: int = FORMAT_VERSION) -> bytes:
    fields = _FIELDS.pack(_MAGIC, version, block.length)
    return fields + _CRC.pack(crc32c(fields + block.id.encode()))


def encode_chunk_prefix(chunk: Chunk) -> bytes:
    return _CRC.pack(chunk.checksum)


def read_chunks(path: Path, first_chunk: int = 0, chunk_count: int = 1 << 32) -> Iterator[Chunk]:
    """Yield up to `chunk_count` chunks from index `first_chunk`, verifying their checksums."""
    try:
        with path.open("rb", buffering=0) as file:
            length = _parse_block_length(file.read(_HEADER_BYTES), path)
            if first_chunk * CHUNK_BYTES >= length:
                raise InvalidArgumentError(
                    f"Block {path.name} has {length} bytes, and no chunk {first_chunk}."
                )
            file.seek(_HEADER_BYTES + first_chunk * (_CRC.size + CHUNK_BYTES))
            for offset in range(0, length, CHUNK_BYTES)[first_chunk : first_chunk + chunk_count]:
                prefix, data = file.read(_CRC.size), file.read(min(CHUNK_BYTES, length - offset))
                checksum = crc32c(data)
                if prefix != _CRC.pack(checksum) or not data:
                    raise DataCorruptionError(
                        f"block {path.name} fails its checksum at byte {offset}"
                    )
                yield Chunk(data, checksum)
    except FileNotFoundError:
        raise PathNotFoundError(path.name) from None
    except OSError as error:
        raise DataCorruptionError(f"block {path.name} cannot be read: {error.strerror}") from error


def _parse_block_length(data: bytes, path: Path) -> int:
    """Validate the header `data` of the file at `path`, and return the block length."""
    if len(data) == _HEADER_BYTES:
        _, version, length = _FIELDS.unpack_from(data)
        if length < 1 << 63 and data == encode_header(Block(id=path.name, length=length), version):
            if version > FORMAT_VERSION:
                raise InvalidArgumentError(
                    f"{path} has the newer format {version}. Upgrade minimr."
                )
            return int(length)
    raise DataCorruptionError(f"the header of block {path.name} fails its checksum")
