"""Commits attempt results, and re-executes failed or lost work (MapReduce paper, section 3.3).

A map's output is on its worker's local disk, and is unavailable while that worker is disconnected.
A reduce's output is in the store, and survives the loss of its worker.
"""

from collections.abc import Container

from minimr.errors import NonRetryableJobError
from minimr.job.failures import summarize_failure
from minimr.master.state.context import MasterContext
from minimr.master.state.membership import WorkerRegistry, WorkerState
from minimr.master.state.store.storage_manager import StorageManager
from minimr.stubs.cluster_pb2 import AttemptFailure
from minimr.stubs.jobs_pb2 import MAP, Attempt, AttemptResult, MapOutputs

from .attempts import AttemptManager
from .model import RunningAttempt, StageState, Task, list_file_ids

# Distinct tasks that fail on a worker before the job excludes it, as in Hadoop.
_FAILURES_PER_WORKER = 3
_SLOW_WORKER_FACTOR = 3
_MAX_INFRASTRUCTURE_FAILURES = (
    20  # Fail the job after this many fetch or storage failures of one task.
)


class AttemptResultHandler:
    """Handles attempt completions. NonRetryableJobError means that the job must fail."""

    def __init__(
        self,
        context: MasterContext,
        workers: WorkerRegistry,
        store: StorageManager,
        attempts: AttemptManager,
    ) -> None:
        self._context = context
        self._workers = workers
        self._store = store
        self._attempts = attempts

    def handle_success(self, running: RunningAttempt, result: AttemptResult) -> None:
        job, task, attempt = running.job, running.task, running.attempt
        attempt.result.CopyFrom(result)
        attempt.result.ClearField("partition_records")
        if not task.committed_attempt:
            for reduce, records in zip(job.reduces.tasks, result.partition_records, strict=False):
                reduce.input_size += records
        for file in attempt.result.files:
            inode = self._store.inodes.create_file(job.user, file.content)
            file.id, file.length = inode.record.id, inode.offsets[-1]
            file.ClearField("content")
        if job.writes_part(task):
            attempt.result.ClearField("part")
            attempt.file_id = self._store.inodes.create_file(job.user, result.part).record.id
        contents = (result.part, *(file.content for file in result.files))
        if any(len(block.worker_ids) < c.replication for c in contents for block in c.blocks):
            job.status.under_replicated_files.extend(list_file_ids(attempt))
        if task.committed_attempt:
            if task.committed_attempt.result.digest != result.digest:
                self._restart_reduces(
                    job, f"{task.name} was re-executed and produced different output"
                )
            self.supersede_attempt(job, task, "Its output became unavailable.")
        self._record_duration(running)
        self._attempts.end_attempt(running, Attempt.SUCCEEDED)
        self.commit_attempt(job, task, attempt)
        self._mark_done(task)
        if task.phase is not job.last_phase:
            job.new_outputs.append(attempt)
        job.results.add_result(result, _get_map_index(attempt))

    def _record_duration(self, committed_attempt: RunningAttempt) -> None:
        now, phase = self._context.now, committed_attempt.task.phase
        seconds = now - committed_attempt.started_at
        if committed_attempt.started_at:  # 0 for an attempt recovered after a master restart.
            phase.total_seconds += seconds
            phase.total_input_size += committed_attempt.task.input_size
            phase.timed_count += 1
        # Both attempts have the same input, so the worker causes any difference in duration.
        for other in committed_attempt.task.running:
            # Zero progress may only indicate a slow process start.
            is_slow = (
                other.progress and other.estimate_duration(now) > _SLOW_WORKER_FACTOR * seconds
            )
            if is_slow and other.started_at < committed_attempt.started_at:
                committed_attempt.job.excluded_workers.add(other.worker.id)

    def commit_attempt(self, job: StageState, task: Task, attempt: Attempt) -> None:
        task.committed_attempt = attempt
        job.task_counters.add_result(task, attempt.result)
        for file_id in list_file_ids(attempt):
            job.tasks_with_files.add(task)
            self._store.inodes.add_reference(file_id)
        if task.phase is job.last_phase:
            self._mark_done(task)
        else:
            job.outputs_by_worker[attempt.worker.id][task] = None
            output = MapOutputs.Output(attempt_id=attempt.id, worker_id=attempt.worker.id)
            task.location = MapOutputs(outputs=[output]).SerializeToString()
            job.map_outputs = None

    def replay_commit(self, job: StageState, attempt: Attempt) -> None:
        """Recommit a stored attempt. A map is done only once its worker reports the output."""
        self.commit_attempt(job, job.get_task(attempt), attempt)
        job.results.add_result(attempt.result, _get_map_index(attempt))

    def _mark_done(self, task: Task) -> None:
        task.is_done = True
        for other in task.running:
            self._attempts.kill_attempt(other, "Another attempt of the task was committed.")
        task.phase.update_task_state(task)

    def supersede_attempt(self, job: StageState, task: Task, reason: str) -> None:
        """Revoke the committed attempt of `task`, including its counters."""
        assert task.committed_attempt
        task.committed_attempt.state, task.committed_attempt.reason = Attempt.SUPERSEDED, reason
        self._attempts.save_attempt(task.committed_attempt)
        job.task_counters.remove_result(task, task.committed_attempt.result)
        job.tasks_with_files.discard(task)
        for file_id in list_file_ids(task.committed_attempt):
            self._store.inodes.release_reference(file_id)
        if task.phase is not job.last_phase:
            del job.outputs_by_worker[task.committed_attempt.worker.id][task]
        task.committed_attempt, task.is_done = None, False
        task.phase.update_task_state(task)

    def discard_unreadable_outputs(self, job: StageState) -> None:
        """Supersede each committed attempt that wrote a file without live replicas."""
        inodes, replicas = self._store.inodes.by_id, self._store.replicas
        for task in map(job.get_task, job.list_attempts_with_files()):
            file_ids = list_file_ids(task.committed_attempt) if task.committed_attempt else []
            if all(replicas.has_live_replicas(inodes[each].record.blocks) for each in file_ids):
                continue
            self.supersede_attempt(job, task, "Its part became unavailable.")
            if task.phase is not job.last_phase:  # The next attempt has no digest to compare with.
                self._restart_reduces(job, f"an output file of {task.name} became unavailable")

    def _restart_reduces(self, job: StageState, reason: str) -> None:
        """Restart all reduces: mixing a map's old and new output loses or duplicates records."""
        for task in job.reduces.tasks:
            if task.running or task.committed_attempt:
                job.add_notice(f"All reduces start again, because {reason}.")
            for running in task.running:
                self._attempts.kill_attempt(running, f"Restarted because {reason}.")
            if task.committed_attempt:
                self.supersede_attempt(job, task, f"Restarted because {reason}.")

    def handle_failure(self, running: RunningAttempt, failure: AttemptFailure) -> None:
        job, task, worker = running.job, running.task, running.worker
        stage = f" ({job.status.stage})" if job.status.stage else ""
        description = f"{task.name.capitalize()}{stage} failed on {worker.peer.name}"
        is_job_error = failure.kind in (AttemptFailure.ERROR, AttemptFailure.NON_RETRYABLE)
        self._attempts.end_attempt(
            running, Attempt.FAILED if is_job_error else Attempt.LOST, failure.message
        )
        if failure.kind == AttemptFailure.NON_RETRYABLE:
            raise NonRetryableJobError(f"{description}.\n{failure.message}")
        if failure.kind == AttemptFailure.ERROR:
            if task.failure_count >= job.step_spec.max_attempts:
                count = f"attempt {task.failure_count} of {job.step_spec.max_attempts}"
                raise NonRetryableJobError(f"{description} ({count}).\n{failure.message}")
            job.failures_by_worker[worker.id] += task.failure_count == 1
            if job.failures_by_worker[worker.id] >= _FAILURES_PER_WORKER:
                job.excluded_workers.add(worker.id)
        else:
            # A failure names one lost output, and a worker can lose many. So it counts for the map.
            charged = self._find_lost_map(job, failure) or task
            charged.infrastructure_failure_count += 1
            if charged.infrastructure_failure_count > _MAX_INFRASTRUCTURE_FAILURES:
                raise NonRetryableJobError(
                    f"{description}, after {charged.infrastructure_failure_count} fetch or "
                    f"storage failures.\n{failure.message}"
                )
            if failure.kind == AttemptFailure.STORE_UNAVAILABLE:
                task.excluded_workers |= {worker.id}
            else:
                self._handle_fetch_failure(running, failure)
        job.add_notice(f"{description}, and will be retried: {summarize_failure(failure.message)}")

    def _find_lost_map(self, job: StageState, failure: AttemptFailure) -> Task | None:
        if failure.kind == AttemptFailure.MAP_OUTPUT_LOST:
            for task in job.outputs_by_worker.get(failure.map_worker_id, ()):
                if task.committed_attempt and task.committed_attempt.id == failure.map_attempt_id:
                    return task
        return None

    def _handle_fetch_failure(self, reduce: RunningAttempt, failure: AttemptFailure) -> None:
        job, source = reduce.job, self._workers.live.get(failure.map_worker_id)
        if not source or source.changed_at > reduce.started_at:
            # Stale failure: the source has since disconnected or sent a new inventory.
            return
        if failure.kind == AttemptFailure.MAP_OUTPUT_LOST:
            if task := self._find_lost_map(job, failure):
                self._mark_output_lost(task)
        elif reduce.worker.id not in job.excluded_workers:
            # Either endpoint may be faulty. Always excluding the source shrinks the job's worker
            # set until the remaining workers can all reach each other.
            self._workers.mark_unreachable(source)
            job.excluded_workers.add(source.id)
            self.reconcile_outputs(job, source, available_ids=())

    def reconcile_outputs(
        self, job: StageState, worker: WorkerState, available_ids: Container[str]
    ) -> None:
        """Mark `job`'s map outputs on `worker` as available if in `available_ids`, else as lost."""
        for task in job.outputs_by_worker.get(worker.id, ()):
            if task.committed_attempt and task.committed_attempt.id in available_ids:
                self._mark_done(task)
                job.map_outputs = None  # The worker may have a new address.
            else:
                self._mark_output_lost(task)

    def _mark_output_lost(self, task: Task) -> None:
        if task.is_done:
            task.is_done = False
            task.phase.update_task_state(task)


def _get_map_index(attempt: Attempt) -> int | None:
    return attempt.index if attempt.kind == MAP else None
