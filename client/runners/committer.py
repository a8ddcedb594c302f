"""Commits a job's output directories outside the store, for `minimr run` with every engine.

The output is assembled in a staging directory and renamed into place, so it appears atomically.
A previous output is deleted only after that rename, and is restored if the rename fails.
"""

import contextlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path

from minimr.client.fs.local import LocalFileSystem
from minimr.client.fs.local_paths import is_remote_uri
from minimr.client.jobfile.loader import JobBundle
from minimr.errors import InvalidArgumentError, MinimrError
from minimr.job import outputs
from minimr.store import paths
from minimr.stubs.jobs_pb2 import InputFile
from minimr.util.atomic_files import make_temporary_path


class JobCommitter:
    """Commits the job's output, and that of each earlier step that has an `output`."""

    def __init__(
        self,
        job: JobBundle,
        fs_type: type[LocalFileSystem],
        is_output_overridden: bool,
        overwrite: bool,
        inputs: list[InputFile],
    ) -> None:
        """Resolve an overridden path against the working directory, not the job's directory."""
        self._committers: dict[int | None, OutputCommitter] = {
            step: OutputCommitter(fs_type(job.directory), output, overwrite, inputs)
            for step, output in job.spec.list_step_outputs().items()
        }
        if job.output:
            fs = fs_type(None if is_output_overridden else job.directory)
            self._committers[None] = OutputCommitter(fs, job.output, overwrite, inputs)
        outputs.check_disjoint(committer.output_path for committer in self._committers.values())
        self.last_committer = self._committers.get(None)
        self.output_path = self.last_committer.output_path if self.last_committer else None

    def commit_files[T](self, files: Mapping[str, T], stage_file: Callable[[T, str], None]) -> None:
        """Commit the `files` of a job's result. `stage_file(file, path)` copies or moves one."""
        for step, committer in self._committers.items():
            committer.commit_files(outputs.select_step_files(files, step), stage_file)


class OutputCommitter:
    """Validates the output path on construction, and again just before it replaces anything."""

    def __init__(
        self, fs: LocalFileSystem, output: str, overwrite: bool, inputs: list[InputFile]
    ) -> None:
        """Validate `output`, which may be a remote URI if `fs` is an `FsspecFileSystem`."""
        self._fs = fs
        self._overwrite = overwrite
        self._inputs = inputs
        self.output_path = fs.resolve_links(output)
        self._check_output()

    def make_temporary_path(self) -> str:
        """Return an unused hidden sibling of the output, so that a rename to it is atomic."""
        parent, _, name = self.output_path.rpartition("/")
        return f"{parent}/{make_temporary_path(Path(name)).name}"

    def commit_files[T](self, files: Mapping[str, T], stage_file: Callable[[T, str], None]) -> None:
        """Commit `files` by name. `stage_file(file, path)` copies or moves a file to `path`."""
        fs, output_path = self._fs, self.output_path
        staging_path, previous_path = self.make_temporary_path(), self.make_temporary_path()
        fs.mkdir(staging_path)
        try:
            for name in outputs.list_named_outputs(files):
                fs.mkdir(f"{staging_path}/{name}")
            for name, file in files.items():
                stage_file(file, f"{staging_path}/{name}")
            for name in outputs.list_marker_names(files):
                fs.open(f"{staging_path}/{name}", "wb").close()
            self._check_output()
            if fs.exists(output_path):
                fs.mv(output_path, previous_path)
            fs.mv(staging_path, output_path)
        finally:
            if fs.exists(previous_path) and not fs.exists(output_path):
                fs.mv(previous_path, output_path)  # If this raises, the previous output is kept.
            for path in (staging_path, previous_path):
                with contextlib.suppress(OSError, MinimrError):
                    fs.rm(path, recursive=True)

    def _check_output(self) -> None:
        """Raise InvalidArgumentError unless the output can be created or replaced."""
        if self._fs.exists(self.output_path):
            contains_input = any(
                paths.is_within(self._fs.resolve_links(file.path), self.output_path)
                for file in self._inputs
                if file.path  # A `range` input has no path.
            )
            display_name = self._fs.get_display_name(self.output_path)
            entries = self._list_existing_entries()
            outputs.check_replaceable(display_name, self._overwrite, entries, contains_input)
        if not is_remote_uri(self.output_path):
            _check_local_directory(Path(self.output_path))

    def _list_existing_entries(self) -> list[tuple[str, bool]] | None:
        """Return the `entries` for `check_replaceable`."""
        if not self._fs.stat(self.output_path).is_directory:
            return None
        entries = self._list_directory(self.output_path)
        for name in [name for name, is_directory in entries if is_directory]:
            path = f"{self.output_path}/{name}"
            if self._fs.exists(f"{path}/{outputs.NAMED_OUTPUT_MARKER}"):
                entries += ((f"{name}/{inner}", kind) for inner, kind in self._list_directory(path))
        return entries

    def _list_directory(self, directory: str) -> list[tuple[str, bool]]:
        if is_remote_uri(directory):
            return [(entry.name, entry.is_directory) for entry in self._fs.ls(directory)]
        # `ls` omits hidden dangling links, which an overwrite must not delete.
        return [(path.name, path.is_dir()) for path in Path(directory).iterdir()]


def _check_local_directory(output: Path) -> None:
    if Path.cwd().is_relative_to(output):
        raise InvalidArgumentError(
            f"The output {output} is or contains the working directory. Specify a new directory."
        )
    ancestor = next(directory for directory in output.parents if directory.exists())
    if not ancestor.is_dir() or not os.access(ancestor, os.W_OK):
        raise InvalidArgumentError(
            f"Cannot create the output {output}: {ancestor} is not a writable directory."
        )
