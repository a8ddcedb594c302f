"""Overlaps the shuffle with the maps, without a slot for a waiting reduce.

Each reduce gets a preferred worker, whose daemon copies that partition of each map that finishes.
The scheduler starts the reduce there if it can. Nothing here is stored or acknowledged, because a
reduce fetches whatever has no copy.
"""

import itertools
from collections import deque
from collections.abc import Collection

from minimr.master.state.membership import WorkerRegistry, WorkerState
from minimr.stubs.cluster_pb2 import Prefetch, WorkerCommand
from minimr.stubs.jobs_pb2 import Attempt, MapOutputs
from minimr.util.units import KIB

from .model import StageState, Task

# A smaller partition takes about as long to copy on its own as to fetch together with the others.
_MIN_PARTITION_BYTES = 128 * KIB


def send_prefetch_commands(workers: WorkerRegistry, jobs: Collection[StageState]) -> None:
    """Announce the maps that have finished since the last call, in one command for each worker."""
    waiting_jobs = [job for job in jobs if job.current_phase.waiting]
    for job in jobs:
        attempts, job.new_outputs = job.new_outputs, []
        # If jobs compete for slots, a reduce seldom gets its worker, and its copies are wasted.
        if not attempts or job.maps.is_done or any(other is not job for other in waiting_jobs):
            continue
        min_bytes = _MIN_PARTITION_BYTES * len(job.reduces.tasks)
        sources = [
            (attempt, source)
            for attempt in attempts
            if attempt.result.output_bytes >= min_bytes
            and attempt.state == Attempt.SUCCEEDED
            and (source := workers.live.get(attempt.worker.id))
        ]
        if sources and not job.preferred_reduces:
            job.preferred_reduces = _assign_reduces(workers, job)
        for worker_id, tasks in job.preferred_reduces.items() if sources else ():
            _send_command(workers, job, workers.by_id[worker_id], tasks, sources)


def _assign_reduces(workers: WorkerRegistry, job: StageState) -> dict[str, deque[Task]]:
    """Distribute the reduces over all slots, as the scheduler would. Return none on one host."""
    candidates = [
        worker
        for worker in workers.live.values()
        if worker.is_schedulable and job.can_run_on(worker)
        if worker.id not in job.excluded_workers
    ]
    if len(set(map(_get_host, candidates))) < 2:
        return {}
    # Sorted by id too, so that a restarted master is likely to choose the same workers.
    candidates.sort(key=lambda worker: (worker not in job.code_sent_sessions, worker.id))
    slots = (
        worker
        for slot in range(max(worker.record.registration.slots for worker in candidates))
        for worker in candidates
        if slot < worker.record.registration.slots
    )
    queues: dict[str, deque[Task]] = {}
    for task, worker in zip(job.reduces.tasks, itertools.cycle(slots)):
        queues.setdefault(worker.id, deque()).append(task)
    return queues


def _send_command(
    workers: WorkerRegistry,
    job: StageState,
    target: WorkerState,
    tasks: deque[Task],
    sources: list[tuple[Attempt, WorkerState]],
) -> None:
    # Only a worker that has received the job accounts for its files, and is told to delete them.
    if not (target.is_schedulable and target in job.code_sent_sessions):
        return
    partitions = [task.index for task in tasks if task in job.reduces.waiting]
    sources = [(a, source) for a, source in sources if _get_host(source) != _get_host(target)]
    if partitions and sources:
        outputs = MapOutputs(
            outputs=(MapOutputs.Output(attempt_id=a.id, worker_id=s.id) for a, s in sources),
            workers={source.id: source.peer for _, source in sources}.values(),
        )
        command = Prefetch(
            job_id=job.id, stage=job.stage.number, partitions=partitions, outputs=outputs
        )
        workers.send_command(target, WorkerCommand(prefetch=command))


def _get_host(worker: WorkerState) -> str:
    """Return the host in the worker's address. Cloned machines may share a host name."""
    return worker.peer.address.rsplit(":", 1)[0]
