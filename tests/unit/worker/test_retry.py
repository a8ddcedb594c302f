"""The delays and the deadline of a retry policy, on a fake clock."""

import asyncio
import types

import pytest

from minimr.rpc import retry
from minimr.rpc.retry import RetryPolicy

POLICY = RetryPolicy(timeout_seconds=12, initial_delay_seconds=1, multiplier=2, max_delay_seconds=4)


@pytest.fixture
def delays(monkeypatch):
    """The durations of all sleeps. Only a sleep advances the clock."""
    delays = []

    async def sleep_async(seconds):
        delays.append(seconds)

    clock = types.SimpleNamespace(monotonic=lambda: sum(delays), sleep=delays.append)
    monkeypatch.setattr(retry, "time", clock)
    monkeypatch.setattr(retry, "asyncio", types.SimpleNamespace(sleep=sleep_async))
    return delays


@pytest.mark.parametrize("is_async", [False, True])
def test_delay_grows_to_its_maximum_and_no_retry_starts_after_the_deadline(delays, is_async):
    timer = POLICY.start_timer()
    while not timer.is_expired:
        asyncio.run(timer.sleep_async()) if is_async else timer.sleep()
    assert delays == [1, 2, 4, 4]


def test_deadline_and_delay_are_reset_independently(delays):
    timer = POLICY.start_timer()
    while not timer.is_expired:
        timer.sleep()
    timer.reset_deadline()
    assert (timer.is_expired, timer.delay_seconds, timer.elapsed_seconds) == (False, 4, 11)
    timer.reset_delay()
    assert timer.delay_seconds == 1
