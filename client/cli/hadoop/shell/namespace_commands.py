"""Shell commands that create, move and delete paths."""

import contextlib
import time

from minimr.errors import (
    DirectoryNotEmptyError,
    InvalidArgumentError,
    PathIsDirectoryError,
    PathNotFoundError,
)
from minimr.store import globs
lazy from minimr.client.fs.copy import Transfer, check_distinct_targets, create_target_resolver

from .dispatcher import PathArgument, ShellContext, UsageError, register_command


@register_command("mkdir", "[-p] path ...", min_arguments=1)
def make_directories(shell: ShellContext, paths: list[str]) -> None:
    """Create directories. -p also creates parents, and accepts an existing directory."""
    for path in paths:
        with shell.continue_on_error():
            try:
                shell.fs.mkdir(shell.record_display_path(path), parents="p" in shell.flags)
            except PathNotFoundError as error:
                raise PathNotFoundError(shell.fs.to_uri(error.path)) from None


@register_command("rm", "[-f] [-r] [-R] [-skipTrash] [-safely] path ...", min_arguments=1)
def remove_paths(shell: ShellContext, patterns: list[str]) -> None:
    """Delete files. -r is recursive; -f ignores missing paths.

    If the cluster has a `trash_interval`, they move to .Trash/Current in your home directory, and
    still count towards the quota. -skipTrash deletes them at once.
    """
    is_recursive = "r" in shell.flags or "R" in shell.flags

    def remove_path(item: PathArgument) -> None:
        if "skipTrash" in shell.flags:
            shell.fs.rm(item.path, is_recursive)
        elif trash_path := shell.fs.move_to_trash(item.path, is_recursive):
            print(
                f"Moved: '{shell.fs.to_uri(item.path)}' to trash at: {shell.fs.to_uri(trash_path)}"
            )
            return
        print(f"Deleted {item.display_path}")

    shell.apply_to_each(shell.expand_patterns(patterns, missing_ok="f" in shell.flags), remove_path)


@register_command("rmr", "[-f] [-skipTrash] path ...", min_arguments=1)
def remove_paths_recursively(shell: ShellContext, patterns: list[str]) -> None:
    """Deprecated alias of -rm -r."""
    shell.print_stderr("rmr: DEPRECATED: Please use '-rm -r' instead.")
    shell.flags["r"] = ""
    remove_paths(shell, patterns)


@register_command("expunge", "[-immediate]", max_arguments=0)
def expunge_trash(shell: ShellContext, _: list[str]) -> None:
    """Delete the expired checkpoints of your trash, and make a new one. -immediate empties it."""
    shell.fs.expunge_trash(immediate="immediate" in shell.flags)


@register_command("rmdir", "[--ignore-fail-on-non-empty] path ...", min_arguments=1)
def remove_directories(shell: ShellContext, patterns: list[str]) -> None:
    """Delete empty directories."""
    ignored = [DirectoryNotEmptyError] if shell.flags else []

    def remove_path(item: PathArgument) -> None:
        with contextlib.suppress(*ignored):
            shell.fs.rmdir(item.path)

    shell.apply_to_each(shell.expand_patterns(patterns), remove_path)


@register_command("mv", "path ... destination", min_arguments=2)
def move_paths(shell: ShellContext, arguments: list[str]) -> None:
    """Rename paths, or move them into a directory. An existing target is never replaced."""
    if items := shell.expand_patterns(arguments[:-1]):
        get_target = create_target_resolver(
            shell.fs, shell.resolve_destination(arguments[-1]), len(items)
        )
        transfers = {item.path: Transfer(item.entry, get_target(item.entry)) for item in items}
        check_distinct_targets(shell.fs, shell.fs, transfers.values(), merge_directories=False)
        for source, target_path in transfers.values():
            with shell.continue_on_error():
                shell.fs.mv(source.path, target_path)


@register_command("touch", "[-a] [-m] [-c] [-t yyyyMMdd:HHmmss] path ...", min_arguments=1)
def touch_files(shell: ShellContext, patterns: list[str]) -> None:
    """Set the modification time to now or to -t. Create a missing file, unless -c is given."""
    try:
        timestamp = "t" in shell.flags and time.mktime(
            time.strptime(shell.flags["t"], "%Y%m%d:%H%M%S")
        )
    except ValueError:
        raise UsageError(f"-t takes yyyyMMdd:HHmmss, not {shell.flags['t']}") from None
    is_access_time_only = (
        "a" in shell.flags and "m" not in shell.flags
    )  # Access times are not stored.
    for path in _expand_globs(shell, patterns):
        with shell.continue_on_error():
            exists = shell.fs.exists(shell.record_display_path(path))
            if not is_access_time_only if exists else "c" not in shell.flags:
                shell.fs.touch(path)
                if timestamp:
                    shell.fs.set_attributes(path, modified_ms=int(timestamp * 1000))


@register_command("touchz", "path ...", min_arguments=1)
def create_empty_files(shell: ShellContext, patterns: list[str]) -> None:
    """Create empty files. An existing file must be empty."""
    for path in _expand_globs(shell, patterns):
        with shell.continue_on_error():
            if (
                existing := shell.fs.stat_or_none(shell.record_display_path(path))
            ) and existing.is_directory:
                raise PathIsDirectoryError(path)
            if existing and existing.length:
                raise InvalidArgumentError(f"`{path}': Not a zero-length file")
            shell.fs.touch(path)


def _expand_globs(shell: ShellContext, patterns: list[str]) -> list[str]:
    """Return the matches of each pattern, or the pattern itself if it has none."""
    return [
        path
        for pattern in patterns
        for path in (globs.is_pattern(pattern) and shell.fs.glob(pattern)) or [pattern]
    ]
