"""`minimr status`."""

import dataclasses

import click

from minimr.client.api.cluster_status import ClusterStatus, ReplicaStatus
from minimr.client.api.unreachable import describe_refused_worker
from minimr.util.units import format_count, format_size

from .common import cluster_option, connect_to_cluster, json_option, print_json, print_table


@click.command("status")
@json_option
@cluster_option
def show_cluster_status(as_json: bool) -> None:
    """Show the masters, the metadata replicas and the workers."""
    status = connect_to_cluster(requires_user=False).status()
    if as_json:
        print_json(dataclasses.asdict(status))
        return
    master, workers = status.master, status.workers
    jobs = format_count(status.running_jobs, "running job")
    print(f"Master {master.address} (pid {master.pid}), {jobs}.")
    _print_replicas(status)
    for refused in status.refused_workers:
        print(describe_refused_worker(refused), end="\n\n")
    if not workers:
        print("No worker has joined. Start one with `minimr worker` or `minimr up`.")
        return
    rows = [
        [
            worker.name,
            worker.state,
            worker.address,
            worker.pid,
            f"{worker.running}/{worker.slots}",
            worker.blocks,
            format_size(worker.used_bytes),
            format_size(worker.available_bytes),
        ]
        for worker in workers
    ]
    print_table([["WORKER", "STATE", "ADDRESS", "PID", "TASKS", "BLOCKS", "USED", "FREE"], *rows])
    for worker in workers:
        if worker.error:
            print(f"\n{worker.name} accepts no tasks: {worker.error}")
        if worker.unreachable:
            print(
                f"\n{worker.name} is connected to the master, but peers could not reach it at "
                f"{worker.address}. Open that port in its firewall, or start it with "
                "--advertise and a reachable address."
            )


def _print_replicas(status: ClusterStatus) -> None:
    if status.masters[1:]:
        rows = [[m.name, m.role, m.state, _format_lag(m)] for m in status.masters]
        print()
        print_table([["MASTER", "ROLE", "STATE", "LAG"], *rows])
    else:
        replicas = [f"{r.name} ({r.state}, lag {_format_lag(r)})" for r in status.metadata_replicas]
        print(f"Metadata replicas: {', '.join(replicas) or 'none'}.")
    print()


def _format_lag(replica: ReplicaStatus) -> str:
    return "unknown" if replica.lag is None else str(replica.lag)
