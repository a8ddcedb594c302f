"""The master schedules Java jobs, and commits the files that their tasks name."""

import pytest
from malformed_requests import generate_variants, get_bad_content_values
from state_machine_driver import HEALTHY_DISK, StateMachineDriver

from minimr.job.spec import JobSpec
from minimr.store.paths import MAX_DEPTH
from minimr.stubs.cluster_pb2 import AttemptCompletion
from minimr.stubs.jobs_pb2 import Attempt, JobRequest, JobStatus


@pytest.fixture
def driver():
    driver = StateMachineDriver(worker_count=0)
    driver.attach_worker("worker-1", can_run_java=True)
    driver.write_file("/job.jar")
    return driver


def submit_java_job(driver, map_count=1, reducers=0, output="/output", **options):
    return driver.submit_spec(
        JobSpec(jar="job.jar", reducers=reducers, speculation=False, **options),
        side_files=[{"name": "job.jar", "path": "/job.jar"}],
        java_splits=[{}] * map_count,
        output=output,
    )


def complete_with_files(driver, *names, replica_worker="worker-1"):
    """Complete the only running attempt. Return its id."""
    (attempt,) = driver.get_running_attempts()
    files = [
        {"name": name, "content": driver.make_content(attempt.id, 1, [replica_worker])}
        for name in names
    ]
    completion = AttemptCompletion(attempt_id=attempt.id, result={"files": files})
    driver.send_message(attempt.worker.id, completion=completion)
    return attempt.id


def get_writers(driver):
    """Return the id of the attempt that wrote each non-empty file below /output, by path."""
    return {
        inode.path: inode.record.blocks[0].id.rpartition(".")[0]
        for inode in driver.state_machine.store.inodes.by_id.values()
        if inode.parent and inode.path.startswith("/output/") and inode.record.blocks
    }


def count_output_blocks(driver):
    return len(driver.state_machine.store.replicas.committed_blocks) - 1  # Excludes the jar.


def test_files_of_maps_and_reduces_appear_together(driver):
    job_id = submit_java_job(driver, reducers=1)
    map_id = complete_with_files(driver, "side/a/m")
    assert get_writers(driver) == {}
    reduce_id = complete_with_files(driver, "part", "side/r")
    assert driver.get_job_status(job_id).state == JobStatus.SUCCEEDED
    expected = {"/output/side/a/m": map_id, "/output/part": reduce_id, "/output/side/r": reduce_id}
    assert get_writers(driver) == expected
    driver.apply_change(delete={"path": "/output/part"})
    assert count_output_blocks(driver) == 2


def test_commit_keeps_existing_files_and_replaces_equal_names(driver):
    driver.apply_change(make_directory={"path": "/output"})
    for name in ("kept", "part"):
        driver.write_file(f"/output/{name}")
    existing = get_writers(driver)
    job_id = submit_java_job(driver, map_count=2)
    complete_with_files(driver, "part", "_SUCCESS")
    last_id = complete_with_files(driver, "part")
    assert get_writers(driver) == existing | {"/output/part": last_id}
    assert count_output_blocks(driver) == 2
    assert "Several tasks wrote part" in driver.get_job_status(job_id).notices[-1]


@pytest.mark.parametrize(
    "name", ["first/child", "_SUCCESS/child", "directory", "a/" * (MAX_DEPTH - 1) + "b"]
)
def test_a_failed_commit_links_no_file(driver, name):
    for path in ("/output", "/output/directory"):
        driver.apply_change(make_directory={"path": path})
    job_id = submit_java_job(driver, map_count=2, max_attempts=1)
    complete_with_files(driver, "first")
    complete_with_files(driver, name)
    assert driver.get_job_status(job_id).state == JobStatus.FAILED
    assert get_writers(driver) == {}
    assert count_output_blocks(driver) == 0


@pytest.mark.parametrize("restarts_master", [False, True])
def test_killing_a_job_frees_its_files(driver, restarts_master):
    job_id = submit_java_job(driver, reducers=1)
    complete_with_files(driver, "a", "b")
    if restarts_master:
        driver.restart_master()
    assert count_output_blocks(driver) == 2
    driver.state_machine.tracker.kill_job(JobRequest(job_id=job_id, user="ann"))
    driver.commit_effects()
    assert count_output_blocks(driver) == 0


def test_a_reexecuted_map_replaces_its_files(driver):
    submit_java_job(driver, reducers=1)
    complete_with_files(driver, "old")
    driver.detach_worker("worker-1")
    driver.attach_worker("worker-1", can_run_java=True)
    map_id = complete_with_files(driver, "new")
    assert count_output_blocks(driver) == 1
    complete_with_files(driver)
    assert get_writers(driver) == {"/output/new": map_id}


