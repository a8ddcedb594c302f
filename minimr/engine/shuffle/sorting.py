"""A stable external merge sort: sort each buffer, spill it as a run, and merge the runs."""

import bisect
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

from minimr.engine.batch.key_value_batch import BatchBuffer, KeyValueBatch, concat_batches
from minimr.engine.batch.keys import KeyOrder
from minimr.engine.context import AttemptContext
from minimr.job import frames
from minimr.job.counters import SPILLED

_SORTING_BYTES_PER_ROW = 16
_FAN_IN = 48  # Runs per merge. One double-size batch from each fills about one buffer.


def sort_batches(
    context: AttemptContext, batches: Iterable[KeyValueBatch], order: KeyOrder
) -> Iterator[KeyValueBatch]:
    """Yield the pairs of `batches` in key order, in small batches. The sort is stable."""
    paths = (context.scratch / f"run-{number}" for number in itertools.count())
    runs: list[Path] = []
    buffer = BatchBuffer(4 * context.buffer_bytes, order, _SORTING_BYTES_PER_ROW)

    def spill_run(sorted_batches: Iterable[KeyValueBatch]) -> Path:
        path = next(paths)
        with path.open("wb") as file:
            writer = frames.FrameWriter(file.write)
            for batch in context.count_records(sorted_batches, SPILLED):
                writer.write_frame(0, batch.serialize())
            writer.write_index()
        return path

    def merge_and_split(sources: list[Iterator[KeyValueBatch]]) -> Iterator[KeyValueBatch]:
        return (
            part
            for batch in _merge_runs(sources, order)
            for part in batch.split_by_size(context.batch_bytes)
        )

    for batch in batches:
        if buffer.add_batch(batch):
            runs.append(spill_run(_iterate_sorted(context, buffer.take_contents(), order)))
            # Only the first buffer is larger, to avoid spilling if possible. The allocator releases
            # memory slowly, so later buffers are smaller.
            buffer = BatchBuffer(2 * context.buffer_bytes, order, _SORTING_BYTES_PER_ROW)
    while len(runs) > _FAN_IN:  # Merging adjacent runs keeps the sort stable.
        groups = [runs[start : start + _FAN_IN] for start in range(0, len(runs), _FAN_IN)]
        runs = [spill_run(merge_and_split([_read_run(path) for path in group])) for group in groups]
    sources = [_read_run(path) for path in runs]
    if buffer:
        sources.append(_iterate_sorted(context, buffer.take_contents(), order))
    yield from merge_and_split(sources)


def _iterate_sorted(
    context: AttemptContext, unsorted: KeyValueBatch, order: KeyOrder
) -> Iterator[KeyValueBatch]:
    """Yield the rows of `unsorted` in key order, without materializing a sorted copy."""
    rows = order.sort_indexes(unsorted.keys)
    rows_per_batch = max(1, len(unsorted) * context.batch_bytes // unsorted.size_bytes)
    for start in range(0, len(rows), rows_per_batch):
        yield from unsorted.take_rows(rows[start : start + rows_per_batch]).split_by_size(
            context.batch_bytes
        )


def _sort_batch(batch: KeyValueBatch, order: KeyOrder) -> KeyValueBatch:
    return batch.take_rows(order.sort_indexes(batch.keys))


def _read_run(path: Path) -> Iterator[KeyValueBatch]:
    yield from map(KeyValueBatch.deserialize, frames.decode_frames(frames.read_partition(path, 0)))
    path.unlink()


class _Run:
    """A cursor over one sorted run. `head` holds the rows that are in memory."""

    def __init__(self, batches: Iterator[KeyValueBatch], order: KeyOrder) -> None:
        self._batches = batches
        self._order = order
        self._set_head(next(batches))

    def _set_head(self, batch: KeyValueBatch) -> None:
        self.head = batch
        self._refill_threshold = len(batch) // 2
        self.last_key = self._encode_key_at(len(batch) - 1)

    def _encode_key_at(self, row: int) -> bytes:
        return self._order.encode_sort_key_at(self.head.keys, row)

    def take_rows_up_to(self, bound: bytes, inclusive: bool) -> KeyValueBatch:
        search = bisect.bisect_right if inclusive else bisect.bisect_left
        rows = search(range(1), bound, key=self._encode_key_at) and search(
            range(len(self.head)), bound, key=self._encode_key_at
        )
        taken, self.head = self.head.slice_rows(0, rows), self.head.slice_rows(rows, len(self.head))
        return taken

    def refill_head(self) -> bool:
        """Load the next batch if `head` is half consumed. Return whether any rows remain.

        Loading early lets every merge iteration consume a large fraction of each run.
        """
        if len(self.head) <= self._refill_threshold and (batch := next(self._batches, None)):
            rest = self.head
            self._set_head(concat_batches([rest, batch], self._order) if len(rest) else batch)
            self._refill_threshold = len(batch) // 2
        return len(self.head) > 0


def _merge_runs(sources: list[Iterator[KeyValueBatch]], order: KeyOrder) -> Iterator[KeyValueBatch]:
    """Merge the sorted `sources`, one batch per iteration.

    The bound is the smallest last key among the runs' in-memory rows. No row on disk precedes it,
    so all rows up to it can be sorted and yielded. Rows of later runs that equal the bound are
    deferred for stability, because the bounding run may have more rows with that key.
    """
    if len(sources) == 1:
        yield from sources[0]
        return
    runs = [_Run(source, order) for source in sources]
    while runs:
        bound, bounding_run_index = min((run.last_key, index) for index, run in enumerate(runs))
        taken = [
            run.take_rows_up_to(bound, index <= bounding_run_index)
            for index, run in enumerate(runs)
        ]
        taken = [batch for batch in taken if len(batch)]
        yield taken[0] if len(taken) == 1 else _sort_batch(concat_batches(taken, order), order)
        runs = [run for run in runs if run.refill_head()]
