"""`admin forget`, and the replacement of a re-imaged machine's entry."""

import itertools

import pytest
from state_machine_driver import StateMachineDriver

from minimr.errors import InvalidArgumentError, PermissionDeniedError, RetryableError
from minimr.master.state.consensus.recovery import RecoveryPlanner
from minimr.stubs.admin_pb2 import ForgetRequest, RevokeRequest
from minimr.stubs.records_pb2 import WorkerRecord

_request_numbers = itertools.count()


def forget_worker(driver, name, **fields):
    defaults = {"request_id": f"forget {next(_request_numbers)}", "user": "admin", "worker": name}
    reply = driver.state_machine.forget_worker(ForgetRequest(**defaults | fields))
    driver.commit_effects()
    return reply.id


def get_states(driver):
    return {w.registration.peer.id: w.state for w in driver.state_machine.get_status().workers}


def attach_machine(driver, worker_id, address="10.0.0.1:7071", block_ids=(), **fields):
    registration = {"peer": {"name": "lab", "address": address}, "host": "lab", "data_dir": "/data"}
    driver.attach_worker(worker_id, registration=registration | fields, block_ids=block_ids)


def list_awaited_ids(driver):
    records = [WorkerRecord.FromString(data) for _, data in driver.database.read_rows("workers")]
    return [registration.peer.id for registration in RecoveryPlanner().list_awaited(records)]


def test_forgotten_worker_is_not_listed_or_awaited_and_its_blocks_are_copied_at_once():
    driver = StateMachineDriver(worker_count=3)
    driver.write_file("/file", replica_locations=["worker-1", "worker-2"], replication=2)
    driver.detach_worker("worker-1")
    assert forget_worker(driver, "worker-1:1") == "worker-1"
    assert len(driver.get_commands("worker-3", "copy_block")) == 1
    assert list_awaited_ids(driver) == ["worker-2", "worker-3"]
    driver.restart_master()
    driver.attach_worker("worker-2")
    driver.attach_worker("worker-3")
    assert driver.state_machine.workers.is_recovered
    assert get_states(driver) == {"worker-2": "live", "worker-3": "live"}
    assert forget_worker(driver, "worker-1") == "worker-1"


def test_forget_refuses_a_live_or_unknown_worker_and_other_users():
    driver = StateMachineDriver(worker_count=2)
    driver.detach_worker("worker-2")
    with pytest.raises(InvalidArgumentError, match=r"is live.*admin decommission worker-1"):
        forget_worker(driver, "worker-1", force=True)
    with pytest.raises(InvalidArgumentError, match="No worker is called worker-9"):
        forget_worker(driver, "worker-9")
    with pytest.raises(PermissionDeniedError):
        forget_worker(driver, "worker-2", user="ann")
    driver.restart_master()
    with pytest.raises(RetryableError):  # It may be about to reconnect.
        forget_worker(driver, "worker-1")
    assert get_states(driver).keys() == {"worker-1", "worker-2"}


@pytest.mark.parametrize("restarts_master", [False, True])
def test_only_replica_needs_force_and_returns_with_its_worker(restarts_master):
    driver = StateMachineDriver(worker_count=2, worker_timeout=1)
    block_id = driver.write_file("/file").blocks[0].block.id
    driver.detach_worker("worker-1")
    if restarts_master:  # The new master has never seen the worker's blocks.
        driver.restart_master()
        driver.attach_worker("worker-2")
        driver.advance_time(1.5)
    with pytest.raises(InvalidArgumentError, match=r"only replica of 1 block.*--force"):
        forget_worker(driver, "worker-1")
    forget_worker(driver, "worker-1", force=True)
    assert driver.state_machine.get_status().store.missing == 1
    driver.attach_worker("worker-1", block_ids=[block_id])
    assert get_states(driver) == {"worker-1": "live", "worker-2": "live"}
    assert driver.state_machine.get_status().store.missing == 0
    assert driver.get_commands("worker-1", "delete_blocks") == []


def test_running_job_survives_a_restart_after_its_worker_is_forgotten():
    driver = StateMachineDriver()
    job_id = driver.submit_job(reducers=1)
    driver.complete_running_attempts()
    driver.detach_worker("worker-1")
    forget_worker(driver, "worker-1")
    driver.restart_master()
    driver.attach_worker("worker-2")
    while driver.complete_running_attempts():
        pass
    status = driver.get_job_status(job_id)
    assert status.state == status.SUCCEEDED


def test_shared_name_selects_the_only_dead_worker():
    driver = StateMachineDriver(worker_count=0)
    for number in (1, 2, 3):
        attach_machine(driver, f"id-{number}", address=f"10.0.0.{number}:7071")
    driver.detach_worker("id-1")
    assert forget_worker(driver, "lab", request_id="retried") == "id-1"
    driver.detach_worker("id-2")
    assert forget_worker(driver, "lab", request_id="retried") == "id-1"
    driver.detach_worker("id-3")
    with pytest.raises(InvalidArgumentError, match=r"by its id: id-2 \(at 10.0.0.2:7071\), id-3"):
        forget_worker(driver, "lab")


@pytest.mark.parametrize("is_stream_open", [False, True])
def test_new_id_in_the_same_directory_replaces_the_old_entry(is_stream_open):
    driver = StateMachineDriver(worker_count=0)
    attach_machine(driver, "old")
    block_id = driver.write_file("/file", replica_locations=["old"]).blocks[0].block.id
    if not is_stream_open:
        driver.detach_worker("old")
    attach_machine(driver, "new", address="10.0.0.1:8000")
    if is_stream_open:
        driver.detach_worker("old")
    assert get_states(driver) == {"new": "live"}
    driver.restart_master()
    assert get_states(driver) == {"new": "dead"}
    assert list_awaited_ids(driver) == ["new", "old"]  # The old disk may return.
    attach_machine(driver, "old", block_ids=[block_id])
    assert get_states(driver) == {"old": "live"}
    assert driver.state_machine.store.replicas.has_readable_replica(block_id)
    driver.detach_worker("old")
    driver.advance_time(6)
    forget_worker(driver, "lab", force=True)
    assert (get_states(driver), list_awaited_ids(driver)) == ({}, [])


@pytest.mark.parametrize(
    "difference", [{"address": "10.0.0.2:7071"}, {"host": "other"}, {"data_dir": "/other"}]
)
def test_another_machine_or_directory_with_the_same_name_replaces_nothing(difference):
    driver = StateMachineDriver(worker_count=0)
    attach_machine(driver, "old")
    driver.detach_worker("old")
    attach_machine(driver, "new", **difference)
    assert get_states(driver) == {"old": "dead", "new": "live"}


def test_credential_of_a_forgotten_worker_can_be_revoked():
    driver = StateMachineDriver(worker_count=0)
    attach_machine(driver, "old", credential_id="7")
    driver.detach_worker("old")
    forget_worker(driver, "lab")
    driver.restart_master()
    driver.state_machine.users.revoke_credential(RevokeRequest(user="admin", worker="lab"))
    assert driver.state_machine.accounts.revoked_ids == {"7"}
