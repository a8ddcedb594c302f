"""`admin balance`, with scripted workers. Each block has 10 bytes."""

from collections import Counter

import pytest
from state_machine_driver import StateMachineDriver

from minimr.errors import RetryableError
from minimr.master.state.store import move_planner
from minimr.master.state.store.replicas import get_lease_id
from minimr.stubs.admin_pb2 import BalanceProgress, BalanceRequest, DrainRequest
from minimr.stubs.cluster_pb2 import DiskUsage


class BalanceDriver(StateMachineDriver):
    failing_targets = ()

    def poll_balancer(self, **fields):
        defaults = {"request_id": "run", "bandwidth": 1 << 30, "threshold_percent": 10}
        request = BalanceRequest(user="admin", **defaults | fields)
        return self.state_machine.balance_blocks(request)

    def execute_block_commands(self):
        while name := next((name for name in self.sessions if self.commands[name]), None):
            command = self.commands[name].pop(0)
            if block_id := command.copy_block.block.id:
                if is_stored := name not in self.failing_targets:
                    self.send_message(name, blocks={"stored": [block_id]})
                self.send_message(name, copied={"block_id": block_id, "is_stored": is_stored})
            elif block_id := command.verify_block:
                self.send_message(name, verified={"block_id": block_id, "is_stored": True})

    def run_balancer(self, **fields):
        while (progress := self.poll_balancer(**fields)).state == BalanceProgress.RUNNING:
            assert self.now < 100, progress
            self.advance_time(0.2)
            self.execute_block_commands()
        return progress

    def list_block_counts(self):
        return [worker.blocks for worker in self.state_machine.get_status().workers]


def create_driver(worker_count, block_count, holder_count=1, **settings):
    driver = BalanceDriver(worker_count=worker_count, **settings)
    holders = [f"worker-{number}" for number in range(1, holder_count + 1)]
    content = driver.write_file(
        "/file", block_count=block_count, replica_locations=holders, replication=holder_count
    )
    driver.apply_change(close_lease={"id": get_lease_id(content.blocks[0].block.id)})
    return driver


def test_empty_workers_get_their_share_and_no_block_moves_twice():
    driver = create_driver(worker_count=4, block_count=12, holder_count=2)
    progress = driver.run_balancer()
    assert (progress.state, progress.moved_blocks) == (BalanceProgress.EVEN, 12)
    assert (progress.min_bytes, progress.mean_bytes, progress.max_bytes) == (60, 60, 60)
    assert driver.list_block_counts() == [6, 6, 6, 6]
    assert driver.state_machine.get_status().store.copies_made == 0


def test_moves_start_at_the_rate_of_the_bandwidth():
    driver = create_driver(worker_count=2, block_count=20)
    driver.poll_balancer(bandwidth=10)
    driver.advance_time(3.5)
    assert len(driver.get_commands("worker-2", "copy_block")) == 3


@pytest.mark.parametrize(("stop", "copy_count"), [(True, 0), (False, 2)])
def test_run_ends_with_its_client_and_another_waits_until_then(stop, copy_count):
    driver = create_driver(worker_count=2, block_count=20)
    driver.poll_balancer(bandwidth=5)
    with pytest.raises(RetryableError, match="another `minimr admin balance`"):
        driver.poll_balancer(request_id="second")
    driver.poll_balancer(stop=stop)
    driver.advance_time(9)
    assert len(driver.get_commands("worker-2", "copy_block")) == copy_count
    assert driver.run_balancer(request_id="second").state == BalanceProgress.EVEN


def test_source_keeps_its_replica_if_the_copy_fails_verification():
    driver = create_driver(worker_count=2, block_count=2)
    driver.poll_balancer()
    driver.advance_time(0.2)
    (located,) = driver.get_commands("worker-2", "copy_block")
    block_id = located.block.id
    driver.send_message("worker-2", blocks={"stored": [block_id]})
    driver.send_message("worker-2", copied={"block_id": block_id, "is_stored": True})
    driver.send_message("worker-2", blocks={"corrupt": [block_id]})
    driver.send_message("worker-2", verified={"block_id": block_id, "is_stored": False})
    assert driver.get_commands("worker-1", "delete_blocks") == []


