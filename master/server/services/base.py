"""What the master's services share: validation, auditing and waiting for the commit."""

from collections.abc import Callable

from google.protobuf.message import Message

from minimr.errors import PermissionDeniedError, QuotaExceededError
from minimr.master.server.master_server import MasterServer
from minimr.master.state.audit import describe_request
from minimr.master.state.validation import validate_message
from minimr.rpc.errors import ServicerContext, abort_on_error
from minimr.rpc.principal import get_principal
from minimr.stubs import store_pb2

ENTRIES_PER_PAGE = 1000


class Service:
    def __init__(self, server: MasterServer) -> None:
        self._server = server
        self._state_machine = server.state_machine

    async def _execute_event[T](
        self, request: Message, context: ServicerContext, event: Callable[[], T], method: str = ""
    ) -> T:
        """Validate `request`, and run an event that changes state.

        If `method` is given, the change is added to the audit log. A refusal always is.
        """
        async with abort_on_error(context):
            validate_message(request)
            return await self._server.execute_event(
                lambda: self._run_audited(request, context, event, method)
            )

    async def _execute_query[T](
        self, request: Message, context: ServicerContext, read: Callable[[], T]
    ) -> T:
        """Validate `request`, and read state."""
        async with abort_on_error(context):
            validate_message(request)
            return await self._server.execute_query(
                lambda: self._run_audited(request, context, read, method="")
            )

    def _run_audited[T](
        self, request: Message, context: ServicerContext, operation: Callable[[], T], method: str
    ) -> T:
        def record_request(reply_id: str = "", refusal: str = "") -> None:
            principal = get_principal(context)
            user = getattr(request, "user", "") or self._server.authorizer.get_user_name(principal)
            action, detail = describe_request(method or "access", request, reply_id)
            self._state_machine.audit.record_request(principal, user, action, detail, refusal)

        is_retry = self._state_machine.has_reply(getattr(request, "request_id", ""))
        try:
            result = operation()
        except (PermissionDeniedError, QuotaExceededError) as error:
            record_request(refusal=str(error))
            raise
        if method and not is_retry:
            record_request(result.id if isinstance(result, store_pb2.ChangeReply) else "")
        return result

    async def _read_rows(self, table: str, prefix: str) -> dict[str, bytes]:
        database = self._server.database
        rows = await self._server.run_on_disk_thread(
            lambda: dict(database.read_rows(table, prefix))
        )
        await self._server.wait_for_commit()  # The local disk may be ahead of the followers.
        return rows

    def _create_token(self, context: ServicerContext, operation: str) -> bytes:
        return self._server.signer.create_token(get_principal(context), operation)
