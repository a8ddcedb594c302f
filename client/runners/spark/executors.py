"""Runs the engine's map and reduce tasks on Spark executors, with frames as shuffle records."""

import contextlib
import hashlib
import itertools
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import fsspec

from minimr.client.fs.fsspec import FsspecFileSystem
from minimr.client.runners.local_attempt import create_local_attempt
from minimr.engine.context import AttemptContext, TaskEnvironment
from minimr.engine.map_task import run_map
from minimr.engine.profiler import run_with_profile
from minimr.engine.reduce_task import run_reduce
from minimr.errors import MinimrError
from minimr.job import frames
from minimr.job.code_bundle import install_code_bundle
from minimr.job.spec import JobSpec
from minimr.stubs.cluster_pb2 import Assignment
from minimr.stubs.jobs_pb2 import AttemptResult, CodeBundle
from minimr.util.temporary_directories import TemporaryDirectory

type ShuffleKey = tuple[int, int, int]  # Partition, map index and frame index: the sort order.
type ShuffleRecord = tuple[ShuffleKey, bytes]

ERROR_MARKER = "minimr-failure:"  # Precedes the hex-encoded message in Spark's task failure text.
# Reserved values of the map index in a ShuffleKey.
_MAP_RESULTS = -1  # The first reduce receives the AttemptResult of every map.
_MAP_DIGESTS = -2  # Every reduce receives the output digest of every map.


class PartReport(NamedTuple):
    """The return value of a task that wrote a part. Results are serialized AttemptResults."""

    result: bytes
    path: str
    length: int
    map_results: tuple[bytes, ...] = ()  # Only from the first reduce.
    input_digest: bytes = b""  # A hash of the digests of the map outputs that a reduce read.


def get_partition(key: ShuffleKey) -> int:
    return key[0]


@dataclass(frozen=True)
class SparkTaskRunner:
    """Pickled on the driver and called on the executors. Assignments are passed serialized."""

    code_bundle: Any  # A Spark broadcast of the serialized CodeBundle.
    shared_directory: str  # Holds the parts. All executors can access it.
    memory_bytes: int
    fsspec_config: dict[str, Any]  # A copy of the driver's.

    def run_map_only_task(self, assignment: bytes) -> PartReport:
        with self._open_attempt(Assignment.FromString(assignment)) as context:
            return self._write_part(context, lambda write: run_map(context, write))

    def run_map_task(self, assignment: bytes) -> Iterator[ShuffleRecord]:
        with self._open_attempt(Assignment.FromString(assignment)) as context:
            output_path, map_index = context.scratch / "output", context.attempt.index
            with output_path.open("wb") as file:
                result = self._share_files(
                    run_with_profile(context, lambda: run_map(context, file.write))
                )
            for partition, record_count in enumerate(result.partition_records):
                yield (partition, _MAP_DIGESTS, map_index), result.digest
                if record_count:
                    payloads = frames.decode_frames(frames.read_partition(output_path, partition))
                    for frame_index, payload in enumerate(payloads):
                        yield (partition, map_index, frame_index), payload
            result.ClearField("partition_records")
            yield (0, _MAP_RESULTS, map_index), result.SerializeToString()

    def run_reduce_task(
        self, template: bytes, map_count: int, index: int, records: Iterable[ShuffleRecord]
    ) -> list[PartReport]:
        """Reduce partition `index`. `template` is the assignment that all reduces share."""
        assignment = Assignment.FromString(template)
        assignment.attempt.index = index
        map_results: list[bytes] = []
        input_digest = hashlib.blake2b()

        def iterate_map_outputs() -> Iterator[Iterator[bytes]]:
            for map_index, group in itertools.groupby(records, lambda record: record[0][1]):
                payloads = (payload for _, payload in group)
                if map_index == _MAP_RESULTS:
                    map_results.extend(payloads)
                elif map_index == _MAP_DIGESTS:
                    input_digest.update(b"".join(payloads))
                else:
                    yield payloads

        with self._open_attempt(assignment) as context:
            report = self._write_part(
                context, lambda write: run_reduce(context, iterate_map_outputs(), map_count, write)
            )
        return [report._replace(map_results=tuple(map_results), input_digest=input_digest.digest())]

    def _write_part(
        self, context: AttemptContext, run_task: Callable[[Any], AttemptResult]
    ) -> PartReport:
        path = self._make_shared_path()
        with FsspecFileSystem().open(path, "wb") as file:
            result = self._share_files(run_with_profile(context, lambda: run_task(file.write)))
            return PartReport(result.SerializeToString(), path, file.tell())

    def _share_files(self, result: AttemptResult) -> AttemptResult:
        """Copy `result.files` from the attempt's directory to the shared one."""
        for file in result.files:
            local_path, file.path = file.path, self._make_shared_path()
            with (
                open(local_path, "rb") as source,
                FsspecFileSystem().open(file.path, "wb") as target,
            ):
                shutil.copyfileobj(source, target)
        return result

    def _make_shared_path(self) -> str:
        """Return a unique path, because Spark may run two attempts of a task."""
        return f"{self.shared_directory}/{os.urandom(8).hex()}"

    @contextlib.contextmanager
    def _open_attempt(self, assignment: Assignment) -> Iterator[AttemptContext]:
        fsspec.config.conf.update(self.fsspec_config)
        fs = FsspecFileSystem()
        code_bundle = CodeBundle.FromString(self.code_bundle.value)
        with TemporaryDirectory() as directory:
            environment = TaskEnvironment(
                Path(directory, "code"),
                Path(directory, "side-files"),
                self.memory_bytes,
                lambda file: fs.open(file.path),
            )
            install_code_bundle(code_bundle, environment.code_directory)
            spec = JobSpec.decode(code_bundle.spec)
            try:
                with create_local_attempt(spec, assignment, environment) as context:
                    yield context
            except MinimrError as error:
                encoded_message = str(error).encode(errors="replace").hex()
                raise RuntimeError(ERROR_MARKER + encoded_message) from None
