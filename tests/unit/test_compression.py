import random
from compression import zstd

import pytest

from minimr.errors import DataCorruptionError
from minimr.rpc.compression import Compressor, decompress, is_compression_useful

TEXT = b"to be or not to be\n" * 100


def test_only_data_for_another_machine_is_compressed():
    local = ["127.0.0.1:1", "localhost:1", "[::1]:1", "ipv4:127.0.1.1:1", "ipv6:%5B::1%5D:1"]
    remote = ["10.0.0.127:1", "127.example.org:1", "ipv4:10.0.0.1:1", "ipv6:%5B::12%5D:1"]
    assert [peer for peer in local + remote if is_compression_useful(peer)] == remote
    assert Compressor(is_enabled=False).compress(TEXT) is None


def test_compressor_backs_off_on_random_data_and_resumes_on_text(monkeypatch):
    calls, compress = [], zstd.compress
    monkeypatch.setattr(zstd, "compress", lambda *a: calls.append(a) or compress(*a))
    compressor, noise = Compressor(is_enabled=True), random.Random(0).randbytes(1000)
    assert [compressor.compress(noise) for _ in range(100)] == [None] * 100
    assert len(calls) == 10  # Messages 0, 1, 3, 7, 15 and 31, then every 17th.
    frames = [compressor.compress(TEXT) for _ in range(20)]
    assert [decompress(frame, len(TEXT)) for frame in frames[16:]] == [TEXT] * 4


@pytest.mark.parametrize(
    "frame",
    [b"", TEXT, zstd.compress(TEXT)[:-1], zstd.compress(TEXT) + b"x", zstd.compress(TEXT + b"x")],
    ids=["empty", "not zstd", "truncated", "trailing data", "too long"],
)
def test_invalid_frame_is_rejected(frame):
    with pytest.raises(DataCorruptionError, match="compressed message"):
        decompress(frame, len(TEXT))
