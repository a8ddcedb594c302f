"""`Candidate`: how a master becomes the leader of several. It follows Raft, with pre-votes.

A leader whose process has died is replaced at once. One that is only silent is replaced after
`leader_timeout`, because it may be busy with a large request that would stall its successor too.
"""

import random
from collections.abc import Sequence
from typing import Any

from minimr.metadata import QUIET_SECONDS
from minimr.metadata.follower import Follower
from minimr.stubs.metadata_pb2 import Leadership, VoteRequest, VoteResponse

VOTE_TIMEOUT_SECONDS = 1.0
_RETRY_SECONDS = 0.1, 0.4  # The range of the random delay that breaks ties.


class Candidate:
    def __init__(
        self,
        name: str,
        members: Sequence[str],
        follower: Follower[Any],
        leader_timeout: float,
        rng: random.Random,
    ) -> None:
        """`follower` is this master's own. It is only read here, and votes like any other."""
        self.won_vote: VoteRequest | None = None  # Has the term and the starting position.
        self._name = name
        self._members = members
        self._follower = follower
        self._leader_timeout = leader_timeout
        self._random = rng
        self._highest_term = 0
        self._own_term = follower.storage.term  # As of the last poll.
        self._delay = rng.uniform(0, _RETRY_SECONDS[1])
        self._next_round_at = 0.0
        self._request: VoteRequest | None = None
        self._responses: dict[str, VoteResponse | None] = {}
        self._timed_out: set[str] = set()

    def poll(self, now: float) -> list[tuple[str, VoteRequest]]:
        """Return the requests to send, by member. Call it after every response, and every tick."""
        if self.won_vote:
            return []
        self._defer_to_other_candidate(now)
        request, silent_seconds = self._request, now - self._follower.leader_seen_at
        if request and self._has_enough_votes():
            if not request.is_trial:
                self.won_vote = request
                return []
            if self._is_leader_lost(silent_seconds):
                return self._start_round(request.leadership.term, now, is_trial=False)
        if now < self._next_round_at or silent_seconds < QUIET_SECONDS + self._delay:
            return []
        term = max(self._highest_term, self._follower.storage.term) + 1
        return self._start_round(term, now, is_trial=True)

    def _defer_to_other_candidate(self, now: float) -> None:
        """After a vote for another master, give it time to load its state and send a request."""
        storage = self._follower.storage
        if storage.term > self._own_term and storage.voted_for != self._name:
            self._request, self._next_round_at = None, now + QUIET_SECONDS + self._delay
        self._own_term = storage.term

    def _start_round(self, term: int, now: float, is_trial: bool) -> list[tuple[str, VoteRequest]]:
        storage = self._follower.storage
        leadership = Leadership(cluster_id=storage.cluster_id, term=term, leader=self._name)
        self._request = VoteRequest(
            leadership=leadership, position=storage.position, is_trial=is_trial
        )
        self._responses, self._timed_out = {}, set()
        self._next_round_at = now + self._random.uniform(*_RETRY_SECONDS)
        if not is_trial:  # Each vote needs a disk write.
            self._next_round_at += VOTE_TIMEOUT_SECONDS
        return [(member, self._request) for member in self._members]

    def handle_response(
        self,
        name: str,
        request: VoteRequest,
        response: VoteResponse | None,
        now: float,
        is_timeout: bool = False,
    ) -> None:
        """Handle the outcome of `request`. `response` is None if it failed."""
        if response:
            self._highest_term = max(self._highest_term, response.status.term)
        if request is not self._request:
            return
        self._responses[name] = response
        if is_timeout:
            self._timed_out.add(name)
        # A split vote is retried without waiting for a frozen leader's response.
        if self._responses.keys() | {self._follower.leader} >= set(self._members):
            self._next_round_at = min(
                self._next_round_at, now + self._random.uniform(*_RETRY_SECONDS)
            )

    def _has_enough_votes(self) -> bool:
        """An empty master may have lost commits, so its vote counts only if all masters agree."""
        grants = {name: r for name, r in self._responses.items() if r and r.is_granted}
        reliable_count = sum(bool(vote.status.position.sequence) for vote in grants.values())
        return self._name in grants and (
            reliable_count > len(self._members) // 2 or len(grants) == len(self._members)
        )

    def _is_leader_lost(self, silent_seconds: float) -> bool:
        leader = self._follower.leader
        has_answered = leader in self._responses and leader not in self._timed_out
        # Without the delay, all standbys would time out at once and split the vote.
        return not leader or has_answered or silent_seconds > self._leader_timeout + self._delay
