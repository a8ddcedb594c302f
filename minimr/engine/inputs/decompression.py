"""Streaming decoders for compressed files. Each fails on a truncated or corrupt stream."""

import contextlib
import gzip
import io
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import bz2, lzma, zstd
from typing import IO, Any

import cramjam

from minimr.errors import MinimrError, NonRetryableJobError
from minimr.util.units import KIB, MIB

_COMPRESSED_READ_BYTES = 64 * KIB
_MAX_HADOOP_BLOCK_BYTES = 256 * MIB  # Hadoop's default is 256 KiB.
_LZ4_FRAME_MAGIC = b"\x04\x22\x4d\x18"
_DECODE_ERRORS = (
    *(OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zstd.ZstdError),
    *(cramjam.DecompressionError, zipfile.BadZipFile, tarfile.TarError),
)


class CorruptFileError(NonRetryableJobError):
    """A compressed file or an archive cannot be unpacked."""


@contextlib.contextmanager
def translate_decode_errors(label: str) -> Iterator[None]:
    try:
        yield
    except MinimrError:
        raise
    except _DECODE_ERRORS as error:
        raise CorruptFileError(
            f"{label} cannot be unpacked: {error}. The file is truncated or corrupt, or its "
            "extension does not match its format. Copy it again, or rename it."
        ) from None


def decompress_file(
    label: str, file: IO[bytes], codec: str | None, read_bytes: int
) -> Iterator[bytes]:
    """Yield the decoded content of `file` in non-empty chunks of about `read_bytes`."""
    with translate_decode_errors(label):
        yield from filter(None, _decode_file(file, codec, read_bytes))


def open_chunks(chunks: Iterator[bytes]) -> IO[bytes]:
    """Return a file that reads the given non-empty chunks."""
    return io.BufferedReader(_ChunkStream(chunks))


class _ChunkStream(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._unread = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._unread = self._unread or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._unread))
        buffer[:count], self._unread = self._unread[:count], self._unread[count:]
        return count


def _decode_file(file: IO[bytes], codec: str | None, read_bytes: int) -> Iterator[bytes]:
    match codec:
        case "gz":
            return _read_chunks(gzip.GzipFile(fileobj=file), read_bytes)
        case "bz2":
            return _decode_streams(file, bz2.BZ2Decompressor, read_bytes)
        case "xz":
            return _decode_streams(file, lzma.LZMADecompressor, read_bytes, padding=b"\0")
        case "zst":
            return _decode_streams(file, zstd.ZstdDecompressor, read_bytes)
        case "deflate":
            return _decode_streams(file, zlib.decompressobj, read_bytes)
        case "snappy":
            return _decode_hadoop_blocks(file, cramjam.snappy.decompress_raw_into)
        case "lz4":
            return _decode_lz4(file, read_bytes)
    return _read_chunks(file, read_bytes)


def _read_chunks(stream: Any, read_bytes: int) -> Iterator[bytes]:
    return iter(lambda: stream.read(read_bytes), b"")


def _decode_streams(
    file: IO[bytes], create_decoder: Callable[[], Any], read_bytes: int, padding: bytes = b""
) -> Iterator[bytes]:
    """Decode concatenated streams.

    BZ2File and LZMAFile treat a corrupt later stream as trailing garbage, and stop silently.
    """
    decoder = None
    for data in _read_chunks(file, _COMPRESSED_READ_BYTES):
        while decoder or (data := data.lstrip(padding)):
            decoder = decoder or create_decoder()
            output = decoder.decompress(data, read_bytes)
            yield output
            # Only zlib returns unconsumed input.
            data = getattr(decoder, "unconsumed_tail", b"")
            if decoder.eof:
                data, decoder = decoder.unused_data, None
            elif not data and len(output) < read_bytes:
                break
    if decoder:
        raise EOFError("the file ends before the end-of-stream marker")


def _decode_lz4(file: IO[bytes], read_bytes: int) -> Iterator[bytes]:
    """Decode an LZ4 frame or Hadoop's block container, which share the extension `.lz4`."""
    is_frame = file.read(len(_LZ4_FRAME_MAGIC)) == _LZ4_FRAME_MAGIC
    file.seek(0)
    if not is_frame:
        return _decode_hadoop_blocks(file, _decompress_lz4_block)
    import pyarrow as pa

    return _read_chunks(pa.CompressedInputStream(file, "lz4"), read_bytes)


def _decompress_lz4_block(data: bytes, output: bytearray) -> int:
    return cramjam.lz4.decompress_block_into(data, output, output_len=len(output))


def _decode_hadoop_blocks(file: IO[bytes], decompress_into: Callable[..., int]) -> Iterator[bytes]:
    """Decode Hadoop's block container.

    A block is its decoded length, then chunks until that length is reached. A chunk is its encoded
    length, then its bytes. Lengths are 4 bytes, big-endian.
    """

    def read_exact_bytes(size: int, start: bytes = b"") -> bytes:
        if len(data := start + file.read(size - len(start))) < size:
            raise EOFError("the file ends inside a block")
        return data

    def read_length(start: bytes = b"") -> int:
        if (length := int.from_bytes(read_exact_bytes(4, start))) > _MAX_HADOOP_BLOCK_BYTES:
            raise OSError(
                f"a block header has the length {length}, above the limit of "
                f"{_MAX_HADOOP_BLOCK_BYTES}"
            )
        return length

    for start in _read_chunks(file, 1):
        remaining = read_length(start)
        while remaining:
            output = bytearray(remaining)
            count = decompress_into(read_exact_bytes(read_length()), output)
            remaining -= count
            yield bytes(memoryview(output)[:count])
