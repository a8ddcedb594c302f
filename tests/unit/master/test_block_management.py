"""Re-replication, excess replica removal, decommissioning and leases."""

import pytest
from state_machine_driver import StateMachineDriver

from minimr.errors import StorageUnavailableError
from minimr.store import LEASE_SECONDS
from minimr.stubs.admin_pb2 import DrainRequest


def write_block(driver, locations, replication):
    content = driver.write_file("/file", replica_locations=locations, replication=replication)
    return content.blocks[0].block.id


def complete_copy(driver, name, block_id):
    driver.send_message(name, blocks={"stored": [block_id]})
    driver.send_message(name, copied={"block_id": block_id, "is_stored": True})


def get_deleted_ids(driver, name):
    return [block_id for ids in driver.get_commands(name, "delete_blocks") for block_id in ids.ids]


def test_block_is_re_replicated_only_after_its_worker_expires():
    driver = StateMachineDriver(worker_count=3, heal_after=10)
    block_id = write_block(driver, ["worker-1", "worker-2"], replication=2)
    driver.advance_time(11)  # During the first `heal_after`, the outage timeout applies.
    driver.detach_worker("worker-1")
    driver.advance_time(9)
    assert driver.state_machine.get_status().store.under_replicated == 1
    assert driver.get_commands("worker-3", "copy_block") == []
    driver.advance_time(2)
    (located,) = driver.get_commands("worker-3", "copy_block")
    assert (located.block.id, located.replica_locations[0].id) == (block_id, "worker-2")
    complete_copy(driver, "worker-3", block_id)
    health = driver.state_machine.get_status().store
    assert (health.under_replicated, health.copies_made) == (0, 1)


@pytest.mark.parametrize("is_valid", [True, False])
def test_excess_replica_is_deleted_only_if_the_retained_one_is_verified(is_valid):
    driver = StateMachineDriver(worker_count=2)
    block_id = write_block(driver, ["worker-1", "worker-2"], replication=1)
    assert driver.get_commands("worker-1", "verify_block") == [block_id]
    assert get_deleted_ids(driver, "worker-2") == []
    driver.send_message("worker-1", verified={"block_id": block_id, "is_stored": is_valid})
    assert get_deleted_ids(driver, "worker-2") == ([block_id] if is_valid else [])


def test_only_replica_is_retained_even_if_corrupt():
    driver = StateMachineDriver(worker_count=2)
    block_id = write_block(driver, ["worker-1"], replication=1)
    driver.send_message("worker-1", blocks={"corrupt": [block_id]})
    driver.advance_time(1)
    assert driver.state_machine.get_status().store.missing == 1
    assert get_deleted_ids(driver, "worker-1") == []


def test_draining_worker_is_drained_once_its_blocks_are_copied():
    driver = StateMachineDriver(worker_count=2)
    block_id = write_block(driver, ["worker-1"], replication=1)
    driver.state_machine.drain_worker(DrainRequest(user="admin", worker="worker-1"))
    driver.commit_effects()
    assert driver.state_machine.get_status().workers[0].blocks_to_move == 1
    complete_copy(driver, "worker-2", block_id)
    driver.state_machine.get_status()  # Updates the drain state.
    assert driver.state_machine.get_status().workers[0].state == "drained"


def test_lease_expires_without_renewal_and_its_blocks_are_deleted():
    driver = StateMachineDriver()
    lease_id = driver.apply_change(open_lease={}).id
    content = driver.make_content(lease_id)
    block_id = content.blocks[0].block.id
    driver.send_message("worker-1", blocks={"stored": [block_id]})
    driver.advance_time(LEASE_SECONDS - 1)
    driver.state_machine.store.leases.renew_lease(lease_id)
    driver.advance_time(LEASE_SECONDS - 1)
    assert get_deleted_ids(driver, "worker-1") == []
    driver.advance_time(2)
    assert get_deleted_ids(driver, "worker-1") == [block_id]
    with pytest.raises(StorageUnavailableError, match=f"Lease {lease_id} is not open"):
        driver.apply_change(commit_file={"path": "/file", "content": content})


def test_open_lease_survives_a_master_restart():
    driver = StateMachineDriver()
    content = driver.make_content(driver.apply_change(open_lease={}).id)
    driver.restart_master()
    driver.attach_worker("worker-1")
    driver.send_message("worker-1", blocks={"stored": [content.blocks[0].block.id]})
    driver.apply_change(commit_file={"path": "/file", "content": content})
    health = driver.state_machine.get_status().store
    assert (health.blocks, health.missing) == (1, 0)


def test_block_of_an_unknown_lease_is_deleted_only_by_purge():
    driver = StateMachineDriver()
    block_id = f"{'f' * 16}-1.0"
    driver.send_message("worker-1", blocks={"stored": [block_id]})
    driver.advance_time(1)
    assert get_deleted_ids(driver, "worker-1") == []
    assert driver.state_machine.purge_unknown_blocks("admin") == 1
    driver.commit_effects()
    assert get_deleted_ids(driver, "worker-1") == [block_id]
