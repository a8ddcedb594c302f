"""One simulation run: stores the input, submits the jobs, injects the faults and reports."""

import functools
import math
import random
from collections.abc import Callable
from dataclasses import dataclass

from minimr.config import ClusterConfig
from minimr.errors import InvalidArgumentError
from minimr.job.spec import JobSpec, Repeat
from minimr.master.state.state_machine import MasterStateMachine
from minimr.stubs import store_pb2
from minimr.stubs.jobs_pb2 import MAP, Attempt, CodeBundle, InputFile, JobStatus, SubmitRequest
from minimr.util.fault_plan import Fault, list_master_names

from .administrator import SimulatedAdministrator
from .client import SimulatedClient
from .clock import Clock, Process
from .faults import FaultInjector
from .invariants import InvariantChecker
from .master import SimulatedMaster
from .network import Network
from .scenario import Scenario
from .storage import MemoryStorage
from .tasks import CHANGED_COUNTER, SimulatedTaskRunner
from .worker import SimulatedWorker

_BLOCKS_PER_FILE = 10_000
# Stop after this many seconds without a pending fault or a running attempt.
_STALL_TIMEOUT_SECONDS = 200.0


@dataclass(frozen=True)
class JobReport:
    status: JobStatus
    attempts: list[Attempt]
    ended_ms: int

    @property
    def seconds(self) -> float:
        return (self.ended_ms - self.status.submitted_ms) / 1000

    @property
    def stage_count(self) -> int:
        return len({attempt.stage for attempt in self.attempts})

    @property
    def locality(self) -> float:
        maps = [attempt.is_local for attempt in self.attempts if attempt.kind == MAP]
        return sum(maps) / (len(maps) or 1)

    @property
    def wasted_fraction(self) -> float:
        """The fraction of slot time used by attempts that were not committed."""
        spans = [(a.state, (a.ended_ms or self.ended_ms) - a.started_ms) for a in self.attempts]
        wasted = sum(ms for state, ms in spans if state != Attempt.SUCCEEDED)
        return wasted / (sum(ms for _, ms in spans) or 1)


