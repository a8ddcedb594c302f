"""Starts the fork server and requests task processes from it. fork_server.py has the protocol."""

import asyncio
import contextlib
import socket
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from minimr.util import platform_support
from minimr.worker.tasks.processes import TaskProcess


class _ForkServer(NamedTuple):
    process: subprocess.Popen[bytes]
    request_socket: socket.socket


class ForkClient:
    def __init__(self, variables: Mapping[str, str]) -> None:
        """`variables` are the environment variables of the server and of every forked process."""
        self._variables = variables
        self._server: _ForkServer | None = None

    async def fork_process(self, sandbox_channel: socket.socket | None = None) -> TaskProcess:
        """Return a new, ready task process. Start the server first if it is not running.

        With `sandbox_channel`, which this method closes, the process runs in that sandbox.
        """
        if not self._server or self._server.process.poll() is not None:
            self._server = self._start_server()
        channel, remote_channel = socket.socketpair()
        status_socket, remote_status_socket = socket.socketpair()
        with remote_channel, remote_status_socket, sandbox_channel or contextlib.nullcontext():
            descriptors = [remote_channel.fileno(), remote_status_socket.fileno()]
            if sandbox_channel:
                descriptors.append(sandbox_channel.fileno())
            socket.send_fds(self._server.request_socket, [b"!"], descriptors)
        reader, writer = await asyncio.open_connection(sock=channel)
        process = TaskProcess(reader, writer, _read_exit_code(status_socket), bool(sandbox_channel))
        await process.wait_until_ready()
        return process

    async def close(self) -> None:
        if self._server:
            self._server.request_socket.close()  # At EOF the server kills its children and exits.
            await asyncio.to_thread(self._server.process.wait)

    def _start_server(self) -> _ForkServer:
        request_socket, remote_socket = socket.socketpair()
        with remote_socket:
            process = subprocess.Popen(
                platform_support.build_python_command("minimr.worker.runtimes.python.fork_server"),
                stdin=remote_socket.fileno(),
                env=self._variables,
                **platform_support.get_detach_options(),
            )
        return _ForkServer(process, request_socket)


async def _read_exit_code(status_socket: socket.socket) -> int:
    with status_socket:
        status_socket.setblocking(False)
        with contextlib.suppress(ConnectionError):
            if exit_code := await asyncio.get_running_loop().sock_recv(status_socket, 16):
                return int(exit_code)
    return -9  # The fork server has exited, so its children are about to be killed with SIGKILL.
