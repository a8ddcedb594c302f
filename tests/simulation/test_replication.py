"""Metadata replication, recovery and elections, in virtual time."""

import contextlib
import random

import pytest

from minimr.errors import InvalidArgumentError, MinimrError
from minimr.master.simulator.fuzz import run_random_scenario, verify_simulation
from minimr.master.simulator.invariants import InvariantViolation
from minimr.master.simulator.scenario import Scenario
from minimr.master.simulator.simulation import Simulation
from minimr.master.simulator.storage import MemoryStorage
from minimr.master.state.consensus import leader, majority, recovery, worker_followers
from minimr.master.state.consensus.election import Candidate
from minimr.metadata import follower
from minimr.stubs.metadata_pb2 import Leadership, VoteRequest
from minimr.stubs.store_pb2 import ChangeRequest
from minimr.util import yaml_files
from minimr.util.fault_plan import Fault, FaultPlan, RandomFaults


def create_simulation(**options):
    defaults = {"workers": 3, "jobs": 0, "input": "1MiB", "worker_timeout": "2s"}
    return Simulation(yaml_files.convert_to_struct(defaults | options, Scenario, "test"), True)


def start_cluster(**options):
    simulation = create_simulation(**options)
    simulation.store_input()
    advance_clock(simulation, 1)
    return simulation


def advance_clock(simulation, seconds):
    simulation.run_until(lambda: False, seconds)


def inject_faults(simulation, action, *targets):
    for target in targets:
        simulation.inject_fault(Fault(action=action, target=target))


def list_followers(simulation):
    return [f.name for f in simulation.master.term.leader.describe_followers(0) if f.is_in_sync]


def make_directory(simulation, path, timeout):
    """Return whether the change is acknowledged within `timeout` seconds."""
    request, replies = (
        ChangeRequest(request_id=path, user="admin", make_directory={"path": path}),
        [],
    )

    def run_client():
        replies.append(
            (yield from simulation.network.call_master(lambda s: s.apply_change(request)))
        )

    simulation.clock.start_process(run_client())
    return simulation.run_until(lambda: replies, timeout)


def list_root(simulation):
    return sorted(simulation.state_machine.store.inodes.root.children)


@pytest.mark.parametrize("masters", [1, 3, 5])
@pytest.mark.parametrize("seeds", [range(10), pytest.param(range(10, 600), marks=pytest.mark.slow)])
def test_invariants_hold_in_random_scenarios(masters, seeds):
    for seed in seeds:
        run_random_scenario(seed, masters)


def answer_without_lease(patch):
    patch.setattr(leader, "LEASE_SECONDS", float("inf"))


def commit_without_majority(patch):
    def advance_commit(self):
        self.committed_sequence = self.local_peer.matched_sequence

    patch.setattr(majority.MajorityLeader, "_advance_commit", advance_commit)


def vote_for_outdated_candidate(patch):
    handle_vote = follower.Follower.handle_vote

    def ignore_position(self, request, now):
        own = VoteRequest(
            leadership=request.leadership, position=self.storage.position, is_trial=request.is_trial
        )
        return handle_vote(self, own, now)

    patch.setattr(follower.Follower, "handle_vote", ignore_position)


def count_votes_of_empty_masters(patch):
    def has_majority(self):
        grants = [name for name, r in self._responses.items() if r and r.is_granted]
        return self._name in grants and len(grants) > len(self._members) // 2

    patch.setattr(Candidate, "_has_enough_votes", has_majority)


def recover_without_waiting(patch):
    patch.setattr(recovery.RecoveryPlanner, "list_awaited", lambda *_: [])


def ignore_newer_term(patch):
    patch.setattr(leader.Leader, "handle_term", lambda *_: None)
    patch.setattr(
        worker_followers.SingleMasterLeader, "_has_quorum", lambda self, f: f(self.local_peer)
    )


@pytest.mark.parametrize(
    ("inject_bug", "masters", "invariant"),
    [
        (commit_without_majority, 3, "no acknowledged change is lost|no stale read"),
        (vote_for_outdated_candidate, 3, "no acknowledged change is lost|the same content"),
        (ignore_newer_term, 1, "no acknowledged change is lost|no stale read"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (answer_without_lease, 3, "no stale read"),
                (count_votes_of_empty_masters, 3, "no acknowledged change is lost"),
                (recover_without_waiting, 1, "no acknowledged change is lost"),
            ]
        ),
    ],
)
def test_injected_bug_violates_an_invariant(monkeypatch, inject_bug, masters, invariant):
    inject_bug(monkeypatch)
    with pytest.raises(InvariantViolation, match=invariant):
        for seed in range(2000):
            with contextlib.suppress(MinimrError):  # An empty leader founds another cluster.
                run_random_scenario(seed, masters)


