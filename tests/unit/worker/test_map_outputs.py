"""The file format of map outputs, and their encoding in fetch responses."""

import io
import random
import struct
from pathlib import Path

import pytest
from google_crc32c import value as crc32c

from minimr.errors import DataCorruptionError
from minimr.job import frames
from minimr.stubs.jobs_pb2 import FetchResponse
from minimr.worker.fetch_messages import decode_slices, encode_responses, read_next_output

FRAMES = [(3, b"d1"), (0, b"a1"), (3, b"d2"), (1, b"b1"), (0, b"a2")]
EXPECTED_PAYLOADS = [[b"a1", b"a2"], [b"b1"], [], [b"d1", b"d2"], []]


def encode_output(partitions_and_payloads):
    file = io.BytesIO()
    writer = frames.FrameWriter(file.write)
    for partition, payload in partitions_and_payloads:
        writer.write_frame(partition, payload)
    writer.write_index()
    return file.getvalue()


class MemoryFile(io.BytesIO):
    """Acts as its own path, and counts the bytes that are read."""

    bytes_read = 0

    def open(self, mode):
        return self

    def read(self, size):
        data = super().read(size)
        self.bytes_read += len(data)
        return data


def read_payloads(file, partition):
    return list(frames.decode_frames(frames.read_partition(file, partition)))


def test_each_partition_has_its_frames_in_write_order():
    data = encode_output(FRAMES)
    assert [read_payloads(MemoryFile(data), number) for number in range(5)] == EXPECTED_PAYLOADS


def test_a_map_output_without_a_table_is_readable():
    data = index = b""
    for partition, payload in FRAMES:
        index += struct.pack("<IQQ", partition, len(data), 12 + len(payload))
        data += struct.pack("<QI", len(payload), crc32c(payload)) + payload
    data += index + struct.pack("<QI", len(index), crc32c(index))
    assert [read_payloads(MemoryFile(data), number) for number in range(5)] == EXPECTED_PAYLOADS


@pytest.mark.parametrize("partition_count", [2, 4000])
def test_the_cost_of_a_lookup_is_independent_of_the_partition_count(partition_count):
    file = MemoryFile(encode_output((number, b"x") for number in range(partition_count)))
    assert read_payloads(file, 1) == [b"x"]
    assert file.bytes_read == 12 + 20 + 20 + 13  # The footer, two entries and the frame.


def test_corruption_at_any_offset_is_detected_and_never_changes_a_partition():
    data = encode_output(FRAMES)
    for offset in range(len(data)):
        flipped = data[:offset] + bytes([data[offset] ^ 0x80]) + data[offset + 1 :]
        zeroed = data[:offset] + bytes(len(data[offset : offset + 20])) + data[offset + 20 :]
        for corrupt_data in (flipped, zeroed, data[:offset]):
            for partition, expected in enumerate(EXPECTED_PAYLOADS):
                try:
                    payloads = read_payloads(MemoryFile(corrupt_data), partition)
                except DataCorruptionError:
                    continue
                assert payloads == expected, (offset, partition)


@pytest.mark.parametrize("is_random", [False, True])
def test_responses_are_compressed_only_if_they_shrink(is_random):
    payload = random.Random(1).randbytes(600_000) if is_random else b"to be " * 100_000
    outputs = [MemoryFile(encode_output([(1, payload), (0, b"other")])) for _ in range(2)]
    responses = list(encode_responses([*outputs, Path("missing.out")], 1, is_compressed=True))
    assert [bool(response.compressed) for response in responses[:2]] == [not is_random] * 2
    slices = decode_slices(responses)
    for _ in outputs:
        assert list(frames.decode_frames(read_next_output(slices))) == [payload]
    with pytest.raises(DataCorruptionError, match=r"missing\.out"):
        list(read_next_output(slices))


def test_a_corrupt_compressed_response_is_reported_as_corruption():
    with pytest.raises(DataCorruptionError, match="compressed message is corrupt"):
        list(decode_slices([FetchResponse(compressed=b"not a zstd frame")]))
