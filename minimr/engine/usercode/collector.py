"""Collects the pairs of a job's function into batches. This is the engine's only per-pair loop.

The loop calls the job's function from Python, not through `map` and `chain`. The interpreter then
runs both in one invocation, and its JIT compiler can inline the job's generator into the loop.
"""

import marshal
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from minimr.engine.batch.columns import SCALARS
from minimr.engine.batch.encoder import BatchEncoder
from minimr.engine.batch.key_value_batch import KeyValueBatch
from minimr.engine.context import AttemptContext
from minimr.errors import NonRetryableJobError

from .error_reporting import short_repr
from .functions import PairFunction, UserFunction

_MAX_BATCH_ROWS = 16_384  # A larger batch of Python objects exceeds the CPU cache.
_PAIRS_PER_SIZE_CHECK = 128  # Pair sizes can jump, so a batch is measured while it fills.
_SAMPLE_STRIDE = 16  # A size check measures one in this many items.


class _PairBuffer:
    """The pairs of one batch. A type becomes None once an item has another than the predicted."""

    def __init__(self, key_type: type, value_type: type) -> None:
        self.keys: list[Any] = []
        self.values: list[Any] = []
        self.key_type: type | None = key_type
        self.value_type: type | None = value_type
        self.size_bytes = 0  # An estimate, for the first `measured_count` pairs.
        self.measured_count = 0

    def measure_new_pairs(self) -> None:
        start, self.measured_count = self.measured_count, len(self.keys)
        self.size_bytes += _estimate_bytes(self.keys, start, self.key_type)
        self.size_bytes += _estimate_bytes(self.values, start, self.value_type)


