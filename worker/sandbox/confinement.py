"""The task's side of the sandbox: applies the restrictions that the daemon sends on a socket.

As a script, `confinement.py DESCRIPTOR COMMAND...` executes COMMAND in the sandbox. It imports only
the standard library, so it starts quickly and has no thread, which Landlock would not restrict.
Without arguments, its exit status tells whether a process can have its own /dev/shm.
"""

import ctypes
import os
import resource
import socket
import struct
import sys

assert sys.platform == "linux"

# The number of the seccomp call, and the Landlock rights on a private /dev/shm, or 0 for none.
# A BPF program follows.
HEADER = struct.Struct("=qQ")
_MAX_MESSAGE_BYTES = 1 << 16
_BPF_INSTRUCTION_BYTES = 8
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION = 0x20080522
_SHARED_MEMORY_OPTIONS = b"size=256m,nr_inodes=4096,mode=700"
_SYS_LANDLOCK_ADD_RULE = 445
_RULE_PATH_BENEATH = 1
_SYS_LANDLOCK_RESTRICT_SELF = 446
_SECCOMP_SET_MODE_FILTER = 1
# NEW_LISTENER; SPEC_ALLOW, without which some kernels slow the process down; WAIT_KILLABLE_RECV.
_SECCOMP_FLAGS = 8 | 4 | 32
# Bounds a fork bomb until the worker kills it. The worker's own limit is higher.
_MAX_NEW_THREADS = 4096

_libc = ctypes.CDLL(None, use_errno=True)


def enter_sandbox(channel_descriptor: int) -> None:
    """Restrict this process and its descendants irrevocably, or raise OSError."""
    if len(os.listdir("/proc/self/task")) != 1:
        raise OSError("A process with several threads cannot enter the sandbox.")
    with socket.socket(fileno=channel_descriptor) as channel:
        message, (ruleset,), _, _ = socket.recv_fds(channel, _MAX_MESSAGE_BYTES, 1)
        if os.getsid(0) != os.getpid():
            os.setsid()
        seccomp_number, shared_memory_rights = HEADER.unpack_from(message)
        if shared_memory_rights:
            _mount_shared_memory()
            directory = os.open("/dev/shm", os.O_PATH)
            rule = struct.pack("=Qi", shared_memory_rights, directory)
            _call_libc("syscall", _SYS_LANDLOCK_ADD_RULE, ruleset, _RULE_PATH_BENEATH, rule, 0)
            os.close(directory)
        _limit_resources()
        _call_libc("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        _call_libc("capset", struct.pack("=Ii", _CAPABILITY_VERSION, 0), bytes(24))
        _call_libc("syscall", _SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0)
        os.close(ruleset)
        listener = _load_filter(seccomp_number, message[HEADER.size :])
        socket.send_fds(channel, [b"!"], [listener])
        os.close(listener)


def _mount_shared_memory() -> None:
    """Give this process an empty /dev/shm of bounded size, which ends with its last descendant."""
    uid, gid = os.geteuid(), os.getegid()
    os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNS)
    settings = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}
    for name, value in settings.items():
        with open(f"/proc/self/{name}", "wb", buffering=0) as file:
            file.write(value.encode())
    _call_libc("mount", b"tmpfs", b"/dev/shm", b"tmpfs", 0, _SHARED_MEMORY_OPTIONS)


def _limit_resources() -> None:
    # RLIMIT_NPROC counts all threads of the uid, of which the machine's total is an upper bound.
    with open("/proc/loadavg", "rb") as file:
        limit = int(file.read().split()[3].partition(b"/")[2]) + _MAX_NEW_THREADS
    if (worker_limit := resource.getrlimit(resource.RLIMIT_NPROC)[0]) != resource.RLIM_INFINITY:
        limit = min(limit, worker_limit * 9 // 10)
    resource.setrlimit(resource.RLIMIT_NPROC, (limit, limit))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _load_filter(seccomp_number: int, program: bytes) -> int:
    """Return the descriptor on which the broker receives this process's calls."""
    buffer = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // _BPF_INSTRUCTION_BYTES, ctypes.addressof(buffer))
    return _call_libc("syscall", seccomp_number, _SECCOMP_SET_MODE_FILTER, _SECCOMP_FLAGS, header)


def _call_libc(name: str, *arguments: int | bytes) -> int:
    values = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    if (result := int(getattr(_libc, name)(*values))) < 0:
        code = ctypes.get_errno()
        call = f"{name}({arguments[0]!r}, ...)"
        raise OSError(code, f"Cannot enter the sandbox: {call} failed: {os.strerror(code)}")
    return result


if __name__ == "__main__":
    if len(sys.argv) == 1:
        _mount_shared_memory()
    else:
        enter_sandbox(int(sys.argv[1]))
        os.execv(sys.argv[2], sys.argv[2:])
