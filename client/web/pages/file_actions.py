"""The actions that change directories and files.

A form sends its path in the body, because a browser resolves `..` in a URL. No path is normalized
or expanded as a glob, so an action applies to exactly the named entry or fails.
"""

import posixpath

from flask import g, request

from minimr import errors
from minimr.client.web import file_transfer
from minimr.store import MAX_BATCH_LENGTH, paths
from minimr.util.units import MIB

from .base import blueprint
from .error_pages import describe_error

_MAX_BATCH_BYTES = 20 * MIB  # Above the largest batch of uploads.js.


@blueprint.post("/actions/mkdir")
def make_directory() -> tuple[str, int]:
    path = _join_name(_check_path(request.form["path"]), request.form["name"])
    try:
        g.cluster.fs.mkdir(path, parents=False)
    except errors.PathNotDirectoryError as error:
        raise error if error.detail else errors.PathExistsError(path) from None
    return "", 201


@blueprint.post("/actions/rename")
def rename_entry() -> tuple[str, int]:
    source = _check_path(request.form["path"])
    target = _join_name(posixpath.dirname(source), request.form["name"])
    if target != source:
        g.cluster.fs.mv(source, target)
    return "", 204


@blueprint.post("/actions/delete")
def delete_entry() -> str:
    """Do what the user has confirmed: `fs -rm`, with -r if `recursive` and with `skip_trash`."""
    path, is_recursive = _check_path(request.form["path"]), bool(request.form.get("recursive"))
    if request.form.get("skip_trash"):
        g.cluster.fs.rm(path, is_recursive)
    elif not fetch_trash_interval():
        raise errors.InvalidArgumentError(
            f"The cluster no longer has a trash, so {path} was kept. To delete it permanently, "
            "cancel and choose Delete again."
        )
    elif trash_path := g.cluster.fs.move_to_trash(path, is_recursive):
        return f"Moved {path} to {trash_path}."
    return f"Deleted {path}."


@blueprint.put("/files/<path:path>")
def upload_file(path: str) -> tuple[str, int]:
    directory, _, name = f"/{path}".rpartition("/")
    target = _join_name(_check_path(directory or "/"), name)
    mode = "wb" if request.args.get("replace") == "true" else "xb"
    file_transfer.store_request_body(g.cluster.fs, target, mode)
    return "", 201


@blueprint.post("/actions/upload")
def upload_batch() -> list[tuple[int, str]]:
    """Store small files together. Return the status and message of each, as `upload_file` would.

    Each `content` has a separate field `name`, because a browser alters the name of a file field.
    """
    request.max_content_length = _MAX_BATCH_BYTES
    directory, names = _check_path(request.form["path"]), request.form.getlist("name")
    contents = request.files.getlist("content")
    if not len(contents) == len(names) == len(set(names)) <= MAX_BATCH_LENGTH:
        raise errors.InvalidArgumentError(
            f"A batch has up to {MAX_BATCH_LENGTH} files, each with a different name."
        )
    files, failures = {}, dict[str, errors.MinimrError]()
    for name, content in zip(names, contents, strict=True):
        try:
            files[_join_name(directory, name)] = content.read()
        except errors.InvalidArgumentError as error:
            failures[name] = error
    with g.cluster.fs.begin_write() as session:
        errors_by_path = session.write_batch(files, request.form.get("replace") == "true")
    failures |= {posixpath.basename(path): error for path, error in errors_by_path.items()}
    return [describe_error(failures[name]) if name in failures else (201, "") for name in names]


@blueprint.post("/actions/list-files")
def list_file_names() -> list[str]:
    """Let the page ask before it replaces a file, without first sending that file's content."""
    entries = g.cluster.fs.ls(_check_path(request.form["path"]))
    return [entry.name for entry in entries if not entry.is_directory]


def fetch_trash_interval() -> float:
    """Return the seconds of `trash_interval`, which a restart of the master can change."""
    connection = g.cluster.connection
    settings = connection.perform_handshake(connection.retry_timeout_seconds)
    return float(settings.trash_interval_seconds)


def _check_path(path: str) -> str:
    paths.split_path(path)
    return path


def _join_name(directory: str, name: str) -> str:
    if not paths.is_valid_name(name):
        raise errors.InvalidArgumentError(
            f"{name[:300]!r} is not a valid name. A name has 1 to {paths.MAX_NAME_BYTES} bytes, "
            "is not '.' or '..', and has no slash, backslash or control character."
        )
    return paths.join_path(directory, name)
