"""Chooses the name of a worker that shares `data_dir` with others and has no stable host name.

The replicas of a container service are such workers. The name selects the data directory, and so
the identity and the blocks. Only file locks are used, because each replica has its own process ids.
"""

import contextlib
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import filelock

from .data_directory import DataDirectory


@contextlib.contextmanager
def reserve_worker_name(workers_directory: Path) -> Iterator[str]:
    """Yield a name `worker-N` whose directory is not in use. Other callers wait until the exit.

    The caller must lock that directory before it exits the context.
    """
    workers_directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with filelock.FileLock(workers_directory.with_suffix(".lock"), mode=0o600):
        existing = [
            path
            for path in workers_directory.glob("worker-*/")
            if re.fullmatch(r"worker-\d+", path.name)
        ]
        # After a scale-down, only the workers that ran last have every block.
        existing.sort(key=_get_last_use_time, reverse=True)
        numbered = (workers_directory / f"worker-{number}" for number in itertools.count(1))
        new = (path for path in numbered if not path.exists())
        yield next(itertools.chain(filter(_is_unlocked, existing), new)).name


def _get_last_use_time(root: Path) -> float:
    """A running worker's health check writes in its block directory twice a second."""
    try:
        return DataDirectory(root).blocks.stat().st_mtime
    except FileNotFoundError:
        return 0.0


def _is_unlocked(root: Path) -> bool:
    try:
        with filelock.FileLock(root / "lock", mode=0o600, blocking=False):
            return True
    except filelock.Timeout:
        return False
