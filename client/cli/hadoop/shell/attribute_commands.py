"""Shell commands that change modes, owners and replication."""

import functools
import operator
import re
import time
from collections.abc import Callable
from typing import Any

from minimr.config import MAX_REPLICATION
from minimr.errors import PermissionDeniedError, StorageUnavailableError
from minimr.store.status import FileStatus
from minimr.util.units import format_count

from .dispatcher import PathArgument, ShellContext, UsageError, register_command

_NAME_PATTERN = r"[-+_./@\w]+"
_CLASS_MASKS = {"u": 0o700, "g": 0o070, "o": 0o1007, "a": 0o1777}
_PERMISSION_BITS = {"r": 0o444, "w": 0o222, "x": 0o111, "X": 0o111, "t": 0o1000}


def _update_attributes(
    shell: ShellContext,
    patterns: list[str],
    description: str,
    get_attributes: Callable[[FileStatus], dict[str, Any]],
) -> None:
    def update_path(item: PathArgument) -> None:
        try:
            shell.fs.set_attributes(item.path, **get_attributes(item.entry))
        except PermissionDeniedError as error:
            raise PermissionDeniedError(
                f"changing {description} of '{item.display_path}': {error}"
            ) from None

    def update_tree(root: PathArgument) -> None:
        # Children first: a directory's new mode or owner may deny access to its contents.
        shell.apply_to_each(reversed(shell.list_tree(root)), update_path)

    shell.apply_to_each(
        shell.expand_patterns(patterns), update_tree if "R" in shell.flags else update_path
    )


def compute_mode(mode_spec: str, mode: int, is_directory: bool) -> int:
    """Return the result of applying the octal or symbolic `mode_spec` to `mode`."""
    # As in Hadoop, +755 means 755, and of several operators the last one applies.
    if re.fullmatch(r"\+?[01]?[0-7]{3}", mode_spec.strip()):
        return int(mode_spec, 8)
    for clause in re.split(r",[,\s]*", mode_spec.rstrip(", ")):
        if not (match := re.fullmatch(r"([ugoa]*)[-+=]*([-+=])([rwxXt]*)", clause.strip())):
            raise UsageError(f"chmod : mode '{mode_spec}' does not match the expected pattern.")
        letters = match[3] if is_directory or mode & 0o111 else match[3].replace("X", "")
        mask = functools.reduce(operator.or_, (_CLASS_MASKS[letter] for letter in match[1] or "a"))
        bits = mask & functools.reduce(operator.or_, map(_PERMISSION_BITS.__getitem__, letters), 0)
        mode = {"+": mode | bits, "-": mode & ~bits, "=": mode & ~mask | bits}[match[2]]
    return mode


@register_command("chmod", "[-R] mode path ...", min_arguments=2)
def change_mode(shell: ShellContext, arguments: list[str]) -> None:
    """Change modes, as in 750 or go-rwx,u+w. -R is recursive."""
    mode_spec, *patterns = arguments
    compute_mode(mode_spec, 0, False)  # Reject an invalid mode before any path is changed.
    _update_attributes(
        shell,
        patterns,
        "permissions",
        lambda entry: {"mode": compute_mode(mode_spec, entry.mode, entry.is_directory)},
    )


@register_command("chown", "[-R] [owner][:group] path ...", min_arguments=2)
def change_owner(shell: ShellContext, arguments: list[str]) -> None:
    """Change owner and group. Only the superuser can change an owner. -R is recursive."""
    match = re.fullmatch(
        f"(?P<owner>{_NAME_PATTERN})?(:(?P<group>{_NAME_PATTERN})?)?", arguments[0]
    )
    if not match or not (
        names := {field: name for field, name in match.groupdict().items() if name}
    ):
        raise UsageError(f"'{arguments[0]}' does not match expected pattern for [owner][:group].")
    _update_attributes(shell, arguments[1:], "ownership", lambda _: names)


@register_command("chgrp", "[-R] group path ...", min_arguments=2)
def change_group(shell: ShellContext, arguments: list[str]) -> None:
    """Change the group. -R is recursive."""
    change_owner(shell, [f":{arguments[0]}", *arguments[1:]])


@register_command("setrep", "[-R] [-w] replication path ...", min_arguments=2)
def set_replication(shell: ShellContext, arguments: list[str]) -> None:
    """Set the replication factor of files, recursively. -w waits until it is reached."""
    replication = int(arguments[0]) if arguments[0].isdecimal() else 0
    if not 1 <= replication <= MAX_REPLICATION:
        raise UsageError(f"replication must be >= 1 and <= {MAX_REPLICATION}")
    changed: list[PathArgument] = []

    def update_file(item: PathArgument) -> None:
        if not item.entry.is_directory:
            shell.fs.set_attributes(item.path, replication=replication)
            print(f"Replication {replication} set: {item.display_path}")
            changed.append(item)

    def wait_for_replication(item: PathArgument) -> None:
        while not _has_replica_count(shell, item, replication):
            time.sleep(0.1)
        print(f"Waiting for {item.display_path} ... done")

    shell.apply_to_each(
        shell.expand_patterns(arguments[1:]),
        lambda root: shell.apply_to_each(shell.list_tree(root), update_file),
    )
    shell.apply_to_each(changed if "w" in shell.flags else (), wait_for_replication)


def _has_replica_count(shell: ShellContext, item: PathArgument, replication: int) -> bool:
    """Return whether each block has exactly `replication` replicas on live workers.

    Replicas on draining workers are not counted. Raise `StorageUnavailableError` if that count is
    unattainable.
    """
    live = [worker for worker in shell.cluster.status().workers if worker.state == "live"]
    with_free_space = {worker.id for worker in live if worker.available_bytes}
    replica_counts = set()
    for block in shell.fs.get_block_status(item.path)[0].blocks:
        replica_locations = {peer.id for peer in block.replica_locations} & {
            worker.id for worker in live
        }
        if not block.replica_locations:
            raise StorageUnavailableError(
                f"`{item.display_path}': a block has no valid replica on a live worker"
            )
        if (eligible_count := len(replica_locations | with_free_space)) < replication:
            workers = format_count(eligible_count, "live worker")
            raise StorageUnavailableError(
                f"`{item.display_path}': the cluster has {workers} that can store a replica"
            )
        replica_counts.add(len(replica_locations))
    return replica_counts <= {replication}
