"""What a map reports about the records that it skipped, and the job-wide `max_bad_records` check.

A map that starts inside a file knows only line numbers relative to its split. Rereading the file up
to each split would take quadratic time, so every such split reports its line count instead, and
`LineResolver` adds the counts up in map order.
"""

from collections.abc import Sequence
from typing import Self

import msgspec

from minimr.errors import NonRetryableJobError
from minimr.stubs.jobs_pb2 import AttemptResult, Stage

from .counters import MAP_SKIPPED, Counters
from .outputs import BAD_RECORDS

MAX_EXAMPLES = 5
SKIP_HINT = "To skip such records, set `max_bad_records`."


class BadRecord(msgspec.Struct, array_like=True):
    position: tuple[int, int]  # Orders and identifies a record within its map's input.
    file: str
    unit: str  # What `number` counts, such as "line". Empty if the record has no number.
    number: int
    is_relative: bool  # Whether `number` counts from the start of the split.
    cause: str
    text: str
    traceback: str = ""  # Only for a map's first exception.
    remedy: str = ""  # Only for examples: the option that may be wrong if many records are bad.

    def describe(self) -> str:
        location = f"{self.file}, {self.unit} {self.number}" if self.unit else self.file
        return f"{location}: {self.cause}, in {self.text}"


class MapSummary(msgspec.Struct, array_like=True):
    """Describes a map's fragment of `_bad_records`, in the `schema` field of that file."""

    # The step, round and map index. The rounds of `reread` have the same input, and the same id.
    split_id: tuple[int, int, int]
    starts_mid_file: bool
    line_count: int  # Of a split that ends inside a file.
    record_count: int
    examples: list[BadRecord]

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @classmethod
    def decode(cls, data: bytes) -> Self:
        try:
            return msgspec.msgpack.decode(data, type=cls)
        except msgspec.DecodeError as error:
            raise NonRetryableJobError(
                f"A map reported a malformed summary of {BAD_RECORDS}: {error}"
            ) from None


def drop_examples(encoded_summary: bytes) -> bytes:
    return msgspec.structs.replace(MapSummary.decode(encoded_summary), examples=[]).encode()


class LineResolver:
    """Converts relative line numbers to absolute ones. It must see the splits in map order."""

    def __init__(self) -> None:
        self._start_line = self._end_line = 0

    def start_split(self, summary: MapSummary) -> None:
        self._start_line = self._end_line if summary.starts_mid_file else 0
        self._end_line = self._start_line + summary.line_count

    def resolve_record(self, record: BadRecord) -> BadRecord:
        return make_absolute(record, self._start_line)


def make_absolute(record: BadRecord, preceding_line_count: int) -> BadRecord:
    if not record.is_relative:
        return record
    number = record.number + preceding_line_count
    return msgspec.structs.replace(record, number=number, is_relative=False)


class BadRecordLimit:
    """Checks one stage's results against `limit`.

    A result counts once all earlier maps have one, because its line numbers depend on theirs.
    """

    def __init__(self, limit: int, stage: Stage) -> None:
        self._limit = limit
        self._earlier_count = self._total = get_earlier_count(stage)
        self._summaries: dict[int, MapSummary | None] = {}
        self._counted_map_count = 0

    def add_result(self, map_index: int, result: AttemptResult) -> None:
        """Raise NonRetryableJobError above the limit. A map's result replaces its earlier one."""
        if not self._limit:
            return
        if map_index < self._counted_map_count:
            self._total -= self._get_record_count(map_index)
        encoded = next((file.schema for file in result.files if file.name == BAD_RECORDS), None)
        self._summaries[map_index] = None if encoded is None else MapSummary.decode(encoded)
        if map_index < self._counted_map_count:
            self._total += self._get_record_count(map_index)
        while self._counted_map_count in self._summaries:
            self._total += self._get_record_count(self._counted_map_count)
            self._counted_map_count += 1
        if self._total > max(self._limit, self._earlier_count):
            raise make_limit_error(self._limit, self._earlier_count, self._list_examples())

    def _get_record_count(self, map_index: int) -> int:
        summary = self._summaries[map_index]
        return summary.record_count if summary else 0

    def _list_examples(self) -> list[BadRecord]:
        resolver, examples = LineResolver(), list[BadRecord]()
        for summary in filter(None, map(self._summaries.get, range(self._counted_map_count))):
            resolver.start_split(summary)
            examples += map(resolver.resolve_record, summary.examples)
        return examples


def get_earlier_count(stage: Stage) -> int:
    """Return how many records earlier stages skipped that `stage` cannot skip again."""
    return 0 if stage.previous else int(Counters().add_messages(stage.counters).get(MAP_SKIPPED, 0))


def make_limit_error(
    limit: int, earlier_count: int, examples: Sequence[BadRecord]
) -> NonRetryableJobError:
    """`examples` are in input order, and have absolute numbers."""
    earlier = f" Earlier steps and rounds skipped {earlier_count}." if earlier_count else ""
    lines = [
        f"The job has more bad records than `max_bad_records: {limit}` allows. Correct the cause, "
        f"or increase the limit.{earlier} The first ones:",
        *(f"- {record.describe()}" for record in examples[:MAX_EXAMPLES]),
    ]
    lines += dict.fromkeys(record.remedy for record in examples[:MAX_EXAMPLES] if record.remedy)
    if failed := next((record for record in examples if record.traceback), None):
        lines.append(f"The mapper failed on {failed.describe()}\n{failed.traceback}")
    return NonRetryableJobError("\n".join(lines))