def test_file_deleted_during_its_moves_leaves_no_replica():
    driver = create_driver(worker_count=2, block_count=20)
    driver.poll_balancer()
    driver.advance_time(0.2)
    assert driver.state_machine.store.balancer.moves
    driver.apply_change(delete={"path": "/file"})
    progress = driver.run_balancer()
    assert (progress.state, progress.moved_blocks) == (BalanceProgress.EVEN, 0)
    assert driver.list_block_counts() == [0, 0]


def test_run_waits_for_a_dead_target_and_then_excludes_it():
    driver = create_driver(worker_count=3, block_count=12, heal_after=1)
    driver.poll_balancer()
    driver.advance_time(0.2)
    driver.detach_worker("worker-3")
    driver.advance_time(0.2)
    assert "Waiting for worker-3" in driver.poll_balancer().message
    progress = driver.run_balancer()
    assert (progress.state, progress.excluded_workers) == (progress.EVEN, ["worker-3 (dead)"])
    assert driver.list_block_counts() == [6, 6, 0]


def test_draining_unhealthy_and_full_workers_get_no_block():
    driver = create_driver(worker_count=5, block_count=12)
    driver.state_machine.drain_worker(DrainRequest(user="admin", worker="worker-3"))
    driver.set_disk("worker-4", DiskUsage(error="It is read-only."))
    driver.set_disk("worker-5", DiskUsage(used=950, available=50))
    progress = driver.run_balancer()
    assert driver.list_block_counts() == [6, 6, 0, 0, 0]
    assert progress.excluded_workers == ["worker-3 (draining)", "worker-4 (unhealthy)"]
    assert progress.state == BalanceProgress.LIMITED
    assert "too little free disk space" in progress.message


def test_run_ends_if_the_blocks_are_too_large():
    driver = create_driver(worker_count=2, block_count=3)
    progress = driver.run_balancer()
    assert (progress.state, driver.list_block_counts()) == (BalanceProgress.LIMITED, [2, 1])
    assert "blocks are too large" in progress.message


def test_nothing_moves_if_every_worker_has_every_block():
    progress = create_driver(worker_count=3, block_count=5, holder_count=3).run_balancer()
    assert (progress.state, progress.moved_blocks) == (BalanceProgress.EVEN, 0)


def test_replicas_stay_on_as_many_hosts():
    driver = create_driver(worker_count=2, block_count=12, holder_count=2)
    driver.attach_worker("worker-3", registration={"host": "worker-2"})
    progress = driver.run_balancer()
    assert (progress.state, driver.list_block_counts()) == (BalanceProgress.LIMITED, [12, 6, 6])
    assert "fewer hosts" in progress.message


def test_run_fails_if_copies_keep_failing_but_fills_the_other_workers():
    driver = create_driver(worker_count=3, block_count=12)
    driver.failing_targets = ["worker-3"]
    progress = driver.run_balancer()
    assert (progress.state, driver.list_block_counts()) == (BalanceProgress.FAILED, [6, 6, 0])
    assert "Copies to worker-3 keep failing" in progress.message


def test_run_fails_without_a_worker():
    progress = BalanceDriver(worker_count=0).run_balancer()
    assert progress.state == BalanceProgress.FAILED and "no worker is running" in progress.message


@pytest.mark.slow
def test_one_event_checks_a_bounded_number_of_blocks(monkeypatch):
    driver = create_driver(worker_count=2, block_count=20_000)
    driver.set_disk(
        "worker-2", DiskUsage(available=10)
    )  # Every block is checked, and none can move.
    check_counts, find_obstacle = Counter(), move_planner.BlockScan._find_obstacle

    def count_check(*arguments):
        check_counts[driver.now] += 1
        return find_obstacle(*arguments)

    monkeypatch.setattr(move_planner.BlockScan, "_find_obstacle", count_check)
    assert driver.run_balancer().state == BalanceProgress.LIMITED
    assert check_counts.total() >= 20_000 and max(check_counts.values()) <= 1000
