"""A simulated worker: the protocol of worker/master_session.py, with an in-memory disk."""

import functools
from collections.abc import Callable
from typing import Any

from minimr.metadata.follower import Follower
from minimr.stubs.cluster_pb2 import (
    Assignment,
    AttemptCompletion,
    AttemptFailure,
    BlockCommandResult,
    BlockReport,
    DiskUsage,
    Heartbeat,
    Prefetch,
    Settings,
    WorkerCommand,
    WorkerInventory,
    WorkerMessage,
    WorkerRegistration,
)
from minimr.stubs.metadata_pb2 import Leadership
from minimr.stubs.store_pb2 import LocatedBlock, WorkerAddress

from .clock import Process
from .leader_term import LeaderTerm
from .network import Network, Stream
from .storage import History, MemoryStorage

_EMPTY_DISK, _FULL_DISK = (
    DiskUsage(capacity=1 << 50, available=1 << 50),
    DiskUsage(capacity=1 << 50),
)


class SimulatedWorker:
    def __init__(self, name: str, host: str, network: Network) -> None:
        """The process is not running until `clear_faults`."""
        self.name = name  # Also the worker id.
        self.host = host  # The name by which faults target it, such as worker-3.
        self.host_name = host  # In its registration.
        if (group_size := network.scenario.workers_per_host) > 1:
            self.host_name = f"host-{(int(host.rpartition('-')[2]) - 1) // group_size + 1}"
        self._wiped_block_ids: set[str] = set()
        self.run_attempt: Callable[[SimulatedWorker, Assignment], Process]
        self.prefetch_outputs: Callable[[SimulatedWorker, Prefetch], Process]
        self.on_delete: Callable[[SimulatedWorker, str], None] = lambda worker, block_id: None
        self._network = network
        self._scenario = network.scenario
        self._peers = network.workers
        # Persistent state, which survives a crash.
        self.blocks: dict[str, bool] = {}  # Whether each replica is valid, by block id.
        self.known_corrupt: set[str] = set()
        # The job id of each intact map output, by attempt id.
        self.outputs: dict[str, str] = {}
        # The map attempt ids of the intact prefetched copies, by job id, stage and partition.
        self.copies: dict[tuple[str, int, int], set[str]] = {}
        self.jobs: dict[str, None] = {}
        self.cluster_id = ""
        self.storage = MemoryStorage()  # The metadata replica.
        # Volatile state.
        self.follower: Follower[History] | None = None
        self._term: int | None = None  # Of the master of `_stream`, once that is known.
        self._known_term = 0  # The highest term that it had seen when it opened `_stream`.
        self._master_index = 0  # Of the master to try next.
        self.running: dict[str, tuple[str, Process]] = {}
        self.progress: dict[str, float] = {}
        self._completions: dict[str, AttemptCompletion] = {}
        self._stream: Stream | None = None
        self._is_registered = False
        self._heartbeat_process: Process | None = None
        self._start_count = 0
        self.is_paused = False
        self.is_isolated_from_master = self.is_isolated_from_peers = False
        self.slowdown = 1.0

    # Faults

    def clear_faults(self) -> None:
        self.is_paused = self.storage.is_full = self.is_isolated_from_master = (
            self.is_isolated_from_peers
        ) = False
        self.slowdown = 1.0
        if not self._heartbeat_process:
            self._start_count += 1
            self.follower = self._network.create_follower(self.storage)
            self._heartbeat_process = self._network.clock.start_process(self._run_heartbeat_loop())

    def kill_process(self) -> None:
        if self._heartbeat_process:
            self._heartbeat_process.close()
        self._heartbeat_process = self.follower = None
        self._close_stream()
        for attempt_id in list(self.running):
            self._kill_attempt(attempt_id)
        self._completions.clear()
        self.is_paused = self.is_isolated_from_master = False

    def delete_data(self) -> None:
        self._wiped_block_ids = set(self.blocks)
        self.blocks, self.outputs, self.jobs, self.storage = {}, {}, {}, MemoryStorage()
        self.copies = {}

    @property
    def is_full(self) -> bool:
        return self.storage.is_full

    @property
    def is_up(self) -> bool:
        return self._heartbeat_process is not None

    def is_connected_to_master(self) -> bool:
        return not (self.is_paused or self.is_isolated_from_master)

    def is_reachable_from(self, caller: SimulatedWorker) -> bool:
        is_partitioned = self.is_isolated_from_peers and caller is not self
        return self.is_up and not (self.is_paused or is_partitioned)

    # The stream to the master

    def _run_heartbeat_loop(self) -> Process:
        interval = self._scenario.worker_timeout / 10
        # Jitter, so that heartbeats are not synchronized.
        yield self._network.sample_delay() * 100 % interval
        while True:
            if not self.is_paused:
                self._heartbeat_or_register()
            yield interval

    def _heartbeat_or_register(self) -> None:
        if (
            self._is_registered
            and self._network.is_message_lost()
            and self._network.is_message_lost()
        ):
            self._close_stream()
        if self._is_registered:
            self._send_message(
                heartbeat=Heartbeat(disk=self._get_disk_usage(), progress=self.progress)
            )
        elif not self._stream and self.is_connected_to_master():
            self._connect_to_master()

    def _connect_to_master(self) -> None:
        """Try a leader that has announced itself, and then the masters in turn."""
        assert self.follower
        network, endpoints = self._network, self._network.endpoints
        self._master_index = index = (self._master_index + 1) % len(endpoints)
        masters = endpoints[index:] + endpoints[:index]
        if self.storage.term > self._known_term:
            leader = self.follower.leader
            masters.sort(key=lambda master: master.name != leader)
        self._known_term, self._term = self.storage.term, None
        for master in masters:
            if master.is_paused or master.is_isolated_from_workers:
                continue
            if master.term:
                self._open_stream(master.term)
                return
            if master.recovery:
                master.recovery.planner.add_registration(self._build_registration())
            if master is network.masters[master.name] and (master.recovery or not master.is_up):
                self.follower.record_master_absence(network.clock.now)

    def _open_stream(self, term: LeaderTerm) -> None:
        self._stream = stream = Stream(
            term, self.is_connected_to_master, lambda command: self._handle_command(stream, command)
        )
        stream.send_message(WorkerMessage(registration=self._build_registration()))

    def _build_registration(self) -> WorkerRegistration:
        assert self.follower
        return WorkerRegistration(
            peer=WorkerAddress(id=self.name, name=self.host, address=self.host),
            host=self.host_name,
            data_dir=self.host,
            slots=self._scenario.slots,
            instance=str(self._start_count),
            cluster_id=self.cluster_id,
            replica=self.follower.get_status(self._network.clock.now),
        )

    def leave_superseded_master(self) -> None:
        if not (self._stream and self.follower):
            return
        if self._term is None:
            is_elsewhere = self.follower.leader != self._stream.master_name
            is_superseded = self.storage.term > self._known_term and is_elsewhere
        else:
            is_superseded = self.storage.term > self._term
        if is_superseded:
            self._close_stream()

    def _accept_master(self, name: str, settings: Settings) -> None:
        assert self.follower
        self.cluster_id, self._term = self.cluster_id or settings.cluster_id, settings.term
        self.follower.record_possible_master()
        leadership = Leadership(cluster_id=settings.cluster_id, term=settings.term, leader=name)
        if self.follower.accept_leader(leadership, self._network.clock.now):
            self._send_inventory()
        else:
            self._close_stream()

    def _get_disk_usage(self) -> DiskUsage:
        return _FULL_DISK if self.is_full else _EMPTY_DISK

    def _send_message(self, **report: Any) -> None:
        if self._stream and self._is_registered:
            self._stream.send_message(WorkerMessage(**report))

    def _close_stream(self) -> None:
        if self._stream:
            self._stream.send_message(None)
        self._stream, self._is_registered = None, False

    def _handle_command(self, stream: Stream, command: WorkerCommand | None) -> None:
        if stream is not self._stream:
            return
        if command is None:
            self._close_stream()
            return
        match command.WhichOneof("command"):
            case "settings":
                self._accept_master(stream.master_name, command.settings)
            case "start":
                attempt = command.start.attempt
                self.jobs[attempt.job_id] = None
                process = self._network.clock.start_process(self.run_attempt(self, command.start))
                self.running[attempt.id] = attempt.job_id, process
            case "kill_attempt":
                self._kill_attempt(command.kill_attempt)
            case "acknowledge":
                self._completions.pop(command.acknowledge, None)
            case "drop_job":
                self._drop_job(command.drop_job)
            case "drop_outputs":
                for attempt_id in command.drop_outputs.attempt_ids:
                    self.outputs.pop(attempt_id, None)
            case "prefetch":
                self._network.clock.start_process(self.prefetch_outputs(self, command.prefetch))
            case "delete_blocks":
                for block_id in command.delete_blocks.ids:
                    self.on_delete(self, block_id)
                    self.blocks.pop(block_id, None)
                    self.known_corrupt.discard(block_id)
                self._send_message(blocks=BlockReport(deleted=command.delete_blocks.ids))
            case "verify_block":
                is_valid = self.read_block(command.verify_block)
                self._send_message(
                    verified=BlockCommandResult(block_id=command.verify_block, is_stored=is_valid)
                )
            case "copy_block":
                seconds = command.copy_block.block.length / self._scenario.network_rate
                copy = functools.partial(self._copy_block, stream, command.copy_block)
                self._network.clock.call_later(seconds, copy)

    def _send_inventory(self) -> None:
        self._is_registered = True
        stored = [block_id for block_id in self.blocks if block_id not in self.known_corrupt]
        self._send_message(blocks=BlockReport(stored=stored, corrupt=sorted(self.known_corrupt)))
        ids = [*self.running, *self._completions]
        self._send_message(
            inventory=WorkerInventory(
                disk=self._get_disk_usage(),
                attempt_ids=ids,
                map_outputs=self.outputs,
                job_ids=self.jobs,
            )
        )
        for completion in self._completions.values():
            self._send_message(completion=completion)

    # Attempts

    def finish_attempt(self, completion: AttemptCompletion) -> None:
        del self.running[completion.attempt_id]
        self.progress.pop(completion.attempt_id, None)
        self._completions[completion.attempt_id] = completion
        self._send_message(completion=completion)

    def _kill_attempt(self, attempt_id: str) -> None:
        if attempt_id in self.running:
            self.running.pop(attempt_id)[1].close()
            self.progress.pop(attempt_id, None)
            completion = AttemptCompletion(
                attempt_id=attempt_id, failure=AttemptFailure(kind=AttemptFailure.KILLED)
            )
            self._completions[attempt_id] = completion
            self._send_message(completion=completion)

    def _drop_job(self, job_id: str) -> None:
        for attempt_id in [a for a, (job, _) in self.running.items() if job == job_id]:
            self._kill_attempt(attempt_id)
        self.outputs = {a: job for a, job in self.outputs.items() if job != job_id}
        self.copies = {key: ids for key, ids in self.copies.items() if key[0] != job_id}
        self.jobs.pop(job_id, None)

    # Blocks

    def has_or_lost_block(self, block_id: str) -> bool:
        """Return whether it would have a valid replica if no fault had damaged its disk."""
        return block_id in self.blocks or block_id in self._wiped_block_ids

    def store_block(self, block_id: str) -> bool:
        if not self.is_full:
            self.blocks[block_id] = True
            self.known_corrupt.discard(block_id)
            self._send_message(blocks=BlockReport(stored=[block_id]))
        return not self.is_full

    def read_block(self, block_id: str) -> bool:
        if block_id not in self.blocks:
            self._send_message(blocks=BlockReport(deleted=[block_id]))
        elif not self.blocks[block_id]:
            self.known_corrupt.add(block_id)
            self._send_message(blocks=BlockReport(corrupt=[block_id]))
        return self.blocks.get(block_id, False)

    def fetch_block(self, located: LocatedBlock) -> bool:
        replica_locations = (self._peers[peer.id] for peer in located.replica_locations)
        return any(
            source.is_reachable_from(self) and source.read_block(located.block.id)
            for source in replica_locations
        )

    def _copy_block(self, stream: Stream, located: LocatedBlock) -> None:
        if stream is self._stream:
            is_stored = self.fetch_block(located) and self.store_block(located.block.id)
            self._send_message(
                copied=BlockCommandResult(block_id=located.block.id, is_stored=is_stored)
            )
