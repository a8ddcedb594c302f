"""The simulated counterpart of server/master_server.py and server/replicator.py.

A commit takes time. A crash during a commit loses its commands and replies, and leaves its writes
on any subset of the replicas.
"""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from minimr.master.state.consensus.leader import Leader, Request
from minimr.master.state.context import Effects
from minimr.master.state.operations import Operation
from minimr.master.state.state_machine import MasterStateMachine
from minimr.metadata.follower import Follower
from minimr.stubs.cluster_pb2 import WorkerCommand
from minimr.stubs.metadata_pb2 import AppendRequest, ReplicaStatus

from .storage import History

if TYPE_CHECKING:
    from .master import SimulatedMaster


@dataclass
class _Commit:
    effects: Effects
    callbacks: list[Callable[[], None]]
    sequence: int
    added_at: float


class LeaderTerm:
    def __init__(
        self, master: SimulatedMaster, state_machine: MasterStateMachine, leader: Leader
    ) -> None:
        self.master = master
        self.state_machine = state_machine
        state_machine.context.max_step_size = 1  # So that faults also hit between steps.
        self.leader = leader
        self.number = leader.leadership.term
        self.history = master.storage.history  # What this leader has written to its own disk.
        self.streams: dict[int, Callable[[WorkerCommand | None], None]] = {}
        self.event_count = 0
        self._network = master.network
        self._clock = master.network.clock
        # Callbacks for the next commit; None if no event is pending.
        self._waiting: list[Callable[[], None]] | None = None
        self._commit: _Commit | None = None

    @property
    def is_active(self) -> bool:
        return self.master.term is self

    @property
    def is_writing(self) -> bool:
        return bool(self._commit and self._commit.effects.writes)

    def apply_event[T](
        self, event: Callable[[MasterStateMachine], T], callback: Callable[[], None] | None = None
    ) -> T:
        """Apply `event`, and run `callback` once its effects are committed."""
        self.state_machine.context.set_time(self._clock.now, self.master.wall_ms)
        self.event_count += 1
        if self._waiting is None:
            self._waiting = []
            if not self._commit:
                self._clock.call_later(0, self._start_commit)
        if callback:
            self._waiting.append(callback)
        return event(self.state_machine)

    def _start_commit(self) -> None:
        if not self.is_active or self._commit or self._waiting is None:
            return
        effects, callbacks, self._waiting = self.state_machine.take_effects(), self._waiting, None
        self.event_count += 1
        sequence = self.leader.add_effects(effects)
        self._commit = _Commit(effects, callbacks, sequence, self._clock.now)
        if effects.writes:
            self.master.on_write(self.master)
        if not self._finish_commit():
            self.send_requests()

    def _finish_commit(self) -> bool:
        commit = self._commit
        if not commit or not self.leader.is_committed(commit.sequence, commit.added_at):
            return False
        self._commit = None
        self._network.on_commit(self, commit.effects)
        for session, command in commit.effects.commands:
            if session in self.streams:
                self.streams[session](command)
        for operation in commit.effects.operations:
            self._schedule_step(operation)
        for callback in commit.callbacks:
            callback()
        self._start_commit()
        return True

    def _schedule_step(self, operation: Operation[None]) -> None:
        def run_step() -> None:
            with contextlib.suppress(StopIteration):
                if self.is_active:
                    if function := self.apply_event(lambda _: next(operation)):
                        function()
                    self._schedule_step(operation)

        delay = self._network.scenario.delay
        self._clock.call_later(delay, lambda: self.master.run_unless_paused(run_step))

    def send_requests(self) -> None:
        for name, request in self.leader.poll(self._clock.now):
            self._send_request(name, request)
        if self.leader.stop_reason:
            self.master.end_term()
        else:
            self._finish_commit()

    def _send_request(self, name: str, request: Request) -> None:
        master, snapshot = self.master, self.master.storage.history

        def handle_request(follower: Follower[History]) -> ReplicaStatus:
            if isinstance(request, AppendRequest):
                return follower.handle_append(request, self._clock.now)
            self._network.counts["snapshot"] += 1
            position = snapshot.batch.position
            return follower.handle_snapshot(request, snapshot, position, self._clock.now)

        def handle_response(status: ReplicaStatus | None, is_timeout: bool = False) -> None:
            if self.is_active:
                self.leader.handle_response(name, request, status, self._clock.now)
                self.send_requests()

        def write_locally(follower: Follower[History] | None) -> None:
            if follower and follower is master.follower:
                status = handle_request(follower)
                if status.position.term == self.number:
                    self.history = master.storage.history
                handle_response(status)

        if name == master.name:
            assert isinstance(request, AppendRequest)
            write = functools.partial(write_locally, master.follower)
            seconds = self._network.sample_disk_delay() if request.batches else 0
            self._clock.call_later(seconds, lambda: master.run_unless_paused(write))
        else:
            self._network.call_replica(
                master, name, request.leadership, handle_request, handle_response
            )