def test_follower_with_full_disk_does_not_block_commits():
    simulation = start_cluster()
    full, healthy = list_followers(simulation)
    inject_faults(simulation, "fill-disk", full)
    assert make_directory(simulation, "/a", 2)
    assert list_followers(simulation) == [healthy]
    assert simulation.run_until(lambda: len(list_followers(simulation)) == 2, 12)
    assert full not in list_followers(simulation)


def test_delayed_heartbeat_does_not_make_a_dropped_follower_current():
    simulation = start_cluster(workers=2)
    inject_faults(simulation, "pause", "worker-1")
    advance_clock(simulation, 0.5)  # A heartbeat that says "in sync" now waits in its socket.
    assert make_directory(simulation, "/a", 2)
    inject_faults(simulation, "kill", "worker-2")
    inject_faults(simulation, "wipe", "master")
    inject_faults(simulation, "resume", "worker-1")
    assert not simulation.run_until(lambda: simulation.master.term, 4)
    inject_faults(simulation, "heal", "worker-2")
    assert simulation.run_until(lambda: simulation.master.term, 4)
    assert "a" in list_root(simulation)


def test_recovery_does_not_wait_for_a_lost_worker_if_a_follower_is_current():
    simulation = start_cluster()
    assert make_directory(simulation, "/a", 1)
    inject_faults(simulation, "kill", list_followers(simulation)[0])
    inject_faults(simulation, "wipe", "master")
    assert simulation.run_until(lambda: simulation.master.term, 3)
    assert "a" in list_root(simulation)


def test_term_that_was_not_saved_before_a_crash_has_no_batches():
    simulation = start_cluster()
    master = simulation.master
    master.kill_process()
    master.start_process()
    master.term.leader.local_peer.request = object()  # The disk never completes its first write.
    request = ChangeRequest(request_id="b", user="admin", make_directory={"path": "/b"})
    master.term.apply_event(lambda state_machine: state_machine.apply_change(request))
    advance_clock(simulation, 0.4)
    inject_faults(simulation, "restart", "master")
    assert make_directory(simulation, "/a", 3)


def test_old_master_waits_for_followers_that_it_has_expired():
    simulation = start_cluster(workers=2, worker_timeout="500ms")
    inject_faults(simulation, "kill", "master", "worker-1", "worker-2")
    inject_faults(simulation, "heal", "master")
    assert not make_directory(simulation, "/a", 1.4)
    assert make_directory(simulation, "/a", 1)


def test_master_that_has_voted_lets_the_winner_start():
    voter = follower.Follower(MemoryStorage(), "", 0)
    candidate = Candidate("b", ["a", "b", "c"], voter, 5, random.Random(0))
    request = VoteRequest(leadership=Leadership(term=1, leader="a"))
    assert voter.handle_vote(request, 10).is_granted
    assert [len(candidate.poll(now)) for now in (10, 10.7, 11.3)] == [0, 0, 3]


@pytest.mark.parametrize(("action", "timeout"), [("kill", 2), ("wipe", 2), ("pause", 3)])
def test_write_succeeds_soon_after_the_leader_fails(action, timeout):
    simulation = start_cluster(masters=3)
    assert make_directory(simulation, "/a", 1)
    inject_faults(simulation, action, "master")
    assert make_directory(simulation, "/b", timeout)
    assert {"a", "b"} <= set(list_root(simulation))


def test_job_repeats_no_task_after_failovers():
    faults = [
        {"at": at, "do": action, "target": "leader", "for": "3s"}
        for at, action in [(1, "kill"), (5, "pause"), (9, "wipe")]
    ]
    simulation = create_simulation(masters=3, jobs=1, input="600MiB", clients=1, faults=faults)
    (report,) = verify_simulation(simulation)
    assert report.seconds > 9
    assert simulation.network.counts["term"] >= 4


def test_loss_of_the_last_metadata_copy_is_reported():
    wipe = {"at": 1, "do": "wipe", "target": "master"}
    options = {"workers": 2, "input": "1GiB", "metadata_replicas": 0, "faults": [wipe]}
    with pytest.raises(InvalidArgumentError, match="without a leader"):
        Simulation(yaml_files.convert_to_struct(options, Scenario, "test")).run()


def test_plan_resolves_master_targets():
    faults = [Fault(action="kill", target=t) for t in ("leader", "follower", "master-3", "all")]
    assert [fault.target for fault in FaultPlan(faults=faults).build_schedule(["w"], 3)] == [
        *("master", "follower", "master-3"),
        *("master-1", "master-2", "master-3", "w"),
    ]
    with pytest.raises(InvalidArgumentError, match="Unknown target `master-3`"):
        FaultPlan(faults=faults).build_schedule(["w"])
    assert "wipe" not in RandomFaults().actions
