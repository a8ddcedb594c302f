"""The result of a job: what its page shows of it, and its downloads."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

from flask import Response, g, request

from minimr.client.api.job import Job
from minimr.client.api.outputs import JobResult
from minimr.client.api.status import JobStatus
from minimr.client.web.file_transfer import disable_read_retries
from minimr.client.web.preview import Preview, build_preview
from minimr.errors import MinimrError, PathNotFoundError
from minimr.job.outputs import NAMED_OUTPUT_MARKER, SUCCESS, parse_part_name

from .base import blueprint, set_download_name


def describe_result(job: JobStatus) -> dict[str, Any]:
    """Return the values for the macro `result_section`. An error affects only that section."""
    if job.is_released:
        return {"note": "The job has no output directory, and its result has been released."}
    try:
        result = Job(g.cluster.connection, disable_read_retries(g.cluster.fs), job.id).get_result()
    except PathNotFoundError:
        return {"note": f"The output directory {job.output} has been deleted or renamed."}
    except MinimrError as error:
        return {"note": str(error)}
    if result.is_modified:
        return {"note": result.describe_modification()}
    names = [
        n for n in result.list_archive_names() if not n.endswith((SUCCESS, NAMED_OUTPUT_MARKER))
    ]
    needs_archive = not all(map(parse_part_name, names)) or not all(
        output.is_mergeable for output in result.outputs.values()
    )
    previewed = request.args.get("output", "")
    previewed = previewed if previewed in result.outputs else next(iter(result.outputs), "")
    return {
        "outputs": list(result.outputs.values()),
        "has_archive": needs_archive or len(result.outputs) > 1,
        "previewed": previewed,
        "preview": _preview_output(result, previewed)
        if result.outputs and not job.output
        else None,
    }


def _preview_output(result: JobResult, name: str) -> Preview:
    try:
        file, is_complete = result.open_prefix(name)
        with file:
            preview = build_preview(result.build_file_name(name), file)
    except MinimrError as error:
        return Preview(notes=(str(error),))
    if is_complete:
        return preview
    return dataclasses.replace(preview, notes=("Later parts are not shown.", *preview.notes))


@blueprint.get("/jobs/<job_id>/output", defaults={"name": ""})
@blueprint.get("/jobs/<job_id>/outputs/<path:name>")
def download_output(job_id: str, name: str) -> Response:
    result = g.cluster.job(job_id).get_result()
    return _stream_file(result.build_file_name(name), result.iterate_output(name))


@blueprint.get("/jobs/<job_id>/archive")
def download_archive(job_id: str) -> Response:
    handle = g.cluster.job(job_id)
    return _stream_file(f"{handle.id}.zip", handle.get_result().iterate_archive())


def _stream_file(file_name: str, chunks: Iterator[bytes]) -> Response:
    """Return a chunked response. An error in the first of `chunks` sets the status.

    A later error closes the connection before the final chunk, so the client reports a failure.
    """
    chunks = map(bytes, chunks)  # The Parquet writer yields Arrow buffers.
    body = itertools.chain([next(chunks, b"")], chunks)
    return set_download_name(Response(body, mimetype="application/octet-stream"), file_name)
