"""Simulated RPCs and streams, with message delay, loss, duplication and partitions."""

import itertools
import random
from collections import Counter, deque
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any

from minimr.errors import ClusterMismatchError, MinimrError, RetryableError
from minimr.master.state.context import Effects
from minimr.master.state.state_machine import MasterStateMachine
from minimr.metadata.follower import Follower
from minimr.stubs.cluster_pb2 import WorkerCommand, WorkerMessage, WorkerRegistration
from minimr.stubs.metadata_pb2 import Leadership

from .clock import Clock
from .leader_term import LeaderTerm
from .scenario import Partition, Scenario
from .storage import History, MemoryStorage

if TYPE_CHECKING:
    from .master import SimulatedMaster
    from .worker import SimulatedWorker

_COMMIT_SECONDS = 0.005  # The mean duration of a disk write.
_RETRY_SECONDS = 0.2
_KEEPALIVE_SECONDS = 7.0  # Until gRPC fails a call to a silent peer.
_MAX_DUPLICATE_DELAY_SECONDS = 2.0


class Network:
    def __init__(self, clock: Clock, scenario: Scenario, rng: random.Random) -> None:
        self.clock = clock
        self.scenario = scenario
        self.rng = rng
        self.masters: dict[str, SimulatedMaster] = {}
        self.endpoints: list[SimulatedMaster] = []  # `masters`, and a replaced one that returns.
        self.workers: dict[str, SimulatedWorker] = {}  # By id, including wiped ones.
        self.partitions: list[Partition] = []
        self.loss = 0.0
        self.counts = Counter[str]()  # Faults that took effect, and protocol events.
        self.registration_counts = Counter[str]()  # Received by any master, by worker id.
        self.forgotten_hosts: set[str] = set()
        self.on_commit: Callable[[LeaderTerm, Effects], None] = lambda term, effects: None
        self.sessions = itertools.count()
        self._instances = itertools.count()

    def sample_delay(self) -> float:
        return self.scenario.delay * 2 * self.rng.random()

    def sample_disk_delay(self) -> float:
        return self.rng.expovariate(1 / _COMMIT_SECONDS)

    def is_message_lost(self) -> bool:
        return self.rng.random() < self.loss

    def create_follower(self, storage: MemoryStorage, log_bytes: int = 0) -> Follower[History]:
        return Follower(storage, str(next(self._instances)), self.clock.now, log_bytes)

    def find_leader(self) -> SimulatedMaster:
        """Return the leader of the highest term or, without one, the most up-to-date master."""
        return max(
            self.masters.values(),
            key=lambda m: (m.term.number if m.term else 0, m.is_up, m.storage.position.sequence),
        )

    def call_master[T](
        self,
        request: Callable[[MasterStateMachine], T],
        is_connected: Callable[[], bool] | None = None,
        waits_for_paused: bool = False,
    ) -> Generator[float, None, T]:
        """Send `request` to any master that acts as leader, and retry until a reply arrives.

        A task passes `is_connected`. Other clients also reach an isolated master. With
        `waits_for_paused`, the request may be the first that a resumed master handles.
        """
        while True:
            yield self.sample_delay()
            terms = [
                master.term
                for master in self.endpoints
                if master.term and (waits_for_paused or not master.is_paused)
                if not is_connected or (is_connected() and not master.is_isolated_from_workers)
            ]
            if terms and not self.is_message_lost():
                replies = yield from self._execute_request(self.rng.choice(terms), request)
                yield self.sample_delay()
                if replies and not self.is_message_lost():
                    if not isinstance(reply := replies[0], MinimrError):
                        return reply
                    if not isinstance(reply, RetryableError):
                        raise reply
            yield _RETRY_SECONDS

    def _execute_request[T](
        self, term: LeaderTerm, request: Callable[[MasterStateMachine], T]
    ) -> Generator[float, None, list[T | MinimrError]]:
        """Return a list with the reply once it is committed, or an empty one if `term` ends."""
        replies: list[T | MinimrError] = []
        pending, seconds = [True], _COMMIT_SECONDS

        def apply_request() -> None:
            try:
                replies.append(term.apply_event(request, pending.clear))
            except MinimrError as error:
                replies.append(error)

        term.master.run_unless_paused(apply_request)
        while pending and term.is_active:
            yield seconds
            seconds = min(2 * seconds, _RETRY_SECONDS)
        return [] if pending else replies

    def call_replica[T](
        self,
        caller: SimulatedMaster,
        name: str,
        leadership: Leadership,
        handle_request: Callable[[Follower[History]], T],
        handle_response: Callable[[T | None, bool], None],
        timeout: float = _KEEPALIVE_SECONDS,
    ) -> None:
        """Call the `Metadata` service of the master or worker `name`.

        `handle_response` gets the result, or None on failure, and whether the call timed out.
        """
        clock, deadline = self.clock, self.clock.now + timeout
        master, worker = self.masters.get(name), self.workers.get(name)
        target = master or self.workers[name]

        def is_connected(is_response: bool) -> bool:
            if master:
                return self._is_link_up(caller, master, is_response)
            return not (
                caller.is_isolated_from_workers or (worker and worker.is_isolated_from_master)
            )

        def execute_request() -> T | None:
            if not target.follower or (worker and worker.cluster_id != leadership.cluster_id):
                return None
            try:
                result = handle_request(target.follower)
            except ClusterMismatchError, OSError:
                return None
            if worker:
                worker.leave_superseded_master()
            return result

        def deliver_request() -> None:
            if target.is_paused or not is_connected(is_response=False):
                retry_delivery(deliver_request)
                return
            is_lost = self.is_message_lost()
            result = execute_request() if not is_lost or self.rng.random() < 0.5 else None
            if is_lost:
                self.counts["lost message"] += 1
            clock.call_later(
                self.sample_delay(), lambda: deliver_response(None if is_lost else result)
            )

        def deliver_duplicate() -> None:
            if not target.is_paused and is_connected(is_response=False) and execute_request():
                self.counts["duplicate message"] += 1

        def deliver_response(result: T | None) -> None:
            if is_connected(is_response=True):
                caller.run_unless_paused(lambda: handle_response(result, False))
            else:
                retry_delivery(lambda: deliver_response(result))

        def retry_delivery(deliver: Callable[[], None]) -> None:
            if self.scenario.partitions_reset and not target.is_paused:
                caller.run_unless_paused(lambda: handle_response(None, False))
            elif clock.now < deadline:
                clock.call_later(_RETRY_SECONDS, deliver)
            else:
                caller.run_unless_paused(lambda: handle_response(None, True))

        clock.call_later(self.sample_delay(), deliver_request)
        if self.rng.random() < self.scenario.duplication:
            clock.call_later(self.rng.uniform(0, _MAX_DUPLICATE_DELAY_SECONDS), deliver_duplicate)

    def _is_link_up(
        self, caller: SimulatedMaster, callee: SimulatedMaster, is_response: bool
    ) -> bool:
        if caller.is_isolated_from_masters or callee.is_isolated_from_masters:
            return False
        link = (callee.name, caller.name) if is_response else (caller.name, callee.name)
        return not any(
            (partition.source, partition.target) == link
            and not (is_response and partition.requests_only)
            for partition in self.partitions
        )


