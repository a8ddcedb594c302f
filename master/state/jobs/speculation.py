"""Speculative execution of stragglers (MapReduce paper, section 3.6).

When a job has no waiting task, a free slot may run a second attempt of a slow task. The first
attempt to succeed is committed, and the other is killed.
"""

from collections.abc import Iterable

from minimr.master.state.context import MasterContext

from .attempts import AttemptManager
from .model import StageState, Task
from .scheduler import Scheduler

# Below this runtime, start-up cost dominates an attempt's progress rate.
_MIN_RUNTIME_SECONDS = 1.0
# A straggler's estimated duration exceeds the expected duration by this factor. Normal variance is
# lower.
_STRAGGLER_FACTOR = 2.5


def start_speculative_attempts(
    context: MasterContext,
    attempts: AttemptManager,
    scheduler: Scheduler,
    jobs: Iterable[StageState],
) -> None:
    for job in jobs:
        phase = job.current_phase
        if (
            not attempts.free_workers
            or not job.step_spec.speculation
            or phase.waiting
            or not phase.timed_count
            # A second attempt would fail to fetch, and keep the lost map from running again.
            or (phase is job.reduces and not job.maps.is_done)
        ):
            continue
        gains = [
            (gain, task)
            for task in phase.active
            if (gain := _estimate_time_saved(task, context.now)) > 0
        ]
        for _, task in sorted(gains, key=lambda pair: -pair[0]):
            if worker := scheduler.find_free_worker(job, task):
                scheduler.start_task(job, task, worker)


def _estimate_time_saved(task: Task, now: float) -> float:
    """Estimate the seconds that a speculative attempt of `task` would save."""
    first = task.running[0]
    elapsed, projected = now - first.started_at, first.estimate_duration(now)
    expected = task.phase.estimate_duration(task)
    if len(task.running) > 1 or elapsed < _MIN_RUNTIME_SECONDS:
        return 0.0
    return projected - elapsed - expected if projected > _STRAGGLER_FACTOR * expected else 0.0
