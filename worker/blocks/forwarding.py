"""Forwards the packets of a write to the next worker of its chain."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Any

import grpc

from minimr.rpc import WORKER_SERVER_NAME, transport
from minimr.rpc.pem import TlsCredentials
from minimr.stubs.faults_pb2 import FaultState
from minimr.stubs.store_pb2 import Packet, Placement
from minimr.stubs.store_pb2_grpc import BlocksStub

_CALL_ERRORS = (grpc.RpcError, asyncio.InvalidStateError)  # The latter: the call has ended.
# A forwarded call times out before its caller's, which would otherwise blame a healthy worker.
_TIMEOUT_FRACTION = 0.9


class ForwardedWrite:
    """A call to the next worker, if there is one. Its failure only lowers the replica count."""

    def __init__(self, call: Any = None) -> None:
        self._call = call

    async def send_packet(self, packet: Packet) -> None:
        if self._call and not self._call.done():
            with contextlib.suppress(*_CALL_ERRORS):
                await self._call.write(packet)

    async def wait_for_replica_count(self) -> int:
        if self._call:
            with contextlib.suppress(*_CALL_ERRORS):
                return int((await self._call).replica_count)
        return 0


class Forwarder:
    def __init__(self, credentials: TlsCredentials) -> None:
        self.faults = FaultState()  # `minimr chaos` sets it.
        self._credentials = credentials
        self._channels: dict[str, grpc.aio.Channel] = {}

    @contextlib.contextmanager
    def start_write(self, chain: Placement, remaining_seconds: float) -> Iterator[ForwardedWrite]:
        """Call the first worker of `chain`, and cancel the call when the `with` block ends."""
        if not chain.targets or self.faults.is_isolated_from_peers:
            yield ForwardedWrite()
            return
        if (address := chain.targets[0].address) not in self._channels:
            self._channels[address] = transport.open_aio_channel(
                address, self._credentials, WORKER_SERVER_NAME
            )
        stub: Any = BlocksStub(self._channels[address])
        call = stub.Write(timeout=remaining_seconds * _TIMEOUT_FRACTION)
        try:
            yield ForwardedWrite(call)
        finally:
            call.cancel()

    async def close(self) -> None:
        for channel in self._channels.values():
            await channel.close()
