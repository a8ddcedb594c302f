"""Streams a store file to an HTTP response, and an HTTP request body to a store file."""

import copy
import itertools
from collections.abc import Iterator

from flask import Response, request

from minimr.client.fs.store import StoreFileSystem
from minimr.errors import InvalidArgumentError
from minimr.rpc.retry import RetryPolicy
from minimr.store import CHUNK_BYTES


def disable_read_retries(fs: StoreFileSystem) -> StoreFileSystem:
    """Return a copy of `fs` whose reads fail at once if no worker serves a block."""
    fs = copy.copy(fs)
    fs.blocks = copy.copy(fs.blocks)
    fs.blocks.retry_policy = RetryPolicy(timeout_seconds=0, initial_delay_seconds=1)
    return fs


def create_download_response(
    fs: StoreFileSystem,
    path: str,
    offset: int = 0,
    length: int | None = None,
    may_wait: bool = True,
) -> Response:
    """Return a response with `length` bytes of `path` from `offset`, or with all the remainder.

    A response cannot report an error once it has begun, so this raises if any block is unreadable:
    after the time that a worker needs to reconnect if `may_wait`, and otherwise at once.
    """
    entry = fs.stat_readable_file(path)
    size = entry.length
    if not 0 <= offset <= size or (length or 0) < 0:
        raise ValueError(f"Offset={offset} out of the range [0, {size}]; OPEN, path={path}")
    byte_count = size - offset if length is None else min(length, size - offset)
    blocks = (fs if may_wait else disable_read_retries(fs)).blocks
    blocks.check_range(entry.id, offset, offset + byte_count, entry.path)
    file = fs.blocks.open_file(entry.id, size, entry.path)
    file.seek(offset)

    def iterate_chunks() -> Iterator[bytes]:
        with file:
            for position in range(0, byte_count, CHUNK_BYTES):
                yield file.read(min(CHUNK_BYTES, byte_count - position))

    # Read the first chunk now, so that a failure sets the status. A later one truncates the body.
    chunks = iterate_chunks()
    body = itertools.chain([next(chunks, b"")], chunks)
    return Response(body, 200, {"Content-Length": str(byte_count)}, "application/octet-stream")


def store_request_body(fs: StoreFileSystem, path: str, mode: str) -> None:
    """Store the request body at `path`. If the body is truncated, raise and store nothing."""
    with fs.open(path, mode) as file:
        received = 0
        while data := request.stream.read(CHUNK_BYTES):
            received += file.write(data)
        if received < (request.content_length or 0):
            raise InvalidArgumentError(
                f"The upload of {path} was truncated at {received} of {request.content_length} "
                "bytes, so nothing was stored."
            )
