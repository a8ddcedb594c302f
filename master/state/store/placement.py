"""Replica placement: the writer's worker first, then workers on distinct hosts."""

from collections.abc import Callable, Collection, Iterator

from minimr.errors import RetryableError
from minimr.master.state.context import MasterContext
from minimr.master.state.membership import WorkerRegistry, WorkerState
from minimr.stubs.store_pb2 import Placement, PlaceRequest
from minimr.util.units import format_count


def place_block(
    context: MasterContext, workers: WorkerRegistry, request: PlaceRequest
) -> Placement:
    workers.require_recovered()
    for worker_id in request.unresponsive:
        if worker_id in workers.live:
            workers.mark_unreachable(workers.live[worker_id])
    targets = choose_targets(
        context,
        workers,
        length=sum(block.length for block in request.blocks),
        count=request.replication - len(request.written),
        replica_locations=request.written,
        is_excluded=lambda worker_id: worker_id in request.failed,
        near=request.near_worker_id,
    )
    if not (targets or request.written or request.failed):
        raise RetryableError(describe_no_worker_reason(workers))
    return Placement(targets=[worker.peer for worker in targets])


def describe_no_worker_reason(workers: WorkerRegistry) -> str:
    if not workers.live:
        return "no worker is running. Start one with `minimr worker` or `minimr up`."
    if all(worker.record.is_draining for worker in workers.live.values()):
        return "every worker is being decommissioned. Start another worker."
    unhealthy = [f"{m.peer.name}: {m.disk.error}" for m in workers.live.values() if m.is_unhealthy]
    full = [
        f"{worker.record.registration.data_dir} on {worker.peer.name}"
        for worker in workers.live.values()
        if worker.is_healthy and not worker.record.is_draining
    ]
    reasons = []
    if full:
        reasons.append(f"no worker has free disk space. Free some in {', '.join(full[:3])}.")
    if unhealthy:
        count = format_count(len(unhealthy), "worker")
        reasons.append(f"{count} with an unusable data directory: {'; '.join(unhealthy[:3])}")
    return " ".join(reasons)


def choose_targets(
    context: MasterContext,
    workers: WorkerRegistry,
    length: int,
    count: int,
    replica_locations: Collection[str],
    is_excluded: Callable[[str], bool],
    near: str = "",
) -> list[WorkerState]:
    """Choose up to `count` workers for a new replica, other than `replica_locations`."""
    hosts = {
        workers.by_id[w].record.registration.host for w in replica_locations if w in workers.by_id
    }
    chosen: list[WorkerState] = []
    fallbacks: list[WorkerState] = []
    for worker in _iterate_shuffled_workers(context, workers, near):
        if len(chosen) >= count:
            break
        if (
            worker.id in replica_locations
            or is_excluded(worker.id)
            or not has_free_space(worker, length)
        ):
            continue
        host = worker.record.registration.host
        if host in hosts or (worker.unreachable_until > context.now and worker.id != near):
            fallbacks.append(worker)
        else:
            chosen.append(worker)
            hosts.add(host)
    chosen = (chosen + fallbacks)[:count]
    for worker in chosen:
        worker.disk.available -= length  # An estimate, which the next heartbeat overwrites.
    return chosen


def has_free_space(worker: WorkerState, length: int) -> bool:
    return worker.is_schedulable and worker.disk.available >= length


def _iterate_shuffled_workers(
    context: MasterContext, workers: WorkerRegistry, near: str
) -> Iterator[WorkerState]:
    """Yield the live workers, `near` first. The shuffle is lazy: callers need only a few."""
    if near in workers.live:
        yield workers.live[near]
    rest = list(workers.live.values())
    while rest:
        index = context.random.randrange(len(rest))
        rest[index], rest[-1] = rest[-1], rest[index]
        if (worker := rest.pop()).id != near:
            yield worker
