"""Which map outputs the master has prefetched, by which worker, and where the reduces then run."""

import pytest
from state_machine_driver import StateMachineDriver

from minimr.stubs.jobs_pb2 import REDUCE
from minimr.util.units import MIB


def list_prefetches(driver):
    return {
        name: [
            (sorted(command.partitions), [output.attempt_id for output in command.outputs.outputs])
            for command in commands
        ]
        for name in driver.sessions
        if (commands := driver.get_commands(name, "prefetch"))
    }


def test_reduces_start_on_the_workers_that_prefetched_their_partitions():
    driver = StateMachineDriver(worker_count=3)
    driver.submit_job(map_count=3, reducers=4)
    first, second, third = driver.get_running_attempts()
    for attempt in (second, first):
        driver.complete_attempt(attempt, output_bytes=MIB)
    driver.advance_time(0.2)
    assert list_prefetches(driver) == {
        "worker-1": [([0, 3], [second.id])],
        "worker-2": [([1], [first.id])],
        "worker-3": [([2], [second.id, first.id])],
    }
    driver.complete_attempt(third, output_bytes=MIB)
    assigned = {a.index: (a.kind, a.worker.id) for a in driver.get_running_attempts()}
    assert assigned == {index: (REDUCE, f"worker-{index + 1}") for index in range(3)}


def test_a_reduce_does_not_wait_for_its_preferred_worker():
    driver = StateMachineDriver(worker_count=2)
    driver.submit_job(map_count=3, reducers=1)
    driver.complete_attempt(driver.get_running_attempts()[1], output_bytes=MIB)
    driver.advance_time(0.1)
    assert list(list_prefetches(driver)) == ["worker-1"]
    driver.detach_worker("worker-1")
    for _ in range(2):
        driver.complete_running_attempts(output_bytes=MIB)
        driver.advance_time(0.1)
    assert [(a.kind, a.worker.id) for a in driver.get_running_attempts()] == [(REDUCE, "worker-2")]


@pytest.mark.parametrize("reason", ["small output", "one host", "competing job"])
def test_nothing_is_prefetched_without_a_gain(reason):
    driver = StateMachineDriver(worker_count=2)
    if reason == "one host":
        for port, worker in enumerate(driver.state_machine.workers.live.values(), start=1):
            worker.peer.address = f"127.0.0.1:{port}"
    driver.submit_job(map_count=2, reducers=2)
    if reason == "competing job":
        driver.submit_job(user="bob", map_count=2)
    output_bytes = 1000 if reason == "small output" else MIB
    driver.complete_attempt(driver.get_running_attempts()[0], output_bytes=output_bytes)
    driver.advance_time(0.1)
    assert list_prefetches(driver) == {}
