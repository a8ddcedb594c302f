"""The in-memory state of a running job's current stage: phases, tasks and running attempts.

Only attempts are stored. Task state is derived from them, so a restarted master rebuilds it by
replaying them.
"""

from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field

from minimr.job import stages
from minimr.job.counters import JOB, Counters
from minimr.job.results import CounterTotals, ResultAccumulator
from minimr.job.spec import JobSpec
from minimr.master.state.membership import WorkerState
from minimr.stubs.jobs_pb2 import (
    MAP,
    REDUCE,
    Attempt,
    JobStatus,
    MapOutputs,
    PhaseStatus,
    StageStatus,
    SubmitRequest,
    TaskKind,
)
from minimr.stubs.records_pb2 import PlanRecord

FIRST_TIME_SLICE_SECONDS = 10.0  # See preemption.py.
_MAX_NOTICES = 30
_OMITTED_NOTICE = "Further notices are omitted. `minimr job logs` shows why each attempt failed."
# Typical age of a progress value: it waits for a heartbeat, and then for the next tick.
_PROGRESS_AGE_SECONDS = 0.5


def get_row_key(attempt: Attempt) -> str:
    task = f"{attempt.kind}/{attempt.index:07}"
    return f"{get_stage_prefix(attempt.job_id, attempt.stage)}{task}/{attempt.number:04}"


def get_stage_prefix(job_id: str, stage: int) -> str:
    return f"{job_id}/{stage:07}/"


def list_file_ids(attempt: Attempt) -> list[int]:
    """Return the ids of the unlinked files that a successful `attempt` wrote."""
    return [*filter(None, [attempt.file_id]), *(file.id for file in attempt.result.files)]


def report_lost_output(attempt: Attempt) -> None:
    """Change a client's copy of a map `attempt` whose output is unavailable to LOST.

    The stored attempt stays SUCCEEDED, because its worker may reconnect with the output.
    """
    if attempt.state == Attempt.SUCCEEDED:
        attempt.state = Attempt.LOST
        attempt.reason = f"It succeeded, but its output on {attempt.worker.name} is unavailable."


def get_output_paths(job: JobStatus | SubmitRequest) -> dict[int | None, str]:
    """Return a job's output directories: by step index, and under None for the last step's."""
    paths: dict[int | None, str] = dict(sorted(job.step_outputs.items()))
    return paths | {None: job.output} if job.output else paths


@dataclass(eq=False, slots=True)
class Task:
    phase: Phase
    index: int
    running: tuple[RunningAttempt, ...] = ()  # Two during speculative execution.
    committed_attempt: Attempt | None = None  # The attempt whose result was accepted.
    # Whether the committed attempt's output is available. A map's output is unavailable while its
    # worker is disconnected, but the attempt stays committed: its counters still apply, and the
    # digest of a re-execution is compared with its digest.
    is_done: bool = False
    location: bytes = b""  # Of a committed map output: its entry of MapOutputs, serialized.
    attempt_count: int = 0
    failure_count: int = 0
    infrastructure_failure_count: int = 0  # Attempts that failed on a shuffle fetch or on storage.
    input_size: int = 0  # Bytes for a map, records for a reduce; 0 if unknown.
    excluded_workers: frozenset[str] = frozenset()  # Ids of the workers on which this task failed.

    @property
    def name(self) -> str:
        return f"{self.phase.name} {self.index}"


@dataclass(eq=False, slots=True)
class RunningAttempt:
    attempt: Attempt
    job: StageState
    task: Task
    worker: WorkerState
    started_at: float
    progress: float = 0.0

    def estimate_duration(self, now: float) -> float:
        """Estimate the attempt's total duration in seconds from its progress rate."""
        elapsed = now - self.started_at
        return max(elapsed, (elapsed - _PROGRESS_AGE_SECONDS) / (self.progress or 0.5))


