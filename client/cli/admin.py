"""`minimr admin report`, `decommission`, `forget`, `balance`, `backup` and `purge`."""

import dataclasses
import time
from collections.abc import Callable

import click

from minimr.client.api.cluster_status import WorkerStatus
from minimr.store import DEFAULT_BALANCE_BANDWIDTH, DEFAULT_BALANCE_THRESHOLD
from minimr.util.units import format_count, format_size
lazy from minimr.client.api.balancing import BalanceStatus

from .accounts import ACCOUNT_COMMANDS
from .common import cluster_option, connect_to_cluster, json_option, print_json, print_stderr

_DECOMMISSION_LABELS = {"draining": "Decommission in progress", "drained": "Decommissioned"}
_PROGRESS_INTERVAL_SECONDS = 2


@click.group("admin", commands=ACCOUNT_COMMANDS)
def admin_group() -> None:
    """Manage accounts and the store. All commands except `report` require the superuser."""


def _format_bytes(size: int) -> str:
    return f"{size} ({format_size(size)})"


def _print_disk_usage(workers: list[WorkerStatus]) -> None:
    capacity, used, free = (
        sum(getattr(worker, f"{field}_bytes") for worker in workers)
        for field in ("capacity", "used", "available")
    )
    print(f"Configured Capacity: {_format_bytes(capacity)}")
    print(f"Present Capacity: {_format_bytes(used + free)}")
    print(f"DFS Remaining: {_format_bytes(free)}\nDFS Used: {_format_bytes(used)}")
    print(f"DFS Used%: {used / (used + free or 1):.2%}")


@admin_group.command("report", short_help="Show space, block health and workers.")
@click.option("-live", is_flag=True, help="Only live workers.")
@click.option("-dead", is_flag=True, help="Only dead workers.")
@click.option("-decommissioning", is_flag=True, help="Only draining workers.")
@cluster_option
def print_report(**filters: bool) -> None:
    """Show space, block health and workers, in the format of `hdfs dfsadmin -report`."""
    status = connect_to_cluster().status()
    workers, store = status.workers, status.store
    groups = {
        "live": [worker for worker in workers if worker.state != "dead"],
        "dead": [worker for worker in workers if worker.state == "dead"],
        "decommissioning": [worker for worker in workers if worker.state == "draining"],
    }
    _print_disk_usage(groups["live"])
    print("Replicated Blocks:")
    for label, field in {
        "Total blocks": "blocks",
        "Under replicated blocks": "under_replicated",
        "Blocks with corrupt replicas": "with_damaged",
        "Missing blocks": "missing",
        "Blocks being copied": "being_copied",
        "Unknown blocks": "unknown",
    }.items():
        print(f"\t{label}: {getattr(store, field)}")
    print("\n" + "-" * 49)
    for name, group_workers in groups.items():
        if filters[name] or (not any(filters.values()) and (group_workers or name == "live")):
            print(f"{name.capitalize()} datanodes ({len(group_workers)}):\n")
            for worker in group_workers:
                print(f"Name: {worker.address} ({worker.name})\nHostname: {worker.host}")
                print(f"Decommission Status : {_DECOMMISSION_LABELS.get(worker.state, 'Normal')}")
                if worker.error:
                    print(f"Unhealthy: {worker.error}")
                _print_disk_usage([worker])
                print(f"Num of Blocks: {worker.blocks}\n")


@admin_group.command("decommission", short_help="Drain a worker before it is shut down.")
@click.argument("worker")
@click.option("--cancel", is_flag=True, help="Return the worker to service.")
@cluster_option
def decommission_worker(worker: str, cancel: bool) -> None:
    """Replicate a worker's blocks to other workers, and wait until it can be shut down.

    WORKER is its name or address. Draining continues after Ctrl-C.
    """
    admin = connect_to_cluster().admin
    if cancel:
        admin.recommission(worker)
        print(f"{worker} is back in service.")
        return
    admin.decommission(worker, _create_progress_printer(_describe_drain_progress))
    print(f"{worker} is drained. It is safe to switch off.")


def _describe_drain_progress(block_count: int) -> str:
    if not block_count:
        return "Waiting for its tasks to end."
    return f"{format_count(block_count, 'block')} remaining."


