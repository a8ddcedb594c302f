"""The master as a pure state machine: the inputs are events and time, the outputs are effects.

Nothing in this package uses a socket, clock, thread or disk. The driver sets the time, calls one
method per event, and applies the result of `take_effects`: writes first, then commands and replies.
"""

from collections import OrderedDict
from collections.abc import Callable

from minimr.config import ClusterConfig
from minimr.errors import InvalidArgumentError, MinimrError
from minimr.master.state.jobs.planning import PlannedStage
from minimr.master.state.jobs.tracker import JobTracker
from minimr.master.state.store.storage_manager import StorageManager
from minimr.stubs.admin_pb2 import BalanceProgress, BalanceRequest, DrainRequest, ForgetRequest
from minimr.stubs.cluster_pb2 import (
    ClusterStatus,
    DiskUsage,
    Settings,
    WorkerCommand,
    WorkerMessage,
    WorkerRegistration,
    WorkerStatus,
)
from minimr.stubs.jobs_pb2 import SubmitRequest
from minimr.stubs.store_pb2 import ChangeReply, ChangeRequest

from .accounts import AccountRegistry
from .audit import AuditLog
from .context import Effects, MasterContext, MetadataReader
from .membership import WorkerRegistry, WorkerState
from .operations import Operation, run_to_completion
from .user_administration import UserAdministration
from .worker_removal import forget_worker

# Retention of a cached reply. It is much longer than a client's retry timeout.
_REPLY_RETENTION_SECONDS = 900.0


