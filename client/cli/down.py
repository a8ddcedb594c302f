"""`minimr down`."""

import click

lazy from minimr.client.local.launcher import LocalClusterLauncher

from .common import cluster_option, get_cluster_file


@click.command("down")
@cluster_option
def stop_cluster() -> None:
    """Stop the daemons that `minimr up` started. Data is kept, and jobs resume at the next `up`."""
    launcher = LocalClusterLauncher(get_cluster_file())
    stopped = launcher.stop_cluster()
    remaining = [
        f"{name} (pid {process.pid})" for name, process in launcher.list_running_daemons().items()
    ]
    if stopped:
        print(f"Stopped {', '.join(stopped)}.")
    for name, address in launcher.masters.items():
        if address == launcher.last_leader and name in stopped:
            print(f"The leader was {address}. Its data is in {launcher.get_directory(name)}.")
    if remaining:
        print(f"Left running, as `minimr up` did not start them: {', '.join(remaining)}.")
    if not (stopped or remaining):
        print("No cluster was running.")
