"""Appends cost constant metadata, and the documented limits fit the master and its messages."""

import time

import pytest
from state_machine_driver import StateMachineDriver

from minimr.job.counters import MAX_COUNTERS, MAX_NAME_LENGTH, USER
from minimr.job.limits import MAX_INPUT_FILES, MAX_SIDE_FILES
from minimr.job.spec import MAX_REDUCERS, JobSpec
from minimr.job.splits import MAX_SPLITS
from minimr.rpc.transport import MAX_MESSAGE_BYTES
from minimr.store import MAX_BLOCKS_PER_FILE
from minimr.stubs.jobs_pb2 import REDUCE, Attempt, Counter, InputFile, JobStatus
from minimr.stubs.store_pb2 import CommitFile, Delete, Empty, ListRequest, Rename, SetAttributes


def get_block_ids(driver, path):
    (checked,) = driver.state_machine.store.check_files(ListRequest(user="admin", path=path))
    return [located.block.id for located in checked.blocks]


def measure_appends(driver, count):
    """Return the metadata bytes and CPU seconds of `count` appends."""
    written_bytes, started = driver.written_bytes, time.process_time()
    for _ in range(count):
        driver.write_file("/log", CommitFile.APPEND)
        list(
            driver.state_machine.store.namespace.list_entries(ListRequest(user="ann", path="/log"))
        )
    return driver.written_bytes - written_bytes, time.process_time() - started


def test_append_cost_is_independent_of_file_length():
    driver = StateMachineDriver()
    first_bytes, first_seconds = measure_appends(driver, 1000)
    measure_appends(driver, 2000)
    last_bytes, last_seconds = measure_appends(driver, 1000)
    assert driver.written_bytes < 2_000_000
    assert last_bytes < 1.2 * first_bytes
    assert last_seconds < 4 * first_seconds  # Quadratic growth gives a factor of 7.


@pytest.mark.parametrize("initial_block_count", [0, 3])
def test_extents_survive_restarts_in_order_and_are_deleted_with_the_file(initial_block_count):
    driver = StateMachineDriver()
    contents = [driver.write_file("/a", block_count=initial_block_count)]
    for block_count in (0, 1, 12, 0, 2):
        contents.append(driver.write_file("/a", CommitFile.APPEND, block_count=block_count))
        driver.apply_change(rename=Rename(source="/a", target="/b"))
        driver.apply_change(set_attributes=SetAttributes(path="/b", mode=0o600))
        driver.restart_master()
        driver.attach_worker("worker-1")
        expected = [written.block.id for content in contents for written in content.blocks]
        assert (
            get_block_ids(driver, "/b")
            == expected
            == list(driver.state_machine.store.replicas.committed_blocks)
        )
        driver.apply_change(rename=Rename(source="/b", target="/a"))
    driver.apply_change(delete=Delete(path="/a"))
    assert driver.database.read_rows("extents") == []


def test_a_job_has_the_maximum_number_of_counters():
    driver = StateMachineDriver()
    job_id = driver.submit_job()
    names = [f"{number:0{MAX_NAME_LENGTH}}" for number in range(MAX_COUNTERS)]
    counters = [Counter(group=USER, name=name, integer=1) for name in names]
    driver.complete_attempt(*driver.get_running_attempts(), counters=counters)
    status = driver.get_job_status(job_id)
    assert [counter.name for counter in status.counters if counter.group == USER] == names


@pytest.mark.slow
def test_a_file_has_the_maximum_number_of_blocks():
    driver = StateMachineDriver(worker_count=3)
    replica_locations = list(driver.sessions)
    driver.write_file(
        "/big", block_count=MAX_BLOCKS_PER_FILE, replica_locations=replica_locations, replication=3
    )
    (checked,) = driver.state_machine.store.check_files(ListRequest(user="ann", path="/big"))
    assert len(checked.blocks) == MAX_BLOCKS_PER_FILE
    assert checked.ByteSize() < MAX_MESSAGE_BYTES


@pytest.mark.slow
def test_one_assignment_packs_the_maximum_number_of_inputs_and_side_files():
    driver = StateMachineDriver()
    path = "/" + "p" * 99
    driver.write_file(path)
    lease_id = driver.apply_change(open_lease=Empty()).id
    side_files = [
        InputFile(name=f"{number:0100}", label=path, content=driver.make_content(lease_id))
        for number in range(MAX_SIDE_FILES)
    ]
    inputs = [InputFile(path=path, label=path, name=path, uri=path)] * MAX_INPUT_FILES
    spec = JobSpec(input=path, split_size=1 << 40)
    driver.submit_spec(spec, inputs=inputs, side_files=side_files)
    command = driver.commands["worker-1"][-1]
    assert len(command.start.input_ranges) == MAX_INPUT_FILES
    assert len(command.start.stage.side_files) == MAX_SIDE_FILES
    assert command.ByteSize() < MAX_MESSAGE_BYTES


@pytest.mark.slow
def test_a_job_has_the_maximum_number_of_reducers():
    driver = StateMachineDriver()
    job_id = driver.submit_job(reducers=MAX_REDUCERS)
    driver.complete_attempt(*driver.get_running_attempts(), partition_records=[1] * MAX_REDUCERS)
    while running := driver.get_running_attempts():
        driver.complete_attempt(*running)
    status = driver.get_job_status(job_id)
    assert (status.state, len(status.result)) == (JobStatus.SUCCEEDED, MAX_REDUCERS)


@pytest.mark.slow
def test_a_reduce_locates_the_outputs_of_the_maximum_number_of_maps():
    driver = StateMachineDriver()
    job_id = driver.submit_job(map_count=MAX_SPLITS, reducers=1)
    for _ in range(1000):
        driver.complete_attempt(*driver.get_running_attempts())
    # Commit the other maps directly: scheduling them individually takes minutes.
    tracker = driver.state_machine.tracker
    job, (last,) = tracker.jobs[job_id], driver.get_running_attempts()
    for task in list(job.maps.waiting):
        committed_attempt = Attempt(id=f"{0:016x}-{task.index}", worker=last.worker)
        tracker.result_handler.commit_attempt(job, task, committed_attempt)
        task.is_done = True
        job.maps.update_task_state(task)
    driver.complete_attempt(last)
    assert [attempt.kind for attempt in driver.get_running_attempts()] == [REDUCE]
    located = tracker.get_map_outputs(job_id)
    assert len(located.outputs) == MAX_SPLITS
    assert located.ByteSize() < MAX_MESSAGE_BYTES
