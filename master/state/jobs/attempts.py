"""Starts and ends attempts, and updates slots, leases, tasks and stored rows to match."""

from collections import Counter, OrderedDict, defaultdict

from minimr.job.stages import get_input_ranges
from minimr.master.state.context import MasterContext
from minimr.master.state.membership import WorkerRegistry, WorkerState
from minimr.master.state.store.storage_manager import StorageManager
from minimr.stubs.cluster_pb2 import Assignment, WorkerCommand
from minimr.stubs.jobs_pb2 import MAP, Attempt

from .logs import LogStore
from .model import RunningAttempt, StageState, Task, get_row_key

_COUNTER_PREFIXES = {Attempt.FAILED: "Failed", Attempt.LOST: "Lost", Attempt.KILLED: "Killed"}


class AttemptManager:
    def __init__(
        self, context: MasterContext, workers: WorkerRegistry, store: StorageManager, logs: LogStore
    ) -> None:
        self._context = context
        self._workers = workers
        self._store = store
        self._logs = logs
        self.running: dict[str, RunningAttempt] = {}
        self.by_worker: defaultdict[str, dict[str, RunningAttempt]] = defaultdict(dict)
        self.by_user: Counter[str] = Counter()
        # Workers with a free slot, least recently used first.
        self.free_workers: OrderedDict[str, WorkerState] = OrderedDict()

    def update_free_slots(self, worker: WorkerState) -> None:
        if (
            worker.is_schedulable
            and len(self.by_worker[worker.id]) < worker.record.registration.slots
        ):
            self.free_workers[worker.id] = worker
        else:
            self.free_workers.pop(worker.id, None)

    def start_attempt(
        self, job: StageState, task: Task, worker: WorkerState, is_local: bool
    ) -> None:
        attempt = Attempt(
            id=self._context.generate_id(),
            job_id=job.id,
            stage=job.stage.number,
            stage_label=job.status.stage,
            kind=task.phase.kind,
            index=task.index,
            number=task.attempt_count,
            worker=worker.peer,
            started_ms=self._context.wall_ms,
            is_local=is_local,
            is_speculative=bool(task.running),
        )
        self.save_attempt(attempt)
        self._count_start(job, task, attempt)
        self._occupy_slot(job, task, attempt, worker)
        job.last_scheduled_at = self._context.now
        assignment = Assignment(
            attempt=attempt, stage=job.stage, user=job.user, is_sandboxed=job.is_sandboxed
        )
        if self._store.accounts.is_personal(job.user):
            assignment.scratch_limit = self._context.config.user_scratch_space
        if job.code_sent_sessions.get(worker) != worker.session:
            job.code_sent_sessions[worker] = worker.session
            assignment.code_bundle.CopyFrom(job.plan.code_bundle)
        if attempt.kind == MAP:
            assignment.input_ranges.extend(get_input_ranges(job.plan, task.index))
        self._workers.send_command(worker, WorkerCommand(start=assignment))

    def replay_attempt(self, job: StageState, attempt: Attempt) -> None:
        """Recover a stored attempt. A RUNNING one keeps its slot until its worker reports."""
        task, worker = job.get_task(attempt), self._workers.by_id[attempt.worker.id]
        job.code_sent_sessions[worker] = None
        self._count_start(job, task, attempt)
        if attempt.state == Attempt.RUNNING:
            self._occupy_slot(job, task, attempt, worker)
        else:
            self._count_end(job, task, attempt)

    def end_attempt(
        self, running: RunningAttempt, state: Attempt.State.ValueType, reason: str = ""
    ) -> None:
        """Record the final `state`, free the slot, and delete the attempt's uncommitted blocks."""
        attempt, job, task = running.attempt, running.job, running.task
        attempt.state, attempt.reason, attempt.ended_ms = state, reason, self._context.wall_ms
        self.save_attempt(attempt)
        self._count_end(job, task, attempt)
        del self.running[attempt.id], self.by_worker[running.worker.id][attempt.id]
        self.by_user[job.user] -= 1
        job.running_count -= 1
        task.running = tuple(other for other in task.running if other is not running)
        task.phase.update_task_state(task)
        self.update_free_slots(running.worker)
        self._store.replicas.close_lease(attempt.id)

    def kill_attempt(self, running: RunningAttempt, reason: str) -> None:
        self._workers.send_command(running.worker, WorkerCommand(kill_attempt=running.attempt.id))
        self.end_without_completion(running, Attempt.KILLED, reason)

    def end_without_completion(
        self, running: RunningAttempt, state: Attempt.State.ValueType, reason: str
    ) -> None:
        """End the attempt, and mark its log as lost until its worker delivers it."""
        running.attempt.is_log_lost = True
        self._logs.add_pending(running.worker, running.attempt)
        self.end_attempt(running, state, reason)

    def save_attempt(self, attempt: Attempt) -> None:
        self._context.save_record("attempts", get_row_key(attempt), attempt)

    def _occupy_slot(
        self, job: StageState, task: Task, attempt: Attempt, worker: WorkerState
    ) -> None:
        running = RunningAttempt(attempt, job, task, worker, self._context.now)
        self.running[attempt.id] = self.by_worker[worker.id][attempt.id] = running
        self.by_user[job.user] += 1
        job.running_count += 1
        task.running += (running,)
        task.phase.update_task_state(task)
        self.free_workers.pop(worker.id, None)  # Reinserted at the end of the queue below.
        self.update_free_slots(worker)
        self._store.replicas.open_lease(attempt.id, job.user)

    def _count_start(self, job: StageState, task: Task, attempt: Attempt) -> None:
        task.attempt_count += 1
        job.increment_counter("Launched", task)
        if attempt.is_local:
            job.increment_counter("Data-local", task)
        if attempt.is_speculative:
            job.increment_counter("Backup", task)

    def _count_end(self, job: StageState, task: Task, attempt: Attempt) -> None:
        if attempt.state in _COUNTER_PREFIXES:
            job.increment_counter(_COUNTER_PREFIXES[attempt.state], task)
        if attempt.state == Attempt.FAILED:
            task.failure_count += 1
            task.excluded_workers |= {attempt.worker.id}
