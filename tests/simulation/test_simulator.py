"""The master's state machines, in virtual time."""

import contextlib
import json
import xml.etree.ElementTree as ET
from collections import Counter

import pytest
from helpers import run_minimr

from minimr.errors import InvalidArgumentError
from minimr.job import stages
from minimr.master.simulator.fuzz import run_random_scenario, verify_scenario
from minimr.master.simulator.invariants import InvariantViolation
from minimr.master.simulator.scenario import Scenario
from minimr.master.simulator.simulation import Simulation
from minimr.master.state import state_machine
from minimr.master.state.jobs import attempt_results, lifecycle, tracker
from minimr.master.state.store import excess_replicas
from minimr.stubs.jobs_pb2 import Attempt
from minimr.util import yaml_files
from minimr.util.fault_plan import Fault


def create_simulation(check_invariants=True, **options):
    return Simulation(yaml_files.convert_to_struct(options, Scenario, "test"), check_invariants)


def measure_job_seconds(**options):
    (report,) = create_simulation(check_invariants=False, **options).run()
    assert report.status.state == report.status.SUCCEEDED
    return report.seconds


@pytest.mark.parametrize(
    ("first", "count"),
    [(0, 50), *(pytest.param(n, 100, marks=pytest.mark.slow) for n in range(50, 1000, 100))],
)
def test_invariants_hold_in_random_scenarios(first, count):
    for seed in range(first, first + count):
        run_random_scenario(seed)


def test_the_shuffle_overlaps_the_maps_on_a_slow_network(monkeypatch):
    options = {"workers": 4, "slots": 1, "input": "512MiB", "network_rate": "8MiB"}
    overlapped_seconds = measure_job_seconds(**options)
    monkeypatch.setattr(tracker, "send_prefetch_commands", lambda *_: None)
    assert overlapped_seconds < measure_job_seconds(**options) - 2


