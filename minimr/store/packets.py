"""Converts between the checksummed chunks of blocks and the packets that carry them."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from google_crc32c import value as crc32c

from minimr.errors import DataCorruptionError
from minimr.rpc.compression import Compressor, decompress
from minimr.stubs.store_pb2 import Packet

from . import CHUNK_BYTES

_MIN_PACKET_BYTES = CHUNK_BYTES // 2  # Smaller chunks share a packet.
_MAX_PACKET_BYTES = _MIN_PACKET_BYTES + CHUNK_BYTES


class Chunk(NamedTuple):
    data: bytes
    checksum: int

    @classmethod
    def from_data(cls, data: bytes) -> Self:
        return cls(data, crc32c(data))

    def is_valid(self, expected_length: int) -> bool:
        return len(self.data) == expected_length and crc32c(self.data) == self.checksum


def encode_packets(chunks: Iterable[Chunk], may_compress: bool) -> Iterator[Packet]:
    compressor = Compressor(may_compress)
    pending: list[Chunk] = []
    byte_count = 0
    for chunk in chunks:
        pending.append(chunk)
        if (byte_count := byte_count + len(chunk.data)) >= _MIN_PACKET_BYTES:
            yield _encode_packet(pending, compressor)
            pending, byte_count = [], 0
    if pending:
        yield _encode_packet(pending, compressor)


def _encode_packet(chunks: list[Chunk], compressor: Compressor) -> Packet:
    data = b"".join([chunk.data for chunk in chunks])
    frame = compressor.compress(data)
    return Packet(
        data=frame or data,
        is_compressed=bool(frame),
        lengths=[len(chunk.data) for chunk in chunks],
        checksums=[chunk.checksum for chunk in chunks],
    )


def decode_packet(packet: Packet) -> list[Chunk]:
    """Return the chunks of `packet`. The caller must verify each one."""
    data = decompress(packet.data, _MAX_PACKET_BYTES) if packet.is_compressed else packet.data
    if sum(packet.lengths) != len(data) or len(packet.lengths) != len(packet.checksums):
        raise DataCorruptionError("the chunk lengths of a packet do not match its content")
    bounds = itertools.pairwise(itertools.accumulate(packet.lengths, initial=0))
    return [
        Chunk(data[start:end], checksum)
        for (start, end), checksum in zip(bounds, packet.checksums, strict=True)
    ]
