"""Builds the Landlock ruleset of one task process."""

import contextlib
import os
import stat
import sys
from collections.abc import Iterable
from pathlib import Path

import py_landlock
from py_landlock import AccessFs, Scope

assert sys.platform == "linux"

# The Landlock versions that introduce each restriction. seccomp replaces it on an older kernel.
TRUNCATE_ABI = 3
SIGNAL_ABI = 6
UNIX_SOCKET_ABI = 9
_DEVICE_IOCTL_ABI = 5
_RESOLVE_UNIX = 1 << 16  # Connecting to a socket file. py_landlock has no name for it.

LIST = int(AccessFs.READ_DIR)
READ = int(AccessFs.EXECUTE | AccessFs.READ_FILE | AccessFs.READ_DIR)
# Changes the content of existing files, but creates, removes and renames none.
OVERWRITE = READ | int(AccessFs.WRITE_FILE | AccessFs.TRUNCATE)
WRITE = ~int(AccessFs.MAKE_CHAR | AccessFs.MAKE_BLOCK | AccessFs.IOCTL_DEV)
# What sem_open and shm_open need. Without READ_DIR, the names of other files stay unknown.
SHARED_MEMORY = OVERWRITE & ~LIST | int(AccessFs.MAKE_REG | AccessFs.REMOVE_FILE)
_FILE_RIGHTS = OVERWRITE & ~LIST


def get_handled_rights(abi: int) -> int:
    """Return the rights that version `abi` of Landlock can deny."""
    handled_rights = (int(AccessFs.REFER) << 1) - 1
    for right, first_abi in (
        (int(AccessFs.TRUNCATE), TRUNCATE_ABI),
        (int(AccessFs.IOCTL_DEV), _DEVICE_IOCTL_ABI),
        (_RESOLVE_UNIX, UNIX_SOCKET_ABI),
    ):
        if abi >= first_abi:
            handled_rights |= right
    return handled_rights


def create_ruleset(abi: int, rules: Iterable[tuple[Path, int]]) -> int:
    """Return the descriptor of a ruleset that allows only `rules`: paths and their rights."""
    handled_rights = get_handled_rights(abi)
    scopes = Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET if abi >= SIGNAL_ABI else 0
    ruleset = py_landlock.create_ruleset(py_landlock.RulesetAttr(handled_rights, 0, scopes))
    try:
        for path, rights in rules:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                _add_rule(ruleset, path, rights & handled_rights)
    except BaseException:
        os.close(ruleset)
        raise
    return ruleset


def _add_rule(ruleset: py_landlock.RulesetFd, path: Path, rights: int) -> None:
    descriptor = os.open(path, os.O_PATH)
    try:
        if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
            rights &= _FILE_RIGHTS
        if rights:
            py_landlock.add_rule(ruleset, py_landlock.PathBeneathAttr(rights, descriptor))
    finally:
        os.close(descriptor)
