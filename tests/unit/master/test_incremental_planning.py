"""A large job is planned in several events, between which any state may change."""

import itertools

import pytest
from state_machine_driver import StateMachineDriver

from minimr.errors import PathNotFoundError
from minimr.job.counters import USER
from minimr.job.results import CounterTotals, sum_counters
from minimr.job.spec import JobSpec
from minimr.master.state.jobs import scheduler
from minimr.master.state.operations import run_to_completion
from minimr.stubs.jobs_pb2 import AttemptResult, InputFile, JobRequest, JobStatus, SubmitRequest
from minimr.stubs.store_pb2 import Delete


@pytest.fixture
def driver():
    driver = StateMachineDriver(slots=4, trash_interval=0)
    driver.state_machine.context.max_step_size = 1
    driver.defers_operations = True
    for path in ("/a", "/b"):
        driver.write_file(path)
    return driver


def make_request():
    return SubmitRequest(
        request_id="submit",
        user="ann",
        code_bundle={"spec": JobSpec(input="/*", reducers=0).encode()},
        inputs=[InputFile(path=path, label=path) for path in ("/a", "/b")],
        output="/out",
    )


def test_a_submit_fails_if_an_input_is_deleted_while_it_is_planned(driver):
    request = make_request()
    operation = driver.state_machine.plan_job(request)
    next(operation)
    driver.apply_change(delete=Delete(path="/a"))
    stage = run_to_completion(operation)
    with pytest.raises(PathNotFoundError, match="/a"):
        driver.state_machine.submit_job(request, stage)
    assert driver.state_machine.tracker.jobs == {}
    assert not any(i.reference_count for i in driver.state_machine.store.inodes.by_id.values())


@pytest.mark.parametrize("deletes_input", [False, True])
def test_a_retry_that_overtakes_a_submit_starts_the_only_job(driver, deletes_input):
    state_machine, request = driver.state_machine, make_request()
    operation = state_machine.plan_job(request)
    next(operation)
    reply = state_machine.submit_job(make_request())
    if deletes_input:
        driver.apply_change(delete=Delete(path="/b"))
    assert state_machine.submit_job(request, run_to_completion(operation)) == reply
    assert list(state_machine.tracker.jobs) == [reply.id]


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_job_can_be_killed_while_its_end_is_planned(driver, is_killed):
    job_id = driver.state_machine.submit_job(make_request()).id
    driver.commit_effects()
    driver.complete_running_attempts()
    driver.advance_time(0.2)
    (operation,) = driver.operations
    if is_killed:
        driver.state_machine.tracker.kill_job(JobRequest(job_id=job_id, user="ann"))
    run_to_completion(operation)
    expected_state = JobStatus.KILLED if is_killed else JobStatus.SUCCEEDED
    assert driver.get_job_status(job_id).state == expected_state
    assert ("out" in driver.state_machine.store.inodes.root.children) != is_killed


def test_the_next_pass_of_the_scheduler_continues_a_long_one(driver, monkeypatch):
    monkeypatch.setattr(scheduler, "_MAX_BLOCKS_PER_PASS", 1)
    driver.state_machine.submit_job(make_request())
    for count in (1, 2):
        driver.commit_effects()
        assert [attempt.is_local for attempt in driver.get_running_attempts()] == [True] * count


def test_counter_totals_depend_on_neither_order_nor_removed_results():
    amounts = [{"real": 0.1}, {"real": 0.2}, {"integer": 3}, {"real": 0.3}]
    results = [AttemptResult(counters=[{"group": USER, "name": "n"} | each]) for each in amounts]
    removed = AttemptResult(counters=[{"name": "other", "real": 1}, {"name": "n", "integer": 1}])
    expected = sum_counters(results)
    assert expected == {(USER, "n"): pytest.approx(3.6)}
    for permutation in itertools.permutations(results):
        totals = CounterTotals()
        for key, result in enumerate([removed, *permutation]):
            totals.add_result(key, result)
        totals.remove_result(0, removed)
        assert totals.to_counters() == expected


def test_order_of_counter_totals_is_independent_of_commit_order():
    results = [
        AttemptResult(counters=[{"group": USER, "name": name, "integer": 1}]) for name in "ba"
    ]
    for permutation in itertools.permutations(results):
        assert list(sum_counters(permutation)) == [(USER, "a"), (USER, "b")]
