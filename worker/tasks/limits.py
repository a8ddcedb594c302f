"""The limits on a running attempt: time without progress, total time, memory and disk space."""

import contextlib
import os
from collections.abc import Collection
from dataclasses import dataclass, field

from minimr.job.spec import JobSpec
from minimr.stubs.cluster_pb2 import Settings
from minimr.stubs.jobs_pb2 import Attempt
from minimr.util import directory_trees, process_tree
from minimr.util.units import MIB, format_size
from minimr.worker.blocks.block_store import BlockStore
from minimr.worker.data_directory import DataDirectory

from .processes import TaskProcess

# A full disk is never attributed to an attempt that has written less than this.
_MIN_ATTRIBUTED_BYTES = MIB
# Nor is it if the attempts' files are less than this fraction of the consumed space. It is below
# 1/3 because three workers that share a disk each store a replica of an attempt's output.
_MIN_ATTRIBUTED_FRACTION = 0.25
_MAX_SANDBOXED_PROCESSES = 256


class LimitExceededError(Exception):
    """An attempt exceeded a limit. It is killed, and counts towards `max_attempts`."""


@dataclass(eq=False)
class AttemptUsage:
    """The time and resources that one attempt has consumed."""

    attempt: Attempt
    is_sandboxed: bool = False
    initial_headroom: int = 0  # Free bytes above `min_free_space` at the attempt's start.
    process: TaskProcess | None = field(default=None, repr=False)
    elapsed_seconds: float = 0.0
    seconds_since_progress: float = 0.0
    is_over_limit: bool = False


def check_time_limits(
    usage: AttemptUsage, spec: JobSpec, settings: Settings, progress_hint: str
) -> None:
    """Raise LimitExceededError if `usage` exceeds `timeout` or either `max_task_time`."""
    if 0 < spec.timeout < usage.seconds_since_progress:
        raise LimitExceededError(
            f"The attempt made no progress for {spec.timeout:g} s, which is the job's `timeout`. "
            f"Check for an infinite loop; or increase `timeout`, or {progress_hint} during "
            "long computations."
        )
    limits = [
        (settings.max_task_seconds, "`max_task_time` in the master's cluster.yaml"),
        (spec.max_task_time, "the job's `max_task_time`"),
    ]
    for seconds, setting in sorted(limits):
        if 0 < seconds < usage.elapsed_seconds:
            raise LimitExceededError(
                f"The attempt ran for more than {seconds:g} s, which is {setting}. Check for an "
                "infinite loop, split the work into more tasks, or increase that limit."
            )


def check_process_limits(process: TaskProcess, settings: Settings, is_sandboxed: bool) -> None:
    """Raise LimitExceededError if the tree of `process` has too many processes or bytes."""
    processes = process.get_process_tree()
    if is_sandboxed and len(processes) > _MAX_SANDBOXED_PROCESSES:
        raise LimitExceededError(
            f"The attempt had more than {_MAX_SANDBOXED_PROCESSES} processes, which is the limit "
            "for a personal account. Wait for subprocesses to exit before starting more."
        )
    limit_bytes = 2 * settings.task_memory + 256 * MIB
    if process_tree.exceeds_memory(processes, limit_bytes):
        raise LimitExceededError(
            f"The attempt used more than {format_size(limit_bytes)} of memory. Reduce the memory "
            "use of the job's code, or increase `task_memory` in the master's cluster.yaml."
        )


def find_disk_full_cause(
    usages: Collection[AttemptUsage], directory: DataDirectory, blocks: BlockStore
) -> tuple[AttemptUsage, str] | None:
    """Return the attempt that filled the disk and its failure message, or None if none did."""
    sizes = {usage: _measure_disk_usage(usage, directory, blocks) for usage in usages}
    if not sizes:
        return None
    largest = max(sizes, key=sizes.__getitem__)
    consumed_bytes = max(0, largest.initial_headroom) - blocks.get_headroom()
    is_significant = sum(sizes.values()) >= consumed_bytes * _MIN_ATTRIBUTED_FRACTION
    if sizes[largest] < _MIN_ATTRIBUTED_BYTES or not is_significant:
        return None
    return largest, (
        f"The attempt wrote {format_size(sizes[largest])}, which filled the disk of "
        f"{directory.root} up to `min_free_space`. Check for an infinite loop, write less in each "
        "task, or free disk space."
    )


def _measure_disk_usage(usage: AttemptUsage, directory: DataDirectory, blocks: BlockStore) -> int:
    job_id, attempt_id = usage.attempt.job_id, usage.attempt.id
    paths = [
        directory.get_map_output_path(job_id, attempt_id),
        directory.get_log_path(job_id, attempt_id),
    ]
    directories = [directory.get_attempt_directory(job_id, attempt_id)]
    statuses: list[os.stat_result] = []
    if usage.process:
        directories.append(directory.get_temporary_directory(job_id, usage.process.pid))
        for process in usage.process.get_process_tree():
            statuses += process_tree.stat_writable_files(process)
    for root in directories:
        with contextlib.suppress(directory_trees.TreeTooDeepError):
            statuses += directory_trees.stat_tree(root)
    for path in paths:
        with contextlib.suppress(OSError):
            statuses.append(path.lstat())
    device = directory.root.stat().st_dev
    sizes = {
        status.st_ino: process_tree.get_allocated_bytes(status)
        for status in statuses
        if status.st_dev == device
    }
    return sum(sizes.values()) + blocks.sum_lease_bytes(attempt_id)
