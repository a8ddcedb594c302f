"""Access tokens: the master's short-lived permission for one principal to make one worker call.

A token is its expiry time and an HMAC, under a key that the master sends to each worker. Expiry is
on the master's clock, which workers track, so their own clocks may be wrong.
"""

import hmac
import struct
from collections.abc import Iterable

from minimr.stubs.store_pb2 import Block, WorkerAddress

from .principal import Principal, Role

TOKEN_LIFETIME_MS = 5 * 60 * 1000
TOKEN_REUSE_SECONDS = 120.0  # A client that holds a token for longer requests a new one.
_EXPIRY = struct.Struct(">q")


def describe_block_read(block_id: str) -> str:
    return f"read block {block_id}"


def describe_block_write(blocks: Iterable[Block], chain: Iterable[WorkerAddress]) -> str:
    """The description has every address of `chain`, so a writer cannot choose whom it calls."""
    lengths = [(block.id, block.length) for block in blocks]
    return f"write the blocks {lengths} to {[(peer.id, peer.address) for peer in chain]}"


def describe_fetch(job_id: str) -> str:
    return f"fetch the map outputs of {job_id}"


def describe_log_read(job_id: str) -> str:
    return f"read the logs of {job_id}"


def create_token(key: bytes, holder: Principal, operation: str, now_ms: int) -> bytes:
    """Return a token for `operation`, which is the result of a `describe_` function."""
    expiry = _EXPIRY.pack(now_ms + TOKEN_LIFETIME_MS)
    return expiry + _compute_signature(key, holder, operation, expiry)


def is_token_valid(
    key: bytes, holder: Principal, operation: str, now_ms: int, token: bytes
) -> bool:
    expiry, signature = token[: _EXPIRY.size], token[_EXPIRY.size :]
    return (
        hmac.compare_digest(signature, _compute_signature(key, holder, operation, expiry))
        and now_ms < _EXPIRY.unpack(expiry)[0]
    )


def _compute_signature(key: bytes, holder: Principal, operation: str, expiry: bytes) -> bytes:
    # The token in a command of the master, or for forwarding a write, is for any worker.
    holder_name = holder.role if holder.role == Role.WORKER else holder.uri
    return hmac.digest(key, expiry + f"{holder_name} {operation}".encode(), "sha256")
