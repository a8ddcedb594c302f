"""The leader of three or five masters. As in Raft, a majority commits."""

from collections.abc import Callable, Sequence

from minimr.metadata.batch_log import BatchLog
from minimr.stubs.metadata_pb2 import Leadership, ReplicaStatus, SnapshotHeader

from .leader import Leader, Peer, Request


class MajorityLeader(Leader):
    def __init__(
        self,
        leadership: Leadership,
        log: BatchLog,
        now: float,
        members: Sequence[str],
        leader_timeout: float,
    ) -> None:
        super().__init__(leadership, log, now)
        self.peers = {name: Peer(name, now) for name in members} | self.peers
        self._leader_timeout = leader_timeout
        self._empty_since: dict[str, float] = {}  # By the instance of an empty replica.

    def _has_quorum(self, is_satisfied: Callable[[Peer], bool]) -> bool:
        return sum(map(is_satisfied, self.peers.values())) > len(self.peers) // 2

    def _update_peers(self, now: float) -> None:
        def is_reachable(peer: Peer) -> bool:
            is_installing = isinstance(peer.request, SnapshotHeader)
            return is_installing or now - peer.responded_at < self._leader_timeout

        if not self._has_quorum(is_reachable):
            self.stop_reason = self.stop_reason or "it cannot reach a majority of the masters"

    def handle_response(
        self, name: str, request: Request, status: ReplicaStatus | None, now: float
    ) -> None:
        super().handle_response(name, request, status, now)
        if status and not status.position.sequence:
            self._empty_since.setdefault(status.instance, now)

    def _is_snapshot_allowed(self, peer: Peer) -> bool:
        """Admit an empty master only after every other one has accepted this term since.

        It may have voted in a newer term before it lost its disk. That candidate would object.
        """
        assert peer.status
        if peer.status.position.sequence:
            return True
        empty_since = self._empty_since[peer.status.instance]
        return all(
            other is peer or other.accepted_at > empty_since for other in self.peers.values()
        )