class MasterStateMachine:
    def __init__(
        self, config: ClusterConfig, metadata: MetadataReader, epoch: str, wall_ms: int
    ) -> None:
        self.context = MasterContext(config, metadata, epoch, wall_ms)
        self.workers = WorkerRegistry(self.context, metadata)
        self.accounts = AccountRegistry(self.context, metadata)
        self.audit = AuditLog(self.context)
        self.store = StorageManager(self.context, metadata, self.workers, self.accounts)
        self.tracker = JobTracker(self.context, metadata, self.workers, self.store)
        self.users = UserAdministration(
            self.context,
            self.accounts,
            self.workers,
            self.store,
            self.tracker,
            self._disconnect_worker,
        )
        self._replies = OrderedDict(
            (request_id, (0.0, ChangeReply.FromString(data).id))
            for request_id, data in metadata.read_rows("requests")
        )
        self.settings = Settings(
            cluster_id=self.context.cluster.id,
            replication=config.replication,
            block_size=config.block_size,
            task_memory=config.task_memory,
            worker_timeout_seconds=config.worker_timeout,
            require_user=config.require_user,
            max_task_seconds=config.max_task_time,
            trash_interval_seconds=config.trash_interval,
            superuser=config.superuser,
        )

    def take_effects(self) -> Effects:
        self.tracker.schedule_work()
        self.store.schedule_work()
        return self.context.take_effects()

    def handle_tick(self) -> None:
        """Process timeouts. The driver calls this every TICK_SECONDS."""
        for worker in self.workers.list_timed_out():
            if worker.is_live:
                self.tracker.handle_heartbeat_timeout(worker)
            self._disconnect_worker(
                worker, f"no heartbeat for {self.context.config.worker_timeout:g} s"
            )
        self.workers.expire_refused_workers()
        self.store.handle_tick()
        self.tracker.handle_tick()
        self.users.handle_tick()
        while self._replies:
            request_id, (replied_at, _) = next(iter(self._replies.items()))
            if self.context.now - replied_at < _REPLY_RETENTION_SECONDS:
                break
            del self._replies[request_id]
            self.context.save_record("requests", request_id, None)

    # Worker events. A session is an integer that identifies one stream.

    def handle_registration(self, session: int, registration: WorkerRegistration) -> None:
        if previous := self.workers.check_registration(registration):
            self._disconnect_worker(previous, "it has opened a new stream")
        worker = self.workers.register_worker(session, registration)
        self.store.replicas.begin_inventory(worker)
        self.workers.send_command(worker, WorkerCommand(settings=self.settings))
        self.users.send_access_update([worker])

    def handle_message(self, session: int, report: WorkerMessage) -> None:
        worker = self.workers.by_session.get(session)
        if not worker:
            return  # The master has already closed this stream.
        kind = report.WhichOneof("report")
        if kind in (
            ("registration", "inventory") if worker.is_live else ("registration", "completion")
        ):
            raise InvalidArgumentError(
                f"A worker that is {worker.connection_state.name.lower()} cannot send `{kind}`."
            )
        worker.last_message_at = self.context.now
        match kind:
            case "heartbeat":
                self._update_disk(worker, report.heartbeat.disk)
                self.tracker.handle_heartbeat(worker, report.heartbeat.progress)
            case "completion":
                self.tracker.handle_completion(worker, report.completion)
            case "blocks":
                self.store.replicas.handle_block_report(worker, report.blocks)
            case "copied":
                self.store.replication_manager.handle_copy_result(worker, report.copied)
            case "verified":
                self.store.replication_manager.excess_remover.handle_verify_result(
                    worker, report.verified
                )
            case "inventory":
                worker.disk.CopyFrom(report.inventory.disk)
                self.store.replicas.end_inventory(worker)
                self.workers.mark_live(worker)
                self.store.replication_manager.handle_worker_change(worker)
                self.tracker.handle_inventory(worker, report.inventory)

    def _update_disk(self, worker: WorkerState, disk: DiskUsage) -> None:
        was_schedulable, was_healthy = worker.is_schedulable, worker.is_healthy
        worker.disk.CopyFrom(disk)
        if worker.is_healthy != was_healthy:
            self.context.log_message(
                f"Worker {worker.peer.name} is {worker.state}. {disk.error}".strip()
            )
            self.store.replication_manager.handle_worker_change(worker)
            if worker.is_unhealthy:
                self.tracker.discard_map_outputs(worker)
        elif worker.is_schedulable and not was_schedulable:
            self.store.replication_manager.retry_unreplicable()

    def handle_stream_end(self, session: int) -> None:
        if worker := self.workers.by_session.get(session):
            self._disconnect_worker(worker, "its stream closed")

    def _disconnect_worker(self, worker: WorkerState, reason: str) -> None:
        self.workers.disconnect_worker(worker, reason)
        self.store.replication_manager.handle_worker_change(worker)
        self.tracker.handle_disconnect(worker)

    # Client requests

    def apply_change(self, request: ChangeRequest) -> ChangeReply:
        return self._execute_once(request.request_id, lambda: self.store.apply_change(request).id)

    def plan_job(self, request: SubmitRequest) -> Operation[PlannedStage | None]:
        """Return the argument of `submit_job`, or None if `request` is a retry."""
        try:
            if not self.has_reply(request.request_id):
                return (yield from self.tracker.job_manager.plan_job(request))
        except MinimrError:
            if not self.has_reply(request.request_id):  # A concurrent call may have succeeded.
                raise
        return None

    def submit_job(self, request: SubmitRequest, stage: PlannedStage | None = None) -> ChangeReply:
        """Start the job. Without the `stage` from `plan_job`, plan it in this event."""
        manager = self.tracker.job_manager

        def start_job() -> str:
            return manager.start_job(request, stage or run_to_completion(manager.plan_job(request)))

        return self._execute_once(request.request_id, start_job)

    def has_reply(self, request_id: str) -> bool:
        return request_id in self._replies

    def _execute_once(self, request_id: str, execute: Callable[[], str]) -> ChangeReply:
        """Call `execute` once per `request_id`, and return the cached reply to a retry.

        The reply is committed in the same transaction as the change, so this holds across a crash.
        """
        if request_id not in self._replies:
            created_id = execute()
            self._replies[request_id] = self.context.now, created_id
            self.context.save_record("requests", request_id, ChangeReply(id=created_id))
        return ChangeReply(id=self._replies[request_id][1])

    def drain_worker(self, request: DrainRequest) -> None:
        self.store.namespace.require_superuser(request.user)
        worker = self.workers.find_worker(request.worker)
        self.store.decommission_manager.set_draining(worker, not request.cancel)
        self.tracker.attempts.update_free_slots(worker)

    def forget_worker(self, request: ForgetRequest) -> ChangeReply:
        return self._execute_once(
            request.request_id,
            lambda: forget_worker(self.context, self.workers, self.store, request),
        )

    def balance_blocks(self, request: BalanceRequest) -> BalanceProgress:
        self.store.namespace.require_superuser(request.user)
        progress = self.store.balancer.handle_poll(request)
        # Later polls then count as retries, which the audit log omits.
        self._execute_once(request.request_id, lambda: progress.run_id)
        return progress

    def purge_unknown_blocks(self, user: str) -> int:
        self.store.namespace.require_superuser(user)
        self.workers.require_recovered()
        return self.store.replicas.purge_unknown_blocks()

    def get_status(self) -> ClusterStatus:
        workers = self.workers.by_id.values()
        return ClusterStatus(
            workers=(self._build_worker_status(w) for w in workers if not w.is_former),
            former_workers=(w.record.registration for w in workers if w.is_former),
            running_jobs=len(self.tracker.jobs),
            store=self.store.replication_manager.get_health(),
        )

    def _build_worker_status(self, worker: WorkerState) -> WorkerStatus:
        running = len(self.tracker.attempts.by_worker[worker.id])
        to_move = unreplicable = 0
        if worker.is_live and worker.record.is_draining:
            to_move, unreplicable = self.store.decommission_manager.update_drain_state(
                worker, is_idle=not running
            )
        return WorkerStatus(
            registration=worker.record.registration,
            state=worker.state,
            disk=worker.disk,
            running=running,
            blocks=len(self.store.replicas.by_worker[worker.id]),
            is_unreachable=worker.is_live and worker.unreachable_until > self.context.now,
            blocks_to_move=to_move,
            blocks_stuck=unreplicable,
        )
