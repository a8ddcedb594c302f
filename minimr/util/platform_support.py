"""Differences between Linux, macOS and Windows. Only `process_tree` also tests the platform."""

import contextlib
import functools
import getpass
import importlib.util
import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

# macOS has fork, but its system libraries are not fork-safe.
CAN_FORK = sys.platform == "linux"
# Whether the access rights of a directory are inherited by its entries.
INHERITS_PERMISSIONS = sys.platform == "win32"


def get_login_name() -> str:
    try:
        return getpass.getuser()
    except KeyError, OSError, ImportError:  # A container's user may have no name.
        return "nobody"


def get_cpu_count() -> int:
    """Return the number of CPUs that this process may use."""
    return os.process_cpu_count() or 1


# Files


def sync_directory(directory: Path) -> None:
    """Make the entries of `directory` durable. NTFS journals them without a sync."""
    if sys.platform != "win32":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def sync_file(descriptor: int) -> None:
    """Flush the file open at `descriptor` to stable storage."""
    if sys.platform == "darwin":  # fsync on macOS does not flush the drive's cache.
        import fcntl

        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        os.fsync(descriptor)


def retry_on_sharing_violation(operation: Callable[[], object]) -> None:
    """Call `operation`, a rename or a deletion, and retry it for about 2 s on Windows.

    Windows denies both while any process, often a virus scanner, has the file open.
    """
    if sys.platform == "win32":
        for _ in range(40):
            with contextlib.suppress(PermissionError):
                operation()
                return
            time.sleep(0.05)
    operation()


def make_private(path: Path) -> None:
    """Restrict the file or directory `path` to its owner."""
    if sys.platform == "win32":
        rights = "(OI)(CI)F" if path.is_dir() else "F"
        command = [
            "icacls",
            str(path),
            "/inheritance:r",
            "/grant:r",
            f"{get_login_name()}:{rights}",
        ]
        subprocess.run(command, capture_output=True, check=False)  # FAT drives have no owners.
    else:
        path.chmod(0o700 if path.is_dir() else 0o600)


def is_owned_by_current_user(status: os.stat_result) -> bool:
    """Return whether the current user owns the file that `status` describes.

    Always true on Windows, which reports no owner and gives each user a temporary directory.
    """
    if sys.platform == "win32":
        return True
    return status.st_uid == os.geteuid()


def make_removable(path: Path) -> None:
    """Grant the write access that deletion needs: to directories, and on Windows to files too."""
    if path.is_dir(follow_symlinks=False) or (sys.platform == "win32" and not path.is_symlink()):
        path.chmod(0o700)


@functools.cache
def get_socket_safe_path(directory: Path) -> str | None:
    """Return an alias of `directory` short enough for a 104-byte Unix socket path, or None."""
    if sys.platform == "win32" or len(os.fsencode(directory)) <= 50:
        return str(directory)
    if sys.platform == "linux":  # The alias is valid until this process exits.
        return f"/proc/{os.getpid()}/fd/{os.open(directory, os.O_PATH)}"
    return None


def is_plain_file_name(name: str, windows: bool = sys.platform == "win32") -> bool:
    """Return whether joining `name` to a directory gives a regular path inside that directory."""
    if name in ("", ".", "..") or "/" in name or "\0" in name:
        return False
    device_pattern = r"(CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(COM|LPT)[0-9¹²³]) *(\..*)?"
    return not windows or not (
        re.search(r'[\\:*?"<>|\x00-\x1f]|[. ]$', name) or re.fullmatch(device_pattern, name, re.I)
    )


# Processes


def build_python_command(module: str) -> list[str]:
    """Return the command that runs `module` with this interpreter.

    `-P` omits the working directory from `sys.path`, so a user's queue.py shadows no module.
    """
    return [sys.executable, "-P", "-m", module]


def build_install_command(*packages: str) -> str:
    """Return the command that installs `packages`. An environment that uv created has no pip."""
    installer = "pip" if importlib.util.find_spec("pip") else "uv pip"
    return f"{installer} install {' '.join(packages)}"


