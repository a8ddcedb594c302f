"""One attempt inside a task process: its connections, and the classification of its errors."""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

from minimr.errors import (
    DiskFullError,
    MasterUnreachableError,
    MinimrError,
    NonRetryableJobError,
    QuotaExceededError,
    StorageUnavailableError,
)
from minimr.rpc.master_client import MasterClient
from minimr.rpc.pem import TlsCredentials
from minimr.store.packets import Chunk
from minimr.store.reader import BlockSource
from minimr.store.writer import BlockSink, FileWriter
from minimr.stubs.cluster_pb2 import AttemptCompletion, AttemptFailure, TaskRequest
from minimr.stubs.faults_pb2 import FaultState
from minimr.stubs.jobs_pb2 import AttemptResult
from minimr.stubs.store_pb2 import ChunkRange, FileBlocks
from minimr.util import process_tree
from minimr.util.units import MIB
from minimr.worker.blocks import block_file
from minimr.worker.data_directory import DataDirectory
from minimr.worker.network_isolation import enable_fault_injection

from .input_files import InputFileOpener
from .shuffle import FetchFailedError

# An attempt that raises one of these does not count towards `max_attempts`.
INFRASTRUCTURE_ERRORS = (StorageUnavailableError, MasterUnreachableError, DiskFullError)
_MAX_MESSAGE_LENGTH = 16_000


def connect_to_master(request: TaskRequest, faults: FaultState) -> MasterClient:
    """Return the client that all attempts of this process share."""
    credentials = TlsCredentials.decode(request.assignment.credentials)
    assert credentials
    master = MasterClient(request.master_addresses, credentials, print)
    if request.HasField("faults"):
        enable_fault_injection(master, credentials, request.assignment.attempt.worker, faults)
    return master


class AttemptExecution(ABC):
    """A subclass runs the job's code. The process samples its progress from another thread."""

    def __init__(self, request: TaskRequest, master: MasterClient) -> None:
        self._request = request
        self._attempt = request.assignment.attempt
        self._master = master
        self._directory = DataDirectory(Path(request.data_dir))
        read_local = None if request.assignment.is_sandboxed else self._read_local_replica
        self._blocks = BlockSource(master, self._attempt.worker.id, read_local)
        self._open_file = InputFileOpener(self._blocks, request.assignment.input_ranges).open_file
        self._sink = BlockSink(master, self._attempt.id, self._attempt.worker.id)
        # An RPC retry counts as activity, so that it does not trigger the job's `timeout`.
        master.notify = lambda _: self.record_activity()

    @abstractmethod
    def run_task(self) -> AttemptResult: ...

    @abstractmethod
    def record_activity(self) -> None: ...

    @abstractmethod
    def get_activity(self) -> object:
        """Return a value that changes whenever the attempt makes progress."""

    @abstractmethod
    def get_progress(self) -> float:
        """Return the completed fraction of the attempt."""

    def has_subprocesses(self) -> bool:
        """Return whether the job's code left processes running."""
        return process_tree.has_children()

    def _upload_file(self, path: Path) -> FileBlocks:
        with path.open("rb") as file, self._create_writer() as writer:
            while data := file.read(MIB):
                writer.write(data)
                self.record_activity()
            return writer.finish_blocks()

    def _create_writer(self) -> FileWriter:
        settings = self._request.settings
        return FileWriter(self._sink, settings.block_size, settings.replication)

    def _read_local_replica(self, request: ChunkRange) -> Iterator[Chunk]:
        path = self._directory.get_block_path(request.block_id)
        return block_file.read_chunks(path, request.first_chunk, request.chunks)

    def run_attempt(self) -> AttemptCompletion:
        """Run the attempt, and convert any exception to an `AttemptFailure`."""
        try:
            return AttemptCompletion(attempt_id=self._attempt.id, result=self.run_task())
        except FetchFailedError as error:
            failure = error.failure
        except (NonRetryableJobError, QuotaExceededError) as error:
            failure = AttemptFailure(
                kind=AttemptFailure.NON_RETRYABLE, message=_format_message(error)
            )
        except INFRASTRUCTURE_ERRORS as error:
            failure = AttemptFailure(
                kind=AttemptFailure.STORE_UNAVAILABLE, message=_format_message(error)
            )
        except MinimrError as error:
            failure = AttemptFailure(kind=AttemptFailure.ERROR, message=_format_message(error))
        except OSError as error:
            message = f"Cannot use the data directory {self._directory.root}: {error}"
            failure = AttemptFailure(
                kind=AttemptFailure.STORE_UNAVAILABLE, message=_format_message(message)
            )
        except BaseException:
            failure = AttemptFailure(
                kind=AttemptFailure.ERROR, message=_format_message(traceback.format_exc())
            )
        return AttemptCompletion(attempt_id=self._attempt.id, failure=failure)


def _format_message(error: object) -> str:
    """Return `error` as valid UTF-8 of bounded length. Keep the head and tail of a long one."""
    text = str(error).encode(errors="backslashreplace").decode()
    half_length = _MAX_MESSAGE_LENGTH // 2
    return (
        text
        if len(text) <= 2 * half_length
        else f"{text[:half_length]}\n[...]\n{text[-half_length:]}"
    )
