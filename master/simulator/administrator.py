"""An administrator who keeps balancing and forgetting workers, and checks what the master says."""

import contextlib
import functools
import itertools
from collections.abc import Generator

from minimr.errors import InvalidArgumentError
from minimr.master.state.state_machine import MasterStateMachine
from minimr.stubs.admin_pb2 import BalanceProgress, BalanceRequest, ForgetRequest

from .clock import Process
from .invariants import assert_invariant
from .network import Network
from .worker import SimulatedWorker

THRESHOLD_PERCENT = 10
_USER = "admin"
_POLL_SECONDS = 0.25
_INTERRUPT_PROBABILITY = 0.03  # At each poll.


class SimulatedAdministrator:
    def __init__(self, network: Network) -> None:
        self.is_stopping = False  # Once set, it forgets nothing, and balances one last time.
        self.final_progress: BalanceProgress | None = None
        self._network = network
        self._request_ids = (f"administrator {number}" for number in itertools.count())
        self._forgotten: dict[str, int] = {}  # Each worker's registration count at the time.
        if network.scenario.balance_bandwidth:
            network.clock.start_process(self._balance_until_stopped())
        if network.scenario.forgets_workers:
            network.clock.start_process(self._forget_until_stopped())

    def _balance_until_stopped(self) -> Process:
        while not self.is_stopping:
            yield from self._run_balancer(_INTERRUPT_PROBABILITY)
            yield self._network.rng.uniform(0, 1)
        self.final_progress = yield from self._run_balancer(interrupt_probability=0)

    def _run_balancer(
        self, interrupt_probability: float
    ) -> Generator[float, None, BalanceProgress]:
        network, started_at = self._network, self._network.clock.now
        request = BalanceRequest(
            request_id=next(self._request_ids),
            user=_USER,
            bandwidth=network.scenario.balance_bandwidth,
            threshold_percent=THRESHOLD_PERCENT,
        )
        while True:
            progress = yield from network.call_master(lambda state: state.balance_blocks(request))
            assert_invariant(
                progress.moved_bytes <= request.bandwidth * (network.clock.now - started_at),
                "balancing stays within its bandwidth",
            )
            is_interrupted = network.rng.random() < interrupt_probability
            if progress.state != BalanceProgress.RUNNING or is_interrupted:
                state = BalanceProgress.State.Name(progress.state).lower()
                network.counts[f"balance {'interrupted' if is_interrupted else state}"] += 1
                network.counts["moved block"] += progress.moved_blocks
                return progress
            yield _POLL_SECONDS

    def _forget_until_stopped(self) -> Process:
        network = self._network
        while not self.is_stopping:
            worker = network.rng.choice(list(network.workers.values()))
            request = ForgetRequest(
                request_id=next(self._request_ids), user=_USER, worker=worker.name
            )
            counts: list[int] = []
            with contextlib.suppress(InvalidArgumentError):  # It is live, or has a last replica.
                yield from network.call_master(
                    functools.partial(self._forget_worker, worker, request, counts)
                )
                self._forgotten[worker.name] = min(counts)
            for worker_id in (yield from network.call_master(self._list_resurrected_ids)):
                assert_invariant(False, f"the forgotten {worker_id} is listed only if it returns")
            yield network.rng.uniform(0, 0.4)

    def _forget_worker(
        self,
        worker: SimulatedWorker,
        request: ForgetRequest,
        registration_counts: list[int],
        state_machine: MasterStateMachine,
    ) -> None:
        state = state_machine.workers.by_id.get(worker.name)
        was_known = state and not state.record.is_forgotten
        was_connected = state and state.session is not None
        state_machine.forget_worker(request)
        registration_counts.append(self._network.registration_counts[worker.name])
        if state and was_known and state.record.is_forgotten:
            self._network.forgotten_hosts.add(worker.host)
            self._network.counts["forgotten worker"] += 1
            assert_invariant(not was_connected, "a connected worker is not forgotten")
            others = [other for other in self._network.workers.values() if other is not worker]
            for block_id in worker.blocks.keys() & state_machine.store.replicas.committed_blocks:
                assert_invariant(
                    any(other.has_or_lost_block(block_id) for other in others),
                    f"a worker with the only replica of {block_id} is not forgotten",
                )

    def _list_resurrected_ids(self, state_machine: MasterStateMachine) -> list[str]:
        ids = (worker.registration.peer.id for worker in state_machine.get_status().workers)
        counts = self._network.registration_counts
        return [i for i in ids if self._forgotten.get(i) == counts[i]]
