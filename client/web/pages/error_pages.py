"""The responses to failed requests: an HTML page for a GET, and plain text for an action."""

import posixpath

from flask import Response, make_response, render_template, request
from werkzeug.exceptions import HTTPException, MethodNotAllowed, NotFound

from minimr import errors

_STATUS_CODES: dict[type[Exception], int] = {
    errors.PermissionDeniedError: 403,
    errors.PathNotFoundError: 404,
    errors.PathExistsError: 409,
    errors.DataCorruptionError: 500,
    errors.MasterUnreachableError: 503,
    errors.StorageUnavailableError: 503,
}
_TITLES = {403: "Permission denied", 404: "Not found", 503: "Currently unavailable"}


def render_error(error: errors.MinimrError | HTTPException) -> Response:
    is_download = (request.endpoint or "").startswith("pages.download_")
    status_code, message = describe_error(error)
    if request.method not in ("GET", "HEAD"):
        response = Response(message, status_code, mimetype="text/plain")
    else:
        # The job, attempt or path in the address cannot exist.
        is_unknown = isinstance(error, errors.InvalidArgumentError | errors.PathNotDirectoryError)
        if is_unknown and request.view_args and not is_download:
            status_code = 404
        is_path_missing = isinstance(error, errors.PathNotFoundError)
        page = render_template(
            "error.html",
            title=_TITLES.get(status_code, "The request failed"),
            message=message,
            parent_path=posixpath.dirname(error.args[0]) if is_path_missing else None,
            is_download=is_download,
            is_live=status_code == 503 and not is_download,
        )
        response = make_response(page, status_code)
    if isinstance(error, MethodNotAllowed):
        response.allow.update(error.valid_methods or ())
    return response


def describe_error(error: errors.MinimrError | HTTPException) -> tuple[int, str]:
    if isinstance(error, NotFound):
        return 404, f"There is no page at {request.path}."
    if isinstance(error, MethodNotAllowed):
        methods = ", ".join(sorted(set(error.valid_methods or ()) - {"HEAD", "OPTIONS"}))
        return 405, f"{request.path} does not accept {request.method}, only {methods}."
    if isinstance(error, HTTPException):
        return error.code or 500, error.description or error.name
    return _STATUS_CODES.get(type(error), 400), str(error)
