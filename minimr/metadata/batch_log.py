"""The latest batches, in memory, with which a follower catches up without a snapshot."""

import itertools
from collections import deque

from minimr.stubs.metadata_pb2 import Position, WriteBatch
from minimr.util.units import MIB

_MAX_REQUEST_BYTES = 4 * MIB
_BATCH_OVERHEAD_BYTES = 1000  # Of a message object in memory.


class BatchLog:
    def __init__(self, start: Position, capacity_bytes: int) -> None:
        self._start = start  # The position before the first batch.
        self._capacity_bytes = capacity_bytes
        self._batches: deque[tuple[WriteBatch, int]] = deque()
        self._size_bytes = 0

    def __copy__(self) -> BatchLog:
        log = BatchLog(self._start, self._capacity_bytes)
        log._batches, log._size_bytes = self._batches.copy(), self._size_bytes
        return log

    @property
    def end(self) -> Position:
        return self._batches[-1][0].position if self._batches else self._start

    def add_batch(self, batch: WriteBatch) -> None:
        """Append `batch`. It is retained until the next one, even if it exceeds the capacity."""
        size = batch.ByteSize() + _BATCH_OVERHEAD_BYTES
        while self._batches and self._size_bytes + size > self._capacity_bytes:
            oldest, oldest_size = self._batches.popleft()
            self._start = Position(term=oldest.position.term, sequence=oldest.position.sequence)
            self._size_bytes -= oldest_size
        self._batches.append((batch, size))
        self._size_bytes += size

    def has_position(self, position: Position) -> bool:
        index = position.sequence - self._start.sequence
        if not 0 <= index <= len(self._batches):
            return False
        return position == (self._batches[index - 1][0].position if index else self._start)

    def list_batches_after(self, position: Position) -> list[WriteBatch]:
        """Return one request's worth of the batches after `position`, which must be in the log."""
        missing_count = self.end.sequence - position.sequence
        missing = reversed(list(itertools.islice(reversed(self._batches), missing_count)))
        batches: list[WriteBatch] = []
        request_bytes = 0
        for batch, size in missing:
            if batches and (request_bytes := request_bytes + size) > _MAX_REQUEST_BYTES:
                break
            batches.append(batch)
        return batches
