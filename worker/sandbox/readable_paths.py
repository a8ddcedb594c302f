"""Lists what every sandboxed task may read: the system and Python, without the cluster's files.

Landlock can only allow a whole tree. So a directory that contains a private path is replaced by
its other entries, recursively.
"""

import contextlib
import os
import site
import stat
import sys
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import platformdirs

import minimr

_SYSTEM_ROOTS = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/nix/store"),
    *("/etc/resolv.conf", "/etc/localtime"),  # These two are often symlinks.
    *("/proc", "/sys/devices/system", "/sys/fs/cgroup", "/sys/kernel/mm"),
)
# Not the prefix itself, in which an administrator may keep a key.
_PREFIX_ENTRIES = ("bin", "lib", "lib64", "include", "share", "ssl", "pyvenv.cfg")
# Where, and to which depth, entries that are not world-readable are private. A task has the
# worker's uid, so file modes alone would not protect /etc/shadow or another daemon's data.
_SCAN_DEPTHS = {"/etc": 6, "/usr/local": 3}


def list_readable_roots() -> list[Path]:
    prefixes = {sys.prefix, sys.base_prefix}
    paths = [*_SYSTEM_ROOTS, *sys.path, sys.executable]
    paths += [os.path.join(prefix, name) for prefix in prefixes for name in _PREFIX_ENTRIES]
    paths += os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    if site.getusersitepackages() in sys.path:
        paths.append(os.path.join(site.getuserbase(), "bin"))
    # An editable install is a tree of symlinks into the source directories.
    for pattern in ("__init__.py", "*/__init__.py"):
        files = Path(minimr.__file__).parent.glob(pattern)
        paths += [str(file.resolve().parent) for file in files]
    home = Path(os.path.realpath(os.path.expanduser("~")))
    roots = {Path(os.path.realpath(path)) for path in paths if os.path.isabs(path)}
    roots = {root for root in roots if os.path.exists(root)}
    return sorted(
        root for root in roots if str(root) in _SYSTEM_ROOTS or not home.is_relative_to(root)
    )


def find_private_paths(cluster_paths: Iterable[Path]) -> set[Path]:
    """Return `cluster_paths`, minimr's default directories, and the system's private files."""
    directories = platformdirs.PlatformDirs("minimr", appauthor=False)
    paths = [*cluster_paths, directories.user_data_path, directories.user_config_path]
    paths += [directories.site_config_path, directories.site_data_path]
    private_paths = {Path(os.path.realpath(path)) for path in paths}
    for root, depth in _SCAN_DEPTHS.items():
        private_paths.update(_find_unreadable_entries(os.path.realpath(root), depth))
    return private_paths


def exclude_paths(roots: Iterable[Path], private_paths: Collection[Path]) -> Iterator[Path]:
    """Yield trees that cover `roots`, except the `private_paths` at or below each root."""
    ancestors = {parent for path in private_paths for parent in path.parents}
    pending = list(roots)
    while pending:
        if (path := pending.pop()) in private_paths:
            continue
        if path not in ancestors:
            yield path
            continue
        with contextlib.suppress(OSError), os.scandir(path) as entries:
            pending += [Path(entry) for entry in entries if not entry.is_symlink()]


def _find_unreadable_entries(directory: str, depth: int) -> Iterator[Path]:
    with contextlib.suppress(OSError), os.scandir(directory) as entries:
        for entry in entries:
            with contextlib.suppress(OSError):
                mode = entry.stat(follow_symlinks=False).st_mode
                if not mode & stat.S_IROTH:
                    yield Path(entry)
                elif stat.S_ISDIR(mode) and depth > 1:
                    yield from _find_unreadable_entries(entry.path, depth - 1)
