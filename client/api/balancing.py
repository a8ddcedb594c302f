"""Runs the master's balancer, which works only while a client polls it."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass

from minimr.errors import InvalidArgumentError, MinimrError, StorageUnavailableError
from minimr.rpc.master_client import MasterClient, generate_request_id
from minimr.stubs.admin_pb2 import BalanceProgress, BalanceRequest
from minimr.util.units import Size

_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class BalanceStatus:
    """The progress or the result of `Admin.balance`. Sizes count the blocks of files."""

    is_even: bool  # Every worker that takes part is within the threshold of the mean.
    message: str  # What it is waiting for, if anything, or why it has ended.
    moved_blocks: int  # A failover omits the moves since the last poll.
    moved_bytes: int
    remaining_bytes: int  # At least this much must still move.
    seconds: float
    worker_count: int  # Of those that take part, as are the next three.
    min_bytes: int
    mean_bytes: int
    max_bytes: int
    excluded_workers: list[str]  # Each with its state, such as "lab-07 (dead)".


def run_balancer(
    client: MasterClient,
    user: str,
    bandwidth: int | str,
    threshold: float,
    on_progress: Callable[[BalanceStatus], object] | None,
) -> BalanceStatus:
    request = BalanceRequest(
        request_id=generate_request_id(),
        user=user,
        bandwidth=_parse_bandwidth(bandwidth),
        threshold_percent=threshold,
    )
    started_at = time.monotonic()
    runs: dict[str, BalanceProgress] = {}  # Each master counts only its own moves.
    while True:
        progress = client.call_unary(client.admin.Balance, request)
        runs[progress.run_id] = progress
        status = BalanceStatus(
            is_even=progress.state == BalanceProgress.EVEN,
            message=progress.message,
            moved_blocks=sum(run.moved_blocks for run in runs.values()),
            moved_bytes=sum(run.moved_bytes for run in runs.values()),
            remaining_bytes=progress.remaining_bytes,
            seconds=time.monotonic() - started_at,
            worker_count=progress.worker_count,
            min_bytes=progress.min_bytes,
            mean_bytes=progress.mean_bytes,
            max_bytes=progress.max_bytes,
            excluded_workers=list(progress.excluded_workers),
        )
        if progress.state == BalanceProgress.FAILED:
            raise StorageUnavailableError(progress.message)
        if progress.state != BalanceProgress.RUNNING:
            return status
        try:
            if on_progress:
                on_progress(status)
            time.sleep(_POLL_SECONDS)
        except BaseException:
            request.stop = True  # If this is lost, the run's lease expires.
            with contextlib.suppress(MinimrError):
                client.call_once(client.admin.Balance, request)
            raise


def _parse_bandwidth(bandwidth: int | str) -> int:
    with contextlib.suppress(ValueError):
        if 0 < (size := Size.parse(str(bandwidth).removesuffix("/s"))) < 1 << 63:
            return size
    raise InvalidArgumentError(
        f"`bandwidth` must be a size per second above 0, such as 20MiB, not {bandwidth!r}."
    )
