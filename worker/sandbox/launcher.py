"""What a runtime needs to start a sandboxed process. It loads the sandbox on first use."""

import asyncio
import socket
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from minimr.errors import TaskError
from minimr.worker.data_directory import SCRATCH_NAME

from .support import describe_missing_sandbox, get_landlock_abi
lazy from .policy import SandboxPolicy


class Sandbox:
    def __init__(self, cluster_paths: Sequence[Path]) -> None:
        """`cluster_paths` are the credentials and data that no task may read."""
        self._cluster_paths = cluster_paths
        self._policy: SandboxPolicy | None = None
        self._lock = threading.Lock()

    async def open_channel(
        self, job_directory: Path, writable: Sequence[Path] = (), readable: Sequence[Path] = ()
    ) -> socket.socket:
        """Return the socket with which one process enters the sandbox of `job_directory`."""
        directories = [job_directory / SCRATCH_NAME, *writable]
        return await asyncio.to_thread(
            lambda: self._load_policy().open_channel(job_directory, directories, readable)
        )

    def _load_policy(self) -> SandboxPolicy:
        with self._lock:
            if not self._policy:
                if reason := describe_missing_sandbox():
                    raise TaskError(f"This worker cannot run a sandboxed task. {reason}")
                self._policy = SandboxPolicy(self._cluster_paths, get_landlock_abi())
            return self._policy


def build_sandboxed_command(channel: socket.socket, command: Sequence[str]) -> list[str]:
    """Return a command that runs `command` in the sandbox. It must inherit `channel`."""
    script = Path(__file__).with_name("confinement.py")
    return [sys.executable, "-I", "-S", str(script), str(channel.fileno()), *command]
