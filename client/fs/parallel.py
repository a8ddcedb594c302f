"""Runs blocking calls on threads, without delaying Ctrl-C."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable, Sequence

_POLL_INTERVAL_SECONDS = 0.1  # On Windows, Ctrl-C does not interrupt a wait that has no timeout.
_SHUTDOWN_TIMEOUT_SECONDS = 1.0  # Grace period for running calls after a failure or an interrupt.


def run_in_parallel[T](
    action: Callable[[T], None], items: Sequence[T], thread_count: int, cancelled: threading.Event
) -> None:
    """Call `action` on each item. The first exception sets `cancelled` and is re-raised.

    The threads are daemons. Those of a ThreadPoolExecutor are joined at exit, so one blocked call
    would keep an interrupted process alive.
    """
    pending: queue.SimpleQueue[T] = queue.SimpleQueue()
    for item in items:
        pending.put(item)
    failures: list[BaseException] = []

    def process_items() -> None:
        with contextlib.suppress(queue.Empty):
            while not cancelled.is_set():
                item = pending.get_nowait()
                try:
                    action(item)
                except BaseException as error:
                    failures.append(error)
                    cancelled.set()

    threads: list[threading.Thread] = []
    try:
        for _ in range(min(thread_count, len(items))):
            thread = threading.Thread(target=process_items, daemon=True)
            thread.start()
            threads.append(thread)
        for thread in threads:
            while thread.is_alive() and not failures:
                thread.join(_POLL_INTERVAL_SECONDS)
        if failures:
            raise failures[0]
    except BaseException:
        cancelled.set()
        deadline = time.monotonic() + _SHUTDOWN_TIMEOUT_SECONDS
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
        raise
