"""Which role may call each RPC of a worker. Data is served only against the master's tokens."""

import time

from minimr.errors import PermissionDeniedError, StorageUnavailableError
from minimr.metadata.service import METADATA_RULES
from minimr.rpc import tokens
from minimr.rpc.authorization import Rule
from minimr.rpc.principal import Principal, Role
from minimr.stubs.cluster_pb2 import AccessUpdate
from minimr.stubs.jobs_pb2 import FetchRequest, LogRequest
from minimr.stubs.store_pb2 import Packet, ReadRequest
from minimr.util.daemon import logger

_KEY = {Role.CLUSTER_KEY}
_LOG_INTERVAL_SECONDS = 1.0


class WorkerAuthorizer:
    def __init__(self) -> None:
        self._token_key = b""
        self._revoked_ids: set[str] = set()
        self._clock_offset_ms = 0.0  # From this machine's monotonic clock to the master's clock.
        self._next_log_time = 0.0
        self.rules = METADATA_RULES | {
            "/minimr.Blocks/Read": Rule(set(Role), self._check_read),
            "/minimr.Blocks/Write": Rule(set(Role), self._check_write),
            "/minimr.Tasks/Fetch": Rule(_KEY | {Role.TASK, Role.WORKER}, self._check_fetch),
            "/minimr.Tasks/ReadLog": Rule(_KEY | {Role.USER}, self._check_log_read),
            "/minimr.Diagnosis/Probe": Rule(_KEY),
            "/minimr.Faults/Set": Rule(_KEY),
            "/minimr.Faults/Get": Rule(_KEY),
        }

    def apply_update(self, update: AccessUpdate) -> None:
        self._token_key = update.token_key
        self._revoked_ids = set(update.revoked_credential_ids)
        self._clock_offset_ms = update.time_ms - time.monotonic() * 1000

    def check_principal(self, principal: Principal) -> None:
        if principal.credential_id in self._revoked_ids:
            raise PermissionDeniedError(
                f"This credential of {principal.describe()} has been revoked. Ask the cluster's "
                "administrator."
            )

    def log_refusal(self, principal: Principal, method: str, error: PermissionDeniedError) -> None:
        if time.monotonic() >= self._next_log_time:
            self._next_log_time = time.monotonic() + _LOG_INTERVAL_SECONDS
            logger.warning(f"Refused {method} from {principal.uri}: {str(error)!r}")

    def _check_token(self, principal: Principal, operation: str, token: bytes) -> None:
        if not self._token_key:
            raise StorageUnavailableError("the worker has not yet registered with the master")
        now_ms = round(time.monotonic() * 1000 + self._clock_offset_ms)
        if not tokens.is_token_valid(self._token_key, principal, operation, now_ms, token):
            raise PermissionDeniedError(
                f"Permission denied: {principal.describe()} has no valid token to "
                f"{operation[:300]}."
            )

    def _check_read(self, principal: Principal, request: ReadRequest) -> None:
        for chunks in request.ranges:
            self._check_token(principal, tokens.describe_block_read(chunks.block_id), chunks.token)

    def _check_write(self, principal: Principal, packet: Packet) -> None:
        operation = tokens.describe_block_write(packet.blocks, packet.chain.targets)
        self._check_token(principal, operation, next(iter(packet.chain.tokens), b""))

    def _check_fetch(self, principal: Principal, request: FetchRequest) -> None:
        self._check_token(principal, tokens.describe_fetch(request.job_id), request.token)

    def _check_log_read(self, principal: Principal, request: LogRequest) -> None:
        self._check_token(principal, tokens.describe_log_read(request.job_id), request.token)
