"""`Leader`: sends batches to the followers, and decides when one is committed.

The subclasses decide whose confirmation a commit needs.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from minimr.master.state.context import Effects
from minimr.metadata import HEARTBEAT_SECONDS, LEASE_SECONDS
from minimr.metadata.batch_log import BatchLog
from minimr.stubs.metadata_pb2 import (
    AppendRequest,
    FollowerStatus,
    Leadership,
    Position,
    ReplicaStatus,
    SnapshotHeader,
    WriteBatch,
)

_SNAPSHOT_RETRY_SECONDS = 2.0

type Request = AppendRequest | SnapshotHeader  # For a header, send a copy of the local database.


@dataclass(eq=False)
class Peer:
    name: str
    responded_at: float
    status: ReplicaStatus | None = None  # From the last request, if it succeeded.
    matched_sequence: int = 0  # The last batch of this term that the peer is known to have.
    confirmed_at: float = -math.inf  # When the last request that it accepted was sent.
    accepted_at: float = -math.inf  # The same, but also for an empty replica.
    request: Request | None = None  # Each peer has at most one outstanding.
    sent_at: float = -math.inf
    next_send_at: float = -math.inf  # For a heartbeat, or a retry after a failure.
    next_snapshot_at: float = -math.inf


class Leader(ABC):
    def __init__(self, leadership: Leadership, log: BatchLog, now: float) -> None:
        """`log` ends at the position of the local database."""
        self.leadership = leadership
        self.log = log
        self.committed_sequence = 0  # 0 until a batch of this term is committed.
        self.stop_reason = ""  # Once set, this leader sends and commits nothing more.
        self.superseding_term = 0
        self.local_peer = Peer(leadership.leader, now, ReplicaStatus(position=log.end))
        self.peers = {self.local_peer.name: self.local_peer}

    @abstractmethod
    def _has_quorum(self, is_satisfied: Callable[[Peer], bool]) -> bool:
        """Return whether the peers that satisfy the condition suffice for a commit."""

    @abstractmethod
    def _update_peers(self, now: float) -> None: ...

    def _is_snapshot_allowed(self, peer: Peer) -> bool:
        return True

    def _is_in_sync(self, peer: Peer) -> bool:
        return 0 < self.committed_sequence <= peer.matched_sequence

    def add_effects(self, effects: Effects) -> int:
        """Add a batch for any writes of `effects`. Return the sequence number to wait for."""
        if effects.writes or effects.deleted_prefixes:
            position = Position(term=self.leadership.term, sequence=self.log.end.sequence + 1)
            self.log.add_batch(effects.to_batch(position))
        return self.log.end.sequence

    def is_committed(self, sequence: int, added_at: float) -> bool:
        """Return whether replies and commands that depend on the batch may be sent.

        That also needs a lease at `added_at`, the time of `add_effects`, because a reply without
        writes may be stale under a newer leader.
        """
        return (
            not self.stop_reason
            and 0 < sequence <= self.committed_sequence
            and self._has_quorum(lambda peer: added_at - peer.confirmed_at < LEASE_SECONDS)
        )

    def poll(self, now: float) -> list[tuple[str, Request]]:
        """Return the requests to send, by peer. Call it after every change, and every tick."""
        self._update_peers(now)
        if self.stop_reason:
            return []
        self._advance_commit()
        requests = []
        # A single master that crashes before its term is durable uses that term again, so no
        # follower may have a batch of it yet.
        is_term_saved = self.local_peer.accepted_at > -math.inf
        for peer in self.peers.values() if is_term_saved else [self.local_peer]:
            if not peer.request and (request := self._build_request(peer, now)):
                peer.request, peer.sent_at = request, now
                requests.append((peer.name, request))
        return requests

    def _advance_commit(self) -> None:
        sequence = self.log.end.sequence
        if self.local_peer.matched_sequence == sequence and self._has_quorum(
            lambda peer: peer.matched_sequence == sequence
        ):
            self.committed_sequence = sequence

    def _build_request(self, peer: Peer, now: float) -> Request | None:
        position = peer.status.position if peer.status else None
        batches: list[WriteBatch] = []
        if peer.status and position is not None:
            if self.log.has_position(position) and (position.sequence or peer is self.local_peer):
                batches = self.log.list_batches_after(position)
            elif self._is_snapshot_due(peer, now):
                peer.next_snapshot_at = now + _SNAPSHOT_RETRY_SECONDS
                return SnapshotHeader(
                    leadership=self._address_to(peer), admitted_instance=peer.status.instance
                )
        if not batches and now < peer.next_send_at:
            return None
        return AppendRequest(
            leadership=self._address_to(peer),
            previous=position,
            batches=batches,
            is_in_sync=self._is_in_sync(peer),
        )

    def _is_snapshot_due(self, peer: Peer, now: float) -> bool:
        # The copy must be of this term, or the follower could take it for an old one.
        is_local_ready = self.local_peer.matched_sequence > 0
        return is_local_ready and now >= peer.next_snapshot_at and self._is_snapshot_allowed(peer)

    def _address_to(self, peer: Peer) -> Leadership:
        own = self.leadership
        return Leadership(
            cluster_id=own.cluster_id, term=own.term, leader=own.leader, follower=peer.name
        )

    def handle_response(
        self, name: str, request: Request, status: ReplicaStatus | None, now: float
    ) -> None:
        """Handle the outcome of `request`. `status` is None if it failed."""
        self.handle_term(status.term if status else 0)
        if not (peer := self.peers.get(name)) or peer.request is not request:
            return
        peer.request, peer.status = None, status
        peer.next_send_at = peer.sent_at + HEARTBEAT_SECONDS
        if status and status.term == self.leadership.term:
            peer.accepted_at, peer.responded_at = peer.sent_at, now
            # An empty replica may have lost a promise to a newer leader, so it extends no lease.
            peer.confirmed_at = peer.sent_at if status.position.sequence else -math.inf
            # Only this leader writes in this term, so such a position implies the same history.
            is_own = status.position.term == self.leadership.term
            peer.matched_sequence = status.position.sequence if is_own else 0

    def handle_term(self, term: int) -> None:
        """Stop if a follower or a registering worker has seen a newer leader."""
        if term > self.leadership.term:
            self.superseding_term = max(self.superseding_term, term)
            self.stop_reason = "a newer master has taken over"

    def describe_followers(self, now: float) -> list[FollowerStatus]:
        def get_lag(peer: Peer) -> int | None:
            if not peer.matched_sequence:
                return None
            return max(0, self.committed_sequence - peer.matched_sequence)

        return [
            FollowerStatus(
                name=peer.name,
                is_in_sync=bool(peer.status) and self._is_in_sync(peer),
                lag=get_lag(peer),
                silent_seconds=now - peer.responded_at,
            )
            for peer in self.peers.values()
            if peer is not self.local_peer
        ]
