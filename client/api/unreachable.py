"""Error messages, with remedies, for an unreachable master and for a refused worker."""

import contextlib
import socket
from pathlib import Path

from minimr.config import ClusterConfig, DefaultConfig
from minimr.errors import MasterUnreachableError, MinimrError
from minimr.rpc.credentials import read_credentials
lazy from minimr.util import pidfile

lazy from .cluster_status import RefusedWorker
lazy from .master_probe import probe_masters


def check_credentials_exist(config: ClusterConfig) -> None:
    """Raise MasterUnreachableError if `key_file` is missing because no master has generated it.

    If it is missing for another reason, `read_credentials` reports where to copy it from.
    """
    is_missing = not Path(config.key_file).exists()
    if (
        is_missing
        and config.is_loopback
        and _has_default_key_file(config)
        and not _is_listening(config)
    ):
        raise make_unreachable_error(config)


def make_unreachable_error(config: ClusterConfig) -> MasterUnreachableError:
    """Return an error whose remedy depends on where and how the master of `config` is started."""
    if reason := describe_missing_leader(config):
        return MasterUnreachableError(reason)
    addresses = config.format_masters()
    if config.masters[1:] and (not config.is_loopback or _is_started_manually(config)):
        return MasterUnreachableError(
            f"No master answers at {addresses}. Ask the cluster's administrator, or start each "
            "on its machine with `minimr master`, and check that no firewall blocks their ports."
        )
    if not config.is_loopback:
        return MasterUnreachableError(
            f"No master answers at {config.master}. Ask the cluster's administrator, or start it "
            "on that machine with `minimr master`, and check that no firewall blocks the port. If "
            "its disk or machine is lost, `minimr master --recover` rebuilds it from the workers."
        )
    if _is_started_manually(config):
        return MasterUnreachableError(
            f"The master at {config.master} is down. Ask the cluster's administrator, or start it "
            "with `minimr master`."
        )
    remedy = (
        "with `minimr up` (or manually with `minimr master`), or run a job on local files with "
        "`minimr run job.yaml`."
    )
    if isinstance(config, DefaultConfig):
        return MasterUnreachableError(
            f"No cluster.yaml was found, and no master answers at the default {config.master}. "
            "To use a lab's cluster, name its cluster.yaml with --cluster or MINIMR_CLUSTER. "
            f"Otherwise, start your own {remedy}"
        )
    return MasterUnreachableError(f"No cluster is running at {addresses}. Start one {remedy}")


def describe_missing_leader(config: ClusterConfig) -> str | None:
    """Return why the masters that respond serve no clients, or None if none responds."""
    try:
        roles = probe_masters(config.masters, read_credentials(config.key_file))
    except MinimrError:  # The key file is missing or corrupt.
        return None
    if "recovering" in roles.values():
        return (
            f"The master at {config.master} is recovering its metadata from the workers. Its log "
            "says which workers it waits for. Start them, or if they are lost, start it again "
            "with `minimr master --recover --force`."
        )
    running = [address for address, role in roles.items() if role != "down"]
    down = ", ".join(address for address in roles if address not in running)
    if "standby" not in roles.values():
        return None
    if len(roles) == 1:
        return (
            f"The master at {config.master} is a standby. Set `master` in cluster.yaml to the "
            "list of all masters."
        )
    command = "master" if not config.is_loopback or _is_started_manually(config) else "up"
    if len(running) <= len(roles) // 2:
        return (
            f"The cluster has no leader, because no majority of its {len(roles)} masters is "
            f"running. Running: {', '.join(running)}. Not responding: {down}. Start those with "
            f"`minimr {command}`, with an empty data directory if one has lost its disk."
        )
    remedy = (
        f" While one has an empty data directory, an election needs all: start {down} with "
        f"`minimr {command}`."
    )
    return (
        f"The masters {', '.join(running)} are running, but have elected no leader. Check that "
        f"they reach each other, and have the same `master` list.{remedy if down else ''}"
    )


def describe_refused_worker(worker: RefusedWorker) -> str:
    return (
        f"{worker.name} at {worker.address} is waiting, because {worker.data_dir} belongs "
        "to another cluster. If the master has lost its metadata, restart it with `minimr master "
        "--recover`, or from a backup with `--restore`. Otherwise, "
        "start that worker with a new --data-dir."
    )


def _is_started_manually(config: ClusterConfig) -> bool:
    """Return whether the master was last started without `minimr up`.

    If it has never run on this machine, infer the result from `config`.
    """
    directory = Path(config.data_dir, "master")
    try:
        if (directory / "pid").exists():
            return pidfile.read_manual_options(directory) is not None
    except OSError:  # Another user owns the directory.
        return True
    return config.require_user or not _has_default_key_file(config)


def _has_default_key_file(config: ClusterConfig) -> bool:
    return Path(config.key_file) == Path(config.data_dir, "cluster.pem")


def _is_listening(config: ClusterConfig) -> bool:
    for address in config.masters:
        host, _, port = address.rpartition(":")
        with contextlib.suppress(OSError):
            socket.create_connection((host.strip("[]"), int(port)), timeout=1).close()
            return True
    return False
