"""Workers of another cluster, unusable data directories, and logs that arrive late."""

import pytest
from state_machine_driver import HEALTHY_DISK, StateMachineDriver

from minimr.errors import ClusterMismatchError, RetryableError
from minimr.stubs.cluster_pb2 import (
    AttemptCompletion,
    AttemptFailure,
    DiskUsage,
    WorkerCommand,
    WorkerRegistration,
)
from minimr.stubs.jobs_pb2 import Attempt, JobRequest
from minimr.stubs.store_pb2 import Empty, PlaceRequest, WorkerAddress

READ_ONLY_DISK = DiskUsage(error="Read-only file system")


def make_killed_completion(attempt):
    return AttemptCompletion(
        attempt_id=attempt.id, failure=AttemptFailure(kind=AttemptFailure.KILLED), log="printed"
    )


def test_a_worker_of_another_cluster_is_refused_and_listed_while_it_retries():
    driver = StateMachineDriver()
    registration = WorkerRegistration(
        peer=WorkerAddress(id="old", name="old", address="old:1"), slots=1, cluster_id="other"
    )
    with pytest.raises(ClusterMismatchError):
        driver.state_machine.handle_registration(99, registration)
    assert driver.state_machine.workers.list_refused_workers() == [registration]
    assert list(driver.state_machine.workers.by_id) == ["worker-1"]
    driver.advance_time(20)
    assert driver.state_machine.workers.list_refused_workers() == []


def test_unhealthy_worker_is_assigned_no_task_or_block_until_it_recovers():
    driver = StateMachineDriver()
    driver.set_disk("worker-1", READ_ONLY_DISK)
    job_id = driver.submit_job()
    assert [worker.state for worker in driver.state_machine.get_status().workers] == ["unhealthy"]
    assert not driver.get_running_attempts()
    assert "worker-1: Read-only file system" in driver.get_job_status(job_id).waiting_for
    request = PlaceRequest(
        lease_id=driver.apply_change(open_lease=Empty()).id, blocks=[{"length": 1}], replication=1
    )
    with pytest.raises(RetryableError, match="Read-only file system"):
        driver.state_machine.store.place_block(request)
    driver.set_disk("worker-1", HEALTHY_DISK)
    assert len(driver.get_running_attempts()) == 1


def test_the_replicas_of_an_unhealthy_worker_do_not_count_but_are_a_copy_source():
    driver = StateMachineDriver(worker_count=2)
    driver.write_file("/file", replica_locations=["worker-1"])
    driver.set_disk("worker-1", READ_ONLY_DISK)
    assert driver.state_machine.get_status().store.missing == 1
    located = driver.commands["worker-2"][-1].copy_block
    assert (list(located.replica_locations), [peer.id for peer in located.corrupt]) == (
        [],
        ["worker-1"],
    )


def test_map_outputs_of_unhealthy_worker_are_marked_lost():
    driver = StateMachineDriver()
    job_id = driver.submit_job(map_count=2, reducers=1)
    driver.complete_attempt(*driver.get_running_attempts())
    assert driver.get_job_status(job_id).maps.done == 1
    driver.set_disk("worker-1", READ_ONLY_DISK)
    assert driver.get_job_status(job_id).maps.done == 0


@pytest.mark.parametrize("restarts", [False, True])
def test_the_log_of_a_killed_job_is_stored_when_it_arrives(restarts):
    driver = StateMachineDriver()
    job_id = driver.submit_job()
    driver.state_machine.tracker.kill_job(JobRequest(job_id=job_id, user="ann"))
    driver.commit_effects()
    (attempt,) = driver.get_stored_attempts(job_id)
    assert attempt.is_log_lost
    if restarts:
        driver.restart_master()
        driver.attach_worker("worker-1", attempt_ids=[attempt.id])
    driver.send_message("worker-1", completion=make_killed_completion(attempt))
    (attempt,) = driver.get_stored_attempts(job_id)
    assert (attempt.state, attempt.is_log_lost, attempt.log) == (Attempt.KILLED, False, "printed")
    assert driver.commands["worker-1"][-1] == WorkerCommand(acknowledge=attempt.id)


def test_a_log_is_lost_with_its_worker_and_recovered_when_the_worker_returns():
    driver = StateMachineDriver()
    job_id = driver.submit_job()
    driver.detach_worker("worker-1")
    (attempt,) = driver.get_stored_attempts(job_id)
    assert (attempt.state, attempt.is_log_lost) == (Attempt.LOST, True)
    driver.attach_worker("worker-1", attempt_ids=[attempt.id])
    driver.send_message("worker-1", completion=make_killed_completion(attempt))
    attempt = driver.get_stored_attempts(job_id)[0]
    assert (attempt.state, attempt.is_log_lost, attempt.log) == (Attempt.LOST, False, "printed")
