"""The status objects of a job's stages and steps. Their field names are also keys of `--json`."""

import itertools
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from minimr.job.counters import BUILT_IN_GROUPS, MAP_INPUT, Counters
from minimr.job.results import sum_counters
from minimr.job.spec import JobSpec
from minimr.job.timeline import format_stage_prefix
from minimr.stubs import jobs_pb2
from minimr.stubs.jobs_pb2 import MAP, REDUCE, Attempt

from .status import CounterGroups, Phase

_UNKNOWN_STEP = -1


@dataclass(frozen=True)
class StageStatus:
    """The maps and reduces of one round of one step, or of a pass that samples or rewrites."""

    number: int  # From 0, as `AttemptStatus.stage`.
    label: str  # For example "step 2 of 3, round 4".
    attempt_prefix: str  # Of its attempts' names: "" for the first stage, then s2_, s3_ and so on.
    kind: str  # WORK, SAMPLE, EXPORT, UNIFY or REPORT.
    step: int | None  # From 1. None if an earlier release ran the stage.
    round: int | None  # From 1. None unless the step has `repeat`.
    state: str  # RUNNING, SUCCEEDED, FAILED or KILLED.
    started_ms: int  # When the job was submitted, or the previous stage ended.
    ended_ms: int | None
    seconds: float
    maps: Phase
    reduces: Phase
    counters: CounterGroups  # Of this stage only.

    @classmethod
    def from_message(cls, message: jobs_pb2.StageStatus) -> Self:
        return cls(
            number=message.number,
            label=message.label,
            attempt_prefix=format_stage_prefix(message.number),
            kind=jobs_pb2.Stage.Kind.Name(message.kind),
            step=None if message.step == _UNKNOWN_STEP else message.step + 1,
            round=message.round or None,
            state=jobs_pb2.JobStatus.State.Name(message.state),
            started_ms=message.started_ms,
            ended_ms=message.ended_ms or None,
            seconds=max(0, (message.ended_ms or time.time() * 1000) - message.started_ms) / 1000,
            maps=Phase.from_message(message.maps),
            reduces=Phase.from_message(message.reduces),
            counters=Counters().add_messages(message.counters).to_groups(),
        )


@dataclass(frozen=True)
class StepStatus:
    """The totals of one step's stages."""

    number: int  # From 1.
    round_count: int  # The rounds that have started, or 0 unless the step has `repeat`.
    seconds: float
    counters: CounterGroups  # Of its WORK stages, because the others read the same records again.


def summarize_steps(stages: Iterable[StageStatus]) -> list[StepStatus]:
    """Return the steps that have started."""
    stages_by_step: dict[int, list[StageStatus]] = {}
    for stage in stages:
        if stage.step is None:  # The totals of its step would be wrong.
            return []
        stages_by_step.setdefault(stage.step, []).append(stage)
    return [
        StepStatus(
            number=number,
            round_count=max(stage.round or 0 for stage in members),
            seconds=round(sum(stage.seconds for stage in members), 3),
            counters=_sum_groups(stage.counters for stage in members if stage.kind == "WORK"),
        )
        for number, members in stages_by_step.items()
    ]


def _sum_groups(summands: Iterable[CounterGroups]) -> CounterGroups:
    totals = Counters()
    for groups in summands:
        for group, amounts in groups.items():
            for name, amount in amounts.items():
                totals.add((group, name), amount)
    return totals.to_groups()


def select_main_counters(
    stages: Sequence[StageStatus], spec: JobSpec, limit: int = 3
) -> list[tuple[str, str]]:
    """Return (group, name) of the counters for a table of `stages`.

    They are the input records and up to `limit` user counters, those of `until_zero` first.
    """
    conditions = {step.repeat.until_zero for step in spec.all_steps if step.repeat}
    user_counters = dict.fromkeys(
        (group, name)
        for stage in stages
        for group, amounts in stage.counters.items()
        if group not in BUILT_IN_GROUPS
        for name in amounts
    )
    return [MAP_INPUT, *sorted(user_counters, key=lambda key: key[1] not in conditions)[:limit]]


def reconstruct_stages(
    job: jobs_pb2.JobStatus, attempts: Iterable[Attempt], stage_count: int | None
) -> list[jobs_pb2.StageStatus]:
    """Derive from `attempts` the first `stage_count` stages, or all if that is None.

    An earlier release did not store its stages, so their steps and rounds are unknown.
    """
    stages = []
    for number, group in itertools.groupby(attempts, key=lambda attempt: attempt.stage):
        if stage_count is not None and number >= stage_count:
            break
        members = list(group)
        succeeded = [attempt for attempt in members if attempt.state == Attempt.SUCCEEDED]
        stage = jobs_pb2.StageStatus(
            number=number,
            step=_UNKNOWN_STEP,
            label=f"stage {number + 1}" if job.stage else "",
            state=jobs_pb2.JobStatus.SUCCEEDED,
            started_ms=min(attempt.started_ms for attempt in members),
            ended_ms=max(attempt.ended_ms for attempt in members),
            counters=sum_counters(attempt.result for attempt in succeeded).to_messages(),
        )
        for kind, phase in ((MAP, stage.maps), (REDUCE, stage.reduces)):
            phase.total = len({attempt.index for attempt in members if attempt.kind == kind})
            phase.done = sum(attempt.kind == kind for attempt in succeeded)
            phase.progress = phase.done / phase.total if phase.total else 1.0
        stages.append(stage)
    if stages and stage_count is None:
        stages[-1].state = job.state
    return stages
