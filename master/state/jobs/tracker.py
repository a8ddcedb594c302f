"""The job tracker: creates the job components and dispatches events to them."""

import itertools
from collections.abc import Mapping

from minimr.errors import (
    InvalidArgumentError,
    MinimrError,
    NonRetryableJobError,
    PermissionDeniedError,
    QuotaExceededError,
)
from minimr.job import SHUFFLE_PROGRESS_FRACTION
from minimr.master.state.context import MasterContext, MetadataReader
from minimr.master.state.membership import WorkerRegistry, WorkerState
from minimr.master.state.operations import MAX_STEP_SIZE
from minimr.master.state.store.placement import describe_no_worker_reason
from minimr.master.state.store.storage_manager import StorageManager
from minimr.master.state.validation import validate_completion
from minimr.stubs.cluster_pb2 import (
    AttemptCompletion,
    AttemptFailure,
    WorkerCommand,
    WorkerInventory,
)
from minimr.stubs.jobs_pb2 import Attempt, JobRequest, JobStatus, MapOutputs, StageStatus

from .attempt_results import AttemptResultHandler
from .attempts import AttemptManager
from .lifecycle import JobManager
from .logs import LogStore
from .model import RunningAttempt, StageState
from .preemption import Preemptor
from .prefetch import send_prefetch_commands
from .replica_notice import add_replica_notice
from .scheduler import Scheduler
from .speculation import start_speculative_attempts

# Fail a job after a map's input has had no live replica for this many seconds.
_INPUT_TIMEOUT_SECONDS = 600.0
# The fields of JobStatus in a listing: for every user, and for the owner and the superuser.
_PUBLIC_FIELDS = (
    "id",
    "name",
    "user",
    "state",
    "submitted_ms",
    "ended_ms",
    "maps",
    "reduces",
    "stage",
    "is_queued",
)
_OWNER_FIELDS = ("output", "error", "waiting_for", "notices", "is_released", "is_under_replicated")


