"""The status objects of jobs and attempts that the API returns.

The field names of `JobStatus`, and of the classes in it, are also the keys that `--json` prints.
"""

import time
from dataclasses import dataclass, field
from typing import Self

from minimr.errors import JobFailed
from minimr.job.counters import Counters
from minimr.stubs import jobs_pb2
lazy from minimr.job.timeline import format_attempt_name

lazy from .display import render_summary

type CounterGroups = dict[str, dict[str, int | float]]


@dataclass(frozen=True)
class Phase:
    """Task counts and progress, from 0 to 1, of the maps or the reduces of one stage."""

    total: int = 0
    done: int = 0
    running: int = 0
    progress: float = 1.0

    @classmethod
    def from_message(cls, message: jobs_pb2.PhaseStatus) -> Self:
        return cls(message.total, message.done, message.running, message.progress)


@dataclass(frozen=True)
class JobStatus:
    """A snapshot of a job's state. Timestamps are milliseconds since the Unix epoch."""

    id: str
    name: str
    user: str
    state: str  # RUNNING, SUCCEEDED, FAILED or KILLED.
    submitted_ms: int
    ended_ms: int | None
    output: str | None
    maps: Phase
    reduces: Phase
    counters: CounterGroups
    error: str | None = None
    waiting_for: str | None = None  # Why the job cannot make progress.
    notices: list[str] = field(default_factory=list)
    stage: str | None = None  # For example "step 2 of 3". `maps` and `reduces` describe this stage.
    keeps_result: bool = False  # The job has no output directory, and its parts are retained.
    is_released: bool = False  # It had such a result, which has been deleted.
    is_queued: bool = False  # `state` is RUNNING, but no attempt has started yet.
    is_under_replicated: bool = False  # Its output has yet to reach its number of replicas.

    @classmethod
    def from_message(cls, message: jobs_pb2.JobStatus) -> Self:
        return cls(
            id=message.id,
            name=message.name,
            user=message.user,
            state=jobs_pb2.JobStatus.State.Name(message.state),
            submitted_ms=message.submitted_ms,
            ended_ms=message.ended_ms or None,
            output=message.output or None,
            maps=Phase.from_message(message.maps),
            reduces=Phase.from_message(message.reduces),
            counters=Counters().add_messages(message.counters).to_groups(),
            error=message.error or None,
            waiting_for=message.waiting_for or None,
            notices=list(message.notices),
            stage=message.stage or None,
            keeps_result=bool(message.result),
            is_released=message.is_released,
            is_queued=message.is_queued,
            is_under_replicated=message.is_under_replicated,
        )

    @property
    def display_state(self) -> str:
        """`state` in lower case, or "queued"."""
        return "queued" if self.is_queued else self.state.lower()

    @property
    def seconds(self) -> float:
        """The time from submission to `ended_ms`, or to now if the job is running."""
        return max(0, (self.ended_ms or time.time() * 1000) - self.submitted_ms) / 1000

    def describe_state(self) -> str:
        """Return a phrase such as "succeeded in 1.2 s"."""
        preposition = {"RUNNING": "for", "SUCCEEDED": "in"}.get(self.state, "after")
        return f"{self.display_state} {preposition} {self.seconds:.1f} s"

    def __repr__(self) -> str:
        name = f" {self.name!r}" if self.name else ""
        error = f": {self.error.splitlines()[0]}" if self.error else ""
        return f"<JobStatus {self.id}{name} {self.describe_state()}{error}>"

    def _repr_html_(self) -> str:
        return render_summary(self)

    def raise_unless_succeeded(self) -> None:
        """Raise JobFailed unless `state` is SUCCEEDED."""
        if self.state != "SUCCEEDED":
            raise JobFailed(f"{self.id} {self.state.lower()}. {self.error or ''}".strip())


@dataclass(frozen=True, slots=True)
class AttemptStatus:
    """One execution of a task."""

    id: str
    job_id: str
    name: str  # For example m_000003_0: the first attempt of map task 3.
    stage: int
    kind: str  # MAP or REDUCE.
    index: int  # The task's index among the stage's tasks of this kind.
    number: int  # The attempt's index among the task's attempts.
    worker: str  # The worker's name.
    state: str  # RUNNING, SUCCEEDED, FAILED, LOST, KILLED or SUPERSEDED.
    started_ms: int
    ended_ms: int | None
    is_local: bool  # A map attempt on a worker that stores a replica of its input.
    is_speculative: bool
    reason: str  # Why the attempt did not succeed.
    counters: CounterGroups
    log: str
    is_log_lost: bool  # The attempt ended, and its worker has not delivered the log.
    stage_label: str = ""  # For example "step 2 of 3, round 4". `stage` is a `StageStatus.number`.

    @classmethod
    def from_message(cls, message: jobs_pb2.Attempt) -> Self:
        return cls(
            id=message.id,
            job_id=message.job_id,
            name=format_attempt_name(message),
            stage=message.stage,
            kind=jobs_pb2.TaskKind.Name(message.kind),
            index=message.index,
            number=message.number,
            worker=message.worker.name,
            state=jobs_pb2.Attempt.State.Name(message.state),
            started_ms=message.started_ms,
            ended_ms=message.ended_ms or None,
            is_local=message.is_local,
            is_speculative=message.is_speculative,
            reason=message.reason,
            counters=Counters().add_messages(message.result.counters).to_groups(),
            log=message.log,
            is_log_lost=message.is_log_lost,
            stage_label=message.stage_label,
        )