class Phase:
    """The map tasks or the reduce tasks of a stage."""

    def __init__(self, kind: TaskKind.ValueType, count: int) -> None:
        self.kind = kind
        self.name = "map" if kind == MAP else "reduce"
        self.tasks = [Task(self, index) for index in range(count)]
        # Every task is in exactly one of these four collections. Retries are at the front of
        # `waiting`.
        self.waiting: OrderedDict[Task, None] = OrderedDict.fromkeys(self.tasks)
        # Tasks whose input has no live replica, with the time at which they blocked.
        self.blocked: dict[Task, float] = {}
        self.active: dict[Task, None] = {}
        self.done: set[Task] = set()
        # The total duration and input size of `timed_count` successful attempts.
        self.total_seconds = 0.0
        self.total_input_size = 0
        self.timed_count = 0

    @property
    def is_done(self) -> bool:
        return len(self.done) == len(self.tasks)

    def estimate_duration(self, task: Task) -> float:
        """Estimate `task`'s duration as the mean of finished tasks, scaled up for larger input."""
        size_ratio = (
            task.input_size * self.timed_count / max(self.total_input_size, self.timed_count)
        )
        return self.total_seconds / self.timed_count * max(1.0, size_ratio)

    def update_task_state(self, task: Task) -> None:
        """Move `task` to the collection that matches its attempts."""
        self.waiting.pop(task, None)
        self.blocked.pop(task, None)
        self.active.pop(task, None)
        self.done.discard(task)
        if task.is_done:
            self.done.add(task)
        elif task.running:
            self.active[task] = None
        else:
            self.waiting[task] = None
            # A committed map with unavailable output is queued last, because its worker may
            # reconnect.
            self.waiting.move_to_end(task, last=bool(task.committed_attempt))

    def get_status(self) -> PhaseStatus:
        partial = sum(max(running.progress for running in task.running) for task in self.active)
        return PhaseStatus(
            total=len(self.tasks),
            done=len(self.done),
            running=len(self.active),
            progress=(len(self.done) + partial) / len(self.tasks) if self.tasks else 1.0,
        )


