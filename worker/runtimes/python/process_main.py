"""The entry point of a Python task process."""

import faulthandler
import gc
import os
import socket
import sys
from typing import NoReturn

from minimr.engine.batch import columns
from minimr.engine.usercode.fork_guard import install_fork_guard
from minimr.worker.runtimes.process_loop import ExecutionFactory, serve_attempts

from .execution import PythonExecution


def preload_arrow() -> None:
    """Trigger the imports that Arrow defers until its first conversion."""
    columns.to_list(columns.to_column([("a", 1)]))


def run_task_process(request_descriptor: int, report_descriptor: int) -> NoReturn:
    serve_attempts(request_descriptor, report_descriptor, _initialize_interpreter)


def _initialize_interpreter() -> ExecutionFactory:
    install_fork_guard()
    gc.set_threshold(100_000)  # A batch's pairs are then freed before a collection scans them.
    if os.environ.get("PYTHON_JIT") == "1":  # A job's commands do not inherit it.
        del os.environ["PYTHON_JIT"]
    faulthandler.enable(all_threads=False)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()  # Otherwise all forked processes share one random sequence.
    _select_start_method()
    return PythonExecution


def _select_start_method() -> None:
    """The default, forkserver, needs a Unix socket, which the sandbox denies on older kernels."""
    if sys.platform == "linux":
        try:
            socket.socket(socket.AF_UNIX).close()
        except PermissionError:
            import multiprocessing

            multiprocessing.set_start_method("fork")


if __name__ == "__main__":
    preload_arrow()
    run_task_process(0, 1)
