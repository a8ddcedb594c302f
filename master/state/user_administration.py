"""The superuser's requests about accounts, which affect the store, the jobs and the workers."""

from collections import Counter
from collections.abc import Callable, Iterable

from minimr.errors import InvalidArgumentError
from minimr.stubs.admin_pb2 import (
    Account,
    Accounts,
    AddUsersRequest,
    RevokeRequest,
    SetQuotaRequest,
)
from minimr.stubs.cluster_pb2 import AccessUpdate, WorkerCommand
from minimr.stubs.jobs_pb2 import JobStatus

from .accounts import AccountRegistry
from .context import MasterContext
from .jobs.tracker import JobTracker
from .membership import WorkerRegistry, WorkerState
from .store.storage_manager import StorageManager

_ACCESS_UPDATE_INTERVAL_SECONDS = 30.0  # An update also synchronizes the clock for token expiry.


class UserAdministration:
    def __init__(
        self,
        context: MasterContext,
        accounts: AccountRegistry,
        workers: WorkerRegistry,
        store: StorageManager,
        tracker: JobTracker,
        disconnect_worker: Callable[[WorkerState, str], None],
    ) -> None:
        self._context = context
        self._accounts = accounts
        self._workers = workers
        self._store = store
        self._tracker = tracker
        self._disconnect_worker = disconnect_worker
        self._next_update_at = _ACCESS_UPDATE_INTERVAL_SECONDS

    def add_users(self, request: AddUsersRequest) -> None:
        namespace = self._store.namespace
        namespace.require_superuser(request.user)
        self._accounts.check_new_names(request.credential_ids)
        for name in request.credential_ids:
            namespace.check_home_available(name)
        for name, credential_id in sorted(request.credential_ids.items()):
            if not self._accounts.is_personal(name):
                namespace.assign_home(name)
            self._accounts.set_credential(name, credential_id)
        self.send_access_update(self._workers.by_session.values())

    def list_users(self, user: str) -> Accounts:
        self._store.namespace.require_superuser(user)
        job_counts = Counter(job.user for job in self._tracker.jobs.values())
        return Accounts(
            accounts=(
                Account(
                    name=name,
                    is_revoked=account.credential_id in self._accounts.revoked_ids,
                    created_ms=account.created_ms,
                    quota=self._store.quotas.get_quota(name),
                    running_jobs=job_counts[name],
                )
                for name, account in sorted(self._accounts.by_name.items())
                if account.credential_id
            )
        )

    def set_quota(self, request: SetQuotaRequest) -> None:
        self._store.namespace.require_superuser(request.user)
        if (
            request.name not in self._accounts.by_name
            and request.name not in self._store.quotas.list_owners()
        ):
            raise InvalidArgumentError(
                f"{request.name} has no account and no files. `minimr admin list-users` shows the "
                "accounts."
            )
        self._accounts.set_limits(request)

    def revoke_credential(self, request: RevokeRequest) -> None:
        self._store.namespace.require_superuser(request.user)
        if request.name:
            self._revoke_user(request.name, request.user)
        else:
            self._revoke_worker(request.worker)
        self.send_access_update(self._workers.by_session.values())

    def _revoke_user(self, name: str, administrator: str) -> None:
        self._accounts.revoke_credential(self._accounts.find_account(name).credential_id)
        for job in [job for job in self._tracker.jobs.values() if job.user == name]:
            reason = f"Killed, because {administrator} revoked the account of {name}."
            self._tracker.job_manager.end_job(job, JobStatus.KILLED, reason)

    def _revoke_worker(self, name: str) -> None:
        matches = [worker.record.registration for worker in self._workers.list_matches(name)]
        if not (credential_ids := {r.credential_id for r in matches} - {""}):
            raise InvalidArgumentError(
                f"No worker called {name} has a worker.pem. `minimr status` shows the workers. To "
                "shut out a holder of cluster.pem, replace that key."
            )
        for credential_id in sorted(credential_ids):
            self._accounts.revoke_credential(credential_id)
        for worker in list(self._workers.by_session.values()):
            if worker.record.registration.credential_id in credential_ids:
                self._disconnect_worker(worker, "its credential was revoked")

    def send_access_update(self, workers: Iterable[WorkerState]) -> None:
        revoked_ids = sorted(self._accounts.revoked_ids)
        for worker in workers:
            update = AccessUpdate(revoked_credential_ids=revoked_ids)
            self._workers.send_command(worker, WorkerCommand(access=update))

    def handle_tick(self) -> None:
        if self._context.now >= self._next_update_at:
            self._next_update_at = self._context.now + _ACCESS_UPDATE_INTERVAL_SECONDS
            self.send_access_update(self._workers.by_session.values())
