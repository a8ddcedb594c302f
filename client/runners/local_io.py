"""The input and output of a job on local files, for `minimr run` and `minimr check`."""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO

from minimr.client.api.cluster import Cluster
from minimr.client.api.job import Job
from minimr.client.fs.copy import read_chunks
from minimr.client.fs.local import LocalFileSystem
from minimr.client.jobfile.inputs import find_inputs
from minimr.client.jobfile.loader import JobBundle
from minimr.client.jobfile.side_files import is_stored
from minimr.errors import InvalidArgumentError
from minimr.store import CHUNK_BYTES, SMALL_FILE_BYTES
from minimr.store.status import FileStatus
from minimr.stubs.jobs_pb2 import InputFile

from .committer import JobCommitter


class LocalJobIO:
    """Validates the input and output on construction, so that errors precede cluster start-up."""

    def __init__(
        self, job: JobBundle, overwrite: bool, is_input_overridden: bool, is_output_overridden: bool
    ) -> None:
        """Resolve an overridden path against the working directory, not the job's directory."""
        self.job = job
        input_fs = LocalFileSystem(
            None if is_input_overridden else job.directory, allows_hidden_special_files=True
        )
        self.inputs = find_inputs(input_fs, job.spec)
        for file in filter(is_stored, job.side_files):
            raise InvalidArgumentError(
                f"The side file {file.path} is in the store. Specify a local file, or use `submit`."
            )
        self._committer = JobCommitter(
            job, LocalFileSystem, is_output_overridden, overwrite, self.inputs
        )

    @property
    def output(self) -> Path | None:
        return Path(path) if (path := self._committer.output_path) else None

    def submit_to(self, cluster: Cluster) -> Job:
        """Upload the input to the store of `cluster`, and start the job without an output path."""
        stored_inputs = [copy.copy(file) for file in self.inputs]
        files = [file for file in stored_inputs if file.path]
        # Small files are packed into one, because each stored file costs an inode and a sync.
        small_files = [file for file in files if file.length <= SMALL_FILE_BYTES]
        lengths = (file.length for file in small_files)
        for file, offset in zip(
            small_files, itertools.accumulate(lengths, initial=0), strict=False
        ):
            file.packed_offset = offset
        groups = [small_files, *([file] for file in files if file.length > SMALL_FILE_BYTES)]
        with cluster.fs.begin_write() as session:
            for index, group in enumerate(filter(None, groups)):
                session.write(path := f"/input-{index}", _read_inputs(group), overwrite=False)
                for file in group:
                    file.path = path
        return cluster.start_job(self.job, stored_inputs, output="", overwrite=False)

    def commit_outputs(self, files: Mapping[str, Callable[[], IO[bytes]]]) -> None:
        """Copy the `files` of the job's result to its output directories, and commit those."""
        self._committer.commit_files(files, _copy_file)


def _read_inputs(files: Iterable[InputFile]) -> Iterator[bytes]:
    """Yield the content of `files`, each up to the length that it had when it was listed."""
    local_fs = LocalFileSystem()
    for file in files:
        with local_fs.open_file(FileStatus(path=file.path)) as source:
            for offset in range(0, file.length, CHUNK_BYTES):
                data = source.read(length := min(CHUNK_BYTES, file.length - offset))
                if len(data) < length:
                    raise InvalidArgumentError(
                        f"{file.label} was truncated from {file.length} to {offset + len(data)} "
                        "bytes while it was read. Run the job when no process is writing to its "
                        "input."
                    )
                yield data


def _copy_file(open_source: Callable[[], IO[bytes]], path: str) -> None:
    with open(path, "wb") as file:
        file.writelines(read_chunks(open_source()))
