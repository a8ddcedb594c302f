"""Expands a job's `input` to a list of files on any `FileSystem`, by Hadoop's rules."""

import io
import itertools
from collections.abc import Iterator

from minimr.errors import InvalidArgumentError, PathNotFoundError
from minimr.job.limits import MAX_INPUT_FILES
from minimr.job.outputs import NAMED_OUTPUT_MARKER, is_hidden
from minimr.job.partition_columns import (
    PARTITIONED_FORMATS,
    assign_partition_columns,
    is_partition_directory,
)
from minimr.job.spec import Command, InputSpec, JobSpec
from minimr.job.splits import MAX_SPLITS, is_splittable
from minimr.store import globs
from minimr.store.file_system import FileSystem
from minimr.store.paths import is_store_uri
from minimr.store.status import FileStatus
from minimr.stubs.jobs_pb2 import InputFile


def find_inputs(fs: FileSystem, spec: JobSpec) -> list[InputFile]:
    """Return the job's input files. Raise one error that lists every invalid input."""
    step = spec.all_steps[0]
    if not step.sources:
        raise InvalidArgumentError(
            "The job has no input. Set `input:`, or pass an input path after the job file."
        )
    files: list[InputFile] = []
    error_messages = []
    for source_index, source in enumerate(step.sources):
        if source.path is None:
            return [InputFile(label="the range", length=source.range)] if source.range else []
        first_index, is_table = len(files), source.format in PARTITIONED_FORMATS
        try:
            for entry, name in _iterate_matches(fs, source.path, source.recursive, is_table):
                file = InputFile(
                    path=entry.path, name=name, length=entry.length, source=source_index
                )
                file.label = fs.get_display_name(entry.path)
                if isinstance(source.mapper, Command):
                    file.uri = fs.to_uri(entry.path)
                if source.lines_per_map:
                    file.split_offsets.extend(_find_split_offsets(fs, entry, source))
                files.append(file)
        except InvalidArgumentError as error:
            error_messages.append(str(error))
        if is_table:
            assign_partition_columns(files[first_index:])
    if error_messages:
        raise InvalidArgumentError("\n".join(error_messages))
    if len(files) > MAX_INPUT_FILES:
        raise InvalidArgumentError(
            f"A job is limited to {MAX_INPUT_FILES:,} input files, and this one has "
            f"{len(files):,}. Concatenate some of them."
        )
    return files


def _find_split_offsets(fs: FileSystem, entry: FileStatus, source: InputSpec) -> list[int]:
    """Return the offset after every `lines_per_map` lines. As in Hadoop, the client reads them."""
    if not is_splittable(entry.path, source):
        raise InvalidArgumentError(
            f"`lines_per_map` cannot split {fs.get_display_name(entry.path)}, which is "
            "compressed or in an encoding such as UTF-16. Decompress it, or convert it to UTF-8."
        )
    assert source.lines_per_map
    # Latin-1 maps each byte to a character, and `newline=""` keeps each line's own terminator.
    with io.TextIOWrapper(fs.open_file(entry), "latin-1", newline="") as lines:
        line_ends = itertools.accumulate(len(line) for line in lines)
        step = source.lines_per_map
        offsets = list(itertools.islice(line_ends, step - 1, step * (MAX_SPLITS + 1), step))
    if len(offsets) > MAX_SPLITS:
        raise InvalidArgumentError(
            f"The input would need more than {MAX_SPLITS:,} maps. Increase `lines_per_map`."
        )
    return [offset for offset in offsets if offset < entry.length]


def _iterate_matches(
    fs: FileSystem, pattern: str, recursive: bool, is_table: bool
) -> Iterator[tuple[FileStatus, str]]:
    """Yield each matching file, and its path relative to the literal prefix of `pattern`.

    The partition directories of a table are traversed even without `recursive`.
    """
    absolute_pattern = fs.make_absolute(pattern)
    display_pattern = pattern if is_store_uri(pattern) else fs.get_display_name(absolute_pattern)
    is_glob = globs.is_pattern(pattern)
    try:
        entries = fs.stat_all(fs.glob(pattern) if is_glob else [pattern])
    except PathNotFoundError:
        raise InvalidArgumentError(
            f"Input path does not exist: {display_pattern}. {fs.missing_input_hint}"
        ) from None
    visible_entries = [entry for entry in entries if not is_hidden(entry.name)]
    if not visible_entries:
        hint = "Names that start with _ or . are skipped." if entries else fs.missing_input_hint
        raise InvalidArgumentError(f"Input pattern {display_pattern} matches 0 files. {hint}")
    glob_prefix = fs.make_absolute(globs.get_literal_prefix(pattern) or ".") if is_glob else None
    for match in visible_entries:
        prefix = glob_prefix or (
            match.path if match.is_directory else match.path.rpartition("/")[0]
        )
        for entry in fs.ls(match.path, recursive or is_table) if match.is_directory else [match]:
            if any(map(is_hidden, entry.path[len(match.path) :].split("/"))):
                continue
            is_traversed = recursive or (is_table and is_partition_directory(entry.name))
            if entry.is_access_denied and is_traversed:
                fs.ls(entry.path)  # Raises: omitting its files would give a wrong result.
            if not entry.is_directory:
                yield entry, entry.path.removeprefix(prefix).lstrip("/")
            elif not is_traversed and fs.exists(f"{entry.path}/{NAMED_OUTPUT_MARKER}"):
                directory = fs.get_display_name(entry.path)
                raise InvalidArgumentError(
                    f"The input contains {directory}, a job's named output. Name that job's main "
                    f"result as {fs.get_display_name(match.path)}/part-*, or else {directory}."
                )
            elif not is_traversed:
                raise InvalidArgumentError(
                    f"The input contains the directory {fs.get_display_name(entry.path)}. "
                    "To read subdirectories, add `recursive: true` to the job; or specify only "
                    "files, as in input/*.txt."
                )
