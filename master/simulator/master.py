"""The simulated counterpart of server/node.py and server/standby.py: one master and its roles."""

import copy
from collections.abc import Callable

from minimr.config import ClusterConfig
from minimr.master.state.consensus.election import VOTE_TIMEOUT_SECONDS, Candidate
from minimr.master.state.consensus.leader import Leader
from minimr.master.state.consensus.majority import MajorityLeader
from minimr.master.state.consensus.worker_followers import SingleMasterLeader
from minimr.master.state.state_machine import MasterStateMachine
from minimr.metadata.follower import Follower
from minimr.stubs.metadata_pb2 import AppendRequest, Leadership, VoteRequest, VoteResponse

from .clock import Process
from .leader_term import LeaderTerm
from .network import Network
from .recovery import SimulatedRecovery
from .storage import History, MemoryDatabase, MemoryStorage

_POLL_SECONDS = 0.1
_POLLS_PER_TICK = 2


class SimulatedMaster:
    def __init__(
        self,
        name: str,
        members: list[str],
        network: Network,
        config: ClusterConfig,
        storage: MemoryStorage,
    ) -> None:
        self.name = name
        self.network = network
        self.storage = storage
        self.needs_recovery = False  # Whether it starts with `--recover`.
        self.is_paused = self.is_isolated_from_workers = self.is_isolated_from_masters = False
        self.on_write: Callable[[SimulatedMaster], None] = lambda master: None
        self.on_recovered: Callable[[], None] = lambda: None
        # Volatile state. A running master has one of the three roles.
        self.follower: Follower[History] | None = None
        self.term: LeaderTerm | None = None
        self.recovery: SimulatedRecovery | None = None
        self._candidate: Candidate | None = None
        self._process: Process | None = None
        self._deferred_events: list[Callable[[], None]] = []
        self._members = members
        self._config = config
        self._clock = network.clock

    @property
    def wall_ms(self) -> int:
        return 1_000_000 + round(self._clock.now * 1000)

    @property
    def is_up(self) -> bool:
        return self._process is not None

    @property
    def database(self) -> MemoryDatabase:
        return self.storage.database

    @property
    def state_machine(self) -> MasterStateMachine | None:
        return self.term.state_machine if self.term else None

    # The process

    def start_process(self) -> None:
        if not self._process:
            self._process = self._clock.start_process(self._run_process())
            if self.needs_recovery:
                self.recovery = SimulatedRecovery(self)
            else:
                self._open_storage()

    def kill_process(self) -> None:
        self._close_streams()
        self._process = self.follower = self.recovery = self._candidate = None
        self.is_paused, self._deferred_events = False, []

    def resume_process(self) -> None:
        self.is_paused, events, self._deferred_events = False, self._deferred_events, []
        for event in events:
            event()

    def run_unless_paused(self, event: Callable[[], None]) -> None:
        """Run `event` now, or when the process resumes."""
        if self.is_paused:
            self._deferred_events.append(event)
        else:
            event()

    def _run_process(self) -> Process:
        process, poll_count = self._process, 0
        while self._process is process:
            if not self.is_paused:
                self._poll_role(is_tick=poll_count % _POLLS_PER_TICK == 0)
            poll_count += 1
            yield _POLL_SECONDS

    def _poll_role(self, is_tick: bool) -> None:
        if self.term:
            if is_tick:
                self.term.apply_event(MasterStateMachine.handle_tick)
            self.term.send_requests()
        elif self.recovery:
            if self.recovery.poll():
                self.recovery, self.needs_recovery = None, False
                self._open_storage()
                self.on_recovered()
        else:
            self._request_votes()

    def _open_storage(self) -> None:
        network = self.network
        self.follower = network.create_follower(self.storage, network.scenario.log_size)
        if len(self._members) > 1:
            self._stand_by()
        else:
            self._lead_term(self.storage.term + 1)

    # The standby

    def _stand_by(self) -> None:
        assert self.follower
        self._candidate = Candidate(
            self.name, self._members, self.follower, self._config.worker_timeout, self.network.rng
        )

    def _request_votes(self) -> None:
        if not (candidate := self._candidate):
            return
        for member, request in candidate.poll(self._clock.now):
            self._request_vote(candidate, member, request)
        if vote := candidate.won_vote:
            if self.storage.position == vote.position:
                self._candidate = None
                self._lead_term(vote.leadership.term)
            else:
                self._stand_by()

    def _request_vote(self, candidate: Candidate, member: str, request: VoteRequest) -> None:
        def handle_response(response: VoteResponse | None, is_timeout: bool) -> None:
            if self._candidate is candidate:
                candidate.handle_response(member, request, response, self._clock.now, is_timeout)
                self._request_votes()

        if member == self.name:
            assert self.follower
            response = self.follower.handle_vote(request, self._clock.now)
            candidate.handle_response(member, request, response, self._clock.now)
            return
        self.network.call_replica(
            self,
            member,
            request.leadership,
            lambda follower: follower.handle_vote(request, self._clock.now),
            handle_response,
            VOTE_TIMEOUT_SECONDS,
        )

    # The leader

    def _lead_term(self, number: int) -> None:
        assert self.follower
        config, now, epoch = self._config, self._clock.now, self.network.rng.randbytes(8).hex()
        state_machine = MasterStateMachine(config, self.database, epoch, self.wall_ms)
        settings, workers = state_machine.settings, state_machine.workers
        settings.term = number
        leadership = Leadership(cluster_id=settings.cluster_id, term=number, leader=self.name)
        log = copy.copy(self.follower.log)
        leader: Leader
        if len(self._members) > 1:
            leader = MajorityLeader(leadership, log, now, self._members, config.worker_timeout)
            for worker_id in workers.absent:
                self._announce_leadership(leadership, worker_id)
        else:
            leader = SingleMasterLeader(
                leadership, log, now, self.database, workers, config.metadata_replicas, self.name
            )
        self.term = LeaderTerm(self, state_machine, leader)
        self.term.apply_event(MasterStateMachine.handle_tick)
        self.network.counts["term"] += 1

    def _announce_leadership(self, leadership: Leadership, worker_id: str) -> None:
        request = AppendRequest(leadership=leadership)
        request.leadership.follower = worker_id
        self.network.call_replica(
            self,
            worker_id,
            leadership,
            lambda follower: follower.handle_append(request, self._clock.now),
            lambda status, is_timeout: None,
        )

    def end_term(self) -> None:
        """Become a standby. A single master exits instead."""
        if len(self._members) > 1:
            self._close_streams()
            self._stand_by()
        else:
            self.kill_process()

    def _close_streams(self) -> None:
        for send in self.term.streams.values() if self.term else ():
            send(None)
        self.term = None
