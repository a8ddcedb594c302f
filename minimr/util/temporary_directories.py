"""Temporary directories that are removed even if their process is killed with SIGKILL.

The owner holds a file lock in the directory, which the operating system releases when the process
exits. The next process that creates a temporary directory removes those that are unlocked.
"""

import contextlib
import os
import shutil
import stat
import sys
import tempfile
import weakref
from pathlib import Path

lazy import filelock

from . import directory_trees, platform_support

_PREFIX = "minimr-"
_LOCK_NAME = ".minimr-lock"
# Created once the lock is held. A directory without it is never removed, whatever its name.
_MARKER_NAME = ".minimr-temporary"

_scanned_parents: set[str] = set()


class TemporaryDirectory:
    """An owner-only directory at `path`. Use it in a `with` statement, or call `cleanup`."""

    def __init__(self) -> None:
        if (parent := tempfile.gettempdir()) not in _scanned_parents:
            _scanned_parents.add(parent)
            remove_abandoned_directories()
        self.path = Path(tempfile.mkdtemp(prefix=_PREFIX)).absolute()
        lock = _acquire_lock(self.path)
        self._finalizer = weakref.finalize(self, _remove_if_creator, self.path, lock, os.getpid())
        (self.path / _MARKER_NAME).touch(0o600)

    def cleanup(self) -> None:
        self._finalizer()

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.cleanup()


def remove_abandoned_directories() -> None:
    """Remove this user's temporary directories whose creators have exited."""
    for path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):  # Includes filelock.Timeout: the creator is running.
            status = path.lstat()
            if (
                stat.S_ISDIR(status.st_mode)
                and platform_support.is_owned_by_current_user(status)
                and (path / _MARKER_NAME).exists()
            ):
                _remove_directory(path, _acquire_lock(path))


def remove_tree(path: Path) -> None:
    """Remove `path` recursively, including read-only directories. Ignore errors."""
    if sys.platform == "linux":
        directory_trees.empty_directory(path)
        with contextlib.suppress(OSError):
            path.rmdir()
        return
    shutil.rmtree(path, ignore_errors=True)
    if os.path.isdir(path) and not os.path.islink(path):
        with contextlib.suppress(OSError):
            path.chmod(0o700)
        for parent, directories, files in path.walk():
            for name in (*directories, *files):
                with contextlib.suppress(OSError):
                    platform_support.make_removable(parent / name)
        shutil.rmtree(path, ignore_errors=True)


def _acquire_lock(directory: Path) -> filelock.BaseFileLock:
    lock = filelock.FileLock(directory / _LOCK_NAME, mode=0o600, thread_local=False)
    lock.acquire(blocking=False)
    return lock


def _remove_if_creator(path: Path, lock: filelock.BaseFileLock, creator_pid: int) -> None:
    if os.getpid() == creator_pid:  # A forked child inherits the finalizer.
        _remove_directory(path, lock)


def _remove_directory(path: Path, lock: filelock.BaseFileLock) -> None:
    """Remove `path` and release `lock`.

    The marker outlasts the subdirectories, so the next scan completes an interrupted removal.
    """
    with contextlib.suppress(OSError):
        for entry in path.iterdir():
            if entry.is_dir(follow_symlinks=False):
                remove_tree(entry)
    lock.release()
    remove_tree(path)
