"""Tests whether this machine can sandbox tasks, without starting a process."""

import ctypes
import platform
import sys

_MIN_LANDLOCK_ABI = 2  # Version 1 forbids every rename between directories.
_SYS_LANDLOCK_CREATE_RULESET = 444
_QUERY_VERSION = 1


def get_landlock_abi() -> int:
    """Return the kernel's Landlock version, or -1 without Landlock. Linux only."""
    arguments = map(ctypes.c_long, (_SYS_LANDLOCK_CREATE_RULESET, 0, 0, _QUERY_VERSION))
    return int(ctypes.CDLL(None).syscall(*arguments))


def describe_missing_sandbox() -> str:
    """Return why this machine cannot sandbox tasks, or "" if it can."""
    if sys.platform != "linux":
        return f"The sandbox needs Linux, and this machine runs {platform.system()}."
    if platform.machine() not in ("x86_64", "aarch64") or sys.maxsize < 1 << 32:
        return f"The sandbox needs a 64-bit Python on x86_64 or aarch64, not {platform.machine()}."
    if get_landlock_abi() < _MIN_LANDLOCK_ABI:
        return (
            "The sandbox needs Linux 5.19 or later with `landlock` in /sys/kernel/security/lsm, "
            f"and a container must allow its system calls. This kernel is {platform.release()}."
        )
    try:
        ctypes.CDLL("libseccomp.so.2")
    except OSError:
        return "The sandbox needs libseccomp.so.2. Install the package libseccomp2 or libseccomp."
    return ""
