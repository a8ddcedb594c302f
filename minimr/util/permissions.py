"""Restricts a daemon's data directory to its owner, including files that were created earlier."""

import contextlib
import fnmatch
import os
import stat
from collections.abc import Collection
from pathlib import Path

from . import platform_support


def restrict_directory(directory: Path, owned_patterns: Collection[str]) -> None:
    """Make the entries that match `owned_patterns` owner-only, recursively.

    `directory` itself is changed only if it has no other entry, because `--data-dir` may name a
    directory that other programs use.
    """
    entries = list(directory.iterdir())
    owned_entries = [
        entry
        for entry in entries
        if any(fnmatch.fnmatchcase(entry.name, pattern) for pattern in owned_patterns)
    ]
    is_exclusive = len(owned_entries) == len(entries)
    if is_exclusive and not directory.stat().st_mode & stat.S_ISVTX:
        with contextlib.suppress(PermissionError):  # Owned by another user.
            platform_support.make_private(directory)
        if platform_support.INHERITS_PERMISSIONS:
            return
    for entry in owned_entries:
        with contextlib.suppress(FileNotFoundError, PermissionError):  # Owned by another user.
            if platform_support.INHERITS_PERMISSIONS:
                platform_support.make_private(entry)
            else:
                _restrict_tree(entry)


def _restrict_tree(root: Path) -> None:
    """Remove group and other permissions from `root` and its descendants.

    `root` is changed last, so the traversal is skipped if `root` is already owner-only.
    """
    if not root.stat().st_mode & 0o077:
        return
    for parent, directories, files in os.walk(root):
        for name in (*directories, *files):
            path = Path(parent, name)
            with contextlib.suppress(OSError):  # The mode of `root` still denies access.
                if not stat.S_ISLNK(mode := path.lstat().st_mode):
                    path.chmod(mode & 0o700)
    root.chmod(root.stat().st_mode & 0o700)
