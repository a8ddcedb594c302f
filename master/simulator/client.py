"""A client that keeps replacing one file, and another that keeps reading it.

The length of the file is its version, so the latest acknowledged version bounds every later read.
"""

import contextlib
from collections.abc import Generator
from typing import Any

from minimr.errors import MinimrError, PathNotFoundError
from minimr.master.state.state_machine import MasterStateMachine
from minimr.stubs import store_pb2

from .clock import Process
from .invariants import assert_invariant
from .network import Network

_USER = "admin"
_MEAN_INTERVAL_SECONDS = 0.4


class SimulatedClient:
    def __init__(self, name: str, network: Network) -> None:
        self.acknowledged_version = 0
        self.written_at = 0.0  # When the last acknowledged write began.
        self.is_stopped = False
        self._path = f"/{name}"
        self._network = network
        # A writer that reaches an isolated leader blocks its commits, and so hides stale reads.
        self._is_writer_connected = (lambda: True) if network.rng.random() < 0.5 else None
        network.clock.start_process(self._write_until_stopped())
        network.clock.start_process(self._read_until_stopped())

    def _sample_interval(self) -> float:
        return self._network.rng.uniform(0, 2 * _MEAN_INTERVAL_SECONDS)

    def _write_until_stopped(self) -> Process:
        version = 0
        while not self.is_stopped:
            version, started_at = version + 1, self._network.clock.now
            lease = yield from self._apply_change(version, open_lease=store_pb2.Empty())
            with contextlib.suppress(MinimrError):  # No worker is available, or the lease expired.
                yield from self._write_file(version, lease)
                self.acknowledged_version, self.written_at = version, started_at
                self._network.counts["acknowledged write"] += 1
            yield from self._apply_change(version, close_lease=store_pb2.Lease(id=lease))
            yield self._sample_interval()

    def _write_file(self, version: int, lease: str) -> Process:
        network, replication = self._network, self._network.scenario.replication
        block = store_pb2.Block(id=f"{lease}.0", length=version)
        request = store_pb2.PlaceRequest(lease_id=lease, blocks=[block], replication=replication)
        placement = yield from network.call_master(
            lambda state: state.store.place_block(request), self._is_writer_connected
        )
        targets = [network.workers[peer.id] for peer in placement.targets]
        ids = [w.name for w in targets if w.is_up and not w.is_paused and w.store_block(block.id)]
        if not ids:
            raise MinimrError(f"No worker could store block {block.id}.")
        commit = store_pb2.CommitFile(path=self._path, if_exists=store_pb2.CommitFile.REPLACE)
        commit.content.replication = replication
        commit.content.blocks.add(block=block, worker_ids=ids)
        yield from self._apply_change(version, commit_file=commit)

    def _apply_change(self, version: int, **change: Any) -> Generator[float, None, str]:
        request_id = f"{self._path} {version} {' '.join(change)}"
        request = store_pb2.ChangeRequest(request_id=request_id, user=_USER, **change)
        reply = yield from self._network.call_master(
            lambda state: state.apply_change(request), self._is_writer_connected
        )
        return reply.id

    def _read_until_stopped(self) -> Process:
        while not self.is_stopped:
            expected, actual = yield from self._network.call_master(
                lambda state: (self.acknowledged_version, self._read_version(state)),
                waits_for_paused=True,
            )
            assert_invariant(
                actual >= expected,
                f"no stale read is answered: {self._path} has version {expected}, not {actual}",
            )
            self.acknowledged_version = max(self.acknowledged_version, actual)
            self._network.counts["answered read"] += 1
            yield self._sample_interval()

    def _read_version(self, state_machine: MasterStateMachine) -> int:
        namespace = state_machine.store.namespace
        try:
            return namespace.find_inode(namespace.get_user(_USER), self._path).offsets[-1]
        except PathNotFoundError:
            return 0
