"""Runs a job on a sample in several configurations, which must all produce the same output."""

import contextlib
import io
import itertools
import math
import reprlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cloudpickle
import msgspec

from minimr.engine.batch.key_value_batch import read_pairs
from minimr.engine.context import AttemptContext, TaskEnvironment
from minimr.engine.inputs.formats import get_input_options, open_reader
from minimr.job import stages
from minimr.job.bad_records import MapSummary
from minimr.job.outputs import BAD_RECORDS, is_part_of
from minimr.job.results import StageResult
from minimr.job.spec import JobSpec, Repeat
from minimr.job.splits import Range, Split
from minimr.stubs.cluster_pb2 import Assignment
from minimr.stubs.jobs_pb2 import InputFile, InputRange, Stage
from minimr.stubs.records_pb2 import PlanRecord

from .inline import InlineRunner
from .stage_loop import StageLoop

type Records = list[tuple[Any, ...]]
type ShowRecords = Callable[[str, Records], None]  # Receives a title and the records.
type SplitPoints = tuple[float, ...]  # Fractions of a file's sample at which a new split starts.

_MAX_FILES_PER_SOURCE = 20
_MAX_ROUNDS = 2
_READER_MEMORY_BYTES = 512 << 20
_UNSPLIT: SplitPoints = ()
# The splits are unequal, because a mean of the means of equal splits is coincidentally correct.
_SPLIT_LAYOUTS = (_UNSPLIT, (0.3,), (0.1, 0.25, 0.6))