def test_a_map_whose_file_has_no_live_replica_runs_again(driver):
    driver.attach_worker("worker-2")
    job_id = submit_java_job(driver, reducers=1)
    complete_with_files(driver, "side", replica_worker="worker-2")
    driver.detach_worker("worker-2")
    complete_with_files(driver, "part")
    assert driver.get_job_status(job_id).state == JobStatus.RUNNING
    expected = {"/output/side": complete_with_files(driver, "side")}
    expected["/output/part"] = complete_with_files(driver, "part")
    assert get_writers(driver) == expected
    assert count_output_blocks(driver) == 2


def test_invalid_files_fail_their_attempt(driver):
    def make_completions():
        (attempt,) = driver.get_running_attempts()
        content, other_content = (driver.make_content(attempt.id) for _ in range(2))
        file = {"name": "a", "content": content}
        bad_values = get_bad_content_values("result.files.0.content", content) | {
            "result.files.0.content.block_size": [0, -1],
            "result.files.0.name": ["", "/a", "../a", "a//b", "a/", "a\0", "n" * 256],
            "result.files": [
                [file, file | {"content": other_content}],
                [file, file | {"name": "b"}],
            ],
            "result.part": [{"replication": 1}],
        }
        valid = AttemptCompletion(attempt_id=attempt.id, result={"files": [file]})
        return list(generate_variants(valid, bad_values))

    job_id = submit_java_job(driver, max_attempts=100)
    case_count = len(make_completions())
    for index in range(case_count):
        driver.send_message("worker-1", completion=make_completions()[index])
    assert driver.get_attempt_states(job_id) == [Attempt.FAILED] * case_count + [Attempt.RUNNING]
    assert count_output_blocks(driver) == 0


def test_a_job_without_an_output_cannot_have_files(driver):
    job_id = submit_java_job(driver, output="", max_attempts=1)
    complete_with_files(driver, "part")
    assert "a Java job without an output" in driver.get_job_status(job_id).error


def test_a_java_job_waits_until_a_worker_has_java():
    driver = StateMachineDriver()
    driver.write_file("/job.jar")
    job_id = submit_java_job(driver)
    assert "no live worker can run Java" in driver.get_job_status(job_id).waiting_for
    driver.detach_worker("worker-1")
    driver.attach_worker("worker-1", can_run_java=True)
    assert [attempt.job_id for attempt in driver.get_running_attempts()] == [job_id]


def test_a_failed_task_is_retried_on_the_only_java_worker(driver):
    driver.attach_worker("worker-2")
    submit_java_job(driver)
    driver.fail_attempt(*driver.get_running_attempts())
    assert [attempt.worker.id for attempt in driver.get_running_attempts()] == ["worker-1"]


def test_an_unschedulable_java_job_neither_preempts_nor_prevents_speculation():
    driver = StateMachineDriver(worker_count=2)
    driver.write_file("/job.jar")
    driver.advance_time(1)
    job_id = driver.submit_job("bob", map_count=2, speculation=True)
    submit_java_job(driver)
    driver.advance_time(4)
    assert driver.get_attempt_states(job_id) == [Attempt.RUNNING] * 2
    first, straggler = driver.get_running_attempts()
    driver.complete_attempt(first)
    heartbeat = {"disk": HEALTHY_DISK, "progress": {straggler.id: 0.01}}
    driver.send_message(straggler.worker.id, heartbeat=heartbeat)
    driver.advance_time(1)
    assert [attempt.index for attempt in driver.get_running_attempts()] == [straggler.index] * 2


@pytest.mark.parametrize(
    ("trace", "expected"),
    [
        ("a.Error: x\n\tat A.map(A.java:1)", "a.Error: x"),
        ("a.Error: x\n at [line 1]\n\tat A.map(A.java:1)", "a.Error: x"),
        (
            "a.Error\n\tat A.f\nCaused by: b.Error\n\tat B.f\nCaused by: c.Error: y\n\t... 2 more",
            "a.Error; Caused by: c.Error: y",
        ),
    ],
)
def test_the_retry_notice_has_the_exception_line(driver, trace, expected):
    job_id = submit_java_job(driver)
    (attempt,) = driver.get_running_attempts()
    completion = AttemptCompletion(attempt_id=attempt.id, failure={"message": trace})
    driver.send_message("worker-1", completion=completion)
    assert driver.get_job_status(job_id).notices[-1].endswith(f"will be retried: {expected}")
