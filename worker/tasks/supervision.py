"""Monitors a running attempt until it completes or exceeds a limit."""

import asyncio
import contextlib
import errno
import os
import time
from collections.abc import Callable

from minimr.errors import StorageUnavailableError
from minimr.job.spec import JobSpec
from minimr.stubs.cluster_pb2 import (
    AttemptCompletion,
    AttemptFailure,
    Settings,
    TaskReport,
    TaskRequest,
)
from minimr.util.daemon import run_until_first_completes
from minimr.worker.blocks.block_store import BlockStore
from minimr.worker.data_directory import DataDirectory

from . import limits, logs
from .limits import AttemptUsage, LimitExceededError
from .processes import TaskProcess
from .runtime import TaskRuntime

_MAX_MESSAGE_LENGTH = 32_000
_POLL_INTERVAL_SECONDS = 0.25
_MAX_TICK_SECONDS = 2.0  # A longer interval means that the worker was suspended with its tasks.
# How long an attempt may run on a full disk that it did not fill. This gives time to kill the
# attempt that did, on this worker or on another that shares the disk.
_FULL_DISK_GRACE_SECONDS = 2.0


class AttemptSupervisor:
    def __init__(
        self, directory: DataDirectory, blocks: BlockStore, check_health: Callable[[], str]
    ) -> None:
        self.usages: set[AttemptUsage] = set()  # Of attempts whose files have not been removed yet.
        self.progress: dict[str, float] = {}  # The completed fraction, by attempt id.
        self._directory = directory
        self._blocks = blocks
        self._check_health = check_health

    async def supervise_attempt(
        self,
        runtime: TaskRuntime,
        process: TaskProcess,
        build_request: Callable[[], TaskRequest],
        usage: AttemptUsage,
        spec: JobSpec,
        settings: Settings,
    ) -> TaskReport:
        """Run the attempt in `process`, and return its final report.

        Raise LimitExceededError, or StorageUnavailableError if the worker's disk has failed.
        """
        final_report = TaskReport()

        def record_progress(fraction: float) -> None:
            fraction = min(fraction, 1.0) if fraction > 0 else 0.0  # Also replaces NaN.
            self.progress[usage.attempt.id], usage.seconds_since_progress = fraction, 0.0

        async def run_attempt() -> None:
            # Built immediately before it is sent, so that it cannot undo a newer fault update.
            request = build_request()
            final_report.CopyFrom(await runtime.run_attempt(process, request, record_progress))

        try:
            await run_until_first_completes(
                run_attempt(),
                self._enforce_limits(process, usage, spec, settings, runtime.progress_hint),
            )
        except LimitExceededError:
            usage.is_over_limit = True
            raise
        finally:
            self.progress.pop(usage.attempt.id, None)
        _sanitize_completion(final_report.completion, usage.attempt.id)
        return final_report

    async def _enforce_limits(
        self,
        process: TaskProcess,
        usage: AttemptUsage,
        spec: JobSpec,
        settings: Settings,
        progress_hint: str,
    ) -> None:
        log_path = self._directory.get_log_path(usage.attempt.job_id, usage.attempt.id)
        last_time, disk_full_seconds = time.monotonic(), 0.0
        while True:
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
            now = time.monotonic()
            tick_seconds, last_time = min(now - last_time, _MAX_TICK_SECONDS), now
            usage.elapsed_seconds += tick_seconds
            # Counts polls, not clock time, so that suspending the worker triggers no timeout.
            usage.seconds_since_progress += _POLL_INTERVAL_SECONDS
            if self._blocks.error:
                raise StorageUnavailableError(self._blocks.error)
            limits.check_time_limits(usage, spec, settings, progress_hint)
            await asyncio.to_thread(
                limits.check_process_limits, process, settings, usage.is_sandboxed
            )
            await asyncio.to_thread(logs.truncate_log, log_path)
            if await asyncio.to_thread(self._blocks.get_headroom) > 0:
                disk_full_seconds = 0.0
                continue
            cause = await asyncio.to_thread(self._find_disk_full_cause)
            if cause and cause[0] is usage:
                raise LimitExceededError(cause[1])
            disk_full_seconds = 0.0 if cause else disk_full_seconds + _POLL_INTERVAL_SECONDS
            if disk_full_seconds > _FULL_DISK_GRACE_SECONDS:
                raise StorageUnavailableError(
                    f"The free space of {self._directory.root} is below `min_free_space`."
                )

    def classify_failure(
        self, usage: AttemptUsage, failure: AttemptFailure, settings: Settings
    ) -> None:
        """Reclassify a disk-related `failure`. Only an attempt that filled the disk is charged."""
        affected_kinds = (
            AttemptFailure.ERROR,
            AttemptFailure.NON_RETRYABLE,
            AttemptFailure.STORE_UNAVAILABLE,
        )
        if usage.is_over_limit or failure.kind not in affected_kinds:
            return
        if error := self._check_health():
            failure.kind, failure.message = AttemptFailure.STORE_UNAVAILABLE, error
            return
        with contextlib.suppress(OSError):
            # The block store rejects a block before the headroom reaches 0.
            is_store_failure = failure.kind == AttemptFailure.STORE_UNAVAILABLE
            if self._blocks.get_headroom() > (settings.block_size if is_store_failure else 0):
                return
            cause = self._find_disk_full_cause()
            if cause and cause[0] is usage:
                if is_store_failure:
                    failure.kind = AttemptFailure.ERROR
                failure.message = f"{cause[1]}\n{failure.message}"
            elif cause and os.strerror(errno.ENOSPC) in failure.message:
                failure.kind = AttemptFailure.STORE_UNAVAILABLE

    def _find_disk_full_cause(self) -> tuple[AttemptUsage, str] | None:
        return limits.find_disk_full_cause(list(self.usages), self._directory, self._blocks)


def _sanitize_completion(completion: AttemptCompletion, attempt_id: str) -> None:
    """Correct what only the worker may decide, because the job's code can write any report."""
    completion.attempt_id = attempt_id
    if completion.HasField("result"):
        return
    failure = completion.failure
    if failure.kind == AttemptFailure.KILLED or failure.kind not in AttemptFailure.Kind.values():
        failure.kind = AttemptFailure.ERROR
    failure.message = failure.message[:_MAX_MESSAGE_LENGTH] or "The task reported no result."
