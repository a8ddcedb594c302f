"""With more users than slots, every user gets a slot, and long tasks still finish."""

import itertools
import math

import pytest
from state_machine_driver import StateMachineDriver

from minimr.stubs.jobs_pb2 import Attempt, JobStatus


class Workload:
    """Jobs whose attempts succeed after a fixed duration."""

    def __init__(self, slots):
        self.driver = StateMachineDriver(slots=slots)
        self._durations = {}

    def submit_job(self, user, task_seconds, **options):
        job_id = self.driver.submit_job(user, **options)
        self._durations[job_id] = task_seconds
        return job_id

    def advance_time(self, seconds):
        for _ in range(seconds):
            self.driver.advance_time(1)
            for attempt in self.driver.get_running_attempts():
                if self.driver.now - attempt.started_ms / 1000 >= self._durations[attempt.job_id]:
                    self.driver.complete_attempt(attempt)

    def has_succeeded(self, job_id):
        return self.driver.get_job_status(job_id).state == JobStatus.SUCCEEDED

    def wait_until_succeeded(self, job_ids, timeout):
        deadline = self.driver.now + timeout
        while not all(map(self.has_succeeded, job_ids)):
            assert self.driver.now < deadline
            self.advance_time(1)

    def count_preemptions(self, job_id):
        attempts = self.driver.get_stored_attempts(job_id)
        return sum(attempt.state == Attempt.KILLED for attempt in attempts)


def start_non_terminating_jobs(slots):
    workload = Workload(slots)
    for number in range(slots):
        workload.submit_job(f"endless-{number}", math.inf)
    return workload


@pytest.mark.parametrize("slots", [1, 3])
def test_non_terminating_tasks_do_not_starve_another_user(slots):
    workload = start_non_terminating_jobs(slots)
    workload.wait_until_succeeded(
        [workload.submit_job("dana", 1, map_count=4, reducers=1)], timeout=20
    )


def test_scheduling_delay_does_not_grow_with_each_new_job():
    workload = start_non_terminating_jobs(3)
    for _ in range(20):
        workload.wait_until_succeeded([workload.submit_job("dana", 1)], timeout=15)


@pytest.mark.parametrize(("slots", "user_count"), [(1, 2), (3, 4), (3, 9)])
def test_long_tasks_of_more_users_than_slots_finish_with_bounded_waste(slots, user_count):
    workload = Workload(slots)
    job_ids = [workload.submit_job(f"user-{number}", 200) for number in range(user_count)]
    workload.wait_until_succeeded(job_ids, timeout=2.5 * 200 * math.ceil(user_count / slots))
    assert max(map(workload.count_preemptions, job_ids)) <= 3


def test_long_task_finishes_among_non_terminating_tasks_and_short_jobs():
    workload = start_non_terminating_jobs(3)
    job_id = workload.submit_job("dana", 100)
    for number in itertools.count():
        workload.wait_until_succeeded([workload.submit_job(f"short-{number}", 1)], timeout=15)
        if workload.has_succeeded(job_id):
            break
        assert workload.driver.now < 2000


def test_one_short_job_preempts_only_one_long_attempt():
    workload = Workload(slots=3)
    job_ids = [workload.submit_job(f"user-{number}", 300) for number in range(3)]
    workload.advance_time(100)
    workload.submit_job("dana", 1, map_count=30)
    workload.wait_until_succeeded(job_ids, timeout=600)
    assert sum(map(workload.count_preemptions, job_ids)) == 1


def test_time_slicing_does_not_apply_between_jobs_of_one_user():
    workload = Workload(slots=1)
    job_ids = [workload.submit_job("ann", 50) for _ in range(2)]
    workload.wait_until_succeeded(job_ids, timeout=105)
