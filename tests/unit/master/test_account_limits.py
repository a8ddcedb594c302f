"""Quotas and the other limits of personal accounts, on the state machine."""

import pytest
from state_machine_driver import StateMachineDriver

from minimr.errors import InvalidArgumentError, QuotaExceededError
from minimr.master.state.jobs import history
from minimr.stubs.admin_pb2 import AddUsersRequest, SetQuotaRequest
from minimr.stubs.jobs_pb2 import JobStatus
from minimr.stubs.store_pb2 import CommitFile, Delete, PlaceRequest


def create_driver(worker_count=3, **settings):
    driver = StateMachineDriver(worker_count, **{"task_isolation": "none"} | settings)
    request = AddUsersRequest(user="admin", credential_ids={"ann": "1", "bob": "2"})
    driver.state_machine.users.add_users(request)
    driver.commit_effects()
    return driver


def get_usage(driver, name="ann"):
    quota = driver.state_machine.store.quotas.get_quota(name)
    return quota.space_used, quota.file_count


def open_lease(driver):
    return driver.apply_change(open_lease={}).id


def place_block(driver, lease_id, index=0, length=10, replication=1, **fields):
    request = PlaceRequest(
        lease_id=lease_id,
        blocks=[{"id": f"{lease_id}.{index}", "length": length}],
        replication=replication,
        **fields,
    )
    return driver.state_machine.store.place_block(request)


def test_space_counts_replicas_and_follows_every_change():
    driver = create_driver()
    driver.write_file("/user/ann/a", block_count=2, replication=3)
    driver.write_file("/outside")
    assert get_usage(driver) == (70, 3)
    driver.write_file("/user/ann/a", CommitFile.APPEND)
    assert get_usage(driver) == (100, 3)
    driver.apply_change(set_attributes={"path": "/user/ann/a", "replication": 1})
    driver.apply_change("admin", set_attributes={"path": "/outside", "owner": "bob"})
    driver.restart_master()
    assert (get_usage(driver), get_usage(driver, "bob")) == ((30, 2), (10, 2))
    driver.apply_change(delete=Delete(path="/user/ann/a"))
    assert get_usage(driver) == (0, 1)


def test_concurrent_writers_share_one_quota_until_a_lease_closes():
    driver = create_driver(user_quota=50)
    first, second = open_lease(driver), open_lease(driver)
    place_block(driver, first, replication=3)
    with pytest.raises(QuotaExceededError, match="space quota of ann"):
        place_block(driver, second, replication=3)
    driver.apply_change(close_lease={"id": first})
    assert len(place_block(driver, second, replication=3).targets) == 3


def test_every_worker_that_a_block_was_offered_to_is_charged():
    driver = create_driver(user_quota=20)
    lease_id, offered = open_lease(driver), []
    for _ in range(2):
        offered += (peer.id for peer in place_block(driver, lease_id, failed=offered).targets)
    with pytest.raises(QuotaExceededError):
        place_block(driver, lease_id, failed=offered)


def test_block_cannot_be_committed_shorter_than_it_was_placed():
    driver = create_driver()
    content = driver.make_content(lease_id := open_lease(driver))
    place_block(driver, lease_id, content.blocks[0].block.id.partition(".")[2], length=1000)
    with pytest.raises(InvalidArgumentError, match="placed with 1000 bytes"):
        driver.apply_change(commit_file=CommitFile(path="/user/ann/a", content=content))


def test_commit_checks_the_quota_after_a_restart_and_keeps_the_old_file():
    driver = create_driver(user_quota=30)
    old = driver.write_file("/user/ann/a", block_count=2)
    content = driver.make_content(open_lease(driver), block_count=4)
    driver.restart_master()
    for if_exists in (CommitFile.REPLACE, CommitFile.APPEND):
        with pytest.raises(QuotaExceededError):
            driver.apply_change(
                commit_file=CommitFile(path="/user/ann/a", content=content, if_exists=if_exists)
            )
    assert list(driver.state_machine.store.replicas.committed_blocks) == [
        w.block.id for w in old.blocks
    ]


def test_file_quota_counts_new_parents_and_can_be_lifted():
    driver = create_driver(user_max_files=3)
    change = {"make_directory": {"path": "/user/ann/a/b/c", "parents": True}}
    with pytest.raises(QuotaExceededError, match="1 of 3 files"):
        driver.apply_change(**change)
    driver.state_machine.users.set_quota(SetQuotaRequest(user="admin", name="ann", file_limit=-1))
    driver.commit_effects()
    driver.restart_master()
    driver.apply_change(**change)
    assert get_usage(driver) == (0, 4)


def test_replication_is_bounded_for_an_account_but_not_for_a_key_holder():
    driver = create_driver(user_max_replication=4)
    driver.write_file("/user/ann/a")
    change = {"path": "/user/ann/a", "replication": 5}
    with pytest.raises(QuotaExceededError, match="user_max_replication"):
        driver.apply_change(set_attributes=change)
    with pytest.raises(QuotaExceededError, match="user_max_replication"):
        place_block(driver, open_lease(driver), replication=5)
    driver.apply_change("admin", set_attributes=change)
    assert get_usage(driver) == (50, 2)


def test_job_whose_parts_exceed_the_file_quota_fails_and_frees_them():
    driver = create_driver(user_max_files=3)
    job_id = driver.submit_job(map_count=3)
    driver.complete_running_attempts()
    status = driver.get_job_status(job_id)
    assert status.state == JobStatus.FAILED and "file quota of ann" in status.error
    assert get_usage(driver) == (0, 1)


def test_running_jobs_and_job_time_are_bounded_for_each_account():
    driver = create_driver(user_max_jobs=1, user_max_job_time=2)
    limited_id, unlimited_id = driver.submit_job("ann"), driver.submit_job("key-holder")
    driver.submit_job("bob")
    with pytest.raises(QuotaExceededError, match="user_max_jobs"):
        driver.submit_job("ann")
    driver.advance_time(2.5)
    assert "user_max_job_time" in driver.get_job_status(limited_id).error
    assert driver.get_job_status(unlimited_id).state == JobStatus.RUNNING
    driver.submit_job("ann")


def test_job_of_an_account_waits_for_a_worker_that_can_sandbox():
    driver = create_driver(task_isolation="sandbox")
    job_id, key_holder_job_id = driver.submit_job("ann"), driver.submit_job("key-holder")
    assert [attempt.job_id for attempt in driver.get_running_attempts()] == [key_holder_job_id]
    assert "no live worker can sandbox" in driver.get_job_status(job_id).waiting_for


def test_history_evicts_the_jobs_of_the_user_who_has_most(monkeypatch):
    monkeypatch.setattr(history, "MAX_RETAINED_JOBS", 3)
    driver, job_ids = create_driver(), []
    for user in ("bob", "ann", "ann", "ann", "ann"):
        job_ids.append(driver.submit_job(user))
        driver.complete_running_attempts()
    assert list(driver.state_machine.tracker.job_manager.history.jobs) == [job_ids[0], *job_ids[3:]]
