"""The entry point of a Java task process. Its arguments are a directory and a JVM command."""

import functools
import os
import sys
from pathlib import Path

from minimr.worker.runtimes.process_loop import ExecutionFactory, serve_attempts

from .execution import JvmExecution
from .task_jvm import TaskJvm


def _start_jvm() -> ExecutionFactory:
    jvm = TaskJvm(Path(sys.argv[1]), sys.argv[2:])
    # NumPy, which sorts keys, would otherwise start a thread for each core.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    return functools.partial(JvmExecution, jvm)


if __name__ == "__main__":
    serve_attempts(0, 1, _start_jvm)