class _Pipe:
    """One direction of a stream. Messages arrive in order, and are buffered during a partition."""

    def __init__(
        self, network: Network, is_connected: Callable[[], bool], deliver: Callable[[Any], None]
    ) -> None:
        self._network = network
        self._is_connected = is_connected
        self._deliver = deliver
        self._messages: deque[Any] = deque()

    def send_message(self, message: Any) -> None:
        self._messages.append(message)
        if len(self._messages) == 1:
            self._network.clock.call_later(self._network.sample_delay(), self._deliver_next_message)

    def _deliver_next_message(self) -> None:
        if not self._is_connected() or self._network.is_message_lost():
            self._network.clock.call_later(_RETRY_SECONDS, self._deliver_next_message)
            return
        self._deliver(self._messages[0])
        self._messages.popleft()
        if self._messages:
            self._network.clock.call_later(
                self._network.sample_delay() / 10, self._deliver_next_message
            )


class Stream:
    """A worker's stream to the master. Sending None in either direction closes it."""

    def __init__(
        self,
        term: LeaderTerm,
        is_connected: Callable[[], bool],
        handle_command: Callable[[WorkerCommand | None], None],
    ) -> None:
        master, network = term.master, term.master.network

        def is_link_up() -> bool:
            return is_connected() and not master.is_isolated_from_workers

        self.master_name = master.name
        self._term = term
        self._session = next(network.sessions)
        self._upstream = _Pipe(
            network, lambda: is_link_up() and not master.is_paused, self._deliver_to_master
        )
        term.streams[self._session] = _Pipe(network, is_link_up, handle_command).send_message

    def send_message(self, report: WorkerMessage | None) -> None:
        self._upstream.send_message(report)

    def _deliver_to_master(self, report: WorkerMessage | None) -> None:
        term, session = self._term, self._session
        if not term.is_active or session not in term.streams:
            return
        if report is None:
            del term.streams[session]
            term.apply_event(lambda state_machine: state_machine.handle_stream_end(session))
        elif report.HasField("registration"):
            self._register_worker(report.registration)
        else:
            term.apply_event(lambda state_machine: state_machine.handle_message(session, report))

    def _register_worker(self, registration: WorkerRegistration) -> None:
        term, session = self._term, self._session
        if registration.cluster_id == term.state_machine.settings.cluster_id:
            term.leader.handle_term(registration.replica.term)
        registration.ClearField("replica")
        term.master.network.registration_counts[registration.peer.id] += 1
        try:
            term.apply_event(lambda state: state.handle_registration(session, registration))
        # The master still considers the previous worker process connected.
        except RetryableError:
            term.streams.pop(session)(None)
