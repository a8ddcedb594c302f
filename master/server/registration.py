"""Reads the first message of a worker's stream."""

import urllib.parse
from collections.abc import AsyncIterator

from google.protobuf.message import DecodeError

from minimr.config import ClusterConfig
from minimr.errors import InvalidArgumentError
from minimr.master.state.validation import validate_message
from minimr.rpc.errors import ServicerContext, abort_on_error
from minimr.rpc.principal import get_principal
from minimr.stubs.cluster_pb2 import WorkerMessage, WorkerRegistration


async def read_message(reports: AsyncIterator[WorkerMessage]) -> WorkerMessage | None:
    """Return the next message, validated, or None at the end of the stream."""
    try:
        report = await anext(reports, None)
    except DecodeError as error:
        raise InvalidArgumentError(f"Cannot decode the worker's message: {error}") from None
    if report is not None:
        validate_message(report)
    return report


async def read_registration(
    reports: AsyncIterator[WorkerMessage], context: ServicerContext, config: ClusterConfig
) -> WorkerRegistration | None:
    """Return the registration with the worker's full address and its credential's id."""
    async with abort_on_error(context):
        if not (first := await read_message(reports)):
            return None
        if not first.HasField("registration"):
            raise InvalidArgumentError("A worker's first message must be `registration`.")
    registration = first.registration
    registration.credential_id = get_principal(context).credential_id
    # No host was given. gRPC formats the peer as ipv4:HOST:PORT.
    if registration.peer.address.startswith(":"):
        host = urllib.parse.unquote(context.peer()).partition(":")[2].rpartition(":")[0]
        if host.startswith(("127.", "[::1]")) and not config.is_loopback:
            host = config.master_host  # The worker is on this host, which peers reach by this name.
        registration.peer.address = host + registration.peer.address
    return registration
