"""Builds the record of a job's inputs and code, which outlives its plan. Every list is bounded."""

import hashlib

from minimr.job.environments import is_environment_archive
from minimr.job.limits import MAX_SOURCE_BYTES
from minimr.master.state.context import MasterContext
from minimr.store.paths import MAX_PATH_BYTES
from minimr.stubs.jobs_pb2 import CodeBundle, Submission, SubmitRequest

MAX_LISTED_INPUTS = 100
MAX_LISTED_CODE_FILES = 1000


def get_summary_key(job_id: str) -> str:
    return f"{job_id}/summary"


def get_source_key(job_id: str) -> str:
    return f"{job_id}/source"


def save_submission(context: MasterContext, job_id: str, request: SubmitRequest) -> None:
    """Save the two rows of table `submissions`. The inputs must have their lengths."""
    submission = Submission(
        input_count=len(request.inputs),
        input_bytes=sum(file.length for file in request.inputs if file.path),
    )
    for file in request.inputs[:MAX_LISTED_INPUTS]:
        if file.path:
            submission.inputs.add(path=file.path, length=file.length)
        else:  # A `range` has no file.
            submission.input_count -= 1
    files = _list_code_files(request)
    submission.code_file_count = len(files)
    source, free_bytes = CodeBundle(), MAX_SOURCE_BYTES
    for entry, content in files[:MAX_LISTED_CODE_FILES]:
        is_unique = entry.path not in source.code
        if content is not None and len(content) <= free_bytes and is_unique:
            source.code[entry.path], entry.is_retained = content, True
            free_bytes -= len(content)
        submission.code_files.append(entry)
    context.save_record("submissions", get_summary_key(job_id), submission)
    context.save_record("submissions", get_source_key(job_id), source)


def _list_code_files(request: SubmitRequest) -> list[tuple[Submission.File, bytes | None]]:
    """Return each entry and its content, if known: Python modules, then side files by size."""
    modules = [
        (_build_entry(name, len(content), hashlib.sha256(content).digest()), content)
        for name, content in sorted(request.code_bundle.code.items())
    ]
    side_files = [
        (
            _build_entry(
                file.name,
                file.length if file.path else sum(w.block.length for w in file.content.blocks),
                file.sha256,
            ),
            request.side_file_copies.get(file.sha256.hex()),
        )
        for file in request.side_files
        if not is_environment_archive(file)
    ]
    return [*modules, *sorted(side_files, key=lambda pair: pair[0].length)]


def _build_entry(name: str, length: int, sha256: bytes) -> Submission.File:
    return Submission.File(path=name[:MAX_PATH_BYTES], length=length, sha256=sha256)
