"""Channels and servers. Every connection uses mutual TLS; there is no plaintext mode."""

import functools
import threading
from collections.abc import Sequence
from typing import Any

import grpc

from minimr.errors import InvalidArgumentError
from minimr.util.units import GIB, MIB

from . import MASTER_SERVER_NAME, WORKER_SERVER_NAME
from .legacy_handshake import add_legacy_handshake
from .pem import TlsCredentials

# File data is sent in 1 MiB chunks and listings in pages. The largest messages list all inputs, map
# outputs or parts of a job; MAX_SUBMIT_BYTES in job/limits.py is below this limit.
MAX_MESSAGE_BYTES = GIB
CALL_TIMEOUT_SECONDS = 60.0
# Keepalive detects a dead or suspended peer within seconds. This timeout only ends a transfer whose
# peer still acknowledges pings, for example because its disk I/O is blocked.
TRANSFER_TIMEOUT_SECONDS = 600.0
_RECEIVE_WINDOW_BYTES = 4 << 20  # Fills a 1 Gbit/s link with a round trip of 30 ms.

_COMMON_OPTIONS: list[tuple[str, int | str]] = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.http2.max_pings_without_data", 0),
]
_CHANNEL_OPTIONS = [
    *_COMMON_OPTIONS,
    ("grpc.enable_http_proxy", 0),  # Some proxy configurations include localhost.
    ("grpc.enable_retries", 0),  # gRPC's retries buffer all sent data; retry.py is used instead.
    ("grpc.use_local_subchannel_pool", 1),  # Keeps heartbeats from queuing behind blocks.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),  # The default is 120 s.
    ("grpc.min_reconnect_backoff_ms", 4000),  # Despite its name, the connect timeout.
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    ("grpc.keepalive_time_ms", 2000),
    ("grpc.keepalive_timeout_ms", 5000),
    ("grpc.http2.ping_timeout_ms", 5000),
]
# Workers stream bulk data in both directions, so each call has a fixed receive window. By default
# it grows with the estimated bandwidth-delay product, and a slow receiver buffers all of it.
_FIXED_WINDOW_OPTIONS: list[tuple[str, int | str]] = [
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", _RECEIVE_WINDOW_BYTES),
    ("grpc.http2.max_frame_size", _RECEIVE_WINDOW_BYTES),
]
_SERVER_OPTIONS = [
    *_COMMON_OPTIONS,
    *_FIXED_WINDOW_OPTIONS,
    ("grpc.so_reuseport", 0),  # Otherwise two masters can bind the same port.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_ping_strikes", 0),  # Otherwise keepalive fails with "Too many pings".
]


@functools.cache
def _reuse_message_memory() -> None:
    """Make glibc reuse the memory of large messages, which halves the CPU time of a transfer.

    By default it returns their pages to the kernel, and faults them in again for the next message.
    Freeing one untouched 30 MiB allocation raises its dynamic mmap and trim thresholds.
    """
    bytes(30 * MIB)


def _build_channel_credentials(credentials: TlsCredentials) -> grpc.ChannelCredentials:
    return grpc.ssl_channel_credentials(
        credentials.authority, credentials.private_key, credentials.certificate
    )


def _get_channel_options(server_name: str) -> list[tuple[str, int | str]]:
    options = [*_CHANNEL_OPTIONS, ("grpc.ssl_target_name_override", server_name)]
    return options if server_name == MASTER_SERVER_NAME else options + _FIXED_WINDOW_OPTIONS


def open_aio_channel(
    address: str, credentials: TlsCredentials, server_name: str = MASTER_SERVER_NAME
) -> grpc.aio.Channel:
    return grpc.aio.secure_channel(
        f"dns:///{address}",
        _build_channel_credentials(credentials),
        _get_channel_options(server_name),
    )


class ChannelPool:
    """A thread-safe cache of blocking channels, one per address, opened on first use."""

    def __init__(self, credentials: TlsCredentials) -> None:
        _reuse_message_memory()
        self._credentials = _build_channel_credentials(credentials)
        self._channels: dict[tuple[str, str], grpc.Channel] = {}
        self._lock = threading.Lock()

    def get_channel(self, address: str, server_name: str = WORKER_SERVER_NAME) -> grpc.Channel:
        with self._lock:
            if (address, server_name) not in self._channels:
                self._channels[address, server_name] = grpc.secure_channel(
                    f"dns:///{address}", self._credentials, _get_channel_options(server_name)
                )
            return self._channels[address, server_name]

    def close(self) -> None:
        with self._lock:
            while self._channels:
                self._channels.popitem()[1].close()


def create_server(
    address: str, credentials: TlsCredentials, remedy: str, interceptors: Sequence[Any]
) -> tuple[grpc.aio.Server, int]:
    """Return a server that is bound to `address` but not started, and its port.

    `remedy` is appended to the error message if `address` cannot be bound.
    """
    server = grpc.aio.server(options=_SERVER_OPTIONS, interceptors=interceptors)
    add_legacy_handshake(server)
    server_credentials = grpc.ssl_server_credentials(
        [(credentials.private_key, credentials.certificate)],
        credentials.authority,
        require_client_auth=True,
    )
    try:
        return server, server.add_secure_port(address, server_credentials)
    except RuntimeError:
        raise InvalidArgumentError(
            f"Cannot listen on {address}: the port is in use, or the address does not belong to "
            f"this machine. {remedy}"
        ) from None
