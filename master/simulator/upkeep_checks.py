"""Compares the last result of balancing, and the list of workers, with the simulated machines."""

import itertools

from minimr.stubs.admin_pb2 import BalanceProgress

from .administrator import THRESHOLD_PERCENT
from .invariants import assert_invariant
from .simulation import Simulation

_BALANCE_TIMEOUT_SECONDS = 300.0


def verify_upkeep(simulation: Simulation) -> None:
    """The cluster must have converged after the last fault."""
    administrator, workers = simulation.administrator, simulation.faults.workers_by_host.values()
    assert administrator
    administrator.is_stopping = True
    if simulation.scenario.balance_bandwidth:
        simulation.run_until(lambda: administrator.final_progress, _BALANCE_TIMEOUT_SECONDS)
        _check_balance(simulation, administrator.final_progress)

    def is_each_listed_once() -> bool:
        state_machine = simulation.master.state_machine
        listed = state_machine.get_status().workers if state_machine else ()
        return {w.registration.peer.id for w in listed} == {worker.name for worker in workers}

    assert_invariant(
        simulation.run_until(is_each_listed_once, 10 * simulation.scenario.worker_timeout),
        "each running machine is listed once, also after it was forgotten or wiped",
    )
    scenario = simulation.scenario
    if not (scenario.faults or scenario.random or scenario.loss):
        for block_id, host_count in simulation.input_host_counts.items():
            assert_invariant(
                len({w.host_name for w in workers if block_id in w.blocks}) >= host_count,
                f"balancing keeps the replicas of {block_id} on as many hosts",
            )


def _check_balance(simulation: Simulation, progress: BalanceProgress | None) -> None:
    assert_invariant(
        progress and progress.state != BalanceProgress.FAILED,
        f"balancing ends after the last fault: {progress}",
    )
    assert progress
    workers = simulation.faults.workers_by_host.values()
    blocks = simulation.state_machine.store.replicas.committed_blocks
    sizes = {w: sum(blocks[i].length for i in w.blocks if i in blocks) for w in workers}
    mean = sum(sizes.values()) / len(sizes)
    tolerance = mean * THRESHOLD_PERCENT / 100
    uneven = {worker for worker in workers if abs(sizes[worker] - mean) > tolerance}
    assert_invariant(
        progress.state == BalanceProgress.LIMITED or not uneven,
        "balancing reports even workers only if their disks are even",
    )
    for source, target in itertools.permutations(workers, 2):
        difference = sizes[source] - sizes[target]
        is_needed = max(sizes[source] - mean, mean - sizes[target]) > tolerance
        if not (is_needed and difference > tolerance):
            continue
        for block_id in source.blocks.keys() & blocks.keys() - target.blocks.keys():
            holders = {worker for worker in workers if block_id in worker.blocks}
            before = {worker.host_name for worker in holders}
            after = {worker.host_name for worker in holders ^ {source, target}}
            assert_invariant(
                blocks[block_id].length >= difference or len(after) < len(before),
                f"balancing ends only if no move helps: {block_id} can move to {target.name}",
            )
