"""The seccomp filter: system calls that reach outside the sandbox and that Landlock ignores.

A call through another ABI, such as i386, kills the process. broker.py answers the NOTIFY calls.
"""

import errno
import os
import socket
import sys
import tempfile

import pyseccomp
from pyseccomp import EQ, ERRNO, MASKED_EQ, NE, NOTIFY, Arg

from . import ruleset

assert sys.platform == "linux"

ATTRIBUTE_CALLS = ("chmod", "fchmod", "fchmodat", "utimensat")
SIGNAL_CALLS = ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")
_ERRORS = {
    # These succeed without effect. A task cannot leave its session, by which the worker finds
    # its processes even after their parents have exited.
    0: ("chown", "fchown", "lchown", "fchownat", "setsid"),
    errno.EPERM: (
        *("utime", "utimes", "futimesat", "ioprio_set", "unshare", "setns", "acct", "syslog"),
        *("add_key", "keyctl", "request_key", "bpf", "perf_event_open", "userfaultfd"),
        *("shmget", "shmat", "shmctl", "semget", "semop", "semtimedop", "semctl"),
        *("msgget", "msgsnd", "msgrcv", "msgctl", "mq_open", "mq_unlink"),
        *("inotify_add_watch", "fanotify_init"),
    ),
    errno.EOPNOTSUPP: (
        *("setxattr", "lsetxattr", "fsetxattr", "removexattr", "lremovexattr", "fremovexattr"),
        "fallocate",  # It would fill a disk between two checks of `user_scratch_space`.
    ),
    # Their arguments are in memory, which a filter cannot read. Callers have fallbacks.
    errno.ENOSYS: ("io_uring_setup", "openat2", "clone3"),
}
# By number, which is the same on every architecture, because libseccomp may be older than the
# kernel: fchmodat2, and all from setxattrat on, which includes calls that do not exist yet.
_UNAVAILABLE_NUMBERS = (452, *range(463, 512))
_CLONE_PARENT = 0x8000
_PR_SET_DUMPABLE = 4
_PR_SET_CHILD_SUBREAPER = 36
# FS_IOC_SETFLAGS, FS_IOC_FSSETXATTR, FS_IOC_SETVERSION, FS_IOC_ENABLE_VERITY and
# FS_IOC_SET_ENCRYPTION_POLICY modify a file through a read-only descriptor.
_ATTRIBUTE_IOCTLS = (0x40086602, 0x401C5820, 0x40087602, 0x40806685, 0x800C6613)
_SIGNAL_FCNTLS = (8, 15)  # F_SETOWN and F_SETOWN_EX direct SIGIO to a process.
_SIGNAL_IOCTLS = (0x8901, 0x8902)  # FIOSETOWN and SIOCSPGRP do too.


def get_syscall_number(name: str) -> int:
    """Return a negative number if this architecture lacks the call."""
    return int(pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name))


def compile_filter(abi: int) -> bytes:
    """Return the BPF program that complements version `abi` of Landlock."""
    program = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    program.set_attr(pyseccomp.Attr.ACT_BADARCH, pyseccomp.KILL_PROCESS)

    def add_rule(action: int, name: str, *conditions: Arg) -> None:
        if (number := get_syscall_number(name)) >= 0:
            program.add_rule(action, number, *conditions)

    def deny_call(name: str, *conditions: Arg) -> None:
        add_rule(ERRNO(errno.EPERM), name, *conditions)

    for code, names in _ERRORS.items():
        for name in names:
            add_rule(ERRNO(code), name)
    for number in _UNAVAILABLE_NUMBERS:
        program.add_rule(ERRNO(errno.ENOSYS), number)
    for name in ATTRIBUTE_CALLS:
        add_rule(NOTIFY, name)
    for request in _ATTRIBUTE_IOCTLS:
        deny_call("ioctl", _match_integer(1, request))
    # A process may change only its own limits and scheduling, as pid 0.
    for name in ("sched_setaffinity", "sched_setattr", "sched_setparam", "sched_setscheduler"):
        deny_call(name, Arg(0, NE, 0))
    deny_call("prlimit64", Arg(0, NE, 0), Arg(2, NE, 0))
    deny_call("setpriority", Arg(0, NE, os.PRIO_PROCESS))
    deny_call("setpriority", Arg(0, EQ, os.PRIO_PROCESS), Arg(1, NE, 0))
    # Every process must stay a descendant of the task, where the worker measures it.
    for flag in (_CLONE_PARENT, os.CLONE_NEWUSER):
        deny_call("clone", Arg(0, MASKED_EQ, flag, flag))
    deny_call("prctl", _match_integer(0, _PR_SET_CHILD_SUBREAPER), Arg(1, EQ, 0))
    deny_call("prctl", _match_integer(0, _PR_SET_DUMPABLE), Arg(1, EQ, 0))  # Hides open files.

    if abi < ruleset.TRUNCATE_ABI:
        deny_call("truncate")
        for name, index in (("open", 1), ("openat", 2)):
            for mode in (os.O_RDONLY, os.O_ACCMODE):  # Neither needs the right to write.
                deny_call(name, Arg(index, MASKED_EQ, os.O_ACCMODE | os.O_TRUNC, mode | os.O_TRUNC))
    if abi < ruleset.SIGNAL_ABI:
        add_rule(ERRNO(errno.ENOSYS), "pidfd_send_signal")
        for name in SIGNAL_CALLS:
            add_rule(NOTIFY, name)
        for command in _SIGNAL_FCNTLS:
            deny_call("fcntl", _match_integer(1, command))
        for request in _SIGNAL_IOCTLS:
            deny_call("ioctl", _match_integer(1, request))
    if abi < ruleset.UNIX_SOCKET_ABI:
        deny_call("socket", _match_integer(0, socket.AF_UNIX))
        for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):  # Such a pair can send to any address.
            deny_call("socketpair", Arg(1, MASKED_EQ, 0xF, kind))

    with tempfile.TemporaryFile(buffering=0) as file:
        program.export_bpf(file)
        file.seek(0)
        return file.read()


def _match_integer(index: int, value: int) -> Arg:
    """Match an `int` argument, whose upper 32 bits the kernel ignores."""
    return Arg(index, MASKED_EQ, 0xFFFFFFFF, value)
