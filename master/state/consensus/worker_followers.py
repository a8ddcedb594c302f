"""The leader of a cluster with one master. Its followers are workers, which come and go.

A commit waits for every follower that is in sync. One that stops responding is dropped and
replaced, so the master never blocks for lack of one.
"""

import math
from collections.abc import Callable

from minimr.master.state.context import Effects, MetadataReader
from minimr.master.state.membership import ConnectionState, WorkerRegistry
from minimr.metadata import FOLLOWER_TIMEOUT_SECONDS
from minimr.metadata.batch_log import BatchLog
from minimr.metadata.positions import get_generation
from minimr.stubs.metadata_pb2 import AppendRequest, FollowerIds, Leadership, ReplicaStatus

from .leader import Leader, Peer, Request

_FOLLOWERS_ROW = "replication", "followers"
_STALL_SECONDS = 0.5  # A longer interval between polls means that the master itself was suspended.
_REPLACE_AFTER_SECONDS = 10.0  # For a live worker whose replica does not respond.
_SELECTION_INTERVAL_SECONDS = 0.05
_MAX_JOINING_LAG = 10  # In batches. Commits wait for a follower once it is this close.


class SingleMasterLeader(Leader):
    def __init__(
        self,
        leadership: Leadership,
        log: BatchLog,
        now: float,
        metadata: MetadataReader,
        workers: WorkerRegistry,
        follower_count: int,
        host: str,
    ) -> None:
        """`host` is the master's host name. Followers are on other hosts where possible."""
        super().__init__(leadership, log, now)
        self._workers = workers
        self._follower_count = follower_count
        self._host = host
        self._start_position = log.end
        stored = dict(metadata.read_rows(*_FOLLOWERS_ROW)).get(_FOLLOWERS_ROW[1], b"")
        self._stored_ids = [i for i in FollowerIds.FromString(stored).ids if i in workers.by_id]
        self._stored_sequence = 0  # Of the batch that last changed `_stored_ids`.
        self.peers |= {worker_id: Peer(worker_id, now) for worker_id in self._stored_ids}
        # The previous followers are asked first, because they know if this master was replaced.
        self._required_ids = set(self._stored_ids)
        self._retiring_ids: set[str] = set()
        self._failed_at: dict[str, float] = {}
        # The first failure since the follower last stored a batch or had them all.
        self._failing_since: dict[str, float] = {}
        self._resumed_at = self._polled_at = self._next_selection_at = now

    def _has_quorum(self, is_satisfied: Callable[[Peer], bool]) -> bool:
        required = (self.peers[worker_id] for worker_id in self._required_ids)
        return is_satisfied(self.local_peer) and all(map(is_satisfied, required))

    def _is_in_sync(self, peer: Peer) -> bool:
        return (
            peer.name in self._required_ids - self._retiring_ids
            and self._stored_sequence <= self.committed_sequence
            and super()._is_in_sync(peer)
        )

    def add_effects(self, effects: Effects) -> int:
        ids = sorted(self.peers.keys() - {self.local_peer.name})
        if ids == self._stored_ids:
            return super().add_effects(effects)
        effects.writes[_FOLLOWERS_ROW] = FollowerIds(ids=ids).SerializeToString()
        self._stored_ids, self._stored_sequence = ids, super().add_effects(effects)
        return self._stored_sequence

    def handle_response(
        self, name: str, request: Request, status: ReplicaStatus | None, now: float
    ) -> None:
        peer = self.peers.get(name)
        is_expected = peer and peer is not self.local_peer and peer.request is request
        previous_sequence = peer.matched_sequence if peer else 0
        super().handle_response(name, request, status, now)
        if is_expected and not status:
            self._failing_since.setdefault(name, now)
        if not (peer and is_expected and status and status.term == self.leadership.term):
            return
        if peer.matched_sequence > previous_sequence or status.position == self.log.end:
            self._failing_since.pop(name, None)
        if self._is_ahead(status):
            self.stop_reason = "a worker has newer metadata, so this disk is an old copy"
        elif isinstance(request, AppendRequest) and name in self._retiring_ids:
            if not request.is_in_sync:  # It now knows that commits no longer wait for it.
                self._remove_follower(name)
        elif isinstance(request, AppendRequest) and name in self._stored_ids:
            sent_sequence = request.batches[-1].position.sequence if request.batches else 0
            is_close = self.log.end.sequence - peer.matched_sequence <= _MAX_JOINING_LAG
            is_failing = name in self._failing_since
            if peer.matched_sequence >= max(1, sent_sequence) and is_close and not is_failing:
                self._required_ids.add(name)

    def _is_ahead(self, status: ReplicaStatus) -> bool:
        """Return whether the replica has more than the one batch that a crash can cut off."""
        position, term = status.position, self.leadership.term
        return (
            get_generation(position.term) == get_generation(term)
            and position.term < term
            and position.sequence > self._start_position.sequence + 1
        )

    def _update_peers(self, now: float) -> None:
        if now - self._polled_at > _STALL_SECONDS:
            self._resumed_at = now
        self._polled_at = now
        for peer in [peer for peer in self.peers.values() if peer is not self.local_peer]:
            self._check_follower(peer, now)
        if now >= self._next_selection_at:
            self._next_selection_at = now + _SELECTION_INTERVAL_SECONDS
            self._select_followers(now)

    def _check_follower(self, peer: Peer, now: float) -> None:
        worker = self._workers.by_id[peer.name]
        # A follower with a full disk answers heartbeats, but fails every write.
        working_at = min(peer.responded_at, self._failing_since.get(peer.name, now))
        silent_seconds = now - max(working_at, self._resumed_at)
        has_failed = not (peer.request or peer.status) and peer.sent_at >= self._resumed_at
        # One that has never accepted this term gets the full timeout, as it may know a newer one.
        has_failed = has_failed and peer.accepted_at > -math.inf
        is_gone = worker.connection_state is ConnectionState.DISCONNECTED
        is_late = silent_seconds > FOLLOWER_TIMEOUT_SECONDS
        # It responds, but cannot catch up soon. Its responses have told it that it is not in sync.
        is_diverged = peer.status and not self.log.has_position(peer.status.position)
        if is_gone and (has_failed or is_late):
            self._remove_follower(peer.name)
        elif silent_seconds > _REPLACE_AFTER_SECONDS and not peer.request:
            self._failed_at[peer.name] = now
            self._remove_follower(peer.name)
        elif is_late or (is_diverged and now - self._resumed_at > FOLLOWER_TIMEOUT_SECONDS):
            self._required_ids.discard(peer.name)
        if worker.is_unhealthy or worker.record.is_draining or worker.record.is_forgotten:
            self._retire_follower(peer.name)

    def _retire_follower(self, worker_id: str) -> None:
        if worker_id in self.peers:
            self._retiring_ids.add(worker_id)

    def _remove_follower(self, worker_id: str) -> None:
        del self.peers[worker_id]
        self._required_ids.discard(worker_id)
        self._retiring_ids.discard(worker_id)
        self._failing_since.pop(worker_id, None)

    def _select_followers(self, now: float) -> None:
        """Add one follower, or retire one whose host has another replica, if that is of use."""
        hosts = {
            worker_id: self._workers.by_id[worker_id].record.registration.host
            for worker_id in self.peers
            if worker_id != self.local_peer.name and worker_id not in self._retiring_ids
        }
        used_hosts = {self._host, *hosts.values()}
        is_full = len(hosts) >= self._follower_count
        if len(hosts) > self._follower_count:
            if hosts.keys() <= self._required_ids:
                self._retire_follower(max(hosts, key=lambda i: self._count_copies(hosts, i)))
            return
        if is_full and len(used_hosts) > self._follower_count:
            return
        candidates = [
            worker
            for worker in self._workers.live.values()
            if worker.is_schedulable
            and worker.id not in self.peers
            and not (is_full and worker.record.registration.host in used_hosts)
        ]
        best = min(
            candidates,
            key=lambda worker: (
                self._failed_at.get(worker.id, -math.inf),
                worker.record.registration.host in used_hosts,
            ),
            default=None,
        )
        if best and self._follower_count:
            self.peers[best.id] = Peer(best.id, now)

    def _count_copies(self, hosts: dict[str, str], worker_id: str) -> int:
        return [self._host, *hosts.values()].count(hosts[worker_id])
