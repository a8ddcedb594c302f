"""Divides a job's input into splits, one for each map task.

Splits depend on file names and sizes, never on blocks or slots. A job therefore has the same map
tasks on any cluster, and code that is sensitive to grouping, such as a float sum, is deterministic.
"""

from collections.abc import Sequence
from itertools import pairwise

from minimr.errors import InvalidArgumentError
from minimr.stubs.jobs_pb2 import InputFile
from minimr.stubs.records_pb2 import PlanRecord
from minimr.util.units import MIB

from .file_types import get_archive_format, get_codec
from .spec import InputOptions, JobSpec

Split = PlanRecord.Split
Range = PlanRecord.Range

MAX_SPLITS = 1_000_000
_MIN_SPLIT_BYTES = 4 * MIB
_MAX_SPLIT_BYTES = 32 * MIB  # The default block size.
_TARGET_SPLIT_COUNT = 8  # More splits leave fewer slots idle, but make combiners less effective.
_MAX_RANGE_SPLIT_RECORDS = 1_000_000  # For `input: {range: N}`.
_SAMPLE_RECORD_COUNT = 10_000
_MAX_SAMPLE_OFFSETS = 512
_SPLIT_SLOP = 1.1  # As in Hadoop, a file's last split may be 10% longer than the others.
_MAX_UNPACKED_FILES = 32  # With at most this many files, no two share a split, as in Hadoop.
_FILE_OPEN_COST_BYTES = 16 * 1024  # Opening a file takes about as long as mapping this many bytes.


def plan_splits(spec: JobSpec, files: Sequence[InputFile]) -> list[Split]:
    """Return the splits of `files`, of `spec.split_size` or else a default size."""
    total_size = sum(file.length for file in files)
    if spec.is_range and not (files and files[0].is_intermediate):
        default_size = min(-(-total_size // _TARGET_SPLIT_COUNT), _MAX_RANGE_SPLIT_RECORDS) or 1
    else:
        default_size = compute_default_split_size(total_size)
    return _split_files(spec, files, spec.split_size or default_size)


def plan_sample(spec: JobSpec, files: Sequence[InputFile]) -> Split:
    """Return one split that reads a few records at each of several evenly spaced offsets."""
    offset_count = min(max(32, 8 * spec.reducers), _MAX_SAMPLE_OFFSETS)
    min_size = 1 if spec.is_range else 4096
    size = max(min_size, sum(file.length for file in files) // offset_count)
    ranges = [*split.ranges for split in _split_files(spec, files, size)]
    ranges = ranges[:: len(ranges) // offset_count or 1]
    for input_range in ranges:
        input_range.record_limit = max(_SAMPLE_RECORD_COUNT, 100 * spec.reducers) // len(ranges) + 1
    return Split(ranges=ranges)


def _split_files(spec: JobSpec, files: Sequence[InputFile], size: int) -> list[Split]:
    """Divide splittable `files` into ranges of `size`, and pack small files into shared splits."""
    if sum(len(file.split_offsets) for file in files) >= MAX_SPLITS:
        raise InvalidArgumentError(
            f"The input would need more than {MAX_SPLITS:,} map tasks. Increase `lines_per_map`."
        )
    if sum(file.length for file in files) // size > MAX_SPLITS:
        raise InvalidArgumentError(
            f"The input would need more than {MAX_SPLITS:,} map tasks. Increase `split_size`."
        )
    sources = spec.sources
    splits: list[Split] = []
    remaining_size, last_source = 0, 0
    for index, file in enumerate(files):
        start = 0
        if not file.is_intermediate and sources[file.source].lines_per_map:
            offsets = [0, *file.split_offsets, file.length] if file.length else []
            splits += (
                Split(ranges=[Range(input=index, start=a, end=b)]) for a, b in pairwise(offsets)
            )
            remaining_size = 0
            continue
        if file.is_intermediate or is_splittable(file.label, sources[file.source]):
            while file.length - start > size * _SPLIT_SLOP:
                splits.append(Split(ranges=[Range(input=index, start=start, end=start + size)]))
                start, remaining_size = start + size, 0
        cost = file.length - start + _FILE_OPEN_COST_BYTES
        can_pack = len(files) > _MAX_UNPACKED_FILES and file.source == last_source
        if cost > remaining_size or not can_pack:
            splits.append(Split())
            remaining_size = size
        splits[-1].ranges.add(input=index, start=start, end=file.length)
        remaining_size, last_source = remaining_size - cost, file.source
    return splits


def compute_default_split_size(total_size: int) -> int:
    """Return the power of two, within the size limits, that gives about the target split count."""
    size = _MIN_SPLIT_BYTES
    while size < _MAX_SPLIT_BYTES and total_size > size * _TARGET_SPLIT_COUNT:
        size *= 2
    return size


def is_splittable(path: str, source: InputOptions) -> bool:
    """Return whether a reader can start in the middle of `path` and find the next record."""
    if source.format == "file" or (source.is_csv_or_tsv and source.multiline):
        return False
    if source.record_delimiter or get_codec(path) or get_archive_format(path):
        return False
    return has_plain_line_ends(source.encoding)


def has_plain_line_ends(encoding: str) -> bool:
    """Return whether the bytes CR and LF always end a line, and lines decode independently."""
    is_stateful = encoding.startswith(("iso2022", "utf-7", "hz"))
    return "\r\n".encode(encoding) == b"\r\n" and not is_stateful