class Simulation:
    def __init__(self, scenario: Scenario, check_invariants: bool = False) -> None:
        """`check_invariants` checks the state after every event, which suits small runs."""
        self.scenario = scenario
        self.clock = Clock()
        rng = random.Random(scenario.seed)
        self._config = ClusterConfig(
            replication=scenario.replication,
            metadata_replicas=scenario.metadata_replicas,
            worker_timeout=scenario.worker_timeout,
            heal_after=scenario.heal_after,
            superuser="admin",
        )
        self.network = network = Network(self.clock, scenario, rng)
        self.workers = network.workers
        self.tasks = SimulatedTaskRunner(network, scenario, self.workers, rng)
        self._invariants = InvariantChecker(network) if check_invariants else None
        for name in list_master_names(scenario.masters):
            network.masters[name] = master = self._create_master(name, MemoryStorage())
            network.endpoints.append(master)
            master.start_process()
        for name in (f"worker-{number}" for number in range(1, scenario.workers + 1)):
            self._create_worker(name, name).clear_faults()
        self.faults = FaultInjector(
            network, self._create_master, self._create_worker, self._invariants
        )
        self.clients: list[SimulatedClient] = []
        self.administrator: SimulatedAdministrator | None = None
        self.inputs: list[InputFile] = []
        self.input_host_counts: dict[str, int] = {}  # By block id, as first placed.
        self._job_ids: list[str] = []

    def _create_master(self, name: str, storage: MemoryStorage) -> SimulatedMaster:
        members = list_master_names(self.scenario.masters)
        return SimulatedMaster(name, members, self.network, self._config, storage)

    def _create_worker(self, name: str, host: str) -> SimulatedWorker:
        self.workers[name] = worker = SimulatedWorker(name, host, self.network)
        worker.run_attempt = self.tasks.run_attempt
        worker.prefetch_outputs = self.tasks.prefetch_outputs
        if self._invariants:
            worker.on_delete = self._invariants.check_deletion
        return worker

    @property
    def master(self) -> SimulatedMaster:
        return self.network.find_leader()

    @property
    def state_machine(self) -> MasterStateMachine:
        assert self.master.state_machine
        return self.master.state_machine

    def run_until(self, condition: Callable[[], object], seconds: float = math.inf) -> bool:
        deadline, next_check_at = self.clock.now + seconds, self.clock.now
        while self.clock.now < deadline:
            if self.clock.now >= next_check_at:
                if condition():
                    return True
                next_check_at = self.clock.now + 0.05
            self.clock.run_next_event()
            if self._invariants:
                self._invariants.check_state()
        return False

    def run(self) -> list[JobReport]:
        faults = self.scenario.build_schedule(list(self.workers), self.scenario.masters)
        self.store_input()
        self.faults.schedule_faults(faults)
        self.clients = [
            SimulatedClient(f"client-{number}", self.network)
            for number in range(self.scenario.clients)
        ]
        if self.scenario.balance_bandwidth or self.scenario.forgets_workers:
            self.administrator = SimulatedAdministrator(self.network)
        for number in range(self.scenario.jobs):
            self.submit_job(f"user-{number}")
        busy_at = max(self.clock.now, self.faults.last_fault_at)

        def is_finished() -> bool:
            nonlocal busy_at
            master = self.master
            if (
                master.term
                and not (master.is_paused or master.is_isolated_from_workers)
                and any(
                    w.running and not w.is_paused and w.is_connected_to_master()
                    for w in self.workers.values()
                )
            ):
                busy_at = max(busy_at, self.clock.now)
            return self._has_no_running_jobs() or self.clock.now > busy_at + _STALL_TIMEOUT_SECONDS

        self.run_until(is_finished)
        if not self.master.state_machine:
            raise InvalidArgumentError(
                "The faults leave the cluster without a leader. Add `for:` to a fault that kills a "
                "master, and wipe no disk that has the last copy of the metadata."
            )
        return list(map(self._build_report, self._job_ids))

    def _has_no_running_jobs(self) -> bool:
        if len(self._job_ids) < self.scenario.jobs or not self.master.state_machine:
            return False
        # A job's plan is deleted when its final state is committed.
        rows = self.master.database.tables["plans"]
        return not rows and not self.state_machine.tracker.jobs

    def store_input(self) -> None:
        """Create the input with the master's replica placement, without transfer time."""
        scenario = self.scenario

        def is_started() -> bool:
            state_machine = self.master.state_machine
            return bool(state_machine and len(state_machine.workers.live) == len(self.workers))

        if not self.run_until(is_started, _STALL_TIMEOUT_SECONDS + 10 * scenario.worker_timeout):
            raise InvalidArgumentError(
                f"The cluster does not start with a `delay` of {scenario.delay:g} s. Lower it."
            )
        term = self.master.term
        assert term
        apply = term.apply_event
        lease_request = store_pb2.ChangeRequest(
            request_id="lease", user="admin", open_lease=store_pb2.Empty()
        )
        lease = apply(lambda state_machine: state_machine.apply_change(lease_request)).id
        empty_ids = list(self.workers)[scenario.workers - scenario.empty_workers :]
        offsets = range(0, scenario.input, scenario.block_size)
        for first in range(0, len(offsets), _BLOCKS_PER_FILE):
            path = f"/input-{first}"
            commit = store_pb2.ChangeRequest(request_id=path, user="admin")
            commit.commit_file.path = path
            content = commit.commit_file.content
            content.replication = replication = scenario.replication
            for offset in offsets[first : first + _BLOCKS_PER_FILE]:
                length = min(scenario.block_size, scenario.input - offset)
                block = store_pb2.Block(id=f"{lease}.{offset}", length=length)
                request = store_pb2.PlaceRequest(
                    lease_id=lease, blocks=[block], replication=replication, failed=empty_ids
                )
                names = [peer.id for peer in self.state_machine.store.place_block(request).targets]
                for name in names:
                    self.workers[name].blocks[block.id] = True
                self.input_host_counts[block.id] = len({self.workers[n].host_name for n in names})
                content.blocks.add(block=block, worker_ids=names)
            apply(functools.partial(MasterStateMachine.apply_change, request=commit))
            self.inputs.append(
                InputFile(path=path, label=path, length=sum(w.block.length for w in content.blocks))
            )
        pending = [True]
        apply(MasterStateMachine.handle_tick, pending.clear)
        self.run_until(lambda: not pending, _STALL_TIMEOUT_SECONDS)
        self.network.loss = scenario.loss

    def _build_spec(self) -> JobSpec:
        scenario = self.scenario
        until_zero = CHANGED_COUNTER if scenario.converges_after else None
        repeat = Repeat(times=scenario.rounds, until_zero=until_zero, reread=scenario.reread)
        steps = [
            JobSpec(
                name="simulated",
                input=[] if index else "/input-*",
                reducers=self.tasks.reducers,
                partitioner=scenario.partitioner if self.tasks.reducers else "hash",
                repeat=repeat if scenario.rounds > 1 else None,
                split_size=scenario.block_size,
                speculation=scenario.speculation,
            )
            for index in range(scenario.steps)
        ]
        return JobSpec(name="simulated", steps=steps) if len(steps) > 1 else steps[0]

    def submit_job(self, user: str) -> None:
        request = SubmitRequest(
            request_id=user,
            user=user,
            code_bundle=CodeBundle(spec=self._build_spec().encode()),
            inputs=self.inputs,
            output=f"/{user}" if user.endswith("0") else "",
        )

        def run_client() -> Process:
            self._job_ids.append(
                (yield from self.network.call_master(lambda state: state.submit_job(request))).id
            )

        self.clock.start_process(run_client())

    def inject_fault(self, fault: Fault) -> None:
        self.faults.inject_fault(fault)

    def _build_report(self, job_id: str) -> JobReport:
        status = self.state_machine.tracker.build_status(job_id, with_counters=True)
        rows = self.master.database.read_rows("attempts", f"{job_id}/")
        attempts = [Attempt.FromString(data) for _, data in rows]
        return JobReport(status, attempts, status.ended_ms or self.master.wall_ms)
