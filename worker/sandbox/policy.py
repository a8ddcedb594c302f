"""The daemon's side of the sandbox: what a task process may access, and its delivery."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from . import broker, confinement, readable_paths, ruleset, syscall_filter

assert sys.platform == "linux"

_DEVICES = [Path("/dev", name) for name in ("null", "zero", "full", "random", "urandom")]
_SHARED_MEMORY = Path("/dev/shm")


class SandboxPolicy:
    def __init__(self, cluster_paths: Iterable[Path], abi: int) -> None:
        """No task can read `cluster_paths`. `abi` is the Landlock version to use."""
        self._abi = abi
        self._private_paths = readable_paths.find_private_paths(cluster_paths)
        self._rules = self._build_read_rules(readable_paths.list_readable_roots())
        self._rules += [(device, ruleset.OVERWRITE) for device in _DEVICES]
        private_memory_rights = 0
        if any(path.is_relative_to(_SHARED_MEMORY.resolve()) for path in self._private_paths):
            pass  # The cluster's own files are there, so tasks get no access.
        elif _can_mount_shared_memory():
            private_memory_rights = ruleset.SHARED_MEMORY & ruleset.get_handled_rights(abi)
        else:
            self._rules.append((_SHARED_MEMORY, ruleset.SHARED_MEMORY))
        seccomp_number = syscall_filter.get_syscall_number("seccomp")
        self._message = confinement.HEADER.pack(seccomp_number, private_memory_rights)
        self._message += syscall_filter.compile_filter(abi)

    def open_channel(
        self, job_directory: Path, writable: Sequence[Path], readable: Iterable[Path]
    ) -> socket.socket:
        """Return the socket that one new process passes to `enter_sandbox`.

        The daemon opens files in `job_directory`, so a task may only overwrite those: it cannot
        replace one with a symlink or a FIFO. The daemon opens no file in `writable`.
        """
        rules = [*self._rules, (job_directory, ruleset.OVERWRITE)]
        rules += self._build_read_rules([path.resolve() for path in readable])
        rules += [(directory, ruleset.WRITE) for directory in writable]
        descriptor = ruleset.create_ruleset(self._abi, rules)
        try:
            channel, remote_channel = socket.socketpair(type=socket.SOCK_SEQPACKET)
            socket.send_fds(channel, [self._message], [descriptor])
        finally:
            os.close(descriptor)
        broker.start_broker(channel, writable)
        return remote_channel

    def _build_read_rules(self, roots: Sequence[Path]) -> list[tuple[Path, int]]:
        trees = set(readable_paths.exclude_paths(roots, self._private_paths))
        # An import lists its directory, even one that also has a private path.
        listable_roots = set(roots) - trees - self._private_paths
        return [
            *((tree, ruleset.READ) for tree in trees),
            *((root, ruleset.LIST) for root in listable_roots),
        ]


def _can_mount_shared_memory() -> bool:
    """Return whether unprivileged user namespaces work. Ubuntu and containers often deny them."""
    command = [sys.executable, "-I", "-S", confinement.__file__]
    return not subprocess.run(command, capture_output=True, check=False).returncode
