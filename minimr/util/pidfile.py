"""A daemon's pid and state files, and operations on processes that may exit concurrently."""

import contextlib
import json
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import psutil

from . import platform_support
from .atomic_files import open_atomic

# On the command line of each daemon that `minimr up` starts, followed by its directory. Unlike a
# file, it identifies the daemon even after that directory has been deleted.
MANAGED_OPTION = "--managed-directory"
MANUAL_OPTIONS_FILE = ".minimr-options.json"
WAIT_REASON_FILE = ".minimr-waiting"


def write_pid(directory: Path) -> None:
    with open_atomic(directory / "pid") as file:
        file.write(f"{os.getpid()}\n".encode())


def find_daemon_process(directory: Path) -> psutil.Process | None:
    """Return the running daemon that uses `directory`, or None.

    Process ids are reused, so the process in the pid file is verified with `is_daemon_of`.
    """
    with contextlib.suppress(OSError, ValueError, psutil.Error):
        process = psutil.Process(int((directory / "pid").read_text()))
        if platform_support.is_daemon_of(process, directory):
            return process
    return None


def find_managed_daemons() -> dict[Path, psutil.Process]:
    """Return the current user's running daemons that `minimr up` started, by directory."""
    user, daemons = psutil.Process().username(), {}
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if (directory := get_managed_directory(process)) and process.username() == user:
                daemons[directory] = process
    return daemons


def get_managed_directory(process: psutil.Process) -> Path | None:
    """Return the data directory of `process`, or None unless `minimr up` started it."""
    with contextlib.suppress(psutil.Error, OSError, ValueError, IndexError):
        arguments = process.cmdline()
        if arguments[arguments.index("-m") + 1].startswith("minimr."):
            return Path(arguments[arguments.index(MANAGED_OPTION) + 1])
    return None


def write_manual_options(directory: Path, options: Iterable[str] | None) -> None:
    """Record the `options` of a manually started daemon. None deletes the record."""
    if options is None:
        (directory / MANUAL_OPTIONS_FILE).unlink(missing_ok=True)
    else:
        with open_atomic(directory / MANUAL_OPTIONS_FILE) as file:
            file.write(json.dumps(list(options)).encode())


def read_manual_options(directory: Path) -> Sequence[str] | None:
    """Return the options that `write_manual_options` recorded, or None."""
    try:
        return [
            str(option) for option in json.loads((directory / MANUAL_OPTIONS_FILE).read_bytes())
        ]
    except OSError, ValueError:
        return None


def write_wait_reason(directory: Path, reason: str) -> None:
    """Record why the daemon cannot register with the master, for `minimr up` to print."""
    if read_wait_reason(directory) != reason:
        with contextlib.suppress(OSError), open_atomic(directory / WAIT_REASON_FILE) as file:
            file.write(reason.encode(errors="replace"))


def read_wait_reason(directory: Path) -> str:
    try:
        return (directory / WAIT_REASON_FILE).read_text("utf-8", "replace")
    except OSError:
        return ""


def clear_wait_reason(directory: Path) -> None:
    with contextlib.suppress(OSError):
        (directory / WAIT_REASON_FILE).unlink()


def is_alive(process: psutil.Process) -> bool:
    """Return whether any thread of `process` is running.

    Linux reports a process as a zombie once its main thread has exited. Until the last thread has
    exited too, the process holds its ports and locks, and its parent cannot reap it.
    """
    try:
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.NoSuchProcess:
        return False


def apply_to_processes(
    action: Callable[[psutil.Process], None], processes: list[psutil.Process]
) -> None:
    """Call `action` on each of `processes`, ignoring psutil errors such as an exited process."""
    for process in processes:
        with contextlib.suppress(psutil.Error):
            action(process)
