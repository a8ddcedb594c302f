"""`minimr chaos isolate` for one of several masters: cuts it off from the others."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from minimr.rpc.authorization import Rule
from minimr.rpc.errors import ServicerContext
from minimr.rpc.principal import Role
from minimr.stubs.faults_pb2 import FaultState
from minimr.stubs.faults_pb2_grpc import FaultsServicer
from minimr.stubs.store_pb2 import Empty

FAULT_RULES = {f"/minimr.Faults/{name}": Rule({Role.CLUSTER_KEY}) for name in ("Set", "Get")}


class PeerIsolator(FaultsServicer, grpc.aio.ServerInterceptor):
    """While isolated, `Metadata` calls in both directions block, as in a network partition."""

    def __init__(self) -> None:
        self.connected = asyncio.Event()
        self.connected.set()

    async def Set(self, request: FaultState, context: ServicerContext) -> Empty:
        if request.is_isolated_from_peers:
            self.connected.clear()
        elif request.HasField("is_isolated_from_peers"):
            self.connected.set()
        return Empty()

    async def Get(self, request: Empty, context: ServicerContext) -> FaultState:
        return FaultState(is_isolated_from_peers=not self.connected.is_set())

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: Any
    ) -> Any:
        if handler_call_details.method.startswith("/minimr.Metadata/"):
            await self.connected.wait()
        return await continuation(handler_call_details)
