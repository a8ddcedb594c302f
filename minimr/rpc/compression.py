"""Compression of bulk data on the wire, where it takes less time than it saves."""

import math
import re
import time
from compression import zstd
from urllib.parse import unquote

from minimr.errors import DataCorruptionError

_FAST_LEVEL = 1  # Compresses English 2.8 times, at about twice the rate of a 1 Gbit/s link.
_SLOW_LINK_LEVEL = 3  # 3.1 times, at two thirds of that speed.
_MAX_RATIO = 0.9  # Data that shrinks less is sent as it is.
_MAX_SKIPPED_MESSAGES = 16
_LOOPBACK_PATTERN = re.compile(r"(ipv[46]:)?(localhost|127(\.\d+){3}|\[::1\]):\d+")


def is_compression_useful(peer: str) -> bool:
    """Return whether data for `peer` crosses a network. It is HOST:PORT, or a gRPC peer string."""
    return not _LOOPBACK_PATTERN.fullmatch(unquote(peer))


class Compressor:
    """Compresses each message of one stream separately, and backs off if they do not shrink."""

    def __init__(self, is_enabled: bool) -> None:
        self._is_enabled = is_enabled
        self._skip_count = 0  # The number of messages to skip after the next failure.
        self._remaining_skips = 0
        self._slow_link_time = math.inf  # If the next message starts later, the link is the limit.

    def compress(self, data: bytes) -> bytes | None:
        """Return `data` as a zstd frame, or None if it is to be sent uncompressed."""
        if not self._is_enabled:
            return None
        if self._remaining_skips:
            self._remaining_skips -= 1
            return None
        start_time = time.perf_counter()
        is_link_slow = start_time > self._slow_link_time
        frame = zstd.compress(data, _SLOW_LINK_LEVEL if is_link_slow else _FAST_LEVEL)
        self._slow_link_time = start_time + 2 * (time.perf_counter() - start_time)
        if len(frame) < len(data) * _MAX_RATIO:
            self._skip_count = 0
            return frame
        self._remaining_skips = self._skip_count
        self._skip_count = min(2 * self._skip_count + 1, _MAX_SKIPPED_MESSAGES)
        return None


def decompress(frame: bytes, max_length: int) -> bytes:
    """Return the data of a frame from `Compressor`. Raise if it exceeds `max_length` bytes."""
    decompressor = zstd.ZstdDecompressor()
    try:
        data = decompressor.decompress(frame, max_length + 1)
    except zstd.ZstdError as error:
        raise DataCorruptionError(f"a compressed message is corrupt: {error}") from None
    if not decompressor.eof or decompressor.unused_data or len(data) > max_length:
        raise DataCorruptionError(
            f"a compressed message is not one frame of at most {max_length} bytes"
        )
    return data
