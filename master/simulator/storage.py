"""The in-memory counterparts of metadata/database.py and metadata/storage.py."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from minimr.stubs.metadata_pb2 import Position, WriteBatch
from minimr.stubs.records_pb2 import ClusterRecord


class MemoryDatabase:
    def __init__(self) -> None:
        self.tables: defaultdict[str, dict[str, bytes]] = defaultdict(dict)

    def read_rows(self, table: str, prefix: str = "") -> Iterable[tuple[str, bytes]]:
        return sorted(row for row in self.tables[table].items() if row[0].startswith(prefix))

    def apply_batches(self, batches: Sequence[WriteBatch]) -> None:
        for batch in batches:
            for row in batch.writes:
                if row.HasField("record"):
                    self.tables[row.table][row.key] = row.record
                else:
                    self.tables[row.table].pop(row.key, None)
            for row in batch.deleted_prefixes:
                for key, _ in self.read_rows(row.table, row.key):
                    del self.tables[row.table][key]


@dataclass(frozen=True, eq=False)
class History:
    """An immutable state of a database, as a linked list of batches. It is also the snapshot."""

    batch: WriteBatch = field(default_factory=WriteBatch)
    parent: History | None = field(default=None, repr=False)
    sequence: int = 0
    checksum: int = 0  # Of all its batches.
    cluster_id: str = ""

    def append_batch(self, batch: WriteBatch) -> History:
        cluster_id = self.cluster_id or next(
            ClusterRecord.FromString(row.record).id
            for row in batch.writes
            if row.table == "cluster"
        )
        checksum = zlib.crc32(batch.SerializeToString(), self.checksum)
        return History(batch, self, self.sequence + 1, checksum, cluster_id)

    def list_batches_after(self, prefix: History) -> list[WriteBatch] | None:
        """Return the batches that follow `prefix`, or None if this history does not contain it."""
        history, batches = self, []
        while history.parent and history.sequence > prefix.sequence:
            batches.append(history.batch)
            history = history.parent
        is_prefix = (history.sequence, history.checksum) == (prefix.sequence, prefix.checksum)
        return batches[::-1] if is_prefix else None


class MemoryStorage:
    """Implements `ReplicaStorage`. The tables are built on demand, as only a leader reads them."""

    def __init__(self) -> None:
        self.term, self.voted_for = 0, ""
        self.is_full = False
        self.history = self._database_history = History()
        self.cluster_id, self.position = "", Position()
        self._database = MemoryDatabase()

    @property
    def database(self) -> MemoryDatabase:
        batches = self.history.list_batches_after(self._database_history)
        if batches is None:
            self._database, batches = MemoryDatabase(), self.history.list_batches_after(History())
        self._database.apply_batches(batches or [])
        self._database_history = self.history
        return self._database

    def save_term(self, term: int, voted_for: str) -> None:
        self.term, self.voted_for = term, voted_for

    def apply_batches(self, batches: Sequence[WriteBatch]) -> None:
        for batch in batches:
            self.install_snapshot(self.history.append_batch(batch))

    def install_snapshot(self, snapshot: History) -> None:
        if self.is_full:
            raise OSError("No space left on device")
        self.history = snapshot
        self.cluster_id, self.position = snapshot.cluster_id, snapshot.batch.position
