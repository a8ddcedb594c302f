"""Stores the logs of attempts, including logs that arrive after the attempt has ended."""

from collections import defaultdict
from collections.abc import Container

from minimr.master.state.context import MasterContext, MetadataReader
from minimr.master.state.membership import WorkerRegistry, WorkerState
from minimr.stubs.jobs_pb2 import Attempt, Bytes
from minimr.util.units import KIB, MIB

from .model import StageState, get_row_key

# Once a job's logs exceed this size, the logs of successful attempts are truncated to 1 KiB.
_LOG_BYTES_PER_JOB = 32 * MIB
_LOG_BYTES_PER_ATTEMPT = MIB  # Above the limit that workers apply.
_MAX_PENDING_PER_WORKER = 2048  # Twice the largest `slots`. The oldest entry is dropped first.


class LogStore:
    def __init__(
        self, context: MasterContext, metadata: MetadataReader, workers: WorkerRegistry
    ) -> None:
        self._context = context
        self._workers = workers
        # By worker and attempt id: ended attempts whose log the worker may still deliver.
        self._pending: defaultdict[WorkerState, dict[str, Attempt]] = defaultdict(dict)
        for worker in workers.by_id.values():
            for key in worker.record.pending_log_keys:
                for _, data in metadata.read_rows("attempts", key):
                    attempt = Attempt.FromString(data)
                    self._pending[worker][attempt.id] = attempt

    def save_log(
        self, job: StageState | None, attempt: Attempt, log: str, is_failure: bool
    ) -> None:
        """Store the tail of `log`. `job` is None if the job has ended."""
        data = log.encode()[-_LOG_BYTES_PER_ATTEMPT:]
        if job:
            if job.log_bytes > _LOG_BYTES_PER_JOB and not is_failure:
                data = data[-KIB:]
            job.log_bytes += len(data)
        if data:
            self._context.save_record("logs", get_row_key(attempt), Bytes(data=data))

    def add_pending(self, worker: WorkerState, attempt: Attempt) -> None:
        pending = self._pending[worker]
        pending[attempt.id] = attempt
        if len(pending) > _MAX_PENDING_PER_WORKER:
            del pending[next(iter(pending))]
        self._save_pending(worker)

    def pop_pending(self, worker: WorkerState, attempt_id: str) -> Attempt | None:
        if attempt := self._pending[worker].pop(attempt_id, None):
            self._save_pending(worker)
        return attempt

    def retain_pending(self, worker: WorkerState, attempt_ids: Container[str]) -> None:
        """Stop expecting the logs of attempts that a reconnected worker no longer has."""
        pending = self._pending[worker]
        self._pending[worker] = {key: pending[key] for key in pending if key in attempt_ids}
        self._save_pending(worker)

    def _save_pending(self, worker: WorkerState) -> None:
        worker.record.pending_log_keys[:] = map(get_row_key, self._pending[worker].values())
        self._workers.save_worker(worker)
