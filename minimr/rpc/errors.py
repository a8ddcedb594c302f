"""Encodes a MinimrError in gRPC metadata, decodes it for the caller, and classifies RPC errors."""

import contextlib
import sys
from collections.abc import AsyncIterator
from typing import Any

import grpc

from minimr import __version__
from minimr.errors import ERROR_TYPES_BY_CODE, InvalidArgumentError, MinimrError
from minimr.stubs.cluster_pb2 import VersionInfo
from minimr.stubs.store_pb2 import ErrorDetail

from . import PROTOCOL

type ServicerContext = "grpc.aio.ServicerContext[Any, Any]"

_METADATA_NAME = "minimr-problem-bin"  # Fixed, so that every release can read a version mismatch.
_MAX_ARGUMENT_BYTES = 2500  # gRPC drops metadata over 8 KB, and an error has up to 2 arguments.

VERSION_INFO = VersionInfo(
    protocol=PROTOCOL, version=__version__, python="{}.{}".format(*sys.version_info)
)


@contextlib.asynccontextmanager
async def abort_on_error(context: ServicerContext) -> AsyncIterator[None]:
    """Abort the RPC of `context` with any MinimrError that the `with` block raises."""
    try:
        yield
    except MinimrError as error:
        metadata = ((_METADATA_NAME, encode_error_detail(error).SerializeToString()),)
        await context.abort(grpc.StatusCode.FAILED_PRECONDITION, error.code, metadata)


def encode_error_detail(error: MinimrError) -> ErrorDetail:
    arguments = [
        str(argument).encode(errors="replace")[:_MAX_ARGUMENT_BYTES].decode(errors="ignore")
        for argument in error.args
    ]
    return ErrorDetail(code=error.code, arguments=arguments)


def decode_error_detail(detail: ErrorDetail) -> MinimrError:
    return ERROR_TYPES_BY_CODE.get(detail.code, MinimrError)(*detail.arguments)


def decode_error(error: grpc.RpcError) -> MinimrError | None:
    """Return the MinimrError that the server raised, or None if the RPC failed otherwise."""
    metadata: Any = error.trailing_metadata() or ()
    for name, value in metadata:
        if name == _METADATA_NAME:
            return decode_error_detail(ErrorDetail.FromString(value))
    return None


def describe_rpc_error(error: grpc.RpcError) -> str:
    """Return a short description of a failed RPC to a worker."""
    if server_error := decode_error(error):
        return str(server_error)
    return "no response" if is_connection_error(error) else str(error.details())


def is_connection_error(error: grpc.RpcError) -> bool:
    """Return whether `error` is a transport failure rather than an error in the RPC handler."""
    if error.code() == grpc.StatusCode.UNKNOWN:  # gRPC uses it for some broken connections too.
        return not str(error.details()).startswith("Unexpected <class")
    return error.code() in (
        grpc.StatusCode.UNAVAILABLE,
        grpc.StatusCode.DEADLINE_EXCEEDED,
        grpc.StatusCode.CANCELLED,
        grpc.StatusCode.INTERNAL,
    )


def is_certificate_error(error: grpc.RpcError) -> bool:
    return "CERTIFICATE_VERIFY_FAILED" in str(error.details())


def check_protocol(peer_version: VersionInfo) -> None:
    """Raise InvalidArgumentError if `peer_version` has a different protocol than this master."""
    if peer_version.protocol != PROTOCOL:
        raise InvalidArgumentError(
            f"The master runs minimr {__version__} (protocol {PROTOCOL}) and this machine runs "
            f"{peer_version.version} (protocol {peer_version.protocol}). "
            "Install the same release on both."
        )
