"""The state machine's interface to its environment: time, ids, and pending side effects.

The state machine performs no I/O. It records writes and commands in `Effects`, and its driver must
commit the writes before it sends any command or reply. No peer therefore observes a change that a
crash can roll back.
"""

import contextlib
import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Protocol

from google.protobuf.message import Message

from minimr.config import ClusterConfig
from minimr.stubs.cluster_pb2 import WorkerCommand
from minimr.stubs.metadata_pb2 import Position, WriteBatch
from minimr.stubs.records_pb2 import ClusterRecord

from .operations import MAX_STEP_SIZE, Operation

TICK_SECONDS = 0.1

# Upper bound on one clock update, so that suspending the master process does not make every worker
# time out.
_MAX_CLOCK_STEP_SECONDS = 0.25


class MetadataReader(Protocol):
    """Read access to the committed metadata, for recovery."""

    def read_rows(self, table: str, prefix: str = "") -> Iterable[tuple[str, bytes]]: ...


@dataclass
class Effects:
    # A value of None deletes the row.
    writes: dict[tuple[str, str], bytes | None] = field(default_factory=dict)
    # (table, key prefix) pairs to delete after `writes` are applied.
    deleted_prefixes: list[tuple[str, str]] = field(default_factory=list)
    # (session, command) pairs. A command of None closes the stream.
    commands: list[tuple[int, WorkerCommand | None]] = field(default_factory=list)
    operations: list[Operation[None]] = field(default_factory=list)  # For the driver to run.
    ended_jobs: list[str] = field(default_factory=list)
    log_lines: list[str] = field(default_factory=list)

    def to_batch(self, position: Position) -> WriteBatch:
        batch = WriteBatch(position=position)
        for (table, key), record in self.writes.items():
            batch.writes.add(table=table, key=key, record=record)
        for table, prefix in self.deleted_prefixes:
            batch.deleted_prefixes.add(table=table, key=prefix)
        return batch


class MasterContext:
    def __init__(
        self, config: ClusterConfig, metadata: MetadataReader, epoch: str, wall_ms: int
    ) -> None:
        """`epoch` is random for each master start, and seeds the random number generator."""
        self.config = config
        # Seconds since start, excluding suspension. All timeouts use this clock.
        self.now = 0.0
        self.wall_ms = wall_ms  # For display only, never for timeouts.
        self.random = random.Random(epoch)
        self.effects = Effects()
        self.epoch = epoch
        self.max_step_size = MAX_STEP_SIZE
        self._monotonic: float | None = None
        self._dirty_rows: dict[tuple[str, str], Message | None] = {}
        self.cluster = ClusterRecord(id=epoch)
        for _, data in metadata.read_rows("cluster"):
            self.cluster.ParseFromString(data)
        self.save_cluster()

    def set_time(self, monotonic: float, wall_ms: int) -> None:
        if self._monotonic is not None:
            self.now += min(monotonic - self._monotonic, _MAX_CLOCK_STEP_SECONDS)
        self._monotonic, self.wall_ms = monotonic, wall_ms

    def generate_id(self) -> str:
        """Return a new id. The epoch prefix keeps it unique even after a restore from backup."""
        self.cluster.issued[self.epoch] += 1
        self.save_cluster()
        return f"{self.epoch}-{self.cluster.issued[self.epoch]}"

    def has_issued(self, issued_id: str) -> bool:
        epoch, _, number = issued_id.partition("-")
        return number.isdecimal() and 0 < int(number) <= self.cluster.issued.get(epoch, 0)

    def save_record(self, table: str, key: str, record: Message | None) -> None:
        """Mark a row as dirty. `take_effects` serializes `record`; None deletes the row."""
        self._dirty_rows[table, key] = record

    def save_cluster(self) -> None:
        self.save_record("cluster", "", self.cluster)

    def start_operation(self, operation: Operation[None]) -> None:
        """Run the first step of `operation`, and leave any others to the driver."""

        def resume_operation(function: Callable[[], None] | None) -> Operation[None]:
            yield function
            yield from operation

        with contextlib.suppress(StopIteration):
            self.effects.operations.append(resume_operation(next(operation)))

    def log_message(self, line: str) -> None:
        self.effects.log_lines.append(line)

    def take_effects(self) -> Effects:
        effects, self.effects = self.effects, Effects()
        for row, record in self._dirty_rows.items():
            effects.writes[row] = None if record is None else record.SerializeToString()
        self._dirty_rows.clear()
        return effects