class JobChecker:
    def __init__(self, runner: InlineRunner, sample_size: int) -> None:
        """Use the first `sample_size` records of each entry of `input` as the sample."""
        self._runner = runner
        self._sample_size = sample_size
        steps = [_limit_rounds(step) for step in runner.job.spec.all_steps]
        self._spec = msgspec.structs.replace(runner.job.spec, steps=steps)
        self._files_by_source: dict[int, list[InputFile]] = {}
        for file in runner.inputs:
            files = self._files_by_source.setdefault(file.source, [])
            if len(files) < _MAX_FILES_PER_SOURCE:
                files.append(file)

    def run_checks(self, show_records: ShowRecords) -> list[str]:
        """Show the records of each stage, and return a message for each failed check."""
        self._compute_output(self._spec, _UNSPLIT, show_records)
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            return list(self._find_inconsistencies())

    def _find_inconsistencies(self) -> Iterator[str]:
        uncombined_spec = _replace_in_steps(self._spec, combiner=None)
        baseline = self._compute_output(uncombined_spec, _UNSPLIT)
        rerun = self._compute_output(uncombined_spec, _UNSPLIT)
        if difference := _describe_difference(baseline, rerun):
            yield f"Two runs on the same input differ: {difference}. Does it use random values?"
            return
        outputs = [baseline]
        outputs += (self._compute_output(uncombined_spec, points) for points in _SPLIT_LAYOUTS[1:])
        differences = (_describe_difference(baseline, output) for output in outputs)
        if difference := next(filter(None, differences), None):
            yield (
                f"The result depends on the split. With one map, and with several: {difference}. "
                "A mapper must not keep state between records."
            )
        if any(step.combiner for step in self._spec.steps):
            for split_points, expected in zip(_SPLIT_LAYOUTS, outputs, strict=True):
                actual = self._compute_output(self._spec, split_points)
                if difference := _describe_difference(expected, actual):
                    yield (
                        f"The combiner changes the result. Without it, and with it: {difference}. "
                        "Its output must be a valid substitute for the reducer's input values; "
                        "for a mean, emit (sum, count)."
                    )
                    return

    def _compute_output(
        self, spec: JobSpec, split_points: SplitPoints, show_records: ShowRecords | None = None
    ) -> Records:
        """Run all stages of `spec` on the sample, and return the final pairs."""

        def run_stage(original_plan: PlanRecord) -> StageResult:
            plan = PlanRecord()
            plan.CopyFrom(original_plan)
            plan.stage.writes_output = False  # Typed pairs can be read back and compared.
            if plan.stage.kind != Stage.WORK:
                return self._runner.run_stage(spec, plan)
            sample = self._replace_splits(spec, plan, split_points)
            if show_records:
                self._show_intermediate_records(spec, plan, sample, show_records)
            result = self._runner.run_stage(spec, plan)
            if show_records and (skipped := _list_skipped_records(result)):
                show_records(_format_title(spec, plan, "First skipped by the mapper"), skipped)
            if show_records and stages.get_reducer_count(spec, plan.stage):
                show_records(
                    _format_title(spec, plan, "After reduce"), self._read_parts(result.parts)
                )
            return result

        inputs = [*files for files in self._files_by_source.values()]
        loop = StageLoop(spec, inputs, self._runner.side_files)
        files = loop.run_stages(run_stage, self._runner.delete_parts, skip_rewrites=True)
        return self._read_parts([file for name, file in files.items() if is_part_of(name, "")])

    def _replace_splits(
        self, spec: JobSpec, plan: PlanRecord, split_points: SplitPoints
    ) -> Records:
        """Replace the splits of `plan` with splits of the sample. Return the sample's records."""
        del plan.splits[:]
        environment = TaskEnvironment(Path(), Path(), _READER_MEMORY_BYTES, self._runner.open_file)
        context = AttemptContext(spec, Assignment(stage=plan.stage), environment, Path())
        sample: Records = []
        for index, file in enumerate(plan.inputs):
            record_limit = (
                sys.maxsize
                if file.is_intermediate
                else -(-self._sample_size // len(self._files_by_source[file.source]))
            )
            reader = open_reader(
                context,
                InputRange(file=file, end=file.length, record_limit=record_limit),
                get_input_options(context, file),
            )
            records = [*zip(*batch, strict=True) for batch in reader.read_records()]
            offsets = {math.ceil(len(records) * fraction) for fraction in split_points}
            for start, end in itertools.pairwise(sorted({0, len(records), *offsets})):
                if split_points or not plan.splits or plan.inputs[index - 1].source != file.source:
                    plan.splits.append(Split())
                plan.splits[-1].ranges.append(
                    Range(input=index, end=file.length, skip_count=start, record_limit=end - start)
                )
            sample += records
        return sample

    def _show_intermediate_records(
        self, spec: JobSpec, plan: PlanRecord, sample: Records, show_records: ShowRecords
    ) -> None:
        """Show the records after each phase, by rerunning the stage without the later phases."""
        step = spec.steps[plan.stage.step]

        def run_variant(**overrides: Any) -> Records:
            result = self._runner.run_stage(_replace_in_steps(spec, **overrides), plan)
            return self._read_parts(result.parts)

        if plan.inputs and not plan.inputs[0].is_intermediate:
            show_records(_format_title(spec, plan, "Input"), sample)
        show_records(_format_title(spec, plan, "After map"), run_variant(reducers=0))
        if step.reducers:
            with contextlib.redirect_stdout(io.StringIO()):
                combined = run_variant(reducer=None, reducers=1) if step.combiner else []
                shuffled = run_variant(reducer=None)
            if step.combiner:
                show_records(_format_title(spec, plan, "After combine"), combined)
            groups = itertools.groupby(
                shuffled, key=lambda pair: _get_group_key(pair[0], step.group_by)
            )
            show_records(
                _format_title(spec, plan, "After shuffle"),
                [(key, [value for _, value in pairs]) for key, pairs in groups],
            )

    def _read_parts(self, parts: list[InputFile]) -> Records:
        return [*batch.to_list() for batch in read_pairs(self._runner.open_file, parts)]


def _list_skipped_records(result: StageResult) -> Records:
    fragments = (file for task in result.results for file in task.files if file.name == BAD_RECORDS)
    return [(r.cause, r.text) for f in fragments for r in MapSummary.decode(f.schema).examples]


def _get_group_key(key: Any, field_count: int | None) -> Any:
    return key if field_count is None else key[0] if field_count == 1 else key[:field_count]


def _format_title(spec: JobSpec, plan: PlanRecord, phase: str) -> str:
    return f"{phase} ({stage})" if (stage := stages.describe_stage(spec, plan.stage)) else phase


def _replace_in_steps(spec: JobSpec, **overrides: Any) -> JobSpec:
    steps = [msgspec.structs.replace(step, **overrides) for step in spec.steps]
    return msgspec.structs.replace(spec, steps=steps)


def _limit_rounds(step: JobSpec) -> JobSpec:
    """Cap `repeat.times`, and drop `until_zero`, whose counter a sample may never increment."""
    repeat = step.repeat and Repeat(
        times=min(step.repeat.times, _MAX_ROUNDS), reread=step.repeat.reread
    )
    return msgspec.structs.replace(step, repeat=repeat)


def _describe_difference(expected: Records, actual: Records) -> str | None:
    """Describe the first two records that differ, or return None if there are none."""
    for records in itertools.zip_longest(expected, actual):
        if not _is_equivalent(*records):
            return " and ".join(reprlib.repr(record) if record else "nothing" for record in records)
    return None


def _is_equivalent(left: Any, right: Any) -> bool:
    """Compare recursively, with a tolerance because float addition is not associative."""
    if isinstance(left, float) and isinstance(right, float | int):
        return math.isclose(left, right, rel_tol=1e-9, abs_tol=1e-12) or repr(left) == repr(right)
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(_is_equivalent(left[k], right[k]) for k in left)
    if isinstance(left, tuple | list) and isinstance(right, tuple | list):
        return len(left) == len(right) and all(map(_is_equivalent, left, right, strict=False))
    return cloudpickle.dumps(left) == cloudpickle.dumps(right) or (left == right) is True
