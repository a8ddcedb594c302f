"""Signs what the state machine has authorized: tokens for worker calls, and task certificates."""

import functools
import hmac
import time

from minimr.rpc import certificates, tokens
from minimr.rpc.pem import TlsCredentials
from minimr.rpc.principal import Principal, Role
from minimr.stubs.cluster_pb2 import WorkerCommand


def get_wall_ms() -> int:
    return time.time_ns() // 1_000_000


class AccessSigner:
    def __init__(self, cluster_key: TlsCredentials) -> None:
        self._cluster_key = cluster_key
        # Derived, so that tokens stay valid when the master restarts.
        self._token_key = hmac.digest(cluster_key.private_key, b"access tokens", "sha256")
        self._get_task_credentials = functools.lru_cache(1024)(self._issue_task_credentials)

    def create_token(self, holder: Principal, operation: str) -> bytes:
        """Return a token, or b"" for the cluster's key, which needs none."""
        if holder.role == Role.CLUSTER_KEY:
            return b""
        return tokens.create_token(self._token_key, holder, operation, get_wall_ms())

    def sign_command(self, command: WorkerCommand) -> None:
        """Add the secrets that a worker needs to execute `command`."""
        match command.WhichOneof("command"):
            case "start":
                command.start.credentials = self._get_task_credentials(command.start.attempt.job_id)
            case "copy_block":
                operation = tokens.describe_block_read(command.copy_block.block.id)
                command.copy_block.token = self.create_token(Principal(Role.WORKER), operation)
            case "prefetch":
                operation = tokens.describe_fetch(command.prefetch.job_id)
                token = self.create_token(Principal(Role.WORKER), operation)
                command.prefetch.outputs.token = token
            case "access":
                command.access.token_key = self._token_key
                command.access.time_ms = get_wall_ms()

    def _issue_task_credentials(self, job_id: str) -> bytes:
        principal = Principal(Role.TASK, job_id)
        return certificates.issue_credentials(self._cluster_key, principal).encode()
