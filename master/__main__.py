"""The master daemon: `minimr master`, or `python -m minimr.master`."""

from pathlib import Path

import click

from minimr.config import ClusterConfig, load_config_or_exit
from minimr.errors import InvalidArgumentError
from minimr.master.server.node import MasterNode
from minimr.rpc.credentials import ensure_credentials, read_credentials
from minimr.util import daemon, platform_support


@click.command()
@click.option(
    "--recover",
    is_flag=True,
    help="Start from the newest metadata replica on the workers. Any old database is moved aside.",
)
@click.option(
    "--force", is_flag=True, help="With --recover: do not wait for a worker that is absent."
)
@click.option(
    "--restore",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Start from a file that `minimr admin backup` wrote, or from a metadata.db and its "
    "-wal file. Any old database is moved aside.",
)
@click.option(
    "--address",
    metavar="HOST:PORT",
    help="Which of several masters to run.  [default: the one on this machine]",
)
@daemon.add_daemon_options
def main(
    recover: bool,
    force: bool,
    restore: Path | None,
    address: str | None,
    cluster: str | None,
    parent_pid: int | None,
) -> None:
    """Run the master in the foreground, until Ctrl-C."""
    config = load_config_or_exit(cluster)
    config.superuser = config.superuser or platform_support.get_login_name()
    if (force and not recover) or (recover and restore):
        raise click.UsageError("--force needs --recover, and --recover excludes --restore.")
    if recover and len(config.masters) > 1:
        raise click.UsageError(
            "--recover is for a cluster with one master. One of several catches up by itself."
        )
    name = _select_master(config, address)
    daemon.run_daemon(
        Path(config.data_dir, name),
        lambda: _run_master(config, Path(config.data_dir, name), restore, recover, force),
        parent_pid,
        restart_options=[f"--address={config.master}"],
    )


def _select_master(config: ClusterConfig, address: str | None) -> str:
    """Set `config.master` to this master's address, and return the name of its directory."""
    local_masters = config.list_local_masters()
    matches = [
        n for n, a in local_masters.items() if not address or address in (a, a.rpartition(":")[0])
    ]
    if len(matches) != 1:
        raise click.UsageError(
            f"Of the masters {', '.join(config.masters)}, this machine has "
            f"{', '.join(local_masters.values()) or 'none'}. Run each on its own machine, or "
            "choose one of this machine's with --address."
        )
    config.master = local_masters[matches[0]]
    return matches[0]


async def _run_master(
    config: ClusterConfig, directory: Path, backup_file: Path | None, recover: bool, force: bool
) -> None:
    if not recover:
        ensure_credentials(config.key_file)
    if not (cluster_key := read_credentials(config.key_file)).is_cluster_key:
        raise InvalidArgumentError(
            f"The master needs cluster.pem, but {config.key_file} is the credential of a user or a "
            "worker. Start it with the cluster.yaml that `minimr init` wrote."
        )
    node = MasterNode(config, directory, cluster_key)
    if backup_file:
        node.restore_database(backup_file)
        daemon.logger.info(f"Restored {backup_file}.")
    elif recover:
        await node.recover_database(force)
    await node.run_forever()


if __name__ == "__main__":
    main(prog_name="minimr master")
