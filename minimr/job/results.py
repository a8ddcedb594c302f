"""Checks and adds up the results of one stage's tasks, for the master and for the local runners.

    accumulator = ResultAccumulator(spec, plan)
    for result, map_index in results:              # In any order, as soon as each task succeeds.
        accumulator.add_result(result, map_index)  # Raises NonRetryableJobError to fail the job.
    parts = [describe_part(result, length, path=path) for result, length, path in written]
    stage_result = StageResult(results, parts, sum_counters(results))
    next_plan = stages.plan_next_stage(spec, plan, stage_result, warnings.append)

Checking and summing are separate because the master may replace an accepted result. Samples need
no handling of their own: they are the parts of a sampling stage.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from minimr.errors import NonRetryableJobError
from minimr.stubs.jobs_pb2 import AttemptResult, Counter, InputFile
from minimr.stubs.records_pb2 import PlanRecord

from .bad_records import BadRecordLimit
from .counters import BUILT_IN_GROUPS, MAX_COUNTERS, Counters
from .key_types import KeyTypeRegistry
from .outputs import MAX_NAMED_OUTPUTS, TOO_MANY_OUTPUTS_MESSAGE, is_hidden
from .spec import JobSpec


class StageResult(NamedTuple):
    results: Sequence[AttemptResult]  # In task order: maps, then reduces.
    parts: list[InputFile]  # From the reduces, or from the maps if there are none.
    counters: Counters


class ResultAccumulator:
    """The state against which each result of a stage is checked."""

    def __init__(self, spec: JobSpec, plan: PlanRecord) -> None:
        self._spec = spec
        self._key_types = KeyTypeRegistry()
        # The limit applies to the whole job, so the counters of earlier stages are included.
        self._counter_names = _get_user_counter_names(plan.stage.counters)
        names = (
            f.name.rpartition("/")[0] or s.directory for s in plan.output_sets for f in s.files
        )
        self._output_names = {name.casefold(): name for name in names}
        limit = spec.all_steps[plan.stage.step].max_bad_records
        self._bad_record_limit = BadRecordLimit(limit, plan.stage)

    def add_result(self, result: AttemptResult, map_index: int | None) -> None:
        """Raise NonRetryableJobError if `result` conflicts with another or exceeds a limit.

        `map_index` is None for a reduce. Adding the same result again has no effect.
        """
        for key_type in result.key_types:
            self._key_types.register_type(key_type)
        self._counter_names |= _get_user_counter_names(result.counters)
        if len(self._counter_names) > MAX_COUNTERS:
            raise NonRetryableJobError(
                f"A job is limited to {MAX_COUNTERS} counters, and this one has "
                f"{len(self._counter_names)}. To count by key, yield pairs."
            )
        for file in () if self._spec.jar else result.files:
            self._register_output_name(file.name)
        if map_index is not None:
            self._bad_record_limit.add_result(map_index, result)

    def _register_output_name(self, name: str) -> None:
        if (other := self._output_names.get(name.casefold())) is None:
            self._output_names[name.casefold()] = name
            names = [name for name in self._output_names if name and not is_hidden(name)]
            if len(names) > MAX_NAMED_OUTPUTS:
                raise NonRetryableJobError(TOO_MANY_OUTPUTS_MESSAGE)
        elif other != name:
            first, second = sorted(text.rpartition("/")[2] for text in (other, name))
            raise NonRetryableJobError(
                f"The output names {first!r} and {second!r} differ only in case, so they would "
                "be one directory on Windows and macOS. Pass `name.lower()` to ctx.write."
            )


def _get_user_counter_names(counters: Iterable[Counter]) -> set[tuple[str, str]]:
    return {(c.group, c.name) for c in counters if c.group not in BUILT_IN_GROUPS}


class CounterTotals:
    """The sums of the counters of a set of results. They do not depend on its order."""

    def __init__(self) -> None:
        self._result_counts: dict[tuple[str, str], int] = {}
        self._integers = Counters()
        self._floats: dict[tuple[str, str], dict[Hashable, float]] = {}

    def add_result(self, key: Hashable, result: AttemptResult) -> None:
        for counter, amount in Counters().add_messages(result.counters).items():
            self._result_counts[counter] = self._result_counts.get(counter, 0) + 1
            if isinstance(amount, int):
                self._integers.add(counter, amount)
            else:
                self._floats.setdefault(counter, {})[key] = amount

    def remove_result(self, key: Hashable, result: AttemptResult) -> None:
        for counter, amount in Counters().add_messages(result.counters).items():
            self._result_counts[counter] -= 1
            if isinstance(amount, int):
                self._integers.add(counter, -amount)
            else:
                del self._floats[counter][key]

    def to_counters(self) -> Counters:
        totals = Counters()
        for counter, result_count in sorted(self._result_counts.items()):
            if result_count:
                floats = sorted(self._floats.get(counter, {}).values())
                totals[counter] = sum(floats, start=self._integers.get(counter, 0))
        return totals


def sum_counters(results: Iterable[AttemptResult]) -> Counters:
    totals = CounterTotals()
    for index, result in enumerate(results):
        totals.add_result(index, result)
    return totals.to_counters()


def describe_part(
    result: AttemptResult, length: int, *, file_id: int = 0, path: str = ""
) -> InputFile:
    """Describe the part that `result` wrote: by `file_id` in the store, or by a local `path`."""
    return InputFile(id=file_id, path=path, length=length, schema=result.schema)
