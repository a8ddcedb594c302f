"""Validates the requests about the cluster and its administration."""

from minimr.rpc.errors import check_protocol
from minimr.store.accounts import MAX_NEW_USERS, check_account_name
from minimr.stubs.admin_pb2 import (
    AddUsersRequest,
    AdminRequest,
    AuditRequest,
    BalanceRequest,
    DrainRequest,
    ForgetRequest,
    RevokeRequest,
    SetQuotaRequest,
)
from minimr.stubs.cluster_pb2 import (
    VersionInfo,
)
from minimr.stubs.jobs_pb2 import ListJobsRequest
from minimr.stubs.store_pb2 import (
    Empty,
    QuotaRequest,
)

from .fields import (
    check_ids,
    check_range,
    check_user,
    validate_message,
)


@validate_message.register
def _validate_empty(message: Empty) -> None:
    """Accept the message, which has no fields."""


@validate_message.register
def _validate_version_info(version_info: VersionInfo) -> None:
    check_protocol(version_info)


@validate_message.register
def _validate_user_request(request: AdminRequest | ListJobsRequest) -> None:
    check_user(request.user)


@validate_message.register
def _validate_drain(request: DrainRequest) -> None:
    check_user(request.user)
    check_ids("worker", [request.worker])


@validate_message.register
def _validate_forget(request: ForgetRequest) -> None:
    check_ids("request_id", [request.request_id])
    check_user(request.user)
    check_ids("worker", [request.worker])


@validate_message.register
def _validate_balance(request: BalanceRequest) -> None:
    check_ids("request_id", [request.request_id])
    check_user(request.user)
    check_range("bandwidth", request.bandwidth, 1)
    check_range("threshold", request.threshold_percent, 1, 100)


@validate_message.register
def _validate_add_users(request: AddUsersRequest) -> None:
    check_user(request.user)
    check_range("number of users", len(request.credential_ids), 1, MAX_NEW_USERS)
    for name in request.credential_ids:
        check_account_name(name)
    check_ids("credential id", request.credential_ids.values())


@validate_message.register
def _validate_revoke(request: RevokeRequest) -> None:
    check_user(request.user)
    check_ids("name", [request.name or request.worker])


@validate_message.register
def _validate_set_quota(request: SetQuotaRequest) -> None:
    check_user(request.user)
    check_user(request.name)
    check_range("space_limit", request.space_limit, -1)
    check_range("file_limit", request.file_limit, -1)


@validate_message.register
def _validate_audit(request: AuditRequest) -> None:
    check_user(request.user)
    check_range("limit", request.limit, 0)


@validate_message.register
def _validate_quota_request(request: QuotaRequest) -> None:
    check_user(request.user)
    check_user(request.name)
