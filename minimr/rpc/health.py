"""gRPC's standard health check, which the master and the workers serve."""

from collections.abc import Iterable

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from . import WORKER_SERVER_NAME
from .pem import TlsCredentials
from .transport import ChannelPool

_CHECK_TIMEOUT_SECONDS = 3.0


def add_health_service(server: grpc.aio.Server) -> None:
    health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), server)


def find_unresponsive_addresses(
    addresses: Iterable[str], credentials: TlsCredentials, server_name: str = WORKER_SERVER_NAME
) -> list[str]:
    """Return the `addresses` that fail a health check. Check concurrently, on new channels."""
    channels, request = ChannelPool(credentials), health_pb2.HealthCheckRequest()
    try:
        calls = {
            address: health_pb2_grpc.HealthStub(
                channels.get_channel(address, server_name)
            ).Check.future(request, _CHECK_TIMEOUT_SECONDS)
            for address in addresses
        }
        return [address for address, call in calls.items() if call.exception()]
    finally:
        channels.close()
