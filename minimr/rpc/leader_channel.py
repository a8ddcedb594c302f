"""A channel to whichever of several masters is the leader."""

import contextlib
import functools
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any

import grpc

from minimr.stubs.cluster_pb2_grpc import ClusterStub

from . import STANDBY_REASON
from .errors import VERSION_INFO, is_certificate_error, is_connection_error

# A call that takes longer may be to a frozen leader, so the other masters are asked meanwhile.
_SUSPICION_SECONDS = 0.3
_PROBE_TIMEOUT_SECONDS = 0.5


class LeaderChannel:
    """Has the methods of `grpc.Channel` that a stub needs. The caller retries a failed call."""

    def __init__(
        self, addresses: Sequence[str], get_channel: Callable[[str], grpc.Channel]
    ) -> None:
        self.address = addresses[0]  # The presumed leader.
        self.has_standby = False  # Whether a master that is not the leader has ever answered.
        self._addresses = addresses
        self._get_channel = get_channel

    def find_leader(self, suspect: str = "") -> bool:
        """Ask all masters but `suspect`, and switch to the first that answers as the leader."""
        outcomes: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        addresses = [address for address in self._addresses if address != suspect]
        calls = []  # gRPC cancels a call that is garbage-collected.
        for address in addresses:
            handshake = ClusterStub(self._get_channel(address)).Handshake
            calls.append(handshake.future(VERSION_INFO, timeout=_PROBE_TIMEOUT_SECONDS))
            calls[-1].add_done_callback(lambda call, a=address: outcomes.put((a, call.exception())))  # type: ignore[misc]
        for _ in addresses:
            address, error = outcomes.get()
            # A refusal also selects the master, so that the caller's own request reports it.
            if not error or not is_connection_error(error) or is_certificate_error(error):
                self.address = address
                return True
            self.has_standby |= error.details() == STANDBY_REASON
        return False

    def _is_replaced(self, address: str) -> bool:
        return self.address != address or self.find_leader(suspect=address)

    def unary_unary(self, method: str, **options: Any) -> Callable[..., Any]:
        def call_leader(request: Any, **call_options: Any) -> Any:
            stub = self._get_channel(address := self.address).unary_unary(method, **options)
            call = stub.future(request, **call_options)
            while True:
                with contextlib.suppress(grpc.FutureTimeoutError):
                    return call.result(_SUSPICION_SECONDS)
                if self._is_replaced(address) and call.cancel():
                    raise call  # type: ignore[misc]  # It is an RpcError with the code CANCELLED.

        return call_leader

    def unary_stream(self, method: str, **options: Any) -> Callable[..., Any]:
        def call_leader(request: Any, **call_options: Any) -> Any:
            stub = self._get_channel(address := self.address).unary_stream(method, **options)
            call = stub(request, **call_options)
            watch_call = functools.partial(self._cancel_if_replaced, call, address)
            threading.Thread(target=watch_call, daemon=True).start()
            return call

        return call_leader

    def _cancel_if_replaced(self, call: Any, address: str) -> None:
        ended = threading.Event()
        with contextlib.suppress(ValueError):  # The channels have been closed.
            if call.add_callback(ended.set):
                while not ended.wait(_SUSPICION_SECONDS):
                    if self._is_replaced(address):
                        call.cancel()

    def stream_stream(self, method: str, **options: Any) -> Callable[..., Any]:
        def call_leader(*arguments: Any, **call_options: Any) -> Any:
            stub = self._get_channel(self.address).stream_stream(method, **options)
            return stub(*arguments, **call_options)

        return call_leader
