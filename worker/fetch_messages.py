"""The responses of Tasks.Fetch: encodes one partition of several map outputs, and decodes it.

Messages are compressed, and frames are not. So a local read costs no compression, and the checksum
of a frame covers its whole path from the map to the reduce.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

from google.protobuf.message import DecodeError

from minimr.errors import DataCorruptionError
from minimr.job import frames
from minimr.rpc.compression import Compressor, decompress
from minimr.stubs.jobs_pb2 import FetchResponse
from minimr.util.units import KIB, MIB

_MESSAGE_BYTES = 512 * KIB  # Small partitions are batched, as a message costs more than a read.
_MAX_SLICES = 1000
_MAX_MESSAGE_BYTES = 16 * MIB  # Above `_MESSAGE_BYTES`, one more chunk, and `_MAX_SLICES` errors.


def encode_responses(
    paths: Iterable[Path], partition: int, is_compressed: bool
) -> Iterator[FetchResponse]:
    """Yield `partition` of each map output in `paths`."""
    compressor = Compressor(is_compressed)
    for message in _batch_slices(paths, partition):
        data = compressor.compress(message.SerializeToString()) if is_compressed else None
        yield FetchResponse(compressed=data) if data else message


def _batch_slices(paths: Iterable[Path], partition: int) -> Iterator[FetchResponse]:
    message, size = FetchResponse(), 0
    for path in paths:
        if len(message.slices) >= _MAX_SLICES:
            yield message
            message, size = FetchResponse(), 0
        try:
            for data in frames.read_partition(path, partition):
                message.slices.add(data=data)
                if (size := size + len(data)) > _MESSAGE_BYTES:
                    yield message
                    message, size = FetchResponse(), 0
            message.slices.add(is_end=True)
        except (DataCorruptionError, OSError) as error:
            message.slices.add(error=str(error))
    yield message


def decode_slices(responses: Iterable[FetchResponse]) -> Iterator[FetchResponse.Slice]:
    for response in responses:
        if response.compressed:
            yield from parse_response(decompress(response.compressed, _MAX_MESSAGE_BYTES)).slices
        else:
            yield from response.slices


def parse_response(data: bytes) -> FetchResponse:
    try:
        return FetchResponse.FromString(data)
    except DecodeError as error:
        raise DataCorruptionError(f"a fetch response is corrupt: {error}") from None


def read_next_output(slices: Iterator[FetchResponse.Slice]) -> Iterator[bytes]:
    """Consume the `slices` of one map output, and yield chunks for `decode_frames`."""
    for output_slice in slices:
        if output_slice.is_end:
            return
        if output_slice.HasField("error"):
            raise DataCorruptionError(output_slice.error)
        yield output_slice.data
    raise DataCorruptionError("the response ended before the end of the map output")
