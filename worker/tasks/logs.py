"""An attempt's log: its standard output and error. Only the tail of a long log is retained."""

import contextlib
from pathlib import Path

from minimr.util.units import KIB, MIB

RETAINED_BYTES = 256 * KIB
_MAX_LOG_BYTES = 4 * MIB
_TRUNCATION_NOTICE = b"[earlier output was dropped]\n"


def _read_tail_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        start = file.seek(max(0, file.seek(0, 2) - RETAINED_BYTES))
        return (_TRUNCATION_NOTICE if start else b"") + file.read(RETAINED_BYTES)


def read_tail(path: Path) -> str:
    """Return the tail of the log at `path`, or "" if it is unreadable."""
    try:
        return _read_tail_bytes(path).decode(errors="replace")
    except OSError:
        return ""


def truncate_log(path: Path) -> None:
    """Truncate an oversized log to its tail. The task uses O_APPEND, so it can keep writing."""
    with contextlib.suppress(OSError):
        if path.stat().st_size > _MAX_LOG_BYTES:
            path.write_bytes(_read_tail_bytes(path))
