"""Opens the stored files that one attempt reads, with few calls for many small ones."""

import io
from collections.abc import Iterable
from typing import IO

from minimr.store.batches import ReadAheadCache
from minimr.store.reader import BlockSource
from minimr.stubs.jobs_pb2 import InputFile, InputRange


class InputFileOpener:
    def __init__(self, blocks: BlockSource, input_ranges: Iterable[InputRange]) -> None:
        self._blocks = blocks
        files = [input_range.file for input_range in input_ranges]
        self._cache = ReadAheadCache(blocks, (f for f in files if not f.HasField("packed_offset")))
        self._pack_ends: dict[int, int] = {}  # By file id: the end of the last input in it.
        for file in files:
            end = max(self._pack_ends.get(file.id, 0), file.packed_offset + file.length)
            self._pack_ends[file.id] = end
        self._open_packs: dict[int, IO[bytes]] = {}

    def open_file(self, file: InputFile) -> IO[bytes]:
        if file.HasField("packed_offset"):
            return io.BufferedReader(io.BytesIO(self._read_packed_file(file)))
        cached_file = self._cache.open_cached_file(file)
        return cached_file or self._blocks.open_file(file.id, file.length, file.label)

    def _read_packed_file(self, file: InputFile) -> bytes:
        """Consecutive inputs of one pack are read from one stream."""
        if file.id not in self._open_packs:
            self._open_packs[file.id] = self._blocks.open_file(
                file.id, self._pack_ends.get(file.id, 0), file.path
            )
        pack = self._open_packs[file.id]
        pack.seek(file.packed_offset)
        return pack.read(file.length)
