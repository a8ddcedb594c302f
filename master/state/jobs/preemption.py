"""Preempts running attempts, so that a job without a slot need not wait for long tasks.

Fair share: a user or job that runs at least two attempts more than the waiting one loses one.

Time slices: with more users than slots, no user exceeds the fair share. A user with no running
attempt then takes the slot of an attempt that has exceeded its job's time slice. The preempted job
waits for as long as the attempt had run, and its time slice grows to a multiple of that duration. A
finite task is therefore preempted a logarithmic number of times before it fits its time slice.
"""

from collections.abc import Collection, Iterable

from minimr.master.state.context import MasterContext

from .attempts import AttemptManager
from .model import FIRST_TIME_SLICE_SECONDS, RunningAttempt, StageState
from .scheduler import Scheduler

_FAIR_SHARE_DELAY_SECONDS = 2.0  # With short tasks, a slot becomes free within this time.
_INTERVAL_SECONDS = 0.5  # A pass compares each waiting job with each running attempt.
_TIME_SLICE_GROWTH = 4


class Preemptor:
    def __init__(
        self, context: MasterContext, attempts: AttemptManager, scheduler: Scheduler
    ) -> None:
        self._context = context
        self._attempts = attempts
        self._scheduler = scheduler
        self._next_pass_at = 0.0

    def preempt_for_waiting_jobs(self, jobs: Collection[StageState]) -> None:
        now = self._context.now
        for job in jobs:
            if job.running_count or not job.current_phase.waiting:
                job.starved_since = None
            elif job.starved_since is None:
                job.starved_since = now
        if now < self._next_pass_at:
            return
        self._next_pass_at = now + _INTERVAL_SECONDS
        for job in sorted(jobs, key=lambda job: job.last_scheduled_at):
            if job.starved_since is not None and job.current_phase.waiting:
                self._preempt_for_job(job, waited_seconds=now - job.starved_since)

    def _preempt_for_job(self, job: StageState, waited_seconds: float) -> None:
        if waited_seconds < _FAIR_SHARE_DELAY_SECONDS:
            return
        victim = self._choose_victim(job, self._list_above_fair_share(job))
        if not victim and self._is_time_slice_due(job, waited_seconds):
            victim = self._choose_victim(job, self._list_past_time_slice(job))
            if victim:
                elapsed = self._context.now - victim.started_at
                victim.job.time_slice = max(victim.job.time_slice, _TIME_SLICE_GROWTH * elapsed)
                victim.job.last_scheduled_at = self._context.now + elapsed
        if victim:
            job.starved_since = None
            self._attempts.kill_attempt(victim, f"Preempted for {job.id}, which had no slot.")
            self._scheduler.fill_slots([job])

    def _choose_victim(
        self, job: StageState, candidates: Iterable[RunningAttempt]
    ) -> RunningAttempt | None:
        """Prefer an attempt of a speculated task, and then the most recently started one."""
        task = next(iter(job.current_phase.waiting))
        usable = (
            running
            for running in candidates
            if running.worker.is_schedulable
            and self._scheduler.is_eligible(job, task, running.worker)
        )
        return max(usable, key=lambda r: (len(r.task.running), r.started_at), default=None)

    def _list_above_fair_share(self, job: StageState) -> list[RunningAttempt]:
        """Return the attempts of users or jobs that hold at least two slots more than `job`.

        With a difference of one, two jobs would preempt each other indefinitely.
        """
        by_user = self._attempts.by_user
        return [
            running
            for running in self._attempts.running.values()
            if (running.job.user == job.user and running.job.running_count > 1)
            or by_user[running.job.user] > by_user[job.user] + 1
        ]

    def _is_time_slice_due(self, job: StageState, waited_seconds: float) -> bool:
        return (
            not self._attempts.by_user[job.user]
            and waited_seconds >= FIRST_TIME_SLICE_SECONDS
            and self._context.now >= job.last_scheduled_at
        )

    def _list_past_time_slice(self, job: StageState) -> list[RunningAttempt]:
        """Return the attempts that `job` may preempt under the time slice rule.

        A job that was never preempted need not wait for an extended time slice to expire. Otherwise
        non-terminating tasks would make each new job wait longer than the last. The attempt with
        the shortest extended time slice is exempt. A non-terminating task's time slice grows
        without bound, so the exemption passes to the tasks that can finish.
        """
        expired, extended = [], []
        for running in self._attempts.running.values():
            if self._context.now - running.started_at > running.job.time_slice:
                expired.append(running)
            elif running.job.time_slice > FIRST_TIME_SLICE_SECONDS:
                extended.append(running)
        if job.time_slice > FIRST_TIME_SLICE_SECONDS:
            return expired
        extended.sort(key=lambda running: (running.job.time_slice, running.started_at))
        return expired + extended[1:]
