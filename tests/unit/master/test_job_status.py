"""What the master reports about a job: stages, the queued state, lost maps and notices."""

import pytest
from state_machine_driver import StateMachineDriver

from minimr.job import shuffle
from minimr.job.counters import USER, Counters
from minimr.job.spec import Repeat
from minimr.master.state.jobs import history
from minimr.stubs.cluster_pb2 import AttemptCompletion, BlockReport
from minimr.stubs.jobs_pb2 import Attempt, Counter, JobRequest, JobStatus, StageStatus

REPLICA_NOTICE = "The output currently has fewer than 2 replicas."


def read_stages(driver, job_id):
    return [StageStatus.FromString(row) for _, row in driver.database.read_rows("stages", job_id)]


def complete_round(driver, seconds, amount):
    driver.advance_time(seconds)
    driver.complete_running_attempts(counters=[Counter(group=USER, name="moved", integer=amount)])


def test_each_round_keeps_its_times_and_counters_across_a_restart():
    driver = StateMachineDriver()
    driver.advance_time(1)
    job_id = driver.submit_job(repeat=Repeat(times=3), split_size=100)
    complete_round(driver, 0.5, 7)
    driver.advance_time(0.3)
    (attempt,) = driver.get_running_attempts()
    blocks = [*driver.state_machine.store.replicas.by_block]
    driver.restart_master()
    driver.attach_worker("worker-1", attempt_ids=[attempt.id])
    driver.send_message("worker-1", blocks=BlockReport(stored=blocks))
    complete_round(driver, 0.7, 5)
    driver.advance_time(0.2)
    driver.state_machine.tracker.kill_job(JobRequest(job_id=job_id, user="ann"))
    driver.commit_effects()

    stages = read_stages(driver, job_id)
    assert [(s.round, s.label, s.started_ms, s.ended_ms) for s in stages] == [
        (1, "round 1", 1000, 1500),
        (2, "round 2", 1500, 2500),
        (3, "round 3", 2500, 2700),
    ]
    amounts = [Counters().add_messages(s.counters).get((USER, "moved")) for s in stages]
    assert amounts == [7, 5, None] and stages[-1].state == JobStatus.KILLED
    labels = [attempt.stage_label for attempt in driver.get_stored_attempts(job_id)]
    assert labels == ["round 1", "round 2", "round 3"]
    assert driver.get_stored_attempts(job_id)[-1].reason == "Its job was killed."


def test_stages_are_deleted_only_with_their_job(monkeypatch):
    monkeypatch.setattr(history, "MAX_RETAINED_JOBS", 1)
    driver = StateMachineDriver()
    job_ids = [driver.submit_job(), driver.submit_job()]
    for _ in job_ids:
        driver.complete_running_attempts()
    assert [len(read_stages(driver, job_id)) for job_id in job_ids] == [0, 1]


def test_job_is_queued_for_every_user_until_its_first_attempt_starts():
    driver = StateMachineDriver()
    driver.submit_job(map_count=2), driver.submit_job(user="bob")

    def list_queued():
        return [job.is_queued for job in driver.state_machine.tracker.list_summaries("eve")]

    assert list_queued() == [False, True]
    driver.complete_running_attempts()  # The first job now waits, but it has started.
    assert list_queued() == [False, False]
    driver.restart_master()
    assert list_queued() == [False, False]


def test_map_output_is_lost_only_while_its_worker_is_disconnected():
    driver = StateMachineDriver(worker_count=2)
    request = JobRequest(job_id=driver.submit_job(map_count=2, reducers=1), user="ann")
    tracker, (attempt, _) = driver.state_machine.tracker, driver.get_running_attempts()
    driver.complete_attempt(attempt)
    assert not tracker.get_lost_output_ids(request)
    driver.detach_worker(attempt.worker.id)
    assert tracker.get_lost_output_ids(request) == {attempt.id}
    driver.attach_worker(attempt.worker.id, map_outputs=[attempt.id])
    assert not tracker.get_lost_output_ids(request)
    driver.detach_worker(attempt.worker.id)
    tracker.kill_job(request)
    driver.commit_effects()
    assert [a.is_output_lost for a in driver.get_stored_attempts(request.job_id)] == [True, False]


def test_disconnect_of_an_idle_worker_is_reported_if_it_has_map_output():
    driver = StateMachineDriver(worker_count=3)
    job_id = driver.submit_job(map_count=2, reducers=1)
    driver.complete_attempt(driver.get_running_attempts()[0])
    for worker_id in ("worker-3", "worker-1", "worker-2"):
        driver.detach_worker(worker_id)
    assert driver.get_job_status(job_id).notices == [
        "Worker worker-1 disconnected. Its finished maps run again if a reduce needs their output.",
        "Worker worker-2 disconnected. Its tasks are rescheduled.",
    ]


@pytest.mark.parametrize("restarts_master", [False, True])
def test_replica_notice_ends_when_the_output_is_replicated(restarts_master):
    driver = StateMachineDriver(worker_count=2)
    job_id = driver.submit_job()
    (attempt,) = driver.get_running_attempts()
    part = driver.make_content(attempt.id, replication=2)
    report = BlockReport(stored=[part.blocks[0].block.id])
    completion = AttemptCompletion(attempt_id=attempt.id, result={"part": part})
    driver.send_message("worker-1", completion=completion)
    if restarts_master:
        driver.restart_master()
        driver.attach_worker("worker-1"), driver.attach_worker("worker-2")
        driver.send_message("worker-1", blocks=report)

    def list_notices():
        (summary,) = driver.state_machine.tracker.list_summaries("ann")
        return [*summary.notices, *driver.get_job_status(job_id).notices]

    assert list_notices() == [REPLICA_NOTICE] * 2
    driver.send_message("worker-2", blocks=report)
    assert list_notices() == []


def test_replica_notice_that_an_earlier_release_stored_is_dropped():
    driver = StateMachineDriver()
    job_id = driver.submit_job()
    driver.complete_running_attempts()
    status = driver.get_job_status(job_id)
    status.notices[:] = ["The output has fewer than 3 copies for now.", "Other.", REPLICA_NOTICE]
    driver.database.tables["jobs"][job_id] = status.SerializeToString()
    driver.restart_master()
    assert driver.get_job_status(job_id).notices == ["Other."]


def test_notices_beyond_the_limit_are_declared_omitted():
    driver = StateMachineDriver(slots=35)
    job_id = driver.submit_job(map_count=35)
    for attempt in driver.get_running_attempts():
        driver.fail_attempt(attempt)
    notices = driver.get_job_status(job_id).notices
    assert len(notices) == 31 and notices[-1].startswith("Further notices are omitted.")


def test_completion_with_too_many_shuffle_sources_fails_its_attempt():
    driver = StateMachineDriver()
    job_id = driver.submit_job()
    sources = {f"worker-{index}": 1 for index in range(shuffle.MAX_SOURCES + 2)}
    driver.complete_running_attempts(shuffle_bytes=sources)
    assert driver.get_attempt_states(job_id) == [Attempt.FAILED, Attempt.RUNNING]
