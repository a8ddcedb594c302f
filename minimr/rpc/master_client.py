"""Blocking RPCs from a client or a task to the master, retried across a restart or a failover.

Every RPC is idempotent: reads have no side effects, and each mutation carries a request id.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import grpc

from minimr.errors import (
    MasterUnreachableError,
    MinimrError,
    RetryableError,
    StorageUnavailableError,
)
from minimr.stubs.admin_pb2_grpc import AdminStub
from minimr.stubs.cluster_pb2 import Settings
from minimr.stubs.cluster_pb2_grpc import ClusterStub
from minimr.stubs.jobs_pb2_grpc import JobsStub
from minimr.stubs.store_pb2 import ChangeReply, ChangeRequest
from minimr.stubs.store_pb2_grpc import StoreStub

from . import MASTER_SERVER_NAME, RECOVERING_REASON
from .errors import VERSION_INFO, decode_error, is_certificate_error, is_connection_error
from .leader_channel import LeaderChannel
from .legacy_handshake import call_legacy_handshake
from .pem import TlsCredentials
from .retry import RetryPolicy
from .transport import CALL_TIMEOUT_SECONDS, ChannelPool

HANDSHAKE_TIMEOUT_SECONDS = 2.0  # Covers a master's start-up, but fails fast if none is running.
RETRY_TIMEOUT_SECONDS = 120.0  # Applies after the handshake. Covers a reboot of the master's host.
NOT_READY_TIMEOUT_SECONDS = 30.0  # The total delay allowed for retries after a RetryableError.
_ELECTION_TIMEOUT_SECONDS = 10.0  # Extends a shorter timeout. It covers the default failover.
_NOTIFY_AFTER_SECONDS = 1.0  # Shorter waits are not reported to `notify`.


def generate_request_id() -> str:
    return os.urandom(12).hex()


class MasterClient:
    def __init__(
        self,
        addresses: str | Sequence[str],
        credentials: TlsCredentials,
        notify: Callable[[str], None],
    ) -> None:
        """`notify` is called before each retry of a delayed RPC, with the reason for the delay.

        Of several `addresses`, the first is tried first.
        """
        self.addresses = [addresses] if isinstance(addresses, str) else list(addresses)
        self.notify = notify
        self.retry_timeout_seconds = RETRY_TIMEOUT_SECONDS
        self.user = ""  # The default for `request.user`. Empty for a daemon or a task.
        self.credentials = credentials
        self.use_channels(ChannelPool(credentials))

    def use_channels(self, channels: ChannelPool) -> None:
        """Make every later RPC on `channels`."""
        self.channels = channels
        masters = {a: channels.get_channel(a, MASTER_SERVER_NAME) for a in self.addresses}
        self._leader = LeaderChannel(self.addresses, masters.__getitem__)
        channel: Any = self._leader if self.addresses[1:] else masters[self.address]
        self._channel: grpc.Channel = channel
        self.cluster: ClusterStub = ClusterStub(channel)
        self.store: StoreStub = StoreStub(channel)
        self.jobs: JobsStub = JobsStub(channel)
        self.admin: AdminStub = AdminStub(channel)

    @property
    def address(self) -> str:
        """The address of the master that is presumed to be the leader."""
        return self._leader.address

    def _find_leader(self) -> bool:
        return len(self.addresses) > 1 and self._leader.find_leader()

    def perform_handshake(self, timeout_seconds: float = HANDSHAKE_TIMEOUT_SECONDS) -> Settings:
        """Return the master's settings. Raise MinimrError if its protocol version differs."""

        def call_handshake() -> Settings:
            try:
                return self.cluster.Handshake(VERSION_INFO, timeout=timeout_seconds)
            except grpc.RpcError as error:
                if error.code() == grpc.StatusCode.UNIMPLEMENTED:
                    call_legacy_handshake(self._channel, timeout_seconds)
                raise

        return self._call_with_retries(call_handshake, timeout_seconds)

    def call_unary[Reply](self, method: Callable[..., Reply], request: Any) -> Reply:
        if self.user and getattr(request, "user", None) == "":
            request.user = self.user
        return self._call_with_retries(
            lambda: method(request, timeout=CALL_TIMEOUT_SECONDS), self.retry_timeout_seconds
        )

    def call_streaming[Reply](
        self, method: Callable[..., Iterable[Reply]], request: Any
    ) -> list[Reply]:
        """Call the server-streaming RPC `method`, and return all its replies."""
        return self._call_with_retries(
            lambda: list(method(request, timeout=CALL_TIMEOUT_SECONDS)), self.retry_timeout_seconds
        )

    def request_change(self, user: str, **change: Any) -> ChangeReply:
        request = ChangeRequest(request_id=generate_request_id(), user=user, **change)
        return self.call_unary(self.store.Change, request)

    def call_once[Reply](self, method: Callable[..., Reply], request: Any) -> Reply | None:
        """Call `method` without waiting for a leader. Return None if none answers."""
        for may_redirect in (True, False):
            try:
                return method(request, timeout=HANDSHAKE_TIMEOUT_SECONDS)
            except grpc.RpcError as error:
                if server_error := decode_error(error):
                    raise server_error from None
            if not (may_redirect and self._find_leader()):
                break
        return None

    def _call_with_retries[Reply](self, call: Callable[[], Reply], timeout_seconds: float) -> Reply:
        retry = RetryPolicy(
            timeout_seconds, initial_delay_seconds=0.01, multiplier=1.1, max_delay_seconds=0.25
        ).start_timer()
        not_ready_seconds = 0.0
        while True:
            try:
                return call()
            except grpc.RpcError as error:
                not_ready_error, details = self._check_retryable(error), str(error.details())
            if not_ready_error:
                retry.reset_deadline()
                not_ready_seconds += retry.delay_seconds
                if not_ready_seconds > NOT_READY_TIMEOUT_SECONDS:
                    raise StorageUnavailableError(str(not_ready_error))
            elif retry.is_expired and not self._is_election_possible(retry.elapsed_seconds):
                raise MasterUnreachableError(self._describe_outage(details))
            else:
                self._find_leader()
            if (
                retry.elapsed_seconds > _NOTIFY_AFTER_SECONDS
                and timeout_seconds >= RETRY_TIMEOUT_SECONDS
            ):
                self.notify(
                    f"Waiting: {not_ready_error or f'the master at {self.address} is unreachable.'}"
                )
            retry.sleep()

    def _is_election_possible(self, elapsed_seconds: float) -> bool:
        return self._leader.has_standby and elapsed_seconds < _ELECTION_TIMEOUT_SECONDS

    def _describe_outage(self, details: str) -> str:
        if self.addresses[1:]:
            cause = " A standby answers, so too few are running, or they cannot reach each other."
            return f"No master of {', '.join(self.addresses)} is the leader." + (
                cause if self._leader.has_standby else ""
            )
        if details == RECOVERING_REASON:
            return f"The master at {self.address} is recovering. Its log says whom it waits for."
        return f"The master at {self.address} does not answer."

    def _check_retryable(self, error: grpc.RpcError) -> RetryableError | None:
        """Raise if `error` is permanent. Return its RetryableError, or None for no connection."""
        server_error = decode_error(error)
        if isinstance(server_error, RetryableError):
            return server_error
        if server_error:
            raise server_error from None
        if is_certificate_error(error):
            raise MinimrError(
                f"The master at {self.address} has another key than the one in `key_file`. Get "
                "a current file from its administrator; or, if it belongs to a different cluster, "
                "set another `master` port."
            ) from None
        if not is_connection_error(error):
            raise MinimrError(
                f"An RPC to the master at {self.address} failed: {error.details()}"
            ) from None
        return None

    def close(self) -> None:
        self.channels.close()
