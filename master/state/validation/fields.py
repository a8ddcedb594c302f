"""`validate_message`, and the checks of fields that several services share."""

import functools
import re
from collections.abc import Iterable

from google.protobuf.message import Message

from minimr.config import MAX_BLOCK_SIZE, MAX_REPLICATION
from minimr.errors import InvalidArgumentError
from minimr.store import (
    check_block_count,
    paths,
)
from minimr.stubs.store_pb2 import (
    FileBlocks,
)

MAX_INT64 = (1 << 63) - 1
_MAX_ID_LENGTH = 255
_LEASE_ID = re.compile(r"[0-9a-f]{16}-[0-9]{1,19}")
BLOCK_ID = re.compile(rf"{_LEASE_ID.pattern}\.[0-9]{{1,19}}")


@functools.singledispatch
def validate_message(message: Message) -> None:
    """Raise InvalidArgumentError if a field of `message` is malformed or out of range."""
    raise NotImplementedError(f"{message.DESCRIPTOR.name} has no validator.")


def check_range(name: str, value: float, minimum: int, maximum: int = MAX_INT64) -> None:
    if not minimum <= value <= maximum:  # NaN fails both comparisons.
        bounds = f"at least {minimum}" if maximum == MAX_INT64 else f"from {minimum} to {maximum}"
        raise InvalidArgumentError(f"`{name}` must be {bounds}, not {value}.")


def check_enum(message: Message, name: str) -> None:
    enum_type, value = message.DESCRIPTOR.fields_by_name[name].enum_type, getattr(message, name)
    assert enum_type
    if value not in enum_type.values_by_number:
        raise InvalidArgumentError(
            f"`{name}` must be one of {', '.join(enum_type.values_by_name)}, not {value}."
        )


def check_ids(name: str, values: Iterable[str]) -> None:
    for value in values:
        if not 0 < len(value) <= _MAX_ID_LENGTH or "\0" in value:
            raise InvalidArgumentError(
                f"`{name}` must have 1 to {_MAX_ID_LENGTH} characters and no NUL, "
                f"not {value[:300]!r}."
            )


def check_lease_id(lease_id: str) -> None:
    if not _LEASE_ID.fullmatch(lease_id):
        raise InvalidArgumentError(f"{lease_id[:300]!r} is not a lease id.")


def check_user(name: str) -> None:
    if not paths.is_valid_name(name):
        raise InvalidArgumentError(
            f"{name[:300]!r} is not a valid user name. Set MINIMR_USER to a name that is "
            "valid as one path component."
        )


def check_relative_path(description: str, path: str) -> None:
    """Raise if `path` could escape the worker directory to which it is joined."""
    names = path.replace("\\", "/").split("/")
    if "\0" in path or not names[0] or ".." in names:
        raise InvalidArgumentError(
            f"{description} must be a relative path without `..`, not {path[:300]!r}."
        )


def check_contents(contents: Iterable[FileBlocks], max_block_size: int = MAX_BLOCK_SIZE) -> None:
    block_ids: set[str] = set()
    for content in contents:
        check_range("replication", content.replication, 1, MAX_REPLICATION)
        check_range("block_size", content.block_size, 1, max_block_size)
        check_block_count(len(content.blocks))
        for written in content.blocks:
            block = written.block
            if not BLOCK_ID.fullmatch(block.id):
                raise InvalidArgumentError(f"{block.id[:300]!r} is not a block id.")
            if block.id in block_ids:
                raise InvalidArgumentError(f"Block {block.id} is listed twice.")
            block_ids.add(block.id)
            check_range("length", block.length, 1, content.block_size)
            if not written.worker_ids:
                raise InvalidArgumentError(
                    f"Block {block.id} has no replica: `worker_ids` is empty."
                )
