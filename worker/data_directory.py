"""The layout of a worker's data directory, and the worker identity that is stored in it."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import msgspec

from minimr.errors import InvalidArgumentError
from minimr.util.atomic_files import open_atomic

FORMAT_VERSION = 1
OWNED_NAMES = ("blocks", "jobs", "metadata", "worker.json")
SCRATCH_NAME = "scratch"

# The lengths allow for a suffix in a file name of 255 bytes.
_ID_PATTERN = re.compile(r"\w[\w.-]{0,199}", re.ASCII)
_BLOCK_ID_PATTERN = re.compile(r"\w[\w-]{0,179}\.\d{1,19}", re.ASCII)  # A lease's id and an index.
_JOB_ID_PATTERN = re.compile(r"job_[0-9a-f]{6}_\d+")
_BLOCK_FILE_PATTERN = re.compile(r"[0-9a-f]{16}-\d+\.\d+|\.")


class _FormatHeader(msgspec.Struct):
    format: int


class WorkerIdentity(_FormatHeader):
    """The content of worker.json. It identifies a worker regardless of its name or address."""

    worker_id: str
    cluster_id: str = ""  # Set at the first registration.


@dataclass(frozen=True)
class DataDirectory:
    root: Path

    @property
    def blocks(self) -> Path:
        return self.root / "blocks"

    @property
    def jobs(self) -> Path:
        return self.root / "jobs"

    @property
    def environments(self) -> Path:
        return self.root / ".minimr-environments"

    @property
    def metadata(self) -> Path:
        return self.root / "metadata"

    @property
    def identity_file(self) -> Path:
        return self.root / "worker.json"

    def get_block_path(self, block_id: str) -> Path:
        if not is_block_id(block_id):
            raise InvalidArgumentError(f"{block_id[:200]!r} is not a valid block id (LEASE.INDEX).")
        return self.blocks / block_id

    def get_job_directory(self, job_id: str) -> Path:
        return self.jobs / check_id(job_id)

    def get_code_directory(self, job_id: str) -> Path:
        return self.get_job_directory(job_id) / "code"

    def get_scratch_directory(self, job_id: str) -> Path:
        """Return the directory in which tasks create files. The daemon must open none of them."""
        return self.get_job_directory(job_id) / SCRATCH_NAME

    def get_side_files_directory(self, job_id: str) -> Path:
        return self.get_scratch_directory(job_id) / "side-files"

    def get_map_output_path(self, job_id: str, attempt_id: str) -> Path:
        return self.get_job_directory(job_id) / f"{check_id(attempt_id)}.out"

    def get_prefetch_directory(self, job_id: str, stage: int, partition: int) -> Path:
        """Return the directory of the prefetched copies of `partition`, named by map attempt id."""
        return self.get_job_directory(job_id) / "prefetched" / str(stage) / str(partition)

    def get_attempt_directory(self, job_id: str, attempt_id: str) -> Path:
        """Return the parent of the attempt's spill files and working directory."""
        return self.get_scratch_directory(job_id) / check_id(attempt_id)

    def get_working_directory(self, job_id: str, attempt_id: str) -> Path:
        return self.get_attempt_directory(job_id, attempt_id) / "work"

    def get_log_path(self, job_id: str, attempt_id: str) -> Path:
        return self.get_job_directory(job_id) / f"{check_id(attempt_id)}.log"

    def get_temporary_directory(self, job_id: str, pid: int) -> Path:
        """Return the TMPDIR of a process. It outlives an attempt, as libraries cache its path."""
        return self.get_scratch_directory(job_id) / f"tmp-{pid}"

    def check_no_foreign_files(self) -> None:
        """Raise if a new data directory has another program's files in `jobs` or `blocks`."""
        if os.path.exists(self.identity_file):
            return
        for directory, is_owned_name in (
            (self.jobs, _JOB_ID_PATTERN.fullmatch),
            (self.blocks, _BLOCK_FILE_PATTERN.match),
        ):
            if foreign_path := next(
                (path for path in directory.glob("*") if not is_owned_name(path.name)), None
            ):
                raise InvalidArgumentError(
                    f"{foreign_path} is not minimr's, and a worker deletes files in {directory}. "
                    "Give the worker an empty --data-dir."
                )

    def load_or_create_identity(self) -> WorkerIdentity:
        if not (identity := self.read_identity()):
            identity = WorkerIdentity(FORMAT_VERSION, worker_id=os.urandom(8).hex())
            self.save_identity(identity)
        return identity

    def read_identity(self) -> WorkerIdentity | None:
        file = self.identity_file
        try:
            data = file.read_bytes()
            version = msgspec.json.decode(data, type=_FormatHeader).format
            if version > FORMAT_VERSION:
                raise InvalidArgumentError(
                    f"{self.root} has format {version}, and this release of minimr reads up to "
                    f"format {FORMAT_VERSION}. Upgrade minimr; the directory is unmodified."
                )
            return msgspec.json.decode(data, type=WorkerIdentity)
        except FileNotFoundError:
            return None
        except (msgspec.MsgspecError, UnicodeError) as error:
            raise InvalidArgumentError(
                f"{file} is corrupt ({error}). Delete only that file; the worker then registers "
                "again with its blocks."
            ) from None

    def save_identity(self, identity: WorkerIdentity) -> None:
        with open_atomic(self.identity_file, durable=True) as file:
            file.write(msgspec.json.encode(identity) + b"\n")


def is_block_id(text: str) -> bool:
    return bool(_BLOCK_ID_PATTERN.fullmatch(text))


def is_valid_id(text: str) -> bool:
    return bool(_ID_PATTERN.fullmatch(text))


def check_id(identifier: str) -> str:
    if not is_valid_id(identifier):
        raise InvalidArgumentError(f"{identifier[:200]!r} is not a valid job or attempt id.")
    return identifier
