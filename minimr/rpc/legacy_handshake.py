"""The handshake RPC of protocol 1, which only serves to report a version mismatch.

Protocol 1 has a different name for `Cluster.Handshake`, with the same request message. Without
this module, a client and a master of different protocols would report only "Method not found".
"""

import grpc

from minimr.stubs.cluster_pb2 import VersionInfo

from .errors import VERSION_INFO, ServicerContext, abort_on_error, check_protocol

_SERVICE_NAME = "minimr.Cluster"
_METHOD_NAME = "Greet"


def add_legacy_handshake(server: grpc.aio.Server) -> None:
    """Make `server` reject a protocol 1 client with an error that names both versions."""

    async def check_version(request: VersionInfo, context: ServicerContext) -> bytes:
        async with abort_on_error(context):
            check_protocol(request)
        return b""

    handler: grpc.RpcMethodHandler[VersionInfo, bytes] = grpc.unary_unary_rpc_method_handler(
        check_version, VersionInfo.FromString
    )
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(_SERVICE_NAME, {_METHOD_NAME: handler})]
    )


def call_legacy_handshake(channel: grpc.Channel, timeout_seconds: float) -> None:
    """Send this release's version to a protocol 1 master, whose RpcError names both versions."""
    method: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(
        f"/{_SERVICE_NAME}/{_METHOD_NAME}"
    )
    method(VERSION_INFO.SerializeToString(), timeout=timeout_seconds)
