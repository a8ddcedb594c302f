"""Applies a scenario's faults to the simulated daemons, and counts those that take effect."""

import functools
from collections import defaultdict, deque
from collections.abc import Callable, Iterable

from minimr.metadata import FOLLOWER_TIMEOUT_SECONDS
from minimr.metadata.positions import get_generation, get_sort_key
from minimr.stubs.metadata_pb2 import FollowerIds
from minimr.util.fault_plan import FOLLOWER, MASTER, Fault

from .invariants import InvariantChecker
from .master import SimulatedMaster
from .network import Network
from .scenario import Partition
from .storage import MemoryStorage
from .worker import SimulatedWorker

_RESTART_SECONDS = 0.5
# A replaced master that reaches none of its followers for longer continues alone, by design.
_OLD_MASTER_SECONDS = FOLLOWER_TIMEOUT_SECONDS - 0.1


class FaultInjector:
    def __init__(
        self,
        network: Network,
        create_master: Callable[[str, MemoryStorage], SimulatedMaster],
        create_worker: Callable[[str, str], SimulatedWorker],
        invariants: InvariantChecker | None,
    ) -> None:
        """With `invariants`, a wipe that the protocol cannot survive only kills its target."""
        self.last_fault_at = 0.0  # The time of the last scheduled fault.
        self.workers_by_host = dict(network.workers)  # A wiped worker returns with a new id.
        self._network = network
        self._clock = network.clock
        self._scenario = network.scenario
        self._create_master = create_master
        self._create_worker = create_worker
        self._invariants = invariants
        self._unhealed_targets: defaultdict[str, deque[str | None]] = defaultdict(deque)
        self._old_storage: MemoryStorage | None = None
        self._old_master: SimulatedMaster | None = None
        for master in network.masters.values():
            master.on_write, master.on_recovered = self._schedule_crash, self._schedule_old_master

    def schedule_faults(self, faults: list[Fault]) -> None:
        for fault in faults:
            self._schedule_event(fault.at, functools.partial(self.inject_fault, fault))
        for partition in self._scenario.partitions:
            self._schedule_event(partition.at, functools.partial(self._start_partition, partition))
            end = functools.partial(self._network.partitions.remove, partition)
            self._schedule_event(partition.at + partition.duration, end)

    def _schedule_event(self, seconds: float, event: Callable[[], None]) -> None:
        self.last_fault_at = max(self.last_fault_at, self._clock.now + seconds)
        self._clock.call_later(seconds, event)

    def _start_partition(self, partition: Partition) -> None:
        self._network.partitions.append(partition)
        self._network.counts["one-way partition"] += 1

    def inject_fault(self, fault: Fault) -> None:
        if not (name := self._resolve_role(fault)):
            return
        daemon = self._network.masters.get(name) or self.workers_by_host[name]
        action = fault.action
        if action == "wipe" and not self._is_wipe_survivable(daemon):
            action = "kill"
        if action not in ("heal", "resume") and (daemon.is_up or action == "wipe"):
            self._network.counts[f"{action} {self._describe_role(daemon)}"] += 1
        if isinstance(daemon, SimulatedMaster):
            self._inject_master_fault(daemon, action, fault)
        else:
            self._inject_worker_fault(daemon, action, fault)
        if action == "restart" or (fault.action == "wipe" and not fault.duration):
            heal = functools.partial(self.inject_fault, Fault(action="heal", target=name))
            self._clock.call_later(_RESTART_SECONDS, heal)

    def _resolve_role(self, fault: Fault) -> str | None:
        """Return the name of the target's machine, or None if no daemon has the role."""
        if fault.target not in (MASTER, FOLLOWER):
            return fault.target
        unhealed = self._unhealed_targets[fault.target]
        if fault.action in ("heal", "resume") and unhealed:
            return unhealed.popleft()
        name: str | None = self._network.find_leader().name
        if fault.target == FOLLOWER:
            name = self._network.rng.choice(self._list_followers() or [""]) or None
        is_transient = fault.action in ("restart", "wipe") and not fault.duration
        if fault.action not in ("heal", "resume") and not is_transient:
            unhealed.append(name)
        return name

    def _list_followers(self) -> list[str]:
        network, leader = self._network, self._network.find_leader()
        if len(network.masters) > 1:
            return [name for name, m in network.masters.items() if m.is_up and m is not leader]
        if leader.term:
            return [w.host for w in map(network.workers.get, leader.term.leader.peers) if w]
        return [host for host, w in self.workers_by_host.items() if w.storage.position.sequence]

    def _describe_role(self, daemon: SimulatedMaster | SimulatedWorker) -> str:
        if isinstance(daemon, SimulatedWorker):
            return FOLLOWER if daemon.host in self._list_followers() else "worker"
        return "leader" if daemon.term or len(self._network.masters) == 1 else FOLLOWER

    def _is_wipe_survivable(self, daemon: SimulatedMaster | SimulatedWorker) -> bool:
        if not self._invariants:
            return True
        masters = [m for m in self._network.masters.values() if m is not daemon]
        workers = [w for w in self.workers_by_host.values() if w is not daemon]
        if isinstance(daemon, SimulatedWorker):
            if not all(self._count_lasting_replicas(i, workers) for i in daemon.blocks):
                return False
        elif masters:
            intact_count = sum(bool(master.storage.position.sequence) for master in masters)
            return intact_count > self._scenario.masters // 2
        committed_key = get_sort_key(self._invariants.committed.batch.position)
        # No recovery waits for a forgotten machine, even if it has since returned.
        workers = [w for w in workers if w.host not in self._network.forgotten_hosts]
        storages = [m.storage for m in masters] + [w.storage for w in workers]
        return any(get_sort_key(storage.position) >= committed_key for storage in storages)

    def _count_lasting_replicas(self, block_id: str, workers: Iterable[SimulatedWorker]) -> int:
        """Count the valid replicas on `workers`, less any that a finished move is deleting."""
        count = sum(worker.blocks.get(block_id, False) for worker in workers)
        if self._scenario.balance_bandwidth:
            total = sum(w.has_or_lost_block(block_id) for w in self._network.workers.values())
            count -= max(0, total - self._scenario.replication)
        return max(0, count)

    # Masters

    def _inject_master_fault(self, master: SimulatedMaster, action: str, fault: Fault) -> None:
        if action in ("kill", "restart", "wipe"):
            self._kill_master(master)
        match action:
            case "heal":
                master.is_isolated_from_masters = master.is_isolated_from_workers = False
                master.resume_process()
                master.start_process()
            case "pause":
                master.is_paused = master.is_up
            case "resume":
                master.resume_process()
            case "isolate":
                master.is_isolated_from_masters = True
                master.is_isolated_from_workers = not fault.peers_only
            case "wipe":
                if not master.needs_recovery:
                    self._old_storage = master.storage
                master.storage, master.needs_recovery = MemoryStorage(), self._scenario.masters == 1

    def _kill_master(self, master: SimulatedMaster) -> None:
        if master.term and master.term.is_writing:
            self._network.counts["crash during a commit"] += 1
        master.kill_process()

    def _schedule_crash(self, master: SimulatedMaster) -> None:
        """With the probability `commit_crashes`, restart `master` during the commit that begins."""
        network, probability = self._network, self._scenario.commit_crashes
        is_due = self._clock.now < self.last_fault_at and network.rng.random() < probability
        if is_due:
            restart = Fault(action="restart", target=master.name)
            seconds = network.sample_delay() * 2 + network.sample_disk_delay() / 2
            self._clock.call_later(seconds, functools.partial(self.inject_fault, restart))

    def _schedule_old_master(self) -> None:
        self._network.counts["recovery"] += 1
        if self._scenario.old_master_returns and (storage := self._old_storage):
            start = functools.partial(self._start_old_master, storage)
            self._clock.call_later(self._network.rng.uniform(0, 1), start)

    def _start_old_master(self, storage: MemoryStorage) -> None:
        """Start a second master from the disk that was lost, if a follower can reject it."""
        network = self._network
        stored = dict(storage.database.read_rows("replication")).get("followers", b"")
        followers = [network.workers[i] for i in FollowerIds.FromString(stored).ids]
        if any(get_generation(w.storage.term) > get_generation(storage.term) for w in followers):
            self._stop_old_master()
            self._old_master = master = self._create_master(network.find_leader().name, storage)
            network.endpoints.append(master)
            network.counts["old master"] += 1
            master.start_process()
            self._clock.call_later(_OLD_MASTER_SECONDS, master.kill_process)

    def _stop_old_master(self) -> None:
        if self._old_master:
            self._old_master.kill_process()
            self._network.endpoints.remove(self._old_master)
        self._old_master = None

    # Workers

    def _inject_worker_fault(self, worker: SimulatedWorker, action: str, fault: Fault) -> None:
        if action in ("kill", "restart", "wipe"):
            worker.kill_process()
        match action:
            case "heal":
                worker.clear_faults()
            case "pause" | "resume":
                worker.is_paused = action == "pause" and worker.is_up
            case "slow":
                worker.slowdown = fault.factor
            case "isolate":
                worker.is_isolated_from_peers = True
                worker.is_isolated_from_master = not fault.peers_only
            case "fill-disk":
                worker.storage.is_full = True
            case "corrupt":
                self._corrupt_data(worker)
            case "wipe":
                worker.delete_data()
                name = f"{worker.host}.{len(self._network.workers)}"
                self.workers_by_host[worker.host] = self._create_worker(name, worker.host)

    def _corrupt_data(self, worker: SimulatedWorker) -> None:
        """Drop all shuffle data, and corrupt one replica unless it may be the last valid one."""
        worker.outputs.clear()
        worker.copies.clear()
        workers = self.workers_by_host.values()
        for block_id in self._network.rng.sample(list(worker.blocks), min(1, len(worker.blocks))):
            valid_count = self._count_lasting_replicas(block_id, workers)
            if min(valid_count, self._scenario.replication) > 1:
                worker.blocks[block_id] = False