def exec_process(command: list[str], environment: dict[str, str]) -> NoReturn:
    """Replace this process with `command`.

    On Windows, `exec` returns to the prompt immediately, so `command` runs as a subprocess.
    """
    if sys.platform == "win32":
        signal.signal(signal.SIGINT, lambda *_: None)  # The subprocess also receives Ctrl-C.
        sys.exit(subprocess.call(command, env=environment))
    os.execve(command[0], command, environment)


def get_detach_options() -> dict[str, Any]:
    """Return Popen options that detach a process from this terminal and its Ctrl-C."""
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}
    return {"start_new_session": True}


def is_daemon_of(process: Any, directory: Path) -> bool:
    """Return whether the psutil `process` is the daemon that uses `directory`.

    Windows compares the start time, because listing open files is slow there. Other platforms look
    for the open lock file, because their start times shift when the clock is adjusted.
    """
    if sys.platform == "win32":
        age_seconds = (directory / "pid").stat().st_mtime - process.create_time()
        return bool(age_seconds > -2 and "minimr" in " ".join(process.cmdline()))
    lock_path = os.path.realpath(directory / "lock")
    return any(os.path.realpath(file.path) == lock_path for file in process.open_files())


def get_stop_signals() -> list[signal.Signals]:
    """Return the signals that request a graceful shutdown."""
    if sys.platform == "win32":
        platform_signal = signal.SIGBREAK
    else:
        platform_signal = signal.SIGHUP
    is_ignored = signal.getsignal(platform_signal) == signal.SIG_IGN  # Under nohup.
    return [signal.SIGINT, signal.SIGTERM] + ([] if is_ignored else [platform_signal])


def create_process_group() -> None:
    """Make this task process a process group leader, with lower priority than the daemons."""
    if sys.platform == "win32":
        import psutil

        psutil.Process().nice(psutil.BELOW_NORMAL_PRIORITY_CLASS)
    else:
        if os.getpgrp() != os.getpid():
            os.setpgid(0, 0)
        os.nice(5)


def kill_own_process_group() -> None:
    if sys.platform != "win32":
        os.killpg(0, signal.SIGKILL)
    os._exit(1)  # On Windows, the Job Object closes with the worker.


class ProcessGroup:
    """A task process and its descendants: a process group, or a Job Object on Windows."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        if sys.platform == "win32":
            self._job = _create_job_object(pid)

    def kill(self) -> None:
        """Kill all processes of the group. Call at most once, because the id may be reused."""
        if sys.platform == "win32":
            import _winapi

            _winapi.CloseHandle(self._job)
        else:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._pid, signal.SIGKILL)


if sys.platform == "win32":

    def _create_job_object(pid: int) -> int:
        """Assign `pid` to a new Job Object, and return its handle.

        The object kills its processes when the handle closes, including when this process exits.
        """
        import _winapi
        import ctypes
        import struct

        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        kernel.CreateJobObjectW.restype = ctypes.c_void_p
        job = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
        # JOBOBJECT_EXTENDED_LIMIT_INFORMATION (class 9) with JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE.
        limits = struct.pack("16xI124x", 0x2000)
        process = _winapi.OpenProcess(_winapi.PROCESS_ALL_ACCESS, False, pid)
        try:
            if not (
                kernel.SetInformationJobObject(job, 9, limits, len(limits))
                and kernel.AssignProcessToJobObject(job, ctypes.c_void_p(process))
            ):
                raise ctypes.WinError(ctypes.get_last_error())
        finally:
            _winapi.CloseHandle(process)
        return job.value or 0


def describe_exit(code: int) -> str:
    """Return a verb phrase for the exit code `code`, which is negative for a signal."""
    if code < 0:
        return f"was terminated by signal {-code} ({signal.strsignal(-code)})"
    return f"exited with status {code if code < 256 else hex(code)}"


# Network


@contextlib.contextmanager
def reserve_port() -> Iterator[int]:
    """Yield a free loopback port for a daemon to listen on.

    On Linux an idle socket stays bound to the port: a listener can share it, and the kernel does
    not allocate it to another process. Other platforms can only leave the port unbound.
    """
    with socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        port = reservation.getsockname()[1]
        if sys.platform != "linux":
            reservation.close()
        yield port
