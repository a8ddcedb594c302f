"""Slot assignment: locality, phase order, fair share, preemption and speculation."""

import pytest
from state_machine_driver import StateMachineDriver

from minimr.job.spec import JobSpec
from minimr.stubs.cluster_pb2 import Heartbeat
from minimr.stubs.jobs_pb2 import MAP, REDUCE, Attempt, InputFile
from minimr.stubs.store_pb2 import CommitFile


def submit_file_job(driver, paths):
    spec = JobSpec(input=paths, reducers=0)
    return driver.submit_spec(spec, inputs=[InputFile(path=path, label=path) for path in paths])


def test_maps_are_assigned_to_the_workers_that_store_their_input():
    driver = StateMachineDriver(worker_count=3)
    locations = {"/a": "worker-3", "/b": "worker-1", "/c": "worker-2"}
    for path, name in locations.items():
        driver.write_file(path, replica_locations=[name])
    submit_file_job(driver, list(locations))
    assigned = {a.index: (a.worker.id, a.is_local) for a in driver.get_running_attempts()}
    assert assigned == {0: ("worker-3", True), 1: ("worker-1", True), 2: ("worker-2", True)}


def test_a_packed_input_is_located_by_its_offset_in_the_stored_file():
    driver = StateMachineDriver(worker_count=2)
    driver.write_file("/pack", replica_locations=["worker-1"])
    driver.write_file("/pack", CommitFile.APPEND, replica_locations=["worker-2"])
    inputs = [InputFile(path="/pack", label="a", packed_offset=12, length=5)]
    driver.submit_spec(JobSpec(input="/pack", reducers=0), inputs=inputs)
    assert [(a.worker.id, a.is_local) for a in driver.get_running_attempts()] == [
        ("worker-2", True)
    ]


def test_map_runs_remotely_if_the_worker_with_its_input_is_busy():
    driver = StateMachineDriver(worker_count=2)
    for path in ("/a", "/b"):
        driver.write_file(path, replica_locations=["worker-1"])
    submit_file_job(driver, ["/a", "/b"])
    assigned = [(a.worker.id, a.is_local) for a in driver.get_running_attempts()]
    assert assigned == [("worker-1", True), ("worker-2", False)]


def test_map_is_blocked_until_its_input_has_a_live_replica():
    driver = StateMachineDriver(worker_count=2)
    (written,) = driver.write_file("/a", replica_locations=["worker-1"]).blocks
    driver.detach_worker("worker-1")
    job_id = submit_file_job(driver, ["/a"])
    assert not driver.get_running_attempts()
    assert "no live worker has all of /a" in driver.get_job_status(job_id).waiting_for
    driver.send_message("worker-2", blocks={"stored": [written.block.id]})
    driver.advance_time(0.1)
    assert [attempt.worker.id for attempt in driver.get_running_attempts()] == ["worker-2"]


def test_reduces_start_only_after_the_last_map():
    driver = StateMachineDriver(slots=4)
    driver.submit_job(map_count=2, reducers=2)
    first, second = driver.get_running_attempts()
    driver.complete_attempt(first)
    assert [attempt.kind for attempt in driver.get_running_attempts()] == [MAP]
    driver.complete_attempt(second)
    assert [attempt.kind for attempt in driver.get_running_attempts()] == [REDUCE, REDUCE]


def test_code_bundle_is_sent_once_per_worker_session():
    driver = StateMachineDriver(slots=2)
    driver.submit_job(map_count=2)
    driver.detach_worker("worker-1")
    driver.attach_worker("worker-1")
    has_code = [a.HasField("code_bundle") for a in driver.get_commands("worker-1", "start")]
    assert has_code == [True, False, True, False]


def test_free_slot_is_assigned_to_the_user_with_the_fewest_attempts():
    driver = StateMachineDriver(slots=4)
    driver.submit_job("ann", map_count=20)
    driver.submit_job("ann", map_count=20)
    driver.submit_job("bob", map_count=20)
    driver.complete_running_attempts()
    assert driver.state_machine.tracker.attempts.by_user == {"ann": 2, "bob": 2}


def test_starved_job_preempts_one_attempt_after_the_fair_share_delay():
    driver = StateMachineDriver(slots=3)
    first_id = driver.submit_job("ann", map_count=3)
    second_id = driver.submit_job("bob")
    driver.advance_time(1.5)
    assert driver.get_attempt_states(second_id) == []
    driver.advance_time(1.5)
    assert driver.get_attempt_states(second_id) == [Attempt.RUNNING]
    (victim,) = (a for a in driver.get_stored_attempts(first_id) if a.state == Attempt.KILLED)
    assert driver.get_commands("worker-1", "kill_attempt") == [victim.id]


def start_straggler(speculation=True, progress=0.05):
    """Return a driver, and the one of two maps that is at `progress` after 3 seconds."""
    driver = StateMachineDriver(worker_count=2)
    driver.advance_time(1)  # An attempt that starts at time 0 is not timed.
    driver.submit_job(map_count=2, speculation=speculation)
    fast, straggler = driver.get_running_attempts()
    driver.advance_time(1)
    heartbeat = Heartbeat(disk=driver.disks[straggler.worker.id], progress={straggler.id: progress})
    driver.send_message(straggler.worker.id, heartbeat=heartbeat)
    driver.complete_attempt(fast)
    driver.advance_time(2)
    return driver, straggler


@pytest.mark.parametrize("first_index", [0, 1])
def test_first_attempt_of_a_speculated_task_to_succeed_is_committed(first_index):
    driver, straggler = start_straggler()
    attempts = driver.get_running_attempts()
    assert [(a.index, a.is_speculative) for a in attempts] == [(1, False), (1, True)]
    assert attempts[1].worker != straggler.worker
    first, other = attempts[first_index], attempts[1 - first_index]
    driver.complete_attempt(first)
    states = {a.id: a.state for a in driver.get_stored_attempts(straggler.job_id)}
    assert (states[first.id], states[other.id]) == (Attempt.SUCCEEDED, Attempt.KILLED)
    assert driver.get_commands(other.worker.id, "kill_attempt") == [other.id]


@pytest.mark.parametrize("options", [{"speculation": False}, {"progress": 0.95}])
def test_no_speculative_attempt_starts_if_disabled_or_the_task_is_nearly_done(options):
    driver, straggler = start_straggler(**options)
    assert driver.get_running_attempts() == [straggler]


@pytest.mark.parametrize("worker_name", ["worker-1", "worker-2", "worker-3"])
def test_only_reduce_runs_on_the_worker_with_the_most_map_outputs(worker_name):
    driver = StateMachineDriver(worker_count=3)
    driver.write_file("/a", replica_locations=[worker_name])
    driver.submit_spec(JobSpec(input="/a"), inputs=[InputFile(path="/a", label="/a")])
    driver.complete_running_attempts(partition_records=[1])
    assert [(a.kind, a.worker.id) for a in driver.get_running_attempts()] == [(REDUCE, worker_name)]


@pytest.mark.parametrize(("reducers", "expected_kind"), [(1, REDUCE), (2, MAP)])
def test_only_reduce_precedes_the_maps_of_queued_jobs(reducers, expected_kind):
    driver = StateMachineDriver(slots=1)
    driver.submit_job("ann", reducers=reducers)
    driver.submit_job("bob")
    driver.complete_running_attempts()
    assert [attempt.kind for attempt in driver.get_running_attempts()] == [expected_kind]
