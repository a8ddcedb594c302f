"""The client side of `minimr chaos isolate`: fails outgoing RPCs of the daemon and its tasks."""

from typing import Any

import grpc

from minimr.rpc import MASTER_SERVER_NAME, WORKER_SERVER_NAME
from minimr.rpc.master_client import MasterClient
from minimr.rpc.pem import TlsCredentials
from minimr.rpc.transport import ChannelPool
from minimr.stubs.faults_pb2 import FaultState
from minimr.stubs.store_pb2 import WorkerAddress

# Identifies a task's calls to its own worker, which do not cross the network.
CALLER_METADATA_KEY = "minimr-worker-id"


def enable_fault_injection(
    client: MasterClient, credentials: TlsCredentials, worker: WorkerAddress, state: FaultState
) -> None:
    """Make each later RPC of `client` fail if `state` isolates its target at that time."""
    client.channels.close()
    client.use_channels(_IsolatableChannelPool(credentials, worker, state))


class _IsolatableChannelPool(ChannelPool):
    def __init__(
        self,
        credentials: TlsCredentials,
        worker: WorkerAddress,
        state: FaultState,
    ) -> None:
        super().__init__(credentials)
        self._worker = worker
        self._state = state

    def get_channel(self, address: str, server_name: str = WORKER_SERVER_NAME) -> grpc.Channel:
        def intercept_call(continuation: Any, details: Any, request: Any) -> Any:
            if address == self._worker.address:
                metadata = [*(details.metadata or ()), (CALLER_METADATA_KEY, self._worker.id)]
                details = details._replace(metadata=metadata)
            elif server_name == MASTER_SERVER_NAME:
                if self._state.is_isolated_from_master:
                    raise _IsolatedError
            elif self._state.is_isolated_from_peers:
                raise _IsolatedError
            return continuation(details, request)

        return grpc.intercept_channel(
            super().get_channel(address, server_name), _Interceptor(intercept_call)
        )


class _Interceptor(
    grpc.UnaryUnaryClientInterceptor,
    grpc.UnaryStreamClientInterceptor,
    grpc.StreamUnaryClientInterceptor,
):
    def __init__(self, intercept_call: Any) -> None:
        self._intercept_call = intercept_call

    def intercept_unary_unary(self, continuation: Any, details: Any, request: Any) -> Any:
        return self._intercept_call(continuation, details, request)

    def intercept_unary_stream(self, continuation: Any, details: Any, request: Any) -> Any:
        return self._intercept_call(continuation, details, request)

    def intercept_stream_unary(self, continuation: Any, details: Any, request: Any) -> Any:
        return self._intercept_call(continuation, details, request)


class _IsolatedError(grpc.RpcError):
    """Has the status of an RPC to an unreachable peer."""

    def code(self) -> grpc.StatusCode:
        return grpc.StatusCode.UNAVAILABLE

    def details(self) -> str:
        return "isolated by `minimr chaos`"

    def trailing_metadata(self) -> tuple[()]:
        return ()
