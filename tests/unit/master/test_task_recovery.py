"""Re-execution after task failures, lost workers and master restarts."""

import pytest
from state_machine_driver import StateMachineDriver

from minimr.job.counters import MAX_COUNTERS, USER, Counters
from minimr.job.spec import Repeat
from minimr.stubs.cluster_pb2 import AttemptFailure
from minimr.stubs.jobs_pb2 import MAP, REDUCE, Attempt, Counter, JobStatus, KeyType
from minimr.stubs.store_pb2 import ChangeRequest


def make_counters(*names):
    return [Counter(group=USER, name=name, integer=1) for name in names]


def test_failed_task_is_retried_on_other_workers_until_max_attempts():
    driver = StateMachineDriver(worker_count=3)
    job_id = driver.submit_job(max_attempts=3)
    for _ in range(3):
        driver.fail_attempt(*driver.get_running_attempts())
    assert len({attempt.worker.id for attempt in driver.get_stored_attempts(job_id)}) == 3
    status = driver.get_job_status(job_id)
    assert status.state == JobStatus.FAILED
    assert "(attempt 3 of 3).\nValueError: bad record" in status.error


def test_non_retryable_failure_ends_the_job_and_kills_its_other_attempts():
    driver = StateMachineDriver(slots=2)
    job_id = driver.submit_job(map_count=2)
    driver.fail_attempt(driver.get_running_attempts()[0], AttemptFailure.NON_RETRYABLE)
    assert driver.get_attempt_states(job_id) == [Attempt.FAILED, Attempt.KILLED]
    assert driver.get_commands("worker-1", "drop_job") == [job_id]


def test_storage_failures_have_a_limit_separate_from_max_attempts():
    driver = StateMachineDriver()
    job_id = driver.submit_job(max_attempts=1)
    while attempts := driver.get_running_attempts():
        driver.fail_attempt(*attempts, AttemptFailure.STORE_UNAVAILABLE)
    assert driver.get_attempt_states(job_id) == [Attempt.LOST] * 21
    assert "21 fetch or storage failures" in driver.get_job_status(job_id).error


def test_conflicting_key_types_of_two_maps_fail_the_job():
    driver = StateMachineDriver()
    job_id = driver.submit_job(map_count=2, reducers=1)
    for type_name in ("text", "a number"):
        driver.complete_running_attempts(key_types=[KeyType(type_name=type_name)])
    status = driver.get_job_status(job_id)
    assert status.state == JobStatus.FAILED
    assert "text" in status.error and "a number" in status.error


def test_worker_without_heartbeats_loses_its_attempt_after_worker_timeout():
    driver = StateMachineDriver(worker_count=2, worker_timeout=5)
    job_id = driver.submit_job()
    del driver.sessions["worker-1"]
    driver.advance_time(4.5)
    assert driver.get_attempt_states(job_id) == [Attempt.RUNNING]
    driver.advance_time(1)
    assert driver.get_attempt_states(job_id) == [Attempt.LOST, Attempt.RUNNING]


def test_map_of_a_lost_worker_is_re_executed_and_counted_once():
    driver = StateMachineDriver(worker_count=2)
    job_id = driver.submit_job(reducers=2)
    (first,) = driver.complete_running_attempts(counters=make_counters("rows"))
    driver.detach_worker(first.worker.id)
    (reduce,) = driver.get_running_attempts()
    driver.fail_attempt(reduce, AttemptFailure.PEER_UNREACHABLE, map_worker_id=first.worker.id)
    (second,) = driver.complete_running_attempts(counters=make_counters("rows"))
    assert (second.kind, second.number) == (MAP, 1)
    driver.complete_running_attempts()
    driver.complete_running_attempts()
    status = driver.get_job_status(job_id)
    assert status.state == JobStatus.SUCCEEDED
    assert Counters().add_messages(status.counters).get_user_counters() == {"rows": 1}


def test_reconnected_worker_keeps_the_map_outputs_in_its_inventory():
    driver = StateMachineDriver(slots=2)
    driver.submit_job(map_count=2, reducers=1)
    retained, lost = driver.complete_running_attempts()
    driver.detach_worker("worker-1")
    driver.attach_worker("worker-1", map_outputs=[retained.id])
    assert [(a.kind, a.index) for a in driver.get_running_attempts()] == [(MAP, lost.index)]


@pytest.mark.parametrize(("digest", "expected"), [(b"same", [1]), (b"different", [0, 1])])
def test_committed_reduces_restart_only_if_a_re_executed_map_has_another_digest(digest, expected):
    driver = StateMachineDriver(slots=2)
    driver.submit_job(reducers=2)
    (map_attempt,) = driver.complete_running_attempts(digest=b"same")
    first, second = driver.get_running_attempts()
    driver.complete_attempt(first)
    driver.fail_attempt(
        second,
        AttemptFailure.MAP_OUTPUT_LOST,
        map_worker_id="worker-1",
        map_attempt_id=map_attempt.id,
    )
    driver.complete_running_attempts(digest=digest)
    running = sorted((a.kind, a.index) for a in driver.get_running_attempts())
    assert running == [(REDUCE, index) for index in expected]


def test_restarted_master_keeps_committed_maps_and_running_attempts():
    driver = StateMachineDriver()
    job_id = driver.submit_job(map_count=2, reducers=1)
    (committed,) = driver.complete_running_attempts()
    (running,) = driver.get_running_attempts()
    driver.restart_master()
    driver.attach_worker("worker-1", attempt_ids=[running.id], map_outputs=[committed.id])
    driver.complete_attempt(running)
    driver.complete_running_attempts()
    assert driver.get_attempt_states(job_id) == [Attempt.SUCCEEDED] * 3
    assert driver.get_job_status(job_id).state == JobStatus.SUCCEEDED


def test_restarted_master_defers_scheduling_until_known_workers_time_out():
    driver = StateMachineDriver(worker_count=2, worker_timeout=5)
    driver.restart_master()
    driver.attach_worker("worker-1")
    job_id = driver.submit_job()
    driver.advance_time(4.5)
    assert "just started" in driver.get_job_status(job_id).waiting_for
    driver.advance_time(1)
    assert driver.get_attempt_states(job_id) == [Attempt.RUNNING]


def test_retried_request_is_applied_once_across_a_restart():
    driver = StateMachineDriver()
    request = ChangeRequest(request_id="retried", user="ann", open_lease={})
    reply = driver.state_machine.apply_change(request)
    driver.commit_effects()
    driver.restart_master()
    assert driver.state_machine.apply_change(request) == reply
    driver.commit_effects()
    assert len(driver.database.read_rows("leases")) == 1


@pytest.mark.parametrize("restarts", [False, True])
def test_counter_limit_includes_earlier_stages(restarts):
    driver = StateMachineDriver()
    job_id = driver.submit_job(repeat=Repeat(times=2), split_size=1024)
    driver.complete_running_attempts(counters=make_counters(*map(str, range(MAX_COUNTERS))))
    if restarts:
        driver.restart_master()
        driver.attach_worker("worker-1", attempt_ids=[driver.get_running_attempts()[0].id])
    driver.complete_running_attempts(counters=make_counters("extra"))
    assert f"limited to {MAX_COUNTERS} counters" in driver.get_job_status(job_id).error
