"""Connects a Java attempt to the cluster: side files, the shuffle, and output to the store."""

import itertools
import os
import struct
from pathlib import Path

from minimr.errors import TaskError
from minimr.java.bridge import Fields, export
from minimr.java.file_service import FileService
from minimr.job import SHUFFLE_PROGRESS_FRACTION, frames
from minimr.job.side_files import SideFileCache
from minimr.job.spec import JobSpec
from minimr.rpc.master_client import MasterClient
from minimr.stubs.cluster_pb2 import TaskRequest
from minimr.stubs.jobs_pb2 import MAP, AttemptResult, Counter
from minimr.util.temporary_directories import remove_tree
from minimr.util.units import MIB
from minimr.worker.runtimes.execution import INFRASTRUCTURE_ERRORS, AttemptExecution
from minimr.worker.runtimes.shuffle import ShuffleFetcher

from .key_sorting import KeySorter
from .output_overlay import OutputOverlay
from .task_jvm import TaskJvm

# A segment's entry in Hadoop's map output index: offset, raw length and stored length.
_INDEX_ENTRY = struct.Struct(">qqq")
_SEGMENT_HEADER = struct.Struct(">q")


class JvmExecution(AttemptExecution):
    def __init__(self, jvm: TaskJvm, request: TaskRequest, master: MasterClient) -> None:
        super().__init__(request, master)
        self._jvm = jvm
        self._spec = JobSpec.decode(request.spec)
        self._scratch = self._directory.get_attempt_directory(
            self._attempt.job_id, self._attempt.id
        )
        self._fetched_map_count = 0
        self._segment_ends: list[int] = []
        self._activity_count = 0
        self._progress = 0.0

    def record_activity(self) -> None:
        self._activity_count += 1

    def get_activity(self) -> object:
        return self._activity_count

    def get_progress(self) -> float:
        return self._progress

    def has_subprocesses(self) -> bool:
        return self._jvm.has_subprocesses()

    @export
    def report_progress(self, fraction: float) -> None:
        self._progress = max(self._progress, min(1.0, fraction))
        self.record_activity()

    @export
    def get_segments(self) -> Fields:
        return self._scratch / "shuffle", self._fetched_map_count, *self._segment_ends

    def run_task(self) -> AttemptResult:
        attempt, request, result = self._attempt, self._request, AttemptResult()
        self._install_side_files()
        if attempt.kind != MAP:
            self._fetch_segments(result)
        overlay = OutputOverlay(
            self._master,
            request.settings,
            request.assignment.user,
            self._blocks,
            self._spec.output,
            self._scratch,
        )
        data_file, index_file, *counter_fields = self._run_in_jvm(FileService(overlay))
        result.counters.extend(
            Counter(group=group, name=name, integer=int(value))
            for group, name, value in itertools.batched(counter_fields, 3, strict=True)
        )
        if data_file:
            self._write_map_output(Path(data_file), Path(index_file), result)
        for name, path in overlay.list_output_files().items():
            result.files.add(name=name, content=self._upload_file(path))
        return result

    def _install_side_files(self) -> None:
        """Refill the JVM's working directory. The job's jar is installed once, outside it."""
        directory = self._jvm.working_directory
        for path in directory.iterdir():
            remove_tree(path) if path.is_dir(follow_symlinks=False) else path.unlink()
        cache = SideFileCache(
            self._directory.get_side_files_directory(self._attempt.job_id),
            self._open_file,
            self.record_activity,
        )
        jar, *cache_files = self._request.assignment.stage.side_files
        if not (self._jvm.directory / jar.name).exists():
            cache.install_file(0, jar, self._jvm.directory)
        for index, file in enumerate(cache_files, start=1):
            cache.install_file(index, file, directory)

    def _fetch_segments(self, result: AttemptResult) -> None:
        """Write this partition of every map's output to one file."""
        fetcher = ShuffleFetcher(self._master, self._directory, self._attempt)
        with (self._scratch / "shuffle").open("wb") as file:
            for payloads in fetcher:
                for header in payloads:
                    self._segment_ends.append(file.tell() + _SEGMENT_HEADER.unpack(header)[0])
                    while file.tell() < self._segment_ends[-1]:
                        file.write(next(payloads))
                        self.record_activity()
                self._fetched_map_count += 1
                self._progress = SHUFFLE_PROGRESS_FRACTION * self._fetched_map_count / len(fetcher)
        fetcher.record_statistics(result)

    def _run_in_jvm(self, files: FileService) -> list[str]:
        attempt, directory = self._attempt, self._directory
        task_type = "m" if attempt.kind == MAP else "r"
        job_name = attempt.job_id.removeprefix("job_")
        request = (
            directory.get_log_path(attempt.job_id, attempt.id),
            self._request.master_address,
            self._request.assignment.user,
            f"attempt_{job_name}_{task_type}_{attempt.index:06}_{attempt.number}",
            directory.get_code_directory(attempt.job_id),
            self._scratch,
        )
        try:
            fields = self._jvm.run_attempt(request, self, files, KeySorter())
        except TaskError:
            # Java saw an IOException, but the job is not at fault, so this must not count.
            if isinstance(cause := self._jvm.bridge.last_error, INFRASTRUCTURE_ERRORS):
                raise cause from None
            raise
        files.close_all_files()
        return list(fields)

    def _write_map_output(self, data_file: Path, index_file: Path, result: AttemptResult) -> None:
        """Copy each segment, which is a complete IFile, into opaque frames after its length."""
        index = index_file.read_bytes()  # Hadoop's own collector appends a checksum.
        entries = list(
            _INDEX_ENTRY.iter_unpack(index[: len(index) - len(index) % _INDEX_ENTRY.size])
        )
        path = self._directory.get_map_output_path(self._attempt.job_id, self._attempt.id)
        with data_file.open("rb") as data, path.open("wb") as output:
            writer = frames.FrameWriter(output.write)
            for partition in range(self._spec.reducers):
                segments = entries[partition :: self._spec.reducers]  # One for each spill.
                for offset, _, length in segments:
                    writer.write_frame(partition, _SEGMENT_HEADER.pack(length))
                    data.seek(offset, os.SEEK_SET)
                    for position in range(0, length, MIB):
                        writer.write_frame(partition, data.read(min(MIB, length - position)))
                        self.record_activity()
                # Only the proportions are used.
                result.partition_records.append(sum(length for _, _, length in segments))
            result.digest = writer.write_index()