def test_job_survives_the_loss_of_many_map_outputs_on_a_live_worker():
    fault = {"at": "12s", "do": "corrupt", "target": "worker-1"}
    measure_job_seconds(
        workers=1, slots=1, replication=1, block_size="4MiB", input="200MiB", faults=[fault]
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", [5023, 9169])
def test_speculative_reduces_do_not_keep_a_lost_map_from_running(seed):
    run_random_scenario(seed, upkeep=True)


def disable_reduce_restart(patch):
    patch.setattr(attempt_results.AttemptResultHandler, "_restart_reduces", lambda *_: None)


def disable_request_deduplication(patch):
    patch.setattr(
        state_machine.MasterStateMachine,
        "_execute_once",
        lambda _, __, execute: state_machine.ChangeReply(id=execute()),
    )


def disable_disconnect_handling(patch):
    patch.setattr(tracker.JobTracker, "handle_disconnect", lambda *_: None)


def remove_all_replicas_as_excess(patch):
    patch.setattr(
        excess_replicas.ExcessReplicaRemover,
        "_list_excess_replicas",
        lambda self, block, _: self._replicas.get_locations(block),
    )


def disable_file_release(patch):
    patch.setattr(lifecycle.JobManager, "_release_files", lambda *_: None)


def drop_last_intermediate_part(patch):
    plan_next_stage = stages.plan_next_stage

    def plan_without_last_part(spec, plan, result, warn):
        parts = result.parts if plan.stage.writes_output else result.parts[:-1] or result.parts
        return plan_next_stage(spec, plan, result._replace(parts=parts), warn)

    patch.setattr(stages, "plan_next_stage", plan_without_last_part)


@pytest.mark.parametrize(
    ("inject_bug", "invariant"),
    [
        (disable_reduce_restart, "read the committed output"),
        (disable_request_deduplication, "starts its job once"),
        (disable_disconnect_handling, "disconnected worker|free slot is live"),
        (remove_all_replicas_as_excess, "last valid replica"),
        (disable_file_release, "references no file"),
        (drop_last_intermediate_part, "whole input|previous round"),
    ],
)
def test_injected_bug_violates_an_invariant(monkeypatch, inject_bug, invariant):
    inject_bug(monkeypatch)
    with pytest.raises(InvariantViolation, match=invariant):
        for seed in range(260, 1000):  # The rarest bug shows in one seed of 100, such as 266.
            with contextlib.suppress(
                InvalidArgumentError
            ):  # A duplicate submit fails because its output path is reserved.
                run_random_scenario(seed)


def test_result_depends_on_seed_but_not_on_hash_seed(tmp_path):
    (tmp_path / "s.yaml").write_text("loss: 0.05\nrandom: {count: 9, every: 1s}\ninput: 2GB\n")

    def run_simulate_command(seed, hash_seed):
        arguments = "simulate", "s.yaml", "--seed", seed, "--json", "--timeline", "t.svg"
        out = run_minimr(*arguments, cwd=tmp_path, env={"PYTHONHASHSEED": hash_seed}).out
        return json.loads(out), (tmp_path / "t.svg").read_text()

    first = run_simulate_command(7, "1")
    assert first == run_simulate_command(7, "2") != run_simulate_command(8, "1")
    assert first[0][0]["state"] == "SUCCEEDED"
    assert len(ET.fromstring(first[1]).findall(".//{*}rect[@class='map']")) == first[0][0]["maps"]


def test_fault_free_run_has_high_locality_and_little_wasted_work():
    (report,) = create_simulation(check_invariants=False, workers=50, input="40GiB").run()
    assert sum(not attempt.is_speculative for attempt in report.attempts) == 1280 + 50
    assert report.wasted_fraction < 0.002
    assert report.locality > 0.9


def test_speculation_bounds_straggler_delay():
    slow = {"workers": 16, "input": "10GiB", "faults": [{"do": "slow", "count": 2}]}
    healthy = measure_job_seconds(workers=16, input="10GiB")
    assert (
        measure_job_seconds(**slow)
        < 1.6 * healthy  # The ratio is about 1.3, and depends on the seed.
        < 2 * healthy
        < measure_job_seconds(**slow, speculation=False)
    )


@pytest.mark.parametrize(("action", "timeout"), [("kill", 0.5), ("pause", 6), ("isolate", 6)])
def test_attempts_on_failed_worker_end_within_timeout(action, timeout):
    simulation = create_simulation(workers=3, input="1GiB", task_rate="1MiB")
    simulation.store_input()
    simulation.submit_job("ann")
    attempts = simulation.state_machine.tracker.attempts
    assert simulation.run_until(lambda: attempts.by_worker["worker-1"], 5)
    simulation.inject_fault(Fault(action=action, target="worker-1"))
    assert simulation.run_until(lambda: not attempts.by_worker["worker-1"], timeout)


def test_master_suspension_does_not_time_out_workers():
    pause = {"at": 1, "do": "pause", "target": "master", "for": "60s"}
    (report,) = create_simulation(workers=3, input="500MiB", faults=[pause]).run()
    assert report.seconds > 60
    assert {attempt.state for attempt in report.attempts} == {Attempt.SUCCEEDED}


def test_wall_clock_jump_does_not_affect_attempts(monkeypatch):
    simulation = create_simulation(workers=3, input="500MiB")
    get_wall_ms = type(simulation.master).wall_ms.fget
    stepping = property(lambda master: get_wall_ms(master) + 3_600_000 * (simulation.clock.now > 2))
    monkeypatch.setattr(type(simulation.master), "wall_ms", stepping)
    (report,) = simulation.run()
    assert {attempt.state for attempt in report.attempts} == {Attempt.SUCCEEDED}


@pytest.mark.parametrize("with_master", [False, True])
def test_cluster_power_cycle_causes_no_re_replication(with_master):
    simulation = create_simulation(check_invariants=False, workers=12, input="2GiB")
    simulation.store_input()
    names = ["master"] * with_master + list(simulation.workers)
    for action, gap in (("kill", 5), ("heal", 20)):
        for name in names:
            simulation.inject_fault(Fault(action=action, target=name))
            simulation.run_until(lambda: False, gap)
    health = simulation.state_machine.get_status().store
    assert (health.blocks, health.copies_made, health.under_replicated) == (64, 0, 0)


def test_blocks_with_fewest_replicas_are_re_replicated_first():
    simulation = create_simulation(check_invariants=False, workers=6, input="8GiB")
    simulation.store_input()
    for name in ("worker-1", "worker-2"):
        simulation.inject_fault(Fault(action="kill", target=name))
    replicas = simulation.state_machine.store.replicas

    def count_blocks_by_replicas():
        return Counter(
            len(replicas.get_locations(block_id)) for block_id in replicas.committed_blocks
        )

    simulation.run_until(lambda: False, 1)
    before = count_blocks_by_replicas()
    assert before[1] > 20
    assert simulation.run_until(lambda: not count_blocks_by_replicas()[1], 100)
    assert count_blocks_by_replicas()[3] - before[3] < before[2] / 2
    assert simulation.run_until(lambda: set(count_blocks_by_replicas()) == {3}, 100)


def test_users_share_the_slots_fairly():
    simulation = create_simulation(workers=4, input="4GiB", jobs=2)
    simulation.store_input()
    simulation.submit_job("ann")
    simulation.run_until(lambda: False, 3)
    simulation.submit_job("bob")
    assert simulation.run_until(
        lambda: simulation.state_machine.tracker.attempts.by_user == {"ann": 4, "bob": 4}, 4
    )


@pytest.mark.parametrize(
    ("options", "stage_count"),
    [
        ({"steps": 3}, 3),
        ({"rounds": 3, "reread": True}, 3),
        ({"rounds": 5, "converges_after": 2}, 3),  # The third stage exports the output.
        ({"steps": 2, "rounds": 2, "partitioner": "range"}, 8),
    ],
)
def test_multi_stage_job_has_correct_output_despite_restarts(options, stage_count):
    faults = [
        {"at": 1.5, "do": "restart", "target": "worker-1"},
        {"at": 3, "do": "restart", "target": "master"},
    ]
    options = {"workers": 3, "input": "100MiB", "faults": faults} | options
    (report,) = verify_scenario(yaml_files.convert_to_struct(options, Scenario, "test"))
    assert report.stage_count == stage_count
    assert report.seconds > 3
