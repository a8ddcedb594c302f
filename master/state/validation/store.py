"""Validates the requests of the Store service."""

from minimr.config import MAX_BLOCK_SIZE, MAX_REPLICATION
from minimr.errors import InvalidArgumentError
from minimr.store import (
    MAX_BATCH_LENGTH,
    MAX_BLOCKS_PER_FILE,
    paths,
)
from minimr.stubs.store_pb2 import (
    ChangeRequest,
    ChangeRequests,
    Lease,
    ListRequest,
    LocateRequest,
    LocateRequests,
    PlaceRequest,
    SetAttributes,
)

from .fields import (
    BLOCK_ID,
    check_contents,
    check_enum,
    check_ids,
    check_lease_id,
    check_range,
    check_user,
    validate_message,
)

_MODIFIED_MS_RANGE = -2_208_988_800_000, 253_402_214_400_000  # The years 1900 to 9999.


@validate_message.register
def _validate_list(request: ListRequest) -> None:
    check_user(request.user)
    paths.split_path(request.path)
    check_enum(request, "depth")
    check_range("access", request.access, 0, 7)


@validate_message.register
def _validate_change(request: ChangeRequest) -> None:
    check_ids("request_id", [request.request_id])
    check_user(request.user)
    match request.WhichOneof("change"):
        case "make_directory":
            paths.split_path(request.make_directory.path)
        case "delete":
            paths.split_path(request.delete.path)
            check_enum(request.delete, "scope")
        case "rename":
            paths.split_path(request.rename.source)
            paths.split_path(request.rename.target)
        case "set_attributes":
            _check_attributes(request.set_attributes)
        case "open_lease" | "expunge":
            pass
        case "close_lease":
            check_lease_id(request.close_lease.id)
        case "commit_file":
            paths.split_path(request.commit_file.path)
            check_enum(request.commit_file, "if_exists")
            check_range("mode", request.commit_file.mode, 0, 0o7777)
            check_contents([request.commit_file.content])
        case _:
            raise InvalidArgumentError(
                "The `change` field of the request is unset or unsupported. Upgrade the master."
            )


def _check_attributes(change: SetAttributes) -> None:
    paths.split_path(change.path)
    if not 0 <= change.mode <= 0o1777:
        raise InvalidArgumentError(f"`mode` must be from 0 to 1777 (octal), not {change.mode:o}.")
    if change.HasField("owner"):
        check_user(change.owner)
    if change.HasField("group"):
        check_user(change.group)
    if change.HasField("replication"):
        check_range("replication", change.replication, 1, MAX_REPLICATION)
    check_range("modified_ms", change.modified_ms, *_MODIFIED_MS_RANGE)


@validate_message.register
def _validate_place(request: PlaceRequest) -> None:
    check_lease_id(request.lease_id)
    check_range("replication", request.replication, 1, MAX_REPLICATION)
    check_range("number of blocks", len(request.blocks), 1, MAX_BATCH_LENGTH)
    if len({block.id for block in request.blocks}) < len(request.blocks):
        raise InvalidArgumentError("A block is listed twice in `blocks`.")
    for block in request.blocks:
        if not (BLOCK_ID.fullmatch(block.id) and block.id.startswith(f"{request.lease_id}.")):
            raise InvalidArgumentError(f"{block.id[:300]!r} is not a block id of the lease.")
        if not 1 <= block.length <= MAX_BLOCK_SIZE:
            raise InvalidArgumentError(
                f"A block must have 1 to {MAX_BLOCK_SIZE} bytes, not {block.length}. "
                "Set `block_size` within that range."
            )
    check_ids("worker id", (*request.written, *request.failed, *request.unresponsive))


@validate_message.register
def _validate_lease(lease: Lease) -> None:
    check_lease_id(lease.id)


@validate_message.register
def _validate_locate(request: LocateRequest) -> None:
    if request.user:
        check_user(request.user)
    check_range("file_id", request.file_id, 1)
    check_range("offset", request.offset, 0)
    check_range("blocks", request.blocks, 0, MAX_BLOCKS_PER_FILE)


@validate_message.register
def _validate_batch(batch: ChangeRequests | LocateRequests) -> None:
    """Each request is validated when it is executed, so that it fails on its own."""
    check_range("number of requests", len(batch.requests), 1, MAX_BATCH_LENGTH)
