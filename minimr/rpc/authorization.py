"""The server interceptor that authorizes every RPC of the master and of a worker.

Each daemon has a table of rules by method. A method that has no rule is refused.
"""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from typing import Any, NamedTuple

import grpc

from minimr.errors import PermissionDeniedError

from .errors import ServicerContext, abort_on_error
from .principal import Principal, Role, get_principal


class Rule(NamedTuple):
    roles: Collection[Role]
    # Raises if the principal may not make the request, or the first one of a stream. It is not
    # called for the cluster's key, and may fill in the request's `user`.
    check_request: Callable[[Principal, Any], None] | None = None


# Raises if the principal has been revoked, or is otherwise no longer valid.
type CheckPrincipal = Callable[[Principal], None]
type OnRefusal = Callable[[Principal, str, PermissionDeniedError], None]

# Both daemons serve these, and they reveal nothing.
COMMON_RULES = {
    "/grpc.health.v1.Health/Check": Rule(set(Role)),
    "/grpc.health.v1.Health/List": Rule(set(Role)),
    "/grpc.health.v1.Health/Watch": Rule(set(Role)),
    "/minimr.Cluster/Greet": Rule({Role.CLUSTER_KEY}),
}


class AuthorizationInterceptor(grpc.aio.ServerInterceptor):
    def __init__(
        self,
        rules: Mapping[str, Rule],
        check_principal: CheckPrincipal,
        on_refusal: OnRefusal,
        confirm_state: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """`confirm_state` delays a refusal until the state behind it is known to be current."""
        self._confirm_state = confirm_state
        self._rules = COMMON_RULES | dict(rules)
        self._check_principal = check_principal
        self._on_refusal = on_refusal

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: Any
    ) -> Any:
        if not (handler := await continuation(handler_call_details)):
            return None
        method = handler_call_details.method
        kind = "_".join(
            "stream" if is_stream else "unary"
            for is_stream in (handler.request_streaming, handler.response_streaming)
        )
        behavior = getattr(handler, kind)

        async def authorize_call(request: Any, context: ServicerContext) -> Any:
            if not handler.request_streaming:
                await self._authorize_request(method, request, context)
                return request
            await self._authorize_request(method, None, context)
            return self._authorize_stream(method, context)

        async def call_unary(request: Any, context: ServicerContext) -> Any:
            return await behavior(await authorize_call(request, context), context)

        async def call_streaming(request: Any, context: ServicerContext) -> AsyncIterator[Any]:
            responses = behavior(await authorize_call(request, context), context)
            if not isinstance(responses, AsyncIterator):  # It calls `context.write`.
                await responses
                return
            async with contextlib.aclosing(responses):  # type: ignore[type-var]
                async for response in responses:
                    yield response

        return handler._replace(
            **{kind: call_streaming if handler.response_streaming else call_unary}
        )

    async def _authorize_stream(self, method: str, context: ServicerContext) -> AsyncIterator[Any]:
        is_first = True
        # gRPC's request iterator is in a reference cycle. Unless exhausted, it retains its last
        # message until a full garbage collection.
        while (request := await context.read()) is not grpc.aio.EOF:
            if is_first:
                self._check_call(method, request, get_principal(context))
            is_first = False
            yield request

    async def _authorize_request(self, method: str, request: Any, context: ServicerContext) -> None:
        async with abort_on_error(context):
            try:
                self._check_call(method, request, get_principal(context))
            except PermissionDeniedError:
                if self._confirm_state:
                    await self._confirm_state()
                raise

    def _check_call(self, method: str, request: Any, principal: Principal) -> None:
        """Raise if the call is refused. `request` is None before the first one of a stream."""
        rule = self._rules.get(method, Rule(roles=()))
        try:
            if principal.role != Role.CLUSTER_KEY:
                self._check_principal(principal)
            if principal.role not in rule.roles:
                raise PermissionDeniedError(
                    f"Permission denied: {principal.describe()} may not call "
                    f"{method.rpartition('.')[2]}. Ask the cluster's administrator."
                )
            if rule.check_request and request is not None and principal.role != Role.CLUSTER_KEY:
                rule.check_request(principal, request)
        except PermissionDeniedError as error:
            self._on_refusal(principal, method, error)
            raise
