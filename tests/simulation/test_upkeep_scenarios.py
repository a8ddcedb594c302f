"""Balancing and forgetting under random faults, in virtual time."""

import pytest

from minimr.master.simulator.fuzz import run_random_scenario
from minimr.master.simulator.invariants import InvariantViolation
from minimr.master.state import membership, worker_removal
from minimr.master.state.store import balancer, move_planner, replication


@pytest.mark.parametrize("seeds", [range(2), pytest.param(range(2, 60), marks=pytest.mark.slow)])
def test_invariants_hold_in_random_upkeep_scenarios(seeds):
    assert sum(run_random_scenario(seed, upkeep=True)["moved block"] for seed in seeds)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [3686, 4012])
def test_no_fault_wipes_the_target_of_a_move_whose_source_is_being_deleted(seed):
    run_random_scenario(seed, upkeep=True)


def delete_source_before_the_copy(patch):
    start_move = replication.ReplicationManager.start_move

    def start_and_delete(self, block_id, source, target):
        start_move(self, block_id, source, target)
        if len(self._replicas.by_block[block_id]) > 1:
            self._replicas.delete_replica(block_id, source.id)

    patch.setattr(replication.ReplicationManager, "start_move", start_and_delete)


def disable_throttle(patch):
    patch.setattr(balancer.Balancer, "_reserve_bandwidth", lambda *_: True)


def ignore_hosts(patch):
    patch.setattr(membership.WorkerState, "host", property(lambda worker: worker.id))


def end_after_the_first_move(patch):
    iterate_targets = move_planner.Distribution.iterate_targets
    patch.setattr(
        move_planner.Distribution,
        "iterate_targets",
        lambda self, *arguments: (
            target for target in iterate_targets(self, *arguments) if not self.stored_bytes[target]
        ),
    )


def disable_last_replica_check(patch):
    patch.setattr(worker_removal, "_check_replicas", lambda *_: None)


def list_forgotten_workers(patch):
    patch.setattr(membership.WorkerState, "is_former", property(lambda w: w.record.is_replaced))


def disable_replacement(patch):
    patch.setattr(membership.WorkerRegistry, "_mark_replaced", lambda *_: None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("inject_bug", "invariant"),
    [
        (delete_source_before_the_copy, "fewer than . replicas"),
        (disable_throttle, "within its bandwidth"),
        (ignore_hosts, "on as many hosts"),
        (end_after_the_first_move, "only if no move helps"),
        (disable_last_replica_check, "only replica"),
        (list_forgotten_workers, "listed only if it returns"),
        (disable_replacement, "listed once"),
    ],
)
def test_injected_bug_violates_an_invariant(monkeypatch, inject_bug, invariant):
    inject_bug(monkeypatch)
    with pytest.raises(InvariantViolation, match=invariant):
        for seed in range(1000):
            run_random_scenario(seed, upkeep=True)
