"""`minimr admin forget`: the checks before a dead worker is removed from the cluster.

No data is deleted. If the worker returns, it joins as a new one would, and its replicas count.
"""

from minimr.errors import InvalidArgumentError, RetryableError
from minimr.stubs.admin_pb2 import ForgetRequest
from minimr.util.units import format_count

from .context import MasterContext
from .membership import WorkerRegistry, WorkerState
from .store.storage_manager import StorageManager


def forget_worker(
    context: MasterContext, workers: WorkerRegistry, store: StorageManager, request: ForgetRequest
) -> str:
    """Forget the worker and those that it has replaced. Return its id."""
    store.namespace.require_superuser(request.user)
    workers.require_recovered()
    worker = _find_dead_worker(workers, request.worker)
    if not worker.record.is_forgotten:
        if not request.force:
            _check_replicas(store, worker)
        for each in [worker, *workers.list_predecessors(worker)]:
            workers.forget_worker(each)
            context.start_operation(store.replicas.drop_replicas(each))
    return worker.id


def _find_dead_worker(workers: WorkerRegistry, name: str) -> WorkerState:
    """Prefer the workers that `minimr status` lists and, of those, the dead ones."""
    matches = workers.list_matches(name)
    if not matches:
        raise InvalidArgumentError(
            f"No worker is called {name}. `minimr status` shows names and addresses."
        )
    listed = [worker for worker in matches if not worker.is_former]
    if not listed:
        return min(matches, key=lambda worker: worker.record.is_forgotten)
    dead = [worker for worker in listed if worker.session is None]
    if not dead:
        remedy = (
            "Stop it first."
            if listed[0].record.is_drained
            else f"Run `minimr admin decommission {name}`, stop the worker, and then forget it."
        )
        raise InvalidArgumentError(f"{name} is live, and only a dead worker is forgotten. {remedy}")
    if dead[1:]:
        choices = ", ".join(f"{worker.id} (at {worker.peer.address})" for worker in dead)
        raise InvalidArgumentError(
            f"Several dead workers are called {name}. Specify one by its id: {choices}."
        )
    return dead[0]


def _check_replicas(store: StorageManager, worker: WorkerState) -> None:
    """Raise if a file may be unreadable until `worker` returns."""
    manager = store.replication_manager
    if not manager.update_dirty_blocks():
        raise RetryableError("the master is counting the replicas of its blocks.")
    block_ids = manager.missing
    if worker.has_full_inventory:
        block_ids = store.replicas.by_worker[worker.id].keys() & block_ids
    if block_ids:
        raise InvalidArgumentError(
            f"{worker.peer.name} may hold the only replica of "
            f"{format_count(len(block_ids), 'block')}; `minimr fsck` lists the files. Start it and "
            "decommission it, or delete those files. If its disk is lost, add --force."
        )
