"""The retry policy of every RPC caller: a timeout and an exponential backoff.

The caller owns the loop, because only it knows which errors are retryable and what to raise:

    retry = policy.start_timer()
    while not try_operation():
        if retry.is_expired:
            raise StorageUnavailableError(...)
        retry.sleep()
"""

import asyncio
import math
import time
from typing import NamedTuple


class RetryPolicy(NamedTuple):
    """The timing of a retry loop. The default `multiplier` gives a constant delay."""

    timeout_seconds: float
    initial_delay_seconds: float
    multiplier: float = 1.0
    max_delay_seconds: float = math.inf

    def start_timer(self) -> RetryTimer:
        """Return the state of one retry loop, whose timeout starts now."""
        return RetryTimer(self)


class RetryTimer:
    """The deadline and the next delay of one retry loop."""

    def __init__(self, policy: RetryPolicy) -> None:
        self.delay_seconds = policy.initial_delay_seconds
        self._policy = policy
        self._start_time = time.monotonic()
        self._deadline = self._start_time + policy.timeout_seconds

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._start_time

    @property
    def is_expired(self) -> bool:
        """Whether the next retry would start after the deadline."""
        return time.monotonic() + self.delay_seconds > self._deadline

    def reset_deadline(self) -> None:
        """Restart the timeout. The delay and `elapsed_seconds` are unchanged."""
        self._deadline = time.monotonic() + self._policy.timeout_seconds

    def reset_delay(self) -> None:
        self.delay_seconds = self._policy.initial_delay_seconds

    def sleep(self) -> None:
        """Block for `delay_seconds`, and increase it for the next retry."""
        time.sleep(self._advance_delay())

    async def sleep_async(self) -> None:
        """Suspend the coroutine for `delay_seconds`, and increase it for the next retry."""
        await asyncio.sleep(self._advance_delay())

    def _advance_delay(self) -> float:
        delay_seconds, policy = self.delay_seconds, self._policy
        self.delay_seconds = min(delay_seconds * policy.multiplier, policy.max_delay_seconds)
        return delay_seconds
