"""Which role may call each RPC of the master, and what the request may name.

These rules tie a request to its caller. The operation then applies the permissions of that user:
modes for files, ownership for jobs, and the superuser for administration. A holder of the cluster's
key may name any user.
"""

from collections.abc import Callable, Iterable
from typing import Any

from minimr.errors import PermissionDeniedError
from minimr.rpc.authorization import Rule
from minimr.rpc.principal import Principal, Role
from minimr.stubs.jobs_pb2 import JobRequest, SubmitRequest
from minimr.stubs.store_pb2 import ChangeRequest, FileBlocks, Lease, LocateRequest, PlaceRequest

from .jobs.model import StageState
from .state_machine import MasterStateMachine
from .store.replicas import get_lease_id

_KEY = {Role.CLUSTER_KEY}
_USERS = _KEY | {Role.USER}
_USERS_AND_TASKS = _USERS | {Role.TASK}


def _for_each(check_request: Callable[[Principal, Any], None]) -> Callable[[Principal, Any], None]:
    """Return the check of a batch, which is refused if any of its requests is."""

    def check_batch(principal: Principal, batch: Any) -> None:
        for request in batch.requests:
            check_request(principal, request)

    return check_batch


class Authorizer:
    def __init__(self, state_machine: MasterStateMachine) -> None:
        self._accounts = state_machine.accounts
        self._quotas = state_machine.store.quotas
        self._tracker = state_machine.tracker
        as_user = Rule(_USERS, self._bind_user)
        self.rules = {
            "/minimr.Cluster/Handshake": Rule(set(Role)),
            "/minimr.Cluster/Status": Rule(_USERS | {Role.WORKER}),
            "/minimr.Cluster/Attach": Rule(_KEY | {Role.WORKER}),
            "/minimr.Store/List": Rule(_USERS_AND_TASKS, self._bind_user),
            "/minimr.Store/Change": Rule(_USERS_AND_TASKS, self._check_change),
            "/minimr.Store/ChangeBatch": Rule(_USERS_AND_TASKS, _for_each(self._check_change)),
            "/minimr.Store/Place": Rule(_USERS_AND_TASKS, self._check_place),
            "/minimr.Store/Renew": Rule(_USERS_AND_TASKS, self._check_renew),
            "/minimr.Store/Locate": Rule(_USERS_AND_TASKS, self._check_locate),
            "/minimr.Store/LocateBatch": Rule(_USERS_AND_TASKS, _for_each(self._check_locate)),
            "/minimr.Store/GetQuota": as_user,
            "/minimr.Jobs/Submit": Rule(_USERS, self._check_submit),
            "/minimr.Jobs/Get": as_user,
            "/minimr.Jobs/List": as_user,
            "/minimr.Jobs/Kill": as_user,
            "/minimr.Jobs/Release": as_user,
            "/minimr.Jobs/Attempts": as_user,
            "/minimr.Jobs/GetSubmission": as_user,
            "/minimr.Jobs/Stages": as_user,
            "/minimr.Jobs/LocateMapOutputs": Rule(_KEY | {Role.TASK}, self._check_own_job),
            "/minimr.Admin/Check": as_user,
            "/minimr.Admin/ListRefusedWorkers": Rule(_USERS | {Role.WORKER}),
            "/minimr.Admin/Drain": Rule(_KEY),
            "/minimr.Admin/Forget": Rule(_KEY),
            "/minimr.Admin/Balance": Rule(_KEY),
            "/minimr.Admin/Backup": Rule(_KEY),
            "/minimr.Admin/Purge": Rule(_KEY),
            "/minimr.Admin/AddUsers": Rule(_KEY),
            "/minimr.Admin/ListUsers": Rule(_KEY),
            "/minimr.Admin/Revoke": Rule(_KEY),
            "/minimr.Admin/SetQuota": Rule(_KEY),
            "/minimr.Admin/Audit": Rule(_KEY),
        }

    def check_principal(self, principal: Principal) -> None:
        if principal.role == Role.USER:
            self._accounts.check_credential(principal.name, principal.credential_id)
        elif principal.role == Role.TASK:
            self._get_job(principal)
        elif principal.credential_id in self._accounts.revoked_ids:
            raise PermissionDeniedError(
                "This worker.pem has been revoked. Make a new one with `minimr admin add-worker`."
            )

    def get_user_name(self, principal: Principal) -> str:
        """Return the user for whom `principal` acts, or "" if the certificate does not tell."""
        if principal.role == Role.TASK and (job := self._tracker.jobs.get(principal.name)):
            return job.user
        return principal.name if principal.role == Role.USER else ""

    def _get_job(self, task: Principal) -> StageState:
        if not (job := self._tracker.jobs.get(task.name)):
            raise PermissionDeniedError(f"Permission denied: {task.name} is not running.")
        return job

    def _bind_user(self, principal: Principal, request: Any) -> None:
        """Make `request` act as the caller. A Java task uses paths as its job's owner does."""
        if principal.role == Role.TASK and not self._get_job(principal).job_spec.jar:
            raise PermissionDeniedError(
                f"Permission denied: {principal.describe()} may use only its job's files."
            )
        name = self.get_user_name(principal)
        if request.user not in ("", name):
            raise PermissionDeniedError(
                f"Permission denied: {principal.describe()} cannot act as {request.user[:100]}."
            )
        request.user = name

    def _check_lease(self, principal: Principal, lease_id: str) -> None:
        """A lease that is not open passes, because the operation then reports that."""
        if running := self._tracker.attempts.running.get(lease_id):
            is_allowed = principal.role == Role.TASK and running.job.id == principal.name
        elif (owner := self._quotas.lease_owners.get(lease_id)) is not None:
            is_allowed = owner == self.get_user_name(principal) and (
                principal.role == Role.USER or bool(self._get_job(principal).job_spec.jar)
            )
        else:
            return
        if not is_allowed:
            raise PermissionDeniedError(
                f"Permission denied: lease {lease_id} does not belong to {principal.describe()}."
            )

    def _check_contents(self, principal: Principal, contents: Iterable[FileBlocks]) -> None:
        written = (written for content in contents for written in content.blocks)
        for lease_id in {get_lease_id(each.block.id) for each in written}:
            self._check_lease(principal, lease_id)

    def _check_change(self, principal: Principal, request: ChangeRequest) -> None:
        self._bind_user(principal, request)
        self._check_lease(principal, request.close_lease.id)
        self._check_contents(principal, [request.commit_file.content])

    def _check_submit(self, principal: Principal, request: SubmitRequest) -> None:
        self._bind_user(principal, request)
        self._check_contents(principal, (file.content for file in request.side_files))

    def _check_place(self, principal: Principal, request: PlaceRequest) -> None:
        self._check_lease(principal, request.lease_id)

    def _check_renew(self, principal: Principal, lease: Lease) -> None:
        self._check_lease(principal, lease.id)

    def _check_locate(self, principal: Principal, request: LocateRequest) -> None:
        if principal.role == Role.TASK and request.file_id in self._get_job(principal).file_ids:
            request.user = ""  # The owner's permission was checked when the job was submitted.
        else:
            self._bind_user(principal, request)

    def _check_own_job(self, principal: Principal, request: JobRequest) -> None:
        if request.job_id != principal.name:
            raise PermissionDeniedError(
                f"Permission denied: {principal.describe()} may not read {request.job_id[:100]}."
            )
