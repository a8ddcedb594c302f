"""The audit log: who changed or killed what, and which requests were refused.

An entry is committed in the same transaction as its change.
"""

from collections import Counter
from collections.abc import Iterator

from google.protobuf.message import Message

from minimr.rpc.principal import Principal
from minimr.stubs.admin_pb2 import (
    AddUsersRequest,
    AuditEntry,
    BalanceRequest,
    DrainRequest,
    ForgetRequest,
    RevokeRequest,
    SetQuotaRequest,
)
from minimr.stubs.jobs_pb2 import JobRequest, SubmitRequest
from minimr.stubs.store_pb2 import ChangeRequest, CommitFile, ListRequest

from .context import MasterContext

MAX_ENTRIES = 2_000_000  # About 300 MB. Each further entry replaces the oldest.
_KEY_DIGITS = 12
_PAGE_DIGITS = 3
_MAX_TEXT_LENGTH = 1000
# A client in a loop must not push other entries out of the log.
_MAX_REFUSALS_PER_MINUTE = 60


class AuditLog:
    def __init__(self, context: MasterContext) -> None:
        self._context = context
        self._minute = 0
        self._refusal_counts: Counter[Principal] = Counter()

    def record_request(
        self, principal: Principal, user: str, action: str, detail: str, refusal: str = ""
    ) -> None:
        context = self._context
        if refusal and not self._count_refusal(principal):
            return
        entry = AuditEntry(
            time_ms=context.wall_ms,
            user=user[:_MAX_TEXT_LENGTH],
            role=principal.role,
            action=action,
            detail=detail[:_MAX_TEXT_LENGTH],
            refusal=refusal[:_MAX_TEXT_LENGTH],
        )
        number = context.cluster.audit_count
        context.cluster.audit_count += 1
        context.save_cluster()
        context.save_record("audit", f"{number:0{_KEY_DIGITS}}", entry)
        if number >= MAX_ENTRIES:
            context.save_record("audit", f"{number - MAX_ENTRIES:0{_KEY_DIGITS}}", None)

    def _count_refusal(self, principal: Principal) -> bool:
        """Return whether `principal` is within the rate limit."""
        if self._minute != (minute := int(self._context.now // 60)):
            self._minute, self._refusal_counts = minute, Counter()
        self._refusal_counts[principal] += 1
        return self._refusal_counts[principal] <= _MAX_REFUSALS_PER_MINUTE

    def iterate_page_prefixes(self) -> Iterator[str]:
        """Yield the key prefix of each page of the table, newest first."""
        count, page_size = self._context.cluster.audit_count, 10**_PAGE_DIGITS
        pages = range(max(0, count - MAX_ENTRIES) // page_size, count // page_size + 1)
        return (f"{page:0{_KEY_DIGITS - _PAGE_DIGITS}}" for page in reversed(pages))


def describe_request(method: str, request: Message, reply_id: str) -> tuple[str, str]:
    """Return the `action` and `detail` of an entry. `method` is the RPC's name, such as Kill.

    `reply_id` is the `id` of the request's ChangeReply, if it has one.
    """
    match request:
        case ChangeRequest() if reply_id and request.HasField("delete"):
            return "trash", f"{request.delete.path} -> {reply_id}"
        case ChangeRequest():
            return _describe_change(request)
        case SubmitRequest():
            paths = [file.path for file in request.inputs[:3] if file.path]
            more = f" and {len(request.inputs) - 3} more" if len(request.inputs) > 3 else ""
            outputs = ", ".join(filter(None, [*request.step_outputs.values(), request.output]))
            action = "submit-overwrite" if request.overwrite else "submit"
            detail = f"{', '.join(paths) or 'no files'}{more} -> {outputs or 'no output'}"
            return action, f"{reply_id}: {detail}" if reply_id else detail
        case JobRequest():
            return method.lower(), request.job_id
        case ListRequest():
            return "read", request.path
        case AddUsersRequest():
            return "add-user", " ".join(sorted(request.credential_ids))
        case RevokeRequest():
            return (
                "revoke-user" if request.name else "revoke-worker",
                request.name or request.worker,
            )
        case SetQuotaRequest():
            return "set-quota", _describe_fields(request, "name", ignored="user")
        case DrainRequest():
            return "recommission" if request.cancel else "decommission", request.worker
        case ForgetRequest():
            detail = f"{request.worker} ({reply_id})" if reply_id else request.worker
            return "forget-force" if request.force else "forget", detail
        case BalanceRequest():
            threshold = f"{request.threshold_percent:g}"
            return "balance", f"bandwidth={request.bandwidth} threshold={threshold}"
    return method.lower(), ""


def _describe_change(request: ChangeRequest) -> tuple[str, str]:
    match kind := request.WhichOneof("change"):
        case "make_directory":
            return "mkdir", request.make_directory.path
        case "delete":
            return "delete", request.delete.path
        case "expunge":
            return "expunge", "immediate" if request.expunge.is_immediate else ""
        case "rename":
            return "rename", f"{request.rename.source} -> {request.rename.target}"
        case "set_attributes":
            return "set-attributes", _describe_fields(request.set_attributes, "path")
        case "commit_file":
            actions = {CommitFile.REPLACE: "write", CommitFile.APPEND: "append"}
            return actions.get(request.commit_file.if_exists, "create"), request.commit_file.path
    return str(kind).replace("_", "-"), ""


def _describe_fields(message: Message, subject: str, ignored: str = "") -> str:
    settings = (
        f"{field.name}={value:o}" if field.name == "mode" else f"{field.name}={value}"
        for field, value in message.ListFields()
        if field.name not in (subject, ignored)
    )
    return " ".join([getattr(message, subject), *settings])
