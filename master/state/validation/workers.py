"""Validates the messages of a worker's stream."""

import math
import re

from minimr.errors import InvalidArgumentError
from minimr.job import outputs, shuffle
from minimr.job.spec import MAX_REDUCERS
from minimr.rpc.errors import check_protocol
from minimr.store import (
    paths,
)
from minimr.stubs.cluster_pb2 import (
    AttemptCompletion,
    DiskUsage,
    WorkerMessage,
    WorkerRegistration,
)
from minimr.util.units import MIB

from .fields import (
    MAX_INT64,
    check_contents,
    check_enum,
    check_ids,
    check_range,
    validate_message,
)

_MAX_SLOTS = 65_536
_MAX_FAILURE_LENGTH = MIB


@validate_message.register
def _validate_worker_message(report: WorkerMessage) -> None:
    match report.WhichOneof("report"):
        case "registration":
            _check_registration(report.registration)
        case "blocks":
            blocks = report.blocks
            check_ids("block id", (*blocks.stored, *blocks.corrupt, *blocks.deleted))
        case "inventory":
            inventory = report.inventory
            _check_disk(inventory.disk)
            check_ids("attempt id", (*inventory.attempt_ids, *inventory.map_outputs))
            check_ids("job id", inventory.job_ids)
        case "heartbeat":
            _check_disk(report.heartbeat.disk)
            if not all(map(math.isfinite, report.heartbeat.progress.values())):
                raise InvalidArgumentError("`progress` must be a finite number.")
        case "completion":
            check_ids("attempt_id", [report.completion.attempt_id])
        case "copied":
            check_ids("block_id", [report.copied.block_id])
        case "verified":
            check_ids("block_id", [report.verified.block_id])
        case _:
            raise InvalidArgumentError(
                "The `report` field of the worker message is unset or unsupported. Upgrade "
                "the master."
            )


def _check_registration(registration: WorkerRegistration) -> None:
    check_protocol(registration.version_info)
    check_ids("peer.id", [registration.peer.id])
    check_ids("peer.name", [registration.peer.name])
    check_ids("instance", [registration.instance])
    address = re.fullmatch(r"\S{0,255}:([0-9]{1,5})", registration.peer.address)
    if not address or not 0 < int(address[1]) < 65536:
        raise InvalidArgumentError(
            f"A worker's address must be HOST:PORT, not {registration.peer.address[:300]!r}."
        )
    check_range("slots", registration.slots, 1, _MAX_SLOTS)
    check_range("pid", registration.pid, 0)


def _check_disk(disk: DiskUsage) -> None:
    for name in ("capacity", "available", "used"):
        check_range(name, getattr(disk, name), 0)


def validate_completion(
    completion: AttemptCompletion, writes_part: bool, is_java: bool, has_output: bool
) -> None:
    """Raise if `completion` is malformed.

    A task process builds the message, so the error fails the attempt and keeps the worker's stream.
    """
    if completion.HasField("failure"):
        check_enum(completion.failure, "kind")
        check_range("length of message", len(completion.failure.message), 0, _MAX_FAILURE_LENGTH)
        return
    if not completion.HasField("result"):
        raise InvalidArgumentError("The completion has neither `result` nor `failure`.")
    result = completion.result
    check_range("number of partitions", len(result.partition_records), 0, MAX_REDUCERS)
    check_range("partition_records", min(result.partition_records, default=0), 0)
    check_range("shuffle_ms", result.shuffle_ms, 0)
    check_range("output_bytes", result.output_bytes, 0)
    shuffle.check_sources(result.shuffle_bytes)
    if result.HasField("part") != writes_part:
        raise InvalidArgumentError(
            "`result.part` is missing."
            if writes_part
            else "`result.part` is set for a task that writes no part."
        )
    if result.files and is_java and not has_output:
        raise InvalidArgumentError("`result.files` is set for a Java job without an output.")
    for file in result.files:
        paths.split_path(f"/{file.name}")
        if file.path:
            raise InvalidArgumentError(f"The output file {file.name} has a local `path`.")
        if not is_java and file.name not in (outputs.BAD_RECORDS, outputs.PAIRS_DIRECTORY):
            outputs.check_output_name(file.name.removeprefix(f"{outputs.PAIRS_DIRECTORY}/"))
    if len({file.name for file in result.files} - {""}) < len(result.files):
        raise InvalidArgumentError("The names in `result.files` must be unique and not empty.")
    contents = [*([result.part] if writes_part else []), *(file.content for file in result.files)]
    # The simulator models a part of any size as one block.
    check_contents(contents, max_block_size=MAX_INT64)
    for written in (written for content in contents for written in content.blocks):
        if not written.block.id.startswith(f"{completion.attempt_id}."):
            raise InvalidArgumentError(f"Block {written.block.id} belongs to another lease.")
