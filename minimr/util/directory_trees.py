"""Traverses a directory tree that a task may modify concurrently, without following its symlinks.

On Linux each directory is held open and addressed through /proc/self/fd, so replacing it with a
symlink redirects nothing. No other system has a sandbox that this would protect.
"""

import contextlib
import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

MAX_DEPTH = 100  # A traversal holds one descriptor for each level.


class TreeTooDeepError(Exception):
    """A tree has more than MAX_DEPTH levels."""


def stat_tree(root: str | Path, depth: int = 0) -> Iterator[os.stat_result]:
    """Yield the status of each entry below `root`. Skip those that disappear."""
    if depth > MAX_DEPTH:
        raise TreeTooDeepError
    with contextlib.suppress(OSError), _open_directory(root) as directory:
        for name in os.listdir(directory):
            with contextlib.suppress(OSError):
                status = os.lstat(path := os.path.join(directory, name))
                yield status
                if stat.S_ISDIR(status.st_mode):
                    yield from stat_tree(path, depth + 1)


def empty_directory(root: Path) -> None:
    """Remove the entries of `root`, at any depth. Ignore errors. Linux only."""
    with contextlib.suppress(OSError), _open_directory(root) as directory:
        pending = [os.path.join(directory, name) for name in os.listdir(directory)]
        while pending:
            _remove_entry(pending.pop(), directory, pending, depth=0)


def _remove_entry(path: str, root: str, pending: list[str], depth: int) -> None:
    """Remove `path`. If it is too deep, move it into `root` and add it to `pending` instead."""
    with contextlib.suppress(OSError):
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            os.unlink(path)
            return
        with _open_directory(path) as directory:
            if depth > MAX_DEPTH:
                os.rename(path, new_path := os.path.join(root, os.urandom(8).hex()))
                pending.append(new_path)
                return
            for name in os.listdir(directory):
                _remove_entry(os.path.join(directory, name), root, pending, depth + 1)
        os.rmdir(path)


@contextlib.contextmanager
def _open_directory(path: str | Path) -> Iterator[str]:
    """Yield an alias of the directory `path`, after giving its owner full access to it."""
    if sys.platform != "linux":
        yield str(path)
        return
    descriptor = os.open(path, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        alias, mode = f"/proc/self/fd/{descriptor}", os.fstat(descriptor).st_mode
        if mode & stat.S_IRWXU != stat.S_IRWXU:
            os.chmod(alias, stat.S_IMODE(mode) | stat.S_IRWXU)
        yield alias
    finally:
        os.close(descriptor)
