"""`minimr up`."""

import click

from minimr.config import get_current_user
from minimr.errors import InvalidArgumentError
from minimr.util.units import format_count
lazy from minimr.client.local.launcher import LocalClusterLauncher
lazy from minimr.client.web.address import build_page_url

from .common import cluster_option, get_cluster_file


@click.command("up")
@click.option("--workers", type=click.IntRange(0, 256), help="[default: `workers` in cluster.yaml]")
@cluster_option
def start_cluster(workers: int | None) -> None:
    """Start this machine's masters and workers, in the background.

    Starts only the daemons that are not running, and returns when the cluster is usable.
    """
    launcher = LocalClusterLauncher(get_cluster_file())
    started = launcher.start_cluster(workers, with_ui=True)
    running = [name for name in launcher.list_worker_names() if launcher.find_process(name)]
    print(f"Started {', '.join(started)}." if started else "Everything was running already.")
    if launcher.remote_masters and not launcher.find_leader():
        print(
            "The cluster has no leader yet. It needs a majority of its masters, and all of them "
            f"at the first start. Run `minimr up` or `minimr master` for "
            f"{', '.join(launcher.remote_masters)}."
        )
    else:
        print(
            f"The cluster is up at {launcher.config.format_masters()}, with "
            f"{format_count(len(running), 'worker')}{' here' if launcher.remote_masters else ''}."
        )
    print(f"Its files and logs are in {launcher.config.data_dir}. Stop it with `minimr down`.")
    try:
        user = get_current_user(launcher.config, launcher.config.require_user)
        print(f"Its web page is at {build_page_url(launcher.config, user)}")
    except InvalidArgumentError:
        print("For its web page, set MINIMR_USER and run `minimr ui --url`.")