@dataclass(eq=False)
class StageState:
    """The state of a job during one stage. Each stage gets a new instance."""

    status: JobStatus
    plan: PlanRecord
    maps: Phase
    file_ids: set[int]  # The store files that its tasks may read. It has one reference to each.
    is_sandboxed: bool = False
    started_at: float = 0.0  # When the job was submitted, or recovered by this master.
    running_count: int = 0
    is_ending: bool = False  # It is complete, and the next stage is being planned.
    # When the job last received a slot or, after preemption, when it may next preempt.
    last_scheduled_at: float = -1.0
    time_slice: float = FIRST_TIME_SLICE_SECONDS
    starved_since: float | None = None
    # The session on which each worker received the code bundle; None if it must be sent again.
    code_sent_sessions: dict[WorkerState, int | None] = field(default_factory=dict)
    # Ids of the workers that receive none of the stage's tasks.
    excluded_workers: set[str] = field(default_factory=set)
    failures_by_worker: Counter[str] = field(default_factory=Counter)
    # Launched, failed, killed and similar counts.
    scheduler_counters: Counters = field(default_factory=Counters)
    task_counters: CounterTotals = field(default_factory=CounterTotals)  # Of committed attempts.
    tasks_with_files: set[Task] = field(default_factory=set)  # Their committed attempts wrote some.
    log_bytes: int = 0
    indexed_map_count: int = 0  # The maps that have been added to `local_maps`.
    # By worker id: the maps with local input; the maps whose output it stores.
    local_maps: dict[str, deque[Task]] = field(default_factory=dict)
    outputs_by_worker: defaultdict[str, dict[Task, None]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    # See prefetch.py. By worker id: the reduces that prefer it.
    preferred_reduces: dict[str, deque[Task]] = field(default_factory=dict)
    new_outputs: list[Attempt] = field(default_factory=list)  # Committed since the last tick.
    # The cached LocateMapOutputs response, invalidated when a map output changes.
    map_outputs: MapOutputs | None = None

    def __post_init__(self) -> None:
        self.id = self.status.id
        self.user = self.status.user
        self.stage = self.plan.stage
        self.job_spec = JobSpec.decode(self.status.spec)
        self.results = ResultAccumulator(self.job_spec, self.plan)
        self.step_spec = self.job_spec.all_steps[self.stage.step]
        self.status.stage = stages.describe_stage(self.job_spec, self.stage)
        self.reduces = Phase(REDUCE, stages.get_reducer_count(self.job_spec, self.stage))
        self.last_phase = self.reduces if self.reduces.tasks else self.maps

    def can_run_on(self, worker: WorkerState) -> bool:
        registration = worker.record.registration
        return (registration.can_run_java or not self.job_spec.jar) and (
            registration.can_sandbox or not self.is_sandboxed
        )

    def writes_part(self, task: Task) -> bool:
        return task.phase is self.last_phase and not self.job_spec.jar

    def list_committed_attempts(self) -> list[Attempt]:
        """Return the committed attempts in task order, maps first."""
        tasks = (*self.maps.tasks, *self.reduces.tasks)
        return [task.committed_attempt for task in tasks if task.committed_attempt]

    def list_attempts_with_files(self) -> list[Attempt]:
        """Return those committed attempts that wrote to the store, in task order."""
        tasks = (task for phase in (self.maps, self.reduces) for task in phase.tasks)
        attempts = (task.committed_attempt for task in tasks if task in self.tasks_with_files)
        return list(filter(None, attempts))

    def get_task(self, attempt: Attempt) -> Task:
        return (self.maps if attempt.kind == MAP else self.reduces).tasks[attempt.index]

    @property
    def current_phase(self) -> Phase:
        """The phase from which the next task is scheduled.

        Reduces start only when every map output is available, so a reduce never occupies a slot
        that a map needs. A lost map output is recomputed only if some reduce has not yet started.
        """
        if self.maps.is_done or (self.reduces.tasks and not self.reduces.waiting):
            return self.last_phase
        return self.maps

    @property
    def is_in_single_reduce_phase(self) -> bool:
        return self.current_phase is self.reduces and len(self.reduces.tasks) == 1

    def increment_counter(self, event_name: str, task: Task) -> None:
        self.scheduler_counters.add((JOB, f"{event_name} {task.phase.name} tasks"))

    def add_notice(self, line: str) -> None:
        notices = self.status.notices
        if len(notices) >= _MAX_NOTICES and line not in notices:
            line = _OMITTED_NOTICE
        if line not in notices:
            notices.append(line)

    @property
    def is_queued(self) -> bool:
        """Whether the job has not yet started an attempt."""
        return not (self.stage.number or self.scheduler_counters)

    def list_lost_outputs(self) -> list[Attempt]:
        """Return the committed map attempts whose output is unavailable."""
        tasks = (*self.maps.waiting, *self.maps.blocked, *self.maps.active)
        return [task.committed_attempt for task in tasks if task.committed_attempt]

    def build_stage_status(
        self, state: JobStatus.State.ValueType = JobStatus.RUNNING, ended_ms: int = 0
    ) -> StageStatus:
        status = StageStatus(
            number=self.stage.number,
            kind=self.stage.kind,
            step=self.stage.step,
            round=stages.get_round(self.job_spec, self.stage),
            label=self.status.stage,
            state=state,
            started_ms=self.status.stage_started_ms,
            ended_ms=ended_ms,
            maps=self.maps.get_status(),
            reduces=self.reduces.get_status(),
            counters=self.sum_stage_counters().to_messages(),
        )
        if (
            state == JobStatus.SUCCEEDED
        ):  # Map outputs that were lost after the shuffle do not count.
            status.maps.done, status.maps.progress = status.maps.total, 1.0
        return status

    def get_progress(self, with_counters: bool) -> JobStatus:
        counters = (
            stages.compute_total_counters(self.stage, self.sum_stage_counters()).to_messages()
            if with_counters
            else []
        )
        return JobStatus(
            maps=self.maps.get_status(), reduces=self.reduces.get_status(), counters=counters
        )

    def sum_stage_counters(self) -> Counters:
        totals = self.task_counters.to_counters()
        for counter, amount in self.scheduler_counters.items():
            totals.add(counter, amount)
        return totals
