"""Validates the requests of the Jobs service."""

import hashlib
import itertools

from minimr.errors import InvalidArgumentError
from minimr.job import outputs
from minimr.job.limits import MAX_INPUT_FILES, MAX_SIDE_FILES, MAX_SUBMIT_BYTES
from minimr.job.spec import JobSpec
from minimr.job.splits import MAX_SPLITS
from minimr.store import (
    SMALL_FILE_BYTES,
    paths,
)
from minimr.stubs.jobs_pb2 import InputFile, JobRequest, SubmitRequest
from minimr.util.units import format_size

from .fields import (
    check_contents,
    check_ids,
    check_range,
    check_relative_path,
    check_user,
    validate_message,
)

_MAX_WAIT_SECONDS = 3600


@validate_message.register
def _validate_job_request(request: JobRequest) -> None:
    if request.user:
        check_user(request.user)
    check_ids("job_id", [request.job_id])
    check_range("wait_seconds", request.wait_seconds, 0, _MAX_WAIT_SECONDS)


@validate_message.register
def _validate_submit(request: SubmitRequest) -> None:
    check_ids("request_id", [request.request_id])
    check_user(request.user)
    check_range("number of input files", len(request.inputs), 0, MAX_INPUT_FILES)
    check_range("number of side files", len(request.side_files), 0, MAX_SIDE_FILES)
    if (size := request.ByteSize()) > MAX_SUBMIT_BYTES:
        raise InvalidArgumentError(
            f"The job's code, params and file names take {format_size(size)}, and the limit is "
            f"{format_size(MAX_SUBMIT_BYTES)}. Join some input files, or shorten their paths."
        )
    output_paths = [*request.step_outputs.values(), *filter(None, [request.output])]
    for path in output_paths:
        paths.split_path(path)
    for name in request.code_bundle.code:
        check_relative_path("The name of a code file", name)
    for file in itertools.chain(request.inputs, request.side_files):
        if file.path:
            paths.split_path(file.path)
        if file.id or file.is_intermediate or file.schema:
            raise InvalidArgumentError(
                "`id`, `is_intermediate` and `schema` of a file are set by the master."
            )
    if (spec := _decode_spec(request.code_bundle.spec)).jar:
        _check_java_job(request, spec)
    elif request.java_splits:
        raise InvalidArgumentError("`java_splits` is only for a job with `jar`.")
    else:
        _check_inputs(request, spec.all_steps[0])
    if not request.step_outputs.keys() <= spec.list_step_outputs().keys():
        raise InvalidArgumentError("`step_outputs` names a step that has no `output`.")
    outputs.check_disjoint(output_paths)
    if request.keeps_pairs and request.output:
        raise InvalidArgumentError("`keeps_pairs` is only for a job without an `output`.")
    for file in request.side_files:
        check_relative_path("The name of a side file", file.name)
        if bool(file.path) == file.HasField("content"):
            raise InvalidArgumentError(
                f"The side file {file.name} needs either `path` or `content`."
            )
        if len(file.sha256) not in (0, hashlib.sha256().digest_size):
            raise InvalidArgumentError(f"`sha256` of the side file {file.name} is not a SHA-256.")
    check_contents(file.content for file in request.side_files if not file.path)
    for digest, content in request.side_file_copies.items():
        if hashlib.sha256(content).hexdigest() != digest:
            raise InvalidArgumentError("A key of `side_file_copies` is not its value's SHA-256.")


def _decode_spec(data: bytes) -> JobSpec:
    try:
        spec = JobSpec.decode(data)
    except Exception as error:  # Decoding hooks and __post_init__ raise more than MsgspecError.
        raise InvalidArgumentError(f"The master cannot decode the job spec: {error}.") from None
    for step in (spec, *spec.steps):
        for key in ("split_size", "timeout", "max_task_time"):
            check_range(key, getattr(step, key), 0)
    if any(step.steps for step in spec.steps):
        raise InvalidArgumentError("`steps` cannot be nested inside a step.")
    return spec


def _check_inputs(request: SubmitRequest, step: JobSpec) -> None:
    sources = step.sources
    if not sources:
        raise InvalidArgumentError("The job has no `input`.")
    if step.is_range:
        expected = [("", sources[0].range)] if sources[0].range else []
        if [(file.path, file.length) for file in request.inputs] != expected:
            raise InvalidArgumentError(
                f"The job's inputs do not match `range: {sources[0].range}`."
            )
    elif not all(file.path for file in request.inputs):
        raise InvalidArgumentError("An input file has no `path`.")
    for file in request.inputs:
        check_range("source", file.source, 0, len(sources) - 1)
        if file.HasField("content"):
            raise InvalidArgumentError("An input file cannot have `content`. Store it first.")
    if sum(len(file.split_offsets) for file in request.inputs) >= MAX_SPLITS:
        raise InvalidArgumentError(
            f"The input would make more than {MAX_SPLITS:,} maps. Raise `lines_per_map`."
        )


def _check_java_job(request: SubmitRequest, spec: JobSpec) -> None:
    if spec.steps or spec.repeat or not request.side_files:
        raise InvalidArgumentError("A job with `jar` has one step, and its jar as a side file.")
    if request.overwrite:
        raise InvalidArgumentError(
            "A job with `jar` cannot set `overwrite`. Delete the output first."
        )
    if not all(file.path and not file.HasField("content") for file in request.inputs):
        raise InvalidArgumentError("Each input file needs a `path`, and no `content`.")
    check_range("number of splits", len(request.java_splits), 0, MAX_SPLITS)
    for hint in (hint for split in request.java_splits for hint in split.ranges):
        check_range("input", hint.input, 0, len(request.inputs) - 1)
        check_range("start", hint.start, 0, hint.end)


def get_input_length(file: InputFile, stored_length: int) -> int:
    """Return the length of an input whose stored file has `stored_length` bytes."""
    if not file.HasField("packed_offset"):
        return stored_length
    check_range("packed_offset", file.packed_offset, 0, stored_length)
    check_range("length", file.length, 0, min(SMALL_FILE_BYTES, stored_length - file.packed_offset))
    return file.length


def validate_split_offsets(file: InputFile, length: int) -> None:
    """Raise unless `file.split_offsets` increase strictly between 0 and `length`.

    `length` is the file's current length in the store, which may differ from what the client saw.
    """
    offsets = itertools.pairwise((0, *file.split_offsets, length)) if file.split_offsets else ()
    if any(start >= end for start, end in offsets):
        raise InvalidArgumentError(
            f"`split_offsets` of {file.label or file.path} must be increasing, above 0 and below "
            f"its length, {length}. If the file has just changed, submit the job again."
        )
