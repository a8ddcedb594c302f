"""Finds the most frequent key of a reduce's input, so that a skewed job can name it."""

import random
from collections import Counter
from collections.abc import Iterable, Iterator

from minimr.engine.batch import columns
from minimr.engine.batch.key_value_batch import KeyValueBatch
from minimr.engine.usercode.error_reporting import short_repr
from minimr.job.skew import MIN_SKEWED_RECORDS
from minimr.stubs.jobs_pb2 import FrequentKey

from .context import AttemptContext

_MAX_SAMPLES = 512


class KeySampler:
    """Keeps a uniform sample, whose rate halves whenever it is full."""

    def __init__(self, context: AttemptContext) -> None:
        self._context = context
        self._random = random.Random(0)  # Random gaps, because keys may be periodic.
        self._samples: list[str] = []
        self._mean_gap = MIN_SKEWED_RECORDS // 200
        self._row_count = self._next_row = 0

    def sample_batches(self, batches: Iterable[KeyValueBatch]) -> Iterator[KeyValueBatch]:
        """Yield `batches` unchanged."""
        for batch in batches:
            if self._context.reducer_count > 1:
                self._sample_batch(batch)
            yield batch

    def _sample_batch(self, batch: KeyValueBatch) -> None:
        start, self._row_count = self._row_count, self._row_count + len(batch)
        rows = []
        while self._next_row < self._row_count:
            rows.append(self._next_row - start)
            self._next_row += self._random.randrange(1, 2 * self._mean_gap)
        if rows:
            spec = self._context.spec
            keys = self._context.order.extract_prefix(
                batch.keys.take(rows), spec.partition_by or spec.group_by
            )
            self._samples += map(short_repr.repr, columns.to_list(keys))
        while len(self._samples) > _MAX_SAMPLES:
            self._samples = self._random.sample(self._samples, len(self._samples) // 2)
            self._mean_gap *= 2

    def find_frequent_key(self) -> FrequentKey | None:
        if self._row_count < MIN_SKEWED_RECORDS:
            return None
        ((text, count),) = Counter(self._samples).most_common(1)
        return FrequentKey(text=text[:300], share=count / len(self._samples))
