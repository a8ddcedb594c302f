"""A size-bounded cache of directories, which any number of threads and processes can share.

For each key there is a directory, a `.size` file that commits it and whose mtime orders eviction,
and a locked `.lease` file for each user. The system releases the locks of a process that crashes.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

lazy import filelock

from .temporary_directories import remove_tree


@dataclass(frozen=True)
class DirectoryCache:
    root: Path  # Its parent must exist.
    max_bytes: int  # Exceeded only by entries that are in use.

    @contextlib.contextmanager
    def use_entry(self, key: str, populate: Callable[[Path], None]) -> Iterator[Path]:
        """Yield the directory of `key`, which has no dot. It is not evicted during the block.

        If it is missing or incomplete, `populate` is first called with an empty directory.
        """
        self.root.mkdir(mode=0o700, exist_ok=True)
        directory, size_file = self.root / key, self.root / f"{key}.size"
        lease = _make_lock(self.root / f"{key}.{os.urandom(8).hex()}.lease")
        with _make_lock(self.root / ".lock"):
            lease.acquire()
        try:
            with _make_lock(self.root / f"{key}.lock"):
                # The comparison detects files that a power failure truncated.
                if _read_size(size_file) != _measure_tree(directory) or not directory.is_dir():
                    size_file.unlink(missing_ok=True)
                    remove_tree(directory)
                    directory.mkdir(exist_ok=True)
                    populate(directory)
                    size_file.write_text(str(_measure_tree(directory)))
                size_file.touch()
            self._evict_entries()
            yield directory
        finally:
            lease.release()
            self._evict_entries()

    def _evict_entries(self) -> None:
        """Delete unused entries: the incomplete, and the oldest while over `max_bytes`."""
        with contextlib.suppress(OSError):
            if not self.root.is_dir():  # Locking would create it again.
                return
            with _make_lock(self.root / ".lock"):
                used_keys = {_get_key(path) for path in self.root.glob("*.lease") if _is_held(path)}
                size_files = sorted(self.root.glob("*.size"), key=os.path.getmtime)
                sizes = {_get_key(path): _read_size(path) or 0 for path in size_files}
                for key in [key for key in sizes if key not in used_keys]:
                    if sum(sizes.values()) > self.max_bytes:
                        (self.root / f"{key}.size").unlink()
                        del sizes[key]
                for path in list(self.root.iterdir()):
                    if _get_key(path) in ("", *used_keys, *sizes):
                        continue
                    if path.is_dir():
                        remove_tree(path)
                    else:
                        path.unlink(missing_ok=True)


def _make_lock(path: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(path, mode=0o600, thread_local=False)


def _get_key(path: Path) -> str:
    return path.name.partition(".")[0]


def _is_held(lease_file: Path) -> bool:
    """Return whether `lease_file` is locked. Delete it if not."""
    try:
        with _make_lock(lease_file).acquire(blocking=False):
            pass
    except filelock.Timeout:
        return True
    lease_file.unlink(missing_ok=True)
    return False


def _read_size(size_file: Path) -> int | None:
    try:
        return int(size_file.read_text())
    except FileNotFoundError, ValueError:
        return None


def _measure_tree(directory: Path) -> int:
    return sum(
        os.lstat(os.path.join(parent, name)).st_size
        for parent, _, names in os.walk(directory)
        for name in names
    )
