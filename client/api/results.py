"""Merges the parts of a job's result into one valid file of its output format."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import IO

from minimr.client.fs.copy import read_chunks
from minimr.job.spec import JobSpec

from . import sequence_files


def is_sequence_file(file: IO[bytes]) -> bool:
    """Return whether `file` is a Hadoop SequenceFile, and close it."""
    with file:
        return file.read(len(sequence_files.MAGIC)) == sequence_files.MAGIC


def join_parts(
    spec: JobSpec,
    open_parts: Callable[[], Iterable[tuple[str, IO[bytes]]]],
    get_csv_schema: Callable[[], bytes],
) -> Iterator[bytes]:
    """Return the merged file as an iterator of chunks.

    `open_parts` yields (name, file) pairs, and may be called more than once. `get_csv_schema`
    returns the `AttemptResult.schema` that the parts share.
    """
    step = spec.all_steps[-1]

    def open_files() -> Iterator[IO[bytes]]:
        return (file for _, file in open_parts())

    if spec.jar and any(map(is_sequence_file, itertools.islice(open_files(), 1))):
        return sequence_files.merge_sequence_files(open_parts())
    if step.output_format not in ("csv", "parquet"):
        return (*read_chunks(file) for file in open_files())
    from minimr.engine.outputs import merging  # Loads Arrow.

    if step.output_format == "parquet":
        return merging.merge_parquet_parts(open_files, step)
    return merging.merge_csv_parts(open_files(), get_csv_schema(), step)
