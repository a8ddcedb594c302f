"""The pages for directories and files."""

import posixpath
import stat
from typing import Any

from flask import Response, g, redirect, render_template, request, url_for

from minimr import errors
from minimr.client.web import file_transfer
from minimr.client.web.preview import Preview, build_preview
from minimr.store import paths
from minimr.store.status import FileStatus

from .base import blueprint, build_download_url, paginate_rows, set_download_name
from .file_actions import fetch_trash_interval

_WRITE_AND_EXECUTE_ACCESS = 3


@blueprint.get("/explorer.html")
def redirect_explorer() -> Any:
    """Redirect the URL of Hadoop's file browser, which tutorials link to."""
    return redirect(url_for(".show_path", token=request.args.get("token")))


@blueprint.get("/files/", defaults={"path": ""})
@blueprint.get("/files/<path:path>")
def show_path(path: str) -> str:
    entry = g.cluster.fs.stat(f"/{path}")
    names = paths.split_path(entry.path)
    ancestors = [(name, "/".join(names[: depth + 1])) for depth, name in enumerate(names)]
    render_entry = _render_directory if entry.is_directory else _render_file
    return render_entry(entry, ancestors)


def _render_directory(directory: FileStatus, ancestors: list[tuple[str, str]]) -> str:
    entries = sorted(g.cluster.fs.ls(directory.path), key=lambda child: not child.is_directory)
    pagination = paginate_rows(entries)
    is_writable = _is_writable(directory)
    trash_path = paths.join_path(paths.get_home_directory(g.user), ".Trash")
    has_trash = is_writable and fetch_trash_interval() > 0
    movable = [e.path for e in pagination["rows"] if is_writable and _is_movable(e, directory)]
    return render_template(
        "directory.html",
        entry=directory,
        ancestors=ancestors,
        can_create=is_writable and (directory.path != "/user" or g.cluster.is_superuser),
        movable_paths=set(movable),
        trashable_paths={p for p in movable if has_trash and not paths.is_within(p, trash_path)},
        **pagination,
    )


def _is_writable(directory: FileStatus) -> bool:
    try:
        g.cluster.fs.stat(directory.path, _WRITE_AND_EXECUTE_ACCESS)
    except errors.PermissionDeniedError:
        return False
    return True


def _is_movable(entry: FileStatus, directory: FileStatus) -> bool:
    """Return whether to offer rename and delete for `entry` of the writable `directory`."""
    if paths.is_within(paths.get_home_directory(g.user), entry.path):
        return False
    is_owner = g.cluster.is_superuser or g.user in (entry.owner, directory.owner)
    return is_owner or not directory.mode & stat.S_ISVTX


def _render_file(entry: FileStatus, ancestors: list[tuple[str, str]]) -> str:
    fs = file_transfer.disable_read_retries(g.cluster.fs)
    blocks = list(fs.get_block_status(entry.path)[0].blocks)
    try:
        with fs.open(entry.path) as file:
            preview = build_preview(entry.name, file)
    except (errors.DataCorruptionError, errors.StorageUnavailableError) as error:
        preview = Preview(notes=(str(error),))
    return render_template(
        "file.html",
        download_url=build_download_url(".download_file", path=entry.path[1:]),
        entry=entry,
        ancestors=ancestors,
        preview=preview,
        missing_count=sum(not (block.replica_locations or block.corrupt) for block in blocks),
        **paginate_rows(blocks),
    )


@blueprint.get("/download/<path:path>")
def download_file(path: str) -> Response:
    response = file_transfer.create_download_response(g.cluster.fs, f"/{path}", may_wait=False)
    return set_download_name(response, posixpath.basename(path))
