"""Answers, in the daemon, the system calls of a task that are safe only for some arguments.

Landlock does not restrict chmod or utime. The broker opens the target itself, and changes that open
file if it is in a writable directory, so a task gains nothing by changing the path meanwhile.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import re
import select
import socket
import stat
import struct
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from . import syscall_filter

assert sys.platform == "linux"

_NOTIFICATION = struct.Struct("=QI4xi12x6Q")  # seccomp_notif: id, thread id, call, arguments.
_RESPONSE = struct.Struct("=QqiI")  # seccomp_notif_resp: id, value, error, flags.
_IOCTL_RECEIVE, _IOCTL_SEND = 0xC0502100, 0xC0182101
_FLAG_CONTINUE = 1
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW = -100, 0x100
_PATH_MAX = 4096
_TIMES_BYTES = 32  # Two `timespec` structures.
_CALL_NAMES = {
    syscall_filter.get_syscall_number(name): name
    for name in (*syscall_filter.ATTRIBUTE_CALLS, *syscall_filter.SIGNAL_CALLS)
}
_libc = ctypes.CDLL(None, use_errno=True)


def start_broker(channel: socket.socket, writable_directories: Sequence[Path]) -> None:
    """Serve the process that answers on `channel`, until it and its descendants have exited."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(channel)
        # Descriptors, because the job directory of a spare process is renamed later.
        directories = [stack.enter_context(_open_path(path)) for path in writable_directories]
        arguments = (channel, directories, stack.pop_all())
        threading.Thread(target=_serve_calls, args=arguments, daemon=True).start()


def _serve_calls(
    channel: socket.socket, directories: list[int], resources: contextlib.ExitStack
) -> None:
    with resources, contextlib.suppress(ConnectionError):
        _, descriptors, _, _ = socket.recv_fds(channel, 1, 1, socket.MSG_CMSG_CLOEXEC)
        if not descriptors:
            return
        resources.callback(os.close, listener := descriptors[0])
        poller = select.poll()
        poller.register(listener, select.POLLIN)
        while not poller.poll()[0][1] & select.POLLHUP:
            with contextlib.suppress(OSError):  # The caller was interrupted or killed.
                _answer_call(listener, directories)


def _answer_call(listener: int, directories: list[int]) -> None:
    notification = fcntl.ioctl(listener, _IOCTL_RECEIVE, bytes(_NOTIFICATION.size))
    call_id, thread_id, number, *arguments = _NOTIFICATION.unpack(notification)
    name, error_code, flags = _CALL_NAMES[number], 0, 0
    try:
        if name in syscall_filter.SIGNAL_CALLS:
            _check_signal_target(thread_id, ctypes.c_int(arguments[0]).value)
            flags = _FLAG_CONTINUE
        else:
            _change_attributes(thread_id, name, arguments, directories)
    except OSError as error:
        error_code = error.errno or errno.EPERM
    except OverflowError:
        error_code = errno.EFAULT
    fcntl.ioctl(listener, _IOCTL_SEND, _RESPONSE.pack(call_id, 0, -error_code, flags))


def _check_signal_target(thread_id: int, target: int) -> None:
    """Raise unless `target`, as `kill` interprets it, is within the caller's session."""
    if target and os.getsid(abs(target)) != os.getsid(thread_id):
        raise PermissionError


def _change_attributes(
    thread_id: int, name: str, arguments: list[int], directories: list[int]
) -> None:
    if name == "chmod":
        arguments = [_AT_FDCWD, *arguments]
    elif name == "fchmod":
        arguments = [arguments[0], 0, *arguments[1:]]
    base_descriptor, path_address, value, flags = arguments[:4]
    path = _read_path(thread_id, ctypes.c_int(base_descriptor).value, path_address)
    is_link_target = name == "utimensat" and path_address and flags & _AT_SYMLINK_NOFOLLOW
    with _open_path(path, os.O_NOFOLLOW if is_link_target else 0) as descriptor:
        location = _get_location(descriptor)
        if not any(location.is_relative_to(_get_location(root)) for root in directories):
            raise PermissionError
        alias = f"/proc/self/fd/{descriptor}"
        if name != "utimensat":
            # The worker must be able to measure and delete every directory.
            is_directory = stat.S_ISDIR(os.fstat(descriptor).st_mode)
            os.chmod(alias, value & 0o777 | (stat.S_IRWXU if is_directory else 0))
            return
        times = _read_memory(thread_id, value, _TIMES_BYTES).ljust(_TIMES_BYTES) if value else None
        if _libc.utimensat(_AT_FDCWD, alias.encode(), times, 0):
            raise OSError(ctypes.get_errno(), "utimensat failed")


def _read_path(thread_id: int, base_descriptor: int, address: int) -> str:
    """Return a path by which the daemon reaches the file that a call of `thread_id` names."""
    process = f"/proc/{thread_id}"
    base = f"{process}/cwd" if base_descriptor == _AT_FDCWD else f"{process}/fd/{base_descriptor}"
    if not address:
        return base
    path = os.fsdecode(_read_memory(thread_id, address, _PATH_MAX).partition(b"\0")[0])
    return os.path.join(base, re.sub(r"^/proc/(thread-)?self(?=/)", process, path))


def _read_memory(thread_id: int, address: int, length: int) -> bytes:
    with open(f"/proc/{thread_id}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), length, address)


def _get_location(descriptor: int) -> Path:
    return Path(os.readlink(f"/proc/self/fd/{descriptor}"))


@contextlib.contextmanager
def _open_path(path: str | Path, flags: int = 0) -> Iterator[int]:
    descriptor = os.open(path, os.O_PATH | flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
