"""The accounts and audit entries that `cluster.admin` returns. Field names are `--json` keys."""

from dataclasses import dataclass
from typing import Self

from minimr.stubs import admin_pb2


@dataclass(frozen=True)
class AccountStatus:
    """A personal account and its usage. A limit of None means no limit."""

    name: str
    is_revoked: bool
    created_ms: int
    used_bytes: int  # Counts each replica.
    quota_bytes: int | None
    file_count: int  # Files and directories.
    max_files: int | None
    running_jobs: int

    @classmethod
    def from_message(cls, message: admin_pb2.Account) -> Self:
        quota = message.quota
        return cls(
            name=message.name,
            is_revoked=message.is_revoked,
            created_ms=message.created_ms,
            used_bytes=quota.space_used,
            quota_bytes=quota.space_limit if quota.HasField("space_limit") else None,
            file_count=quota.file_count,
            max_files=quota.file_limit if quota.HasField("file_limit") else None,
            running_jobs=message.running_jobs,
        )


@dataclass(frozen=True, slots=True)
class AuditEntry:
    """A change, a kill or a refused request. Its text comes from users, and is not escaped."""

    time_ms: int
    user: str
    role: str  # key, user, worker or task. With key, `user` is the name that the caller chose.
    action: str
    detail: str
    refusal: str | None  # Why the request was refused. None if it succeeded.

    @classmethod
    def from_message(cls, message: admin_pb2.AuditEntry) -> Self:
        return cls(
            time_ms=message.time_ms,
            user=message.user,
            role=message.role,
            action=message.action,
            detail=message.detail,
            refusal=message.refusal or None,
        )
