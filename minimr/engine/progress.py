"""Tracks the progress of an attempt without work in its per-record loops."""

import operator
from collections.abc import Iterator, Sized
from typing import Any


class Progress:
    """The progress of an attempt, which another thread samples.

    To keep per-record loops fast, it is derived from the remaining length of their iterators.
    """

    def __init__(self) -> None:
        self.activity_count = 0
        self.values: Iterator[Any] = iter(())  # Values of the group being reduced.
        self.emitted: Sized = ()
        self._interval: tuple[float, float, Iterator[Any], int] = (0.0, 0.0, iter(()), 1)

    def record_activity(self) -> None:
        self.activity_count += 1

    def advance_to(self, fraction: float) -> None:
        self.track_items([], fraction)

    def track_items[T](self, items: list[T], fraction: float) -> Iterator[T]:
        """Return an iterator over `items` that advances progress to `fraction` as it is read."""
        iterator = iter(items)
        self._interval = self._interval[1], fraction, iterator, len(items) or 1
        self.activity_count += 1
        return iterator

    @property
    def fraction(self) -> float:
        start, end, iterator, count = self._interval
        return end - (end - start) * operator.length_hint(iterator) / count
