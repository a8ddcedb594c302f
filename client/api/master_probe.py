"""Asks each master for its role, which works even while the cluster has no leader."""

import contextlib
from collections.abc import Sequence
from typing import Literal

import grpc

from minimr.rpc import MASTER_SERVER_NAME, RECOVERING_REASON, STANDBY_REASON
from minimr.rpc.errors import VERSION_INFO
from minimr.rpc.pem import TlsCredentials
from minimr.rpc.transport import ChannelPool
from minimr.stubs.cluster_pb2_grpc import ClusterStub

type MasterRole = Literal["leader", "standby", "recovering", "down"]

_PROBE_TIMEOUT_SECONDS = 2.0
_ROLES_BY_REASON: dict[str | None, MasterRole] = {
    STANDBY_REASON: "standby",
    RECOVERING_REASON: "recovering",
}


def probe_masters(addresses: Sequence[str], credentials: TlsCredentials) -> dict[str, MasterRole]:
    """Return the role of each of `addresses`. A master that does not respond in time is "down"."""
    with contextlib.closing(ChannelPool(credentials)) as channels:
        calls = {
            address: ClusterStub(
                channels.get_channel(address, MASTER_SERVER_NAME)
            ).Handshake.future(VERSION_INFO, timeout=_PROBE_TIMEOUT_SECONDS)
            for address in addresses
        }
        return {address: _get_role(call.exception()) for address, call in calls.items()}


def _get_role(error: BaseException | None) -> MasterRole:
    if isinstance(error, grpc.RpcError):
        return _ROLES_BY_REASON.get(error.details(), "down")
    return "leader"
