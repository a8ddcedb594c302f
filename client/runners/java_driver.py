"""Runs a Java program's `main` in a local JVM, and submits the jobs that it starts."""

import itertools
import os
import posixpath
import re
import subprocess
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from minimr.client.api.cluster import Cluster
from minimr.client.api.job import Job
from minimr.client.api.status import JobStatus
from minimr.client.jobfile.loader import JobBundle
from minimr.client.jobfile.side_files import collect_side_files
from minimr.errors import InvalidArgumentError
from minimr.java.bridge import BridgeServer, Fields, export
from minimr.java.file_service import FileService
from minimr.java.launcher import build_java_command
from minimr.java.toolchain import Toolchain
from minimr.job.spec import JobSpec
from minimr.stubs.jobs_pb2 import CodeBundle, InputFile, JavaSplit
from minimr.util import yaml_files
from minimr.util.temporary_directories import TemporaryDirectory

_STAGED_FILES = ("job.xml", "job.split", "job.splitmetainfo")
# How Hadoop's file splits print each of their ranges. A combined split omits the scheme.
_SPLIT_RANGE = re.compile(r"(?:^hdfs://[^/]*|Paths:|,)(/.*?):(\d+)\+(\d+)")


def run_java_main(
    cluster: Cluster,
    toolchain: Toolchain,
    arguments: Sequence[str],
    default_jar: str,
    on_status: Callable[[JobStatus], None],
) -> int:
    """Run the class `arguments[0]`, and return the JVM's exit code. Ctrl-C kills its jobs.

    `default_jar` is shipped with a job whose driver has set no jar.
    """
    jobs, files = JobService(cluster, default_jar, on_status), FileService(cluster.fs)
    bridge = BridgeServer(jobs, files)
    temporary = TemporaryDirectory()
    try:
        options = [f"-Djava.io.tmpdir={temporary.path}", "-XX:TieredStopAtLevel=1"]
        options += [f"-Dminimr.address={cluster.config.master}"]
        options += os.environ.get("HADOOP_CLIENT_OPTS", "").split()
        class_path = filter(None, [os.environ.get("HADOOP_CLASSPATH")])
        exit_code = subprocess.call(
            [*build_java_command(toolchain, options, class_path), *arguments],
            env=os.environ | bridge.variables | {"HADOOP_USER_NAME": cluster.user},
        )
        files.close_all_files()
        return exit_code
    except KeyboardInterrupt:
        jobs.kill_all_jobs()
        raise
    finally:
        temporary.cleanup()


class JobService:
    """The operations of ClusterProvider.java."""

    def __init__(
        self, cluster: Cluster, default_jar: str, on_status: Callable[[JobStatus], None]
    ) -> None:
        self._cluster = cluster
        self._default_jar = default_jar
        self._on_status = on_status
        self._submitted_jobs: list[Job] = []

    @export
    def submit_job(
        self,
        staging_directory: str,
        jar: str,
        name: str,
        output: str,
        reducer_count: int,
        timeout_ms: int,
        max_attempts: int,
        speculation: bool,
        *tagged_values: str,
    ) -> Fields:
        """`tagged_values` alternates a tag (file, archive or split) with its value."""
        values: dict[str, list[str]] = {"file": [], "archive": [], "split": []}
        for tag, value in itertools.batched(tagged_values, 2, strict=True):
            values[tag].append(value)
        if not (jar := jar or self._default_jar):
            raise InvalidArgumentError("The job has no jar. Run it with `hadoop jar JAR CLASS`.")
        options = {
            "name": name[:200],
            "jar": Path(self._default_jar or jar).name,
            "output": self._cluster.fs.make_absolute(output)
            if output.startswith("hdfs:")
            else None,
            "reducers": reducer_count,
            "timeout": timeout_ms / 1000,
            "max_attempts": max_attempts,
            "speculation": speculation,
            "files": values["file"],
            "archives": values["archive"],
        }
        spec = yaml_files.convert_to_struct(options, JobSpec, "The job's configuration")
        directory = Path(staging_directory)
        code = {name: (directory / name).read_bytes() for name in _STAGED_FILES}
        side_files = [InputFile(path=os.path.abspath(jar), label=jar, name="job.jar")]
        side_files += collect_side_files(spec, directory)
        bundle = JobBundle(
            spec, directory, directory, CodeBundle(spec=spec.encode(), code=code), side_files
        )
        inputs, splits = self._parse_splits(values["split"])
        job = self._cluster.start_job(bundle, inputs, spec.output or "", False, java_splits=splits)
        self._submitted_jobs.append(job)
        return [job.id]

    def _parse_splits(self, descriptions: Iterable[str]) -> tuple[list[InputFile], list[JavaSplit]]:
        """Return the store files that the splits name, and each split's ranges in those files."""
        matches = [_SPLIT_RANGE.findall(description) for description in descriptions]
        named = {path for ranges in matches for path, _, _ in ranges}
        existing = {
            *(posixpath.join(directory, name) for name in self._cluster.fs.list_names(directory))
            for directory in set(map(posixpath.dirname, named))
        }
        indexes = {path: index for index, path in enumerate(sorted(named & existing))}
        splits = [
            JavaSplit(
                ranges=[
                    JavaSplit.Range(
                        input=indexes[path], start=int(start), end=int(start) + int(length)
                    )
                    for path, start, length in ranges
                    if path in indexes
                ]
            )
            for ranges in matches
        ]
        return [InputFile(path=path, label=path) for path in indexes], splits

    @export
    def get_job_status(self, job_id: str, wait_for_end: bool) -> Fields:
        job = self._cluster.job(job_id)
        status = job.poll_status() if wait_for_end else job.status()
        self._on_status(status)
        has_reduces = status.reduces.total
        return (
            *(status.state, status.maps.progress, status.reduces.progress if has_reduces else 0),
            *(status.user, status.name, status.submitted_ms, status.ended_ms or 0),
            status.error or "",
        )

    @export
    def get_counters(self, job_id: str) -> Fields:
        groups = self._cluster.job(job_id).status().counters
        return [
            *(group, name, int(value)) for group in groups for name, value in groups[group].items()
        ]

    @export
    def list_finished_tasks(self, job_id: str, kind: str) -> Fields:
        return [
            *(attempt.index, attempt.started_ms, attempt.ended_ms)
            for attempt in self._cluster.job(job_id).attempts()
            if attempt.state == "SUCCEEDED" and attempt.kind == kind
        ]

    @export
    def kill_job(self, job_id: str) -> None:
        self._cluster.job(job_id).kill()

    @export
    def get_capacity(self) -> Fields:
        workers = [
            worker for worker in self._cluster.status().usable_workers if worker.can_run_java
        ]
        return sum(worker.slots for worker in workers), len(workers)

    def kill_all_jobs(self) -> None:
        for job in self._submitted_jobs:
            job.kill()