class Collector:
    def __init__(
        self, context: AttemptContext, function: UserFunction, encoder: BatchEncoder
    ) -> None:
        self._context = context
        self._function = function
        self._encoder = encoder
        self._max_batch_bytes = 4 * context.batch_bytes
        self._batch_row_limit = 8  # Adapted after each batch to the size of its pairs.
        self._key_type: type = str  # Predicted from the previous batch.
        self._value_type: type = int
        self._buffer = _PairBuffer(self._key_type, self._value_type)

    def collect_batches(
        self, call: PairFunction, items: Iterable[Any], describe_record: Callable[[], str]
    ) -> Iterator[KeyValueBatch]:
        """Yield the pairs of `call(item)` for all `items`. `describe_record` is for errors."""
        return self._iterate_batches(self._append_pairs(call, items), describe_record)

    def collect_records(
        self,
        call: PairFunction,
        records: Iterable[Any],
        describe_record: Callable[[], str],
        skip_record: Callable[[Exception], bool],
    ) -> Iterator[KeyValueBatch]:
        """Like `collect_batches`, but discard all effects of a call whose error is skipped."""
        return self._iterate_batches(
            self._append_records(call, records, skip_record), describe_record
        )

    def close(self) -> Iterator[KeyValueBatch]:
        return self.collect_batches(
            UserFunction.close_for_pairs, [self._function], lambda: "in close()"
        )

    def _iterate_batches(
        self, size_checks: Iterator[None], describe_record: Callable[[], str]
    ) -> Iterator[KeyValueBatch]:
        """Run `size_checks`, which fills `self._buffer` and yields wherever a batch may end."""
        while True:
            buffer = self._buffer = _PairBuffer(self._key_type, self._value_type)
            self._context.progress.emitted = buffer.keys
            with self._function.annotate_errors(describe_record):
                for _ in size_checks:
                    if len(buffer.keys) >= self._batch_row_limit:
                        break
                    buffer.measure_new_pairs()
                    if buffer.size_bytes >= self._max_batch_bytes:
                        break
            if not buffer.keys:
                return
            if type(buffer.keys[-1]) in SCALARS:
                self._key_type = type(buffer.keys[-1])
            if type(buffer.values[-1]) in SCALARS:
                self._value_type = type(buffer.values[-1])
            batch = self._encode_batch(buffer)
            target_row_count = len(batch) * self._context.batch_bytes // batch.size_bytes
            self._batch_row_limit = max(
                1, min(target_row_count, self._batch_row_limit * 4, _MAX_BATCH_ROWS)
            )
            yield batch

    def _count_pairs_until_check(self) -> int:
        return min(_PAIRS_PER_SIZE_CHECK, self._batch_row_limit - self._buffer.measured_count)

    def _append_records(
        self, call: PairFunction, records: Iterable[Any], skip_record: Callable[[Exception], bool]
    ) -> Iterator[None]:
        """Yield only between records, since pairs that have left a batch cannot be discarded."""
        for record in records:
            buffer = self._buffer
            start = len(buffer.keys)
            self._context.set_checkpoint()
            try:
                pairs = call(record)  # In `_append_pairs`, StopIteration becomes RuntimeError.
                for _ in self._append_pairs(iter, [pairs]):
                    pass
            except Exception as error:
                if not skip_record(error):
                    raise
                del buffer.keys[start:], buffer.values[start:]
                self._context.roll_back()
            if len(buffer.keys) - buffer.measured_count >= self._count_pairs_until_check():
                self._context.named_outputs.clear_checkpoint()
                yield
        self._context.named_outputs.clear_checkpoint()

    def _append_pairs(self, call: PairFunction, items: Iterable[Any]) -> Iterator[None]:
        """Append to `self._buffer`, and yield when a size check is due, which may replace it."""
        buffer, remaining_count = self._buffer, self._count_pairs_until_check()
        keys, values = buffer.keys, buffer.values
        key_type, value_type = self._key_type, self._value_type
        for item in items:
            for pair in call(item):
                if type(pair) is not tuple:
                    pair = validate_pair(pair)
                try:
                    key, value = pair
                except ValueError:
                    raise _make_pair_error(pair) from None
                # The key and value checks are duplicated because a function call per pair would
                # cost more than the rest of the loop.
                if type(key) is not key_type:
                    buffer.key_type = None
                    for field in key if type(key) is tuple else (key,):
                        if type(field) not in SCALARS:
                            key = self._encoder.freeze_key(key)
                            break
                if type(value) is not value_type:
                    buffer.value_type = None
                    for field in value if type(value) is tuple else (value,):
                        if type(field) not in SCALARS:
                            value = self._encoder.freeze_value(value)
                            break
                keys.append(key)
                values.append(value)
                remaining_count -= 1
                if remaining_count == 0:
                    yield
                    buffer, remaining_count = self._buffer, self._count_pairs_until_check()
                    keys, values = buffer.keys, buffer.values
                    key_type, value_type = self._key_type, self._value_type

    def _encode_batch(self, buffer: _PairBuffer) -> KeyValueBatch:
        try:
            return self._encoder.encode_lists(
                buffer.keys, buffer.key_type, buffer.values, buffer.value_type
            )
        except UnicodeEncodeError as error:
            raise NonRetryableJobError(
                f"The {self._function.role} yielded {short_repr.repr(error.object)}, which has a "
                "lone surrogate and so cannot be written as UTF-8."
            ) from None


def _estimate_bytes(items: list[Any], start: int, item_type: type | None) -> int:
    """Return the approximate size of `items[start:]`, without a per-item Python loop."""
    if item_type not in (str, bytes, None):
        return 0  # The row limit bounds numbers.
    # Measuring every item would slow a short mapper, so measure a sample. Its offset rotates, so
    # that large items at a fixed period cannot evade it.
    offset = start // _PAIRS_PER_SIZE_CHECK % _SAMPLE_STRIDE
    sample = items[start + offset :: _SAMPLE_STRIDE]
    if item_type is str:
        return _SAMPLE_STRIDE * len("".join(sample))
    try:
        # Version 2 writes no references, so the size does not depend on object identity.
        return _SAMPLE_STRIDE * len(marshal.dumps(sample, 2))
    except ValueError:  # A key of a subclass, such as a named tuple.
        return _SAMPLE_STRIDE * len(repr(sample))


def validate_pair(pair: Any) -> Any:
    if isinstance(pair, tuple | list) and len(pair) == 2:
        return pair
    raise _make_pair_error(pair)


def _make_pair_error(pair: Any) -> NonRetryableJobError:
    remedy = "`yield item, None` gives a line with one item."
    if isinstance(pair, tuple | list) and len(pair) > 2:
        remedy = "Put several values in a tuple: `yield key, (a, b)`."
    return NonRetryableJobError(
        f"Expected a (key, value) pair, but got {short_repr.repr(pair)}. {remedy}"
    )
