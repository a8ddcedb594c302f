"""The fork server: has imported the engine but never used gRPC, and forks task processes.

A request is one byte on standard input with two sockets attached: the new process's channel to the
worker, and a status socket for its exit code. A third socket makes the process enter a sandbox.
At EOF, the server kills all descendants and exits.
"""

import contextlib
import gc
import os
import select
import signal
import socket
import sys
import traceback
import warnings
from collections.abc import Container

import psutil

from minimr.util import pidfile, process_tree
lazy from minimr.worker.sandbox.confinement import enter_sandbox

from . import process_main

assert sys.platform != "win32"


def main() -> None:
    process_tree.adopt_orphans()
    process_main.preload_arrow()
    gc.freeze()  # Otherwise each child's collector triggers copy-on-write of every loaded object.
    warnings.filterwarnings("ignore", ".*fork.*")  # Arrow's idle allocator thread is fork-safe.
    request_socket = socket.socket(fileno=os.dup(0))
    wakeup_reader, wakeup_writer = socket.socketpair()
    wakeup_writer.setblocking(False)
    signal.set_wakeup_fd(wakeup_writer.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    status_descriptors: dict[int, int] = {}  # By child pid.
    while True:
        readable, _, _ = select.select([request_socket, wakeup_reader], [], [])
        if wakeup_reader in readable:
            wakeup_reader.recv(4096)
            _report_exits(status_descriptors)
        if request_socket in readable:
            request, descriptors, _, _ = socket.recv_fds(request_socket, 1, 3)
            if not request:
                break
            channel, status_descriptor, *sandbox_channels = descriptors
            restrict_process = enter_sandbox if sandbox_channels else None  # Imports it once.
            if (pid := os.fork()) == 0:
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for server_socket in (request_socket, wakeup_reader, wakeup_writer):
                    server_socket.close()
                for descriptor in (status_descriptor, *status_descriptors.values()):
                    os.close(descriptor)
                if restrict_process:
                    try:
                        restrict_process(*sandbox_channels)
                    except BaseException:
                        traceback.print_exc()
                        os._exit(1)
                process_main.run_task_process(channel, channel)
            if not sandbox_channels:  # A group leader could not create its own session.
                with contextlib.suppress(OSError):
                    os.setpgid(pid, pid)  # The child also calls it, to avoid a race.
            for descriptor in (channel, *sandbox_channels):
                os.close(descriptor)
            status_descriptors[pid] = status_descriptor
    with contextlib.suppress(ChildProcessError):
        while True:
            _kill_children(excluded_pids=())
            os.wait()
    os._exit(0)


def _report_exits(status_descriptors: dict[int, int]) -> None:
    exit_codes = {}
    with contextlib.suppress(ChildProcessError):
        while (wait_result := os.waitpid(-1, os.WNOHANG))[0]:
            exit_codes[wait_result[0]] = os.waitstatus_to_exitcode(wait_result[1])
    _kill_children(excluded_pids=status_descriptors)  # The orphans of the tasks that have exited.
    for pid in exit_codes.keys() & status_descriptors.keys():
        status_descriptor = status_descriptors.pop(pid)
        with contextlib.suppress(OSError):
            os.write(status_descriptor, b"%d" % exit_codes[pid])
        os.close(status_descriptor)


def _kill_children(excluded_pids: Container[int]) -> None:
    """Kill the children not in `excluded_pids`. Their orphans are killed after the next SIGCHLD."""
    children = [
        process for process in psutil.Process().children() if process.pid not in excluded_pids
    ]
    pidfile.apply_to_processes(psutil.Process.kill, children)


if __name__ == "__main__":
    main()
