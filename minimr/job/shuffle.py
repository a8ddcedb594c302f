"""Measures the shuffle: the bytes of map output that each worker sent to each other.

A reduce attempt counts what it reads by the worker that ran the map, whether it fetches the data or
finds a prefetched copy. The counts are part of its result, so they are accepted together with its
counters: a failed, killed or superseded attempt adds nothing.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from minimr.errors import InvalidArgumentError
from minimr.stubs.jobs_pb2 import Attempt

MAX_SOURCES = 64  # Bounds the size of each stored attempt, whatever the size of the cluster.
OTHER_WORKERS = ""  # The name under which the workers beyond a limit are summed.
_MAX_NAME_LENGTH = 1024


@dataclass(frozen=True)
class ShuffleMatrix:
    """The uncompressed bytes of map output that the successful reduces have read.

    Attributes:
        byte_counts: Bytes by (sending worker's name, receiving worker's name). If the two are
            equal, the data did not cross the network. The name "" stands for several workers.
    """

    byte_counts: Counter[tuple[str, str]]

    @classmethod
    def from_attempts(cls, attempts: Iterable[Attempt]) -> Self:
        byte_counts: Counter[tuple[str, str]] = Counter()
        for attempt in attempts:
            if attempt.state == Attempt.SUCCEEDED:
                receiver = attempt.worker.name
                for sender, byte_count in attempt.result.shuffle_bytes.items():
                    byte_counts[sender, receiver] += byte_count
        return cls(byte_counts)

    @property
    def local_bytes(self) -> int:
        """The bytes that a reduce read from its own worker's disk."""
        return sum(n for (sender, receiver), n in self.byte_counts.items() if sender == receiver)

    def sum_by_sender(self) -> Counter[str]:
        return self._sum_by_axis(0)

    def sum_by_receiver(self) -> Counter[str]:
        return self._sum_by_axis(1)

    def _sum_by_axis(self, axis: int) -> Counter[str]:
        totals: Counter[str] = Counter()
        for names, byte_count in self.byte_counts.items():
            totals[names[axis]] += byte_count
        return totals

    def limit_workers(self, worker_count: int) -> ShuffleMatrix:
        """Return a matrix that names only the `worker_count` workers with the most traffic."""
        traffic = self.sum_by_sender() + self.sum_by_receiver()
        del traffic[OTHER_WORKERS]
        names = {name: name for name, _ in traffic.most_common(worker_count)}
        byte_counts: Counter[tuple[str, str]] = Counter()
        for (sender, receiver), byte_count in self.byte_counts.items():
            key = names.get(sender, OTHER_WORKERS), names.get(receiver, OTHER_WORKERS)
            byte_counts[key] += byte_count
        return ShuffleMatrix(byte_counts)


def limit_sources(bytes_by_source: Counter[str]) -> dict[str, int]:
    """Return the `MAX_SOURCES` largest sources, and the sum of any others."""
    largest = dict(bytes_by_source.most_common(MAX_SOURCES))
    remainder = bytes_by_source.total() - sum(largest.values())
    return largest | {OTHER_WORKERS: remainder} if remainder else largest


def check_sources(bytes_by_source: Mapping[str, int]) -> None:
    """Raise InvalidArgumentError unless `limit_sources` may have returned `bytes_by_source`."""
    if len(bytes_by_source) > MAX_SOURCES + 1 or any(
        len(name) > _MAX_NAME_LENGTH or byte_count < 0
        for name, byte_count in bytes_by_source.items()
    ):
        raise InvalidArgumentError(
            f"`shuffle_bytes` must map at most {MAX_SOURCES + 1} worker names to byte counts."
        )
