"""The main loop of a task process, which runs one job's attempts sequentially until killed."""

import contextlib
import os
import queue
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import psutil
from google.protobuf.message import DecodeError

from minimr.rpc.master_client import MasterClient
from minimr.stubs.cluster_pb2 import TaskReport, TaskRequest
from minimr.stubs.faults_pb2 import FaultState
from minimr.util import platform_support, process_tree
from minimr.worker.data_directory import DataDirectory
from minimr.worker.tasks.ipc import HEADER, encode_message

from .execution import AttemptExecution, connect_to_master

_SAMPLE_INTERVAL_SECONDS = 0.2


type ExecutionFactory = Callable[[TaskRequest, MasterClient], AttemptExecution]


def serve_attempts(
    request_descriptor: int, report_descriptor: int, initialize: Callable[[], ExecutionFactory]
) -> NoReturn:
    """Run attempts. `initialize` is called once, after the process has a group of its own."""
    try:
        _serve_requests(
            os.dup(request_descriptor), os.dup(report_descriptor), {request_descriptor}, initialize
        )
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _serve_requests(
    request_descriptor: int,
    report_descriptor: int,
    inherited_descriptors: set[int],
    initialize: Callable[[], ExecutionFactory],
) -> None:
    platform_support.create_process_group()
    process_tree.adopt_orphans()
    for descriptor in inherited_descriptors - {0}:
        os.close(descriptor)  # Unlike its duplicates, subprocesses would inherit it.
    _redirect_descriptors(Path(os.devnull), os.O_RDWR, 0, 1)
    create_execution = initialize()
    report_pipe = os.fdopen(report_descriptor, "wb")
    lock = threading.Lock()

    def send_report(report: TaskReport) -> None:
        with lock:
            report_pipe.write(encode_message(report))
            report_pipe.flush()

    requests: queue.SimpleQueue[TaskRequest] = queue.SimpleQueue()
    faults = FaultState()
    threading.Thread(
        target=_read_requests, args=(request_descriptor, requests, faults), daemon=True
    ).start()
    send_report(TaskReport(pid=os.getpid()))
    request = requests.get()
    master = connect_to_master(request, faults)
    while True:
        _run_attempt(create_execution, master, request, send_report)
        request = requests.get()


def _read_requests(
    descriptor: int, requests: queue.SimpleQueue[TaskRequest], faults: FaultState
) -> None:
    """Queue requests until EOF, which any exit of the worker causes. Then kill the process tree."""
    with contextlib.suppress(OSError, DecodeError), os.fdopen(descriptor, "rb") as pipe:
        while len(header := pipe.read(HEADER.size)) == HEADER.size:
            request = TaskRequest.FromString(pipe.read(*HEADER.unpack(header)))
            faults.MergeFrom(request.faults)
            if request.HasField("assignment"):
                requests.put(request)
    process_tree.kill_descendants(psutil.Process())
    platform_support.kill_own_process_group()


def _run_attempt(
    create_execution: ExecutionFactory,
    master: MasterClient,
    request: TaskRequest,
    send_report: Callable[[TaskReport], None],
) -> None:
    attempt = request.assignment.attempt
    directory = DataDirectory(Path(request.data_dir))
    _redirect_descriptors(
        directory.get_log_path(attempt.job_id, attempt.id), os.O_WRONLY | os.O_APPEND, 1, 2
    )
    # Line-buffered, so that output printed just before a crash is in the log.
    sys.stdout = sys.stderr = os.fdopen(
        2, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False
    )
    working_directory = directory.get_working_directory(attempt.job_id, attempt.id)
    working_directory.parent.mkdir()
    working_directory.mkdir()
    os.chdir(working_directory)
    temporary_directory = directory.get_temporary_directory(attempt.job_id, os.getpid())
    temporary_directory.mkdir(exist_ok=True)
    if short_path := platform_support.get_socket_safe_path(temporary_directory):
        os.environ["TMPDIR"] = tempfile.tempdir = short_path
    if request.assignment.is_sandboxed:
        os.environ["HOME"] = str(temporary_directory)
    execution = create_execution(request, master)
    done = threading.Event()
    sampler = threading.Thread(
        target=_sample_progress, args=(execution, done, send_report), daemon=True
    )
    sampler.start()
    completion = execution.run_attempt()
    done.set()
    sampler.join()
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
    # Windows cannot delete the attempt's directory while this process has a handle in it.
    os.chdir(directory.root)
    _redirect_descriptors(Path(os.devnull), os.O_WRONLY, 1, 2)
    send_report(TaskReport(completion=completion, has_children=execution.has_subprocesses()))


def _sample_progress(
    execution: AttemptExecution, done: threading.Event, send_report: Callable[[TaskReport], None]
) -> None:
    """Report progress after each interval in which the attempt was active, until `done`."""
    previous_activity = None
    while not done.wait(_SAMPLE_INTERVAL_SECONDS):
        if (activity := execution.get_activity()) != previous_activity:
            previous_activity = activity
            send_report(TaskReport(progress=execution.get_progress()))


def _redirect_descriptors(path: Path, flags: int, *descriptors: int) -> None:
    source_descriptor = os.open(path, flags)
    for descriptor in descriptors:
        os.dup2(source_descriptor, descriptor)
    os.close(source_descriptor)
