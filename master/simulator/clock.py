"""Virtual time. A process is a generator that yields the number of seconds to sleep."""

import heapq
import itertools
from collections.abc import Callable, Generator
from typing import Any

type Process = Generator[float, None, Any]


class Clock:
    def __init__(self) -> None:
        self.now = 0.0
        self.event_count = 0
        self._queue: list[tuple[float, int, Callable[[], object]]] = []
        self._sequence_numbers = itertools.count()  # Breaks ties, so that runs are deterministic.

    def call_later(self, seconds: float, event: Callable[[], object]) -> None:
        heapq.heappush(self._queue, (self.now + seconds, next(self._sequence_numbers), event))

    def start_process(self, process: Process) -> Process:
        """Run `process` until it returns or is closed."""

        def resume_process() -> None:
            if (seconds := next(process, None)) is not None:
                self.call_later(seconds, resume_process)

        self.call_later(0, resume_process)
        return process

    def run_next_event(self) -> None:
        if not self._queue:  # Every daemon is down.
            self.now += 1
            return
        self.now, _, event = heapq.heappop(self._queue)
        self.event_count += 1
        event()