def _create_progress_printer[T](describe: Callable[[T], str]) -> Callable[[T], None]:
    """Return a callback that prints each new line of `describe`, at a limited rate."""
    last_line, printed_at = "", time.monotonic()

    def print_progress(progress: T) -> None:
        nonlocal last_line, printed_at
        line, now = describe(progress), time.monotonic()
        if line != last_line and now - printed_at > _PROGRESS_INTERVAL_SECONDS:
            last_line, printed_at = line, now
            print_stderr(line)

    return print_progress


@admin_group.command("forget", short_help="Remove a dead worker from the cluster.")
@click.argument("worker")
@click.option("--force", is_flag=True, help="Even if it may hold the only replica of a block.")
@cluster_option
def forget_worker(worker: str, force: bool) -> None:
    """Stop listing and waiting for a dead worker, and re-replicate its blocks now.

    WORKER is its name, address or id. Nothing on its disk is deleted: if it is started again, it
    joins with its blocks. To refuse it, use `revoke-worker`.
    """
    connect_to_cluster().admin.forget(worker, force)
    print(f"{worker} is forgotten. If it is started again, it rejoins with its blocks.")


@admin_group.command("balance", short_help="Move blocks until the workers store the same amount.")
@click.option(
    "--bandwidth",
    metavar="SIZE",
    default=DEFAULT_BALANCE_BANDWIDTH,
    show_default=True,
    help="The most to move per second, in the whole cluster.",
)
@click.option(
    "--threshold",
    "-threshold",
    metavar="PERCENT",
    type=float,
    default=DEFAULT_BALANCE_THRESHOLD,
    show_default=True,
    help="How far a worker's bytes may be from the mean.",
)
@click.option(
    "-policy", type=click.Choice(["datanode", "blockpool"]), hidden=True, expose_value=False
)  # Of `hdfs balancer`. With one namespace, the two are the same.
@json_option
@cluster_option
def balance_blocks(bandwidth: str, threshold: float, as_json: bool) -> None:
    """Move blocks from fuller to emptier workers, until they are even or no move can help.

    Jobs can run meanwhile, and no block loses a replica. Ctrl-C stops it safely.
    """
    print_progress = _create_progress_printer(_describe_balance_progress)
    status = connect_to_cluster().admin.balance(bandwidth, threshold, print_progress)
    if as_json:
        print_json(dataclasses.asdict(status))
        return
    print(f"{_describe_moves(status)} in {status.seconds:.0f} s.")
    smallest, mean, largest = map(
        format_size, (status.min_bytes, status.mean_bytes, status.max_bytes)
    )
    workers = format_count(status.worker_count, "worker")
    print(f"Stored per worker: {smallest} to {largest}, with a mean of {mean} over {workers}.")
    if status.excluded_workers:
        print(f"Excluded: {', '.join(status.excluded_workers)}.")
    print(status.message)


def _describe_moves(status: BalanceStatus) -> str:
    return f"Moved {format_count(status.moved_blocks, 'block')} ({format_size(status.moved_bytes)})"


def _describe_balance_progress(status: BalanceStatus) -> str:
    remaining = f"About {format_size(status.remaining_bytes)} to go."
    return f"{_describe_moves(status)}. {status.message or remaining}"


@admin_group.command("backup")
@click.argument("file", type=click.Path(dir_okay=False))
@click.option("--overwrite", is_flag=True, help="Replace FILE, once the new backup is complete.")
@cluster_option
def back_up_metadata(file: str, overwrite: bool) -> None:
    """Save the running master's metadata in a local file."""
    connect_to_cluster().admin.backup(file, overwrite)
    print(f"Saved {file}. Keep it on another disk, with a copy of cluster.pem.")
    print(f"To start from it: minimr master --restore {file}")


@admin_group.command("purge", short_help="After a restore, delete unknown blocks.")
@click.confirmation_option(
    prompt="Files written after the backup will be lost permanently. Continue?"
)
@cluster_option
def purge_unknown_blocks() -> None:
    """After a restore, delete the blocks that belong to no file in the metadata."""
    print(f"Deleting {connect_to_cluster().admin.purge()} replicas of unknown blocks.")