class JobTracker:
    def __init__(
        self,
        context: MasterContext,
        metadata: MetadataReader,
        workers: WorkerRegistry,
        store: StorageManager,
    ) -> None:
        self._context = context
        self._workers = workers
        self._store = store
        self._logs = LogStore(context, metadata, workers)
        self.attempts = AttemptManager(context, workers, store, self._logs)
        self.result_handler = AttemptResultHandler(context, workers, store, self.attempts)
        self.scheduler = Scheduler(context, workers, store, self.attempts)
        self._preemptor = Preemptor(context, self.attempts, self.scheduler)
        self.job_manager = JobManager(context, workers, store, self.attempts, self.result_handler)
        self.job_manager.recover_jobs(metadata)
        self.jobs = self.job_manager.running

    # Worker events

    def handle_inventory(self, worker: WorkerState, inventory: WorkerInventory) -> None:
        """Reconcile the attempts, map outputs and jobs in `inventory` with the master's state."""
        reported_ids = set(inventory.attempt_ids)
        for running in list(self.attempts.by_worker[worker.id].values()):
            if running.attempt.id not in reported_ids:
                reason = "Its worker reconnected without it."
                self.attempts.end_without_completion(running, Attempt.LOST, reason)
        self._logs.retain_pending(worker, reported_ids)
        outputs = set(inventory.map_outputs if worker.is_healthy else ())
        for attempt_id in inventory.attempt_ids:
            if attempt_id not in self.attempts.running:
                self._workers.send_command(worker, WorkerCommand(kill_attempt=attempt_id))
        for job_id in inventory.job_ids:
            if job_id in self.jobs:
                self.jobs[job_id].code_sent_sessions[worker] = None
            else:
                self._workers.send_command(worker, WorkerCommand(drop_job=job_id))
        for job in self.jobs.values():
            job.excluded_workers.discard(worker.id)
            self.result_handler.reconcile_outputs(job, worker, available_ids=outputs)
        self.attempts.update_free_slots(worker)

    def handle_disconnect(self, worker: WorkerState) -> None:
        attempts = list(self.attempts.by_worker[worker.id].values())
        prefix = f"Worker {worker.peer.name} disconnected."
        for job in self.jobs.values():
            if any(running.job is job for running in attempts):
                job.add_notice(f"{prefix} Its tasks are rescheduled.")
            elif any(task.is_done for task in job.outputs_by_worker.get(worker.id, ())):
                job.add_notice(
                    f"{prefix} Its finished maps run again if a reduce needs their output."
                )
        for running in attempts:
            self.attempts.end_without_completion(running, Attempt.LOST, "Its worker disconnected.")
        self.discard_map_outputs(worker)
        self.attempts.update_free_slots(worker)

    def discard_map_outputs(self, worker: WorkerState) -> None:
        for job in self.jobs.values():
            self.result_handler.reconcile_outputs(job, worker, available_ids=())

    def handle_heartbeat_timeout(self, worker: WorkerState) -> None:
        """Kill the reduces that may be fetching from `worker`.

        A fetch from a dead worker fails immediately, but one from a suspended worker would block.
        """
        for job in self.jobs.values():
            if any(task.is_done for task in job.outputs_by_worker.get(worker.id, ())):
                for running in [running for task in job.reduces.active for running in task.running]:
                    if (
                        running.progress < SHUFFLE_PROGRESS_FRACTION
                        and running.worker is not worker
                    ):
                        self.attempts.kill_attempt(
                            running, f"Its shuffle source {worker.peer.name} timed out."
                        )

    def handle_heartbeat(self, worker: WorkerState, progress: Mapping[str, float]) -> None:
        for attempt_id, running in self.attempts.by_worker[worker.id].items():
            running.progress = min(1.0, max(0.0, progress.get(attempt_id, running.progress)))
        self.attempts.update_free_slots(worker)

    def handle_completion(self, worker: WorkerState, completion: AttemptCompletion) -> None:
        self._workers.send_command(worker, WorkerCommand(acknowledge=completion.attempt_id))
        running = self.attempts.by_worker[worker.id].get(completion.attempt_id)
        if not running:
            self._save_late_log(worker, completion)
            return
        completion = self._replace_if_invalid(running, completion)
        is_failure = completion.HasField("failure")
        self._logs.save_log(running.job, running.attempt, completion.log, is_failure)
        try:
            if is_failure:
                self.result_handler.handle_failure(running, completion.failure)
            else:
                self.result_handler.handle_success(running, completion.result)
        except NonRetryableJobError as error:
            self.job_manager.end_job(running.job, JobStatus.FAILED, str(error))

    def _replace_if_invalid(
        self, running: RunningAttempt, completion: AttemptCompletion
    ) -> AttemptCompletion:
        """Return `completion`, or a failure of the attempt if `completion` is invalid."""
        try:
            validate_completion(
                completion,
                writes_part=running.job.writes_part(running.task),
                is_java=bool(running.job.job_spec.jar),
                has_output=bool(running.job.status.output),
            )
            result = completion.result
            contents = [file.content for file in result.files]
            contents += [result.part] if result.HasField("part") else []
            for content in contents:
                self._store.replicas.check_committable(content)
            self._store.quotas.check_new_files(running.job.user, contents, len(contents))
        except MinimrError as error:
            failure = (
                AttemptFailure(kind=AttemptFailure.NON_RETRYABLE, message=str(error))
                if isinstance(error, QuotaExceededError)
                else AttemptFailure(
                    message=f"The master rejected the attempt's completion: {error}"
                )
            )
            return AttemptCompletion(
                attempt_id=completion.attempt_id, failure=failure, log=completion.log
            )
        return completion

    def _save_late_log(self, worker: WorkerState, completion: AttemptCompletion) -> None:
        """Store the log of an attempt that has already ended, and ignore its result."""
        attempt = self._logs.pop_pending(worker, completion.attempt_id)
        if attempt and (
            attempt.job_id in self.jobs or attempt.job_id in self.job_manager.history.jobs
        ):
            attempt.is_log_lost = False
            self.attempts.save_attempt(attempt)
            job = self.jobs.get(attempt.job_id)
            self._logs.save_log(job, attempt, completion.log, is_failure=False)

    # Timer events

    def handle_tick(self) -> None:
        self.job_manager.expire_jobs()
        if self._workers.is_recovered:
            send_prefetch_commands(self._workers, self.jobs.values())
            self._preemptor.preempt_for_waiting_jobs(self.jobs.values())
            if not any(map(self._needs_free_slot, self.jobs.values())):
                start_speculative_attempts(
                    self._context, self.attempts, self.scheduler, self.jobs.values()
                )
        for job in list(self.jobs.values()):
            blocked = job.maps.blocked
            for task in list(itertools.islice(blocked, MAX_STEP_SIZE)):
                blocked[task] = since = blocked.pop(task)  # The next tick checks the others first.
                file = self.scheduler.find_unreadable_input(job, task)
                if not file:
                    job.maps.update_task_state(task)
                elif self._context.now - since > _INPUT_TIMEOUT_SECONDS:
                    reason = (
                        f"The input {file.label} has had a block without a live replica for "
                        f"{_INPUT_TIMEOUT_SECONDS:g} s."
                    )
                    self.job_manager.end_job(job, JobStatus.FAILED, reason)
                    break

    def _needs_free_slot(self, job: StageState) -> bool:
        """Return whether `job` has a waiting task that takes priority over speculative attempts."""
        return (
            bool(job.current_phase.waiting)
            and not job.excluded_workers
            and any(map(job.can_run_on, self.attempts.free_workers.values()))
        )

    def schedule_work(self) -> None:
        """Advance the completed stages and assign free slots."""
        if self._workers.is_recovered:
            for job in [job for job in self.jobs.values() if job.last_phase.is_done]:
                self.job_manager.end_stage(job)
            self.scheduler.fill_slots(self.jobs.values())

    # Requests from clients and tasks

    def build_status(self, job_id: str, with_counters: bool = False) -> JobStatus:
        status = JobStatus()
        if job := self.jobs.get(job_id):
            status.CopyFrom(job.status)
            status.MergeFrom(job.get_progress(with_counters))
            status.waiting_for = self._describe_blocked_reason(job)
            status.is_queued = job.is_queued
        else:
            status.CopyFrom(self.job_manager.history.find_job(job_id))
        stored = job.status if job else self.job_manager.history.find_job(job_id)
        add_replica_notice(self._store, stored, status)
        return status

    def get_running_stage(self, request: JobRequest) -> StageStatus | None:
        self.require_owner(request)
        job = self.jobs.get(request.job_id)
        return job.build_stage_status() if job else None

    def get_lost_output_ids(self, request: JobRequest) -> set[str]:
        """Return the ids of a running job's map attempts whose output is unavailable."""
        self.require_owner(request)
        job = self.jobs.get(request.job_id)
        # After a restart, an output is unconfirmed rather than lost until the workers register.
        attempts = job.list_lost_outputs() if job and self._workers.is_recovered else []
        return {attempt.id for attempt in attempts}

    def get_status(self, request: JobRequest) -> JobStatus:
        self.require_owner(request)
        return self.build_status(request.job_id, request.details)

    def list_summaries(self, user_name: str) -> list[JobStatus]:
        """List all jobs without counters, spec or result. Only owners get free-text fields."""
        user = self._store.namespace.get_user(user_name)
        summaries = []
        for status in (*self.job_manager.history.jobs.values(), *map(self.build_status, self.jobs)):
            if status.under_replicated_files:
                status = self.build_status(status.id)
            is_owner = user.is_superuser or status.user == user.name
            names = _PUBLIC_FIELDS + _OWNER_FIELDS if is_owner else _PUBLIC_FIELDS
            summaries.append(JobStatus(**{name: getattr(status, name) for name in names}))
        return sorted(summaries, key=lambda status: int(status.id.rpartition("_")[2]))

    def _describe_blocked_reason(self, job: StageState) -> str:
        if job.running_count:
            return ""
        if not self._workers.is_recovered:
            return "the master has just started, and is waiting for its workers to register."
        if not any(worker.is_schedulable for worker in self._workers.live.values()):
            return describe_no_worker_reason(self._workers)
        registrations = [
            w.record.registration for w in self._workers.live.values() if w.is_schedulable
        ]
        if job.is_sandboxed and not any(registration.can_sandbox for registration in registrations):
            return (
                f"no live worker can sandbox the tasks of a personal account. "
                f"{registrations[0].peer.name}: {registrations[0].sandbox_error} The administrator "
                "can add a Linux worker, or set `task_isolation: none` on the master."
            )
        if not any(w.is_schedulable and job.can_run_on(w) for w in self._workers.live.values()):
            return (
                "no live worker can run Java. `minimr doctor` on a worker's machine says what to "
                "install; then restart that worker."
            )
        for task in job.maps.blocked:
            if file := self.scheduler.find_unreadable_input(job, task):
                return f"no live worker has all of {file.label}. Start the disconnected workers."
        return "all slots are occupied by other jobs." if self.attempts.running else ""

    def kill_job(self, request: JobRequest) -> JobStatus:
        self.require_owner(request)
        if job := self.jobs.get(request.job_id):
            self.job_manager.end_job(job, JobStatus.KILLED, f"Killed by {request.user}.")
        return self.build_status(request.job_id)

    def release_result(self, request: JobRequest) -> None:
        self.require_owner(request)
        self.job_manager.history.release_result(self.job_manager.history.find_job(request.job_id))

    def require_owner(self, request: JobRequest) -> None:
        job = self.jobs.get(request.job_id)
        owner = job.user if job else self.job_manager.history.find_job(request.job_id).user
        user = self._store.namespace.get_user(request.user)
        if user.name != owner and not user.is_superuser:
            raise PermissionDeniedError(f"Permission denied: {request.job_id} belongs to {owner}.")

    def locate_map_outputs(self, request: JobRequest) -> MapOutputs:
        if request.user:  # Requests from tasks have no `user`.
            self.require_owner(request)
        return self.get_map_outputs(request.job_id)

    def get_map_outputs(self, job_id: str) -> MapOutputs:
        job = self.jobs.get(job_id)
        if not job or not (
            job.map_outputs or all(task.committed_attempt for task in job.maps.tasks)
        ):
            raise InvalidArgumentError(
                f"Cannot locate the map outputs of {job_id}: it is not in a reduce phase."
            )
        if job.map_outputs is None:
            # Concatenated messages parse as one, and far faster than one can be built.
            job.map_outputs = MapOutputs.FromString(b"".join(t.location for t in job.maps.tasks))
            job.map_outputs.workers.extend(
                self._workers.by_id[worker_id].peer for worker_id in job.outputs_by_worker
            )
        return job.map_outputs
