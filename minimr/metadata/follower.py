"""`Follower`: applies a leader's batches to a replica, votes, and rejects an older term.

It runs on workers and on every master. A leader writes to its own database through it too. It does
no I/O of its own and reads no clock, so the simulator runs the same code.

There is no log on disk, and no commit index. A batch is applied at once, and a replica that has
diverged from the leader is replaced by a snapshot.
"""

from collections.abc import Sequence
from typing import Protocol

from minimr.errors import ClusterMismatchError
from minimr.stubs.metadata_pb2 import (
    AppendRequest,
    Leadership,
    Position,
    ReplicaStatus,
    SnapshotHeader,
    VoteRequest,
    VoteResponse,
    WriteBatch,
)

from . import QUIET_SECONDS
from .batch_log import BatchLog
from .positions import get_sort_key

# Below FOLLOWER_TIMEOUT_SECONDS, so that no master can have committed without this follower.
_MAX_EVIDENCE_GAP_SECONDS = 1.25


class ReplicaStorage[Snapshot](Protocol):
    """A replica's disk. Each method is atomic, and durable when it returns."""

    term: int
    voted_for: str
    cluster_id: str
    position: Position

    def save_term(self, term: int, voted_for: str) -> None: ...

    def apply_batches(self, batches: Sequence[WriteBatch]) -> None: ...

    def install_snapshot(self, snapshot: Snapshot) -> None: ...


class Follower[Snapshot]:
    def __init__(
        self, storage: ReplicaStorage[Snapshot], instance: str, now: float, log_bytes: int = 0
    ) -> None:
        """`log_bytes` of the latest batches are retained, for when this master becomes leader."""
        self.storage = storage
        self.leader = ""
        self.leader_seen_at = now  # It may have confirmed a lease just before it restarted.
        self.log = BatchLog(storage.position, log_bytes)
        self._log_bytes = log_bytes
        self._instance = instance
        self._current_at: float | None = None  # When it last knew that it has every commit.
        self._appended_at: float | None = None  # Of the last request, if that was contiguous.

    def get_status(self, now: float) -> ReplicaStatus:
        storage = self.storage
        return ReplicaStatus(
            cluster_id=storage.cluster_id,
            term=storage.term,
            position=storage.position,
            instance=self._instance,
            is_current=self._is_current(now),
        )

    def handle_append(self, request: AppendRequest, now: float) -> ReplicaStatus:
        if self.accept_leader(request.leadership, now):
            is_contiguous = request.previous == self.storage.position
            # An empty replica starts from a snapshot, unless it is the leader's own.
            is_admitted = request.previous.sequence or request.leadership.follower == self.leader
            if is_contiguous and is_admitted and request.batches:
                self.storage.apply_batches(request.batches)
                for batch in request.batches:
                    self.log.add_batch(batch)
            # `request` may have been delayed for any time, but was sent after the previous one.
            self._current_at = self._appended_at if is_contiguous and request.is_in_sync else None
            self._appended_at = now if is_contiguous else None
        return self.get_status(now)

    def handle_snapshot(
        self, header: SnapshotHeader, snapshot: Snapshot, position: Position, now: float
    ) -> ReplicaStatus:
        """Install `snapshot`, which is at `position`, unless it is stale or a late duplicate."""
        storage = self.storage
        is_admitted = storage.position.sequence or header.admitted_instance == self._instance
        is_newer = get_sort_key(position) > get_sort_key(storage.position)
        if self.accept_leader(header.leadership, now) and is_admitted and is_newer:
            storage.install_snapshot(snapshot)
            self.log = BatchLog(storage.position, self._log_bytes)
        return self.get_status(now)

    def handle_vote(self, request: VoteRequest, now: float) -> VoteResponse:
        storage, proposal = self.storage, request.leadership
        self._check_cluster(proposal)
        is_vote_free = proposal.term > storage.term or (
            proposal.term == storage.term and storage.voted_for == proposal.leader
        )
        is_granted = (
            is_vote_free
            and now - self.leader_seen_at >= QUIET_SECONDS
            and get_sort_key(request.position) >= get_sort_key(storage.position)
        )
        if is_granted and not request.is_trial:
            storage.save_term(proposal.term, proposal.leader)
        return VoteResponse(status=self.get_status(now), is_granted=is_granted)

    def accept_leader(self, leadership: Leadership, now: float) -> bool:
        """Return False if the leader's term is over. Otherwise record it."""
        self._check_cluster(leadership)
        if leadership.term < self.storage.term:
            return False
        if leadership.term > self.storage.term:
            self.storage.save_term(leadership.term, leadership.leader)
        self.leader, self.leader_seen_at = leadership.leader, now
        return True

    def _check_cluster(self, leadership: Leadership) -> None:
        if leadership.cluster_id and self.storage.cluster_id not in ("", leadership.cluster_id):
            raise ClusterMismatchError(
                f"{leadership.follower} holds the metadata of another cluster than "
                f"{leadership.leader}. To join this one, give it an empty data directory."
            )

    # Evidence for `--recover` that no replica can be newer than this one

    def record_master_absence(self, now: float) -> None:
        """Record that the master's host has refused a connection, or that it is recovering."""
        self._current_at = now if self._is_current(now) else None

    def record_possible_master(self) -> None:
        """Record that a master may be committing without this follower."""
        self._current_at = None

    def _is_current(self, now: float) -> bool:
        return self._current_at is not None and now - self._current_at < _MAX_EVIDENCE_GAP_SECONDS
