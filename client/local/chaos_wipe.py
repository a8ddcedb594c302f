"""The checks and the deletion of `minimr chaos wipe`."""

import functools
import os
import shutil
from pathlib import Path

from minimr.errors import InvalidArgumentError
from minimr.metadata.database import FILE_NAME
from minimr.rpc.retry import RetryPolicy
from minimr.util import pidfile, platform_support
from minimr.util.units import format_count

from .chaos_targets import ClusterTargets, Target
from .launcher import LocalClusterLauncher

_WIPED_MARKER = ".minimr-wiped"
# A block that is being written or deleted has one replica only briefly.
_SETTLE_POLICY = RetryPolicy(timeout_seconds=1, initial_delay_seconds=0.05)


def check_own_directory(launcher: LocalClusterLauncher, target: Target) -> None:
    """Raise unless the target's directory is one that minimr names and fills in `data_dir`."""
    assert target.directory
    config, directory = launcher.config, target.directory.resolve()
    parent = Path(config.data_dir).resolve() / ("" if target.is_master else "workers")
    cluster_files = filter(None, [config.key_file, launcher.cluster_file])
    if directory != parent / target.directory.name:
        cause = f"is not directly in {parent}, so it may hold other files"
    elif any(Path(file).resolve().is_relative_to(directory) for file in cluster_files):
        cause = "holds the cluster's key or its cluster.yaml"
    elif not any((directory / name).exists() for name in ("pid", _WIPED_MARKER)):
        cause = "has no `pid` file, so no daemon has used it"
    else:
        return
    raise InvalidArgumentError(
        f"Cannot wipe {target.name}: {directory} {cause}. Kill it, and delete its files yourself."
    )


def describe_data_loss(targets: ClusterTargets, target: Target) -> str | None:
    """Return what may exist only in the directory of `target`, or None if nothing does."""
    if _has_database(target) and not _is_metadata_redundant(targets, target):
        return "the last up-to-date copy of the metadata"
    retry = _SETTLE_POLICY.start_timer()
    while block_count := _count_last_replicas(targets, target):
        if retry.is_expired:
            return f"this machine's last replica of {format_count(block_count, 'block')}"
        retry.sleep()
    return None


def _has_database(target: Target) -> bool:
    subdirectory = "" if target.is_master else "metadata"
    return bool(target.directory and (target.directory / subdirectory / FILE_NAME).exists())


def _is_metadata_redundant(targets: ClusterTargets, target: Target) -> bool:
    def has_copy(other: Target) -> bool:
        if not other.directory:
            return other.is_in_sync
        return _has_database(other) and (other.is_master or other.is_in_sync)

    if len(targets.masters) == 1:
        return any(has_copy(other) for other in targets.by_name.values() if other is not target)
    # A commit is on some majority, so only a remaining majority is sure to include a copy.
    copy_count = sum(has_copy(other) for other in targets.masters.values() if other is not target)
    return not target.is_master or copy_count > len(targets.masters) // 2


def _count_last_replicas(targets: ClusterTargets, target: Target) -> int:
    others = [worker for worker in targets.workers.values() if worker is not target]
    other_names = {path.name for worker in others for path in worker.list_block_files()}
    return sum(path.name not in other_names for path in target.list_block_files())


def erase_directory(directory: Path) -> None:
    """Delete a stopped daemon's data, and keep only the record of how to start it."""
    options = pidfile.read_manual_options(directory)
    for path in list(directory.iterdir()):  # The directory itself may be a mount point.
        is_tree = path.is_dir(follow_symlinks=False)
        platform_support.retry_on_sharing_violation(
            functools.partial(shutil.rmtree if is_tree else os.unlink, path)
        )
    pidfile.write_manual_options(directory, options)
    (directory / _WIPED_MARKER).touch(0o600)


def is_wiped(master: Target) -> bool:
    """Return whether `wipe` deleted the master's database, and it has not got a new one."""
    has_marker = master.directory and (master.directory / _WIPED_MARKER).exists()
    return bool(has_marker) and not _has_database(master)
