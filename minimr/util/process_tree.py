"""Finds, measures and kills the descendants of a task, including those that left its session.

On Linux a subreaper keeps orphans in the tree, and on Windows a Job Object holds them. macOS has
neither, so there they are found by an environment variable that they inherit.
"""

import contextlib
import os
import signal
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from . import pidfile

WORKER_VARIABLE = "MINIMR_WORKER_DIRECTORY"  # Set in every process that a worker starts.
_TASK_VARIABLE = "MINIMR_TASK_PID"
_PR_SET_CHILD_SUBREAPER = 36
_MAX_STOP_ROUNDS = 100  # Processes can resume each other, so stopping them may never converge.

_initial_children: set[psutil.Process] = set()  # On Windows, the host of the process's console.


def adopt_orphans() -> None:
    """Make this process's descendants traceable after their parents have exited."""
    os.environ[_TASK_VARIABLE] = str(os.getpid())
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    else:
        _initial_children.update(psutil.Process().children())


def has_children() -> bool:
    """Return whether a subprocess that was started after `adopt_orphans` still exists."""
    if sys.platform == "linux":  # One system call, whereas psutil reads all of /proc.
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return False
        return True
    return not _initial_children.issuperset(psutil.Process().children())


def kill_descendants(task: psutil.Process) -> None:
    """Kill the descendants of `task`, which has called `adopt_orphans` and may have exited."""
    with contextlib.suppress(psutil.Error):
        pidfile.apply_to_processes(psutil.Process.kill, task.children(recursive=True))
    if sys.platform == "darwin":
        kill_by_variable(_TASK_VARIABLE, str(task.pid))


def kill_session(session_id: int) -> None:
    """Kill all processes of a session. They are stopped first, so that they cannot fork."""
    if sys.platform == "linux":
        stopped_pids: set[int] = set()
        for _ in range(_MAX_STOP_ROUNDS):
            if not (pids := _list_session_members(session_id) - stopped_pids):
                break
            _signal_groups(pids, signal.SIGSTOP)
            stopped_pids |= pids
        _signal_groups(_list_session_members(session_id), signal.SIGKILL)


if sys.platform == "linux":

    def _list_session_members(session_id: int) -> set[int]:
        members = set()
        for pid in psutil.pids():
            with contextlib.suppress(OSError):
                if os.getsid(pid) == session_id:
                    members.add(pid)
        return members

    def _signal_groups(pids: set[int], signal_number: int) -> None:
        """A signal to a group also reaches a child that is being forked."""
        for pid in pids:
            with contextlib.suppress(OSError):
                os.killpg(os.getpgid(pid), signal_number)


def kill_by_variable(name: str, value: str) -> None:
    """Kill every other process whose initial environment has `name` set to `value`."""
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.pid != os.getpid() and process.environ().get(name) == value:
                process.kill()


def exceeds_memory(processes: list[psutil.Process], limit_bytes: int) -> bool:
    """Return whether `processes` use more than `limit_bytes`, counting shared pages once."""
    if sum(_get_resident_bytes(process) for process in processes) <= limit_bytes:
        return False  # The sum of RSS is an upper bound, and much cheaper to read than PSS.
    # Measured twice: while siblings exit, each one's share of their pages grows during the sum.
    return len(processes) == 1 or all(
        _sum_distinct_bytes(processes) > limit_bytes for _ in range(2)
    )


def _get_resident_bytes(process: psutil.Process) -> int:
    try:
        return process.memory_info().rss
    except psutil.Error:
        return 0


def _sum_distinct_bytes(processes: list[psutil.Process]) -> int:
    """Return the sum of PSS or, without PSS, all private bytes plus the largest shared size."""
    total_bytes = shared_bytes = 0
    for process in processes:
        try:
            memory = process.memory_full_info()
        except psutil.Error, OSError:
            total_bytes += _get_resident_bytes(process)
            continue
        if sys.platform == "linux":
            total_bytes += memory.pss
        else:
            total_bytes += memory.uss
            shared_bytes = max(shared_bytes, memory.rss - memory.uss)
    return total_bytes + shared_bytes


def get_allocated_bytes(status: os.stat_result) -> int:
    """Return the disk usage of a file, which is less than its size if it is sparse."""
    if sys.platform == "win32":
        return status.st_size
    return status.st_blocks * 512


def stat_writable_files(process: psutil.Process) -> list[os.stat_result]:
    """Stat the regular files that `process` has open for writing, even if unlinked. Linux only."""
    return [status for status, is_writable in _stat_open_files(process) if is_writable]


def stat_unlinked_files(process: psutil.Process) -> list[os.stat_result]:
    """Stat the regular files that `process` has open and that have no name. Linux only."""
    return [status for status, _ in _stat_open_files(process) if not status.st_nlink]


def _stat_open_files(process: psutil.Process) -> Iterator[tuple[os.stat_result, bool]]:
    """Yield each open regular file's status, and whether it is open for writing."""
    if sys.platform != "linux":
        return
    with contextlib.suppress(OSError):
        for link in Path("/proc", str(process.pid), "fd").iterdir():
            with contextlib.suppress(OSError):
                if stat.S_ISREG((status := link.stat()).st_mode):
                    yield status, bool(link.lstat().st_mode & stat.S_IWUSR)
