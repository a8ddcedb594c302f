"""Local paths that are not regular files: pipes, sockets, devices and open file descriptors."""

import os
import re
import stat
from pathlib import Path
from typing import BinaryIO

_FILE_TYPES = {
    stat.S_IFIFO: "a named pipe (FIFO)",
    stat.S_IFSOCK: "a socket",
    stat.S_IFCHR: "a character device",
    stat.S_IFBLK: "a block device",
}
_DESCRIPTOR_PATH = re.compile(r"(?:/dev|/proc/(?P<pid>\d+)(?:/task/\d+)?)/fd/(?P<descriptor>\d+)")
_MAX_SYMLINK_DEPTH = 40  # MAXSYMLINKS on Linux.


def describe_special_file(mode: int) -> str | None:
    """Return the file type in `mode`, or None for a regular file or a directory."""
    if stat.S_ISREG(mode) or stat.S_ISDIR(mode):
        return None
    return _FILE_TYPES.get(stat.S_IFMT(mode), "a special file")


def is_stream(path: Path) -> bool:
    """Return whether `path` is a special file, or a descriptor such as /dev/stdout.

    A descriptor is a stream even if it is redirected to a regular file: the user named the
    descriptor, so that file must not be truncated, replaced or deleted.
    """
    try:
        mode = path.stat().st_mode
    except OSError:
        mode = stat.S_IFREG
    return bool(describe_special_file(mode) or _match_descriptor(path))


def open_output_stream(path: Path) -> BinaryIO:
    """Open a path for which `is_stream` is true, without truncating it."""
    match = _match_descriptor(path)
    if match and match["pid"] in (None, str(os.getpid())):
        # On Linux, reopening the path would not share the descriptor's offset.
        return open(int(match["descriptor"]), "wb", closefd=False)
    return path.open("ab")


def _match_descriptor(path: Path) -> re.Match[str] | None:
    """Match `path`, or a symbolic link target on the way, against `_DESCRIPTOR_PATH`.

    Links are followed one at a time, because `realpath` would resolve the descriptor too.
    """
    for _ in range(_MAX_SYMLINK_DEPTH):
        path = Path(os.path.realpath(path.parent), path.name)
        if match := _DESCRIPTOR_PATH.fullmatch(path.as_posix()):
            return match
        if not os.path.islink(path):
            break
        path = path.parent / path.readlink()
    return None
