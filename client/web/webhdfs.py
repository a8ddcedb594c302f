"""WebHDFS, the REST API of HDFS, for existing HDFS clients."""

import contextlib
import copy
import hashlib
import posixpath
import urllib.parse
from collections.abc import Callable
from typing import Any

import google_crc32c
from flask import Blueprint, Response, g, request
from werkzeug.exceptions import HTTPException, Unauthorized

from minimr import errors
from minimr.client.fs.copy import create_target_resolver, read_chunks
from minimr.client.fs.store import StoreFileSystem
from minimr.config import MAX_BLOCK_SIZE, MAX_REPLICATION
from minimr.store import paths
from minimr.store.status import FileStatus

from . import file_transfer

blueprint = Blueprint("webhdfs", __name__, url_prefix="/webhdfs/v1")

# Returns a JSON value, a `Response`, or None for an empty response.
type Operation = Callable[[StoreFileSystem, str], Any]
_OPERATIONS: dict[tuple[str, str], Operation] = {}
# HDFS redirects these operations to a DataNode, so clients expect a redirect.
_REDIRECTED_OPERATIONS = {"OPEN", "CREATE", "APPEND", "GETFILECHECKSUM"}

_EXCEPTIONS: list[tuple[type[Exception], int, str]] = [
    (Unauthorized, 401, "java.lang.SecurityException"),
    (errors.PathNotFoundError, 404, "java.io.FileNotFoundException"),
    (errors.PermissionDeniedError, 403, "org.apache.hadoop.security.AccessControlException"),
    (errors.PathExistsError, 403, "org.apache.hadoop.fs.FileAlreadyExistsException"),
    (errors.PathIsDirectoryError, 403, "org.apache.hadoop.fs.FileAlreadyExistsException"),
    (errors.PathNotDirectoryError, 403, "org.apache.hadoop.fs.ParentNotDirectoryException"),
    (errors.DirectoryNotEmptyError, 403, "org.apache.hadoop.fs.PathIsNotEmptyDirectoryException"),
    (ValueError, 400, "java.lang.IllegalArgumentException"),
    (errors.MinimrError, 403, "java.io.IOException"),
    (HTTPException, 400, "java.io.IOException"),
]


def is_webhdfs_request() -> bool:
    """Unlike `request.blueprint`, this also holds for an unknown address or method."""
    return request.path.startswith("/webhdfs/")


def create_remote_exception(error: Exception) -> tuple[dict[str, Any], int]:
    _, status, java_class = next(row for row in _EXCEPTIONS if isinstance(error, row[0]))
    message = str(error)
    if isinstance(error, errors.PathNotFoundError):
        message = f"File does not exist: {error.path}"
    elif isinstance(error, Unauthorized):
        message = "Send delegation=TOKEN, with the token that `minimr ui --token` prints."
    elif isinstance(error, HTTPException):
        status = error.code or status
    body = {
        "exception": java_class.rpartition(".")[2],
        "javaClassName": java_class,
        "message": message,
    }
    return {"RemoteException": body}, status


for _row in _EXCEPTIONS:
    blueprint.register_error_handler(_row[0], create_remote_exception)


@blueprint.after_request
def _remove_content_type_for_java(response: Response) -> Response:
    """Remove Content-Type for Java clients: PySpark's jars lack the class that parses it."""
    if request.user_agent.string.startswith("Java/"):
        del response.headers["Content-Type"]
    return response


def get_parameter(name: str, default: str | None = None) -> str:
    value = next((v for field, v in request.args.items() if field.lower() == name and v), default)
    if value is None:
        raise ValueError(f'The webhdfs parameter "{name}" is missing.')
    return value


def _get_boolean_parameter(name: str) -> bool:
    return get_parameter(name, "false").lower() == "true"


def _get_integer_parameter(name: str, default: int | None, base: int = 10) -> Any:
    text = get_parameter(name, "null")
    try:
        return default if text in ("null", "-1") else int(text, base)
    except ValueError:
        raise ValueError(f'Invalid value for webhdfs parameter "{name}": {text}') from None


@blueprint.route("", methods=["GET", "PUT", "POST", "DELETE"])
@blueprint.route("/", methods=["GET", "PUT", "POST", "DELETE"])
@blueprint.route("/<path:path>", methods=["GET", "PUT", "POST", "DELETE"])
def dispatch_operation(path: str = "") -> Any:
    name = get_parameter("op").upper()
    if not (operation := _OPERATIONS.get((request.method, name))):
        raise ValueError(f'Invalid value for webhdfs parameter "op": no {request.method} {name}')
    if get_parameter("doas", g.user) != g.user:
        raise errors.PermissionDeniedError(
            f"The token identifies {g.user}, who cannot impersonate {get_parameter('doas')}."
        )
    fs = g.cluster.fs
    if name in _REDIRECTED_OPERATIONS and not _get_boolean_parameter("data"):
        if name != "CREATE":
            _stat_file(fs, f"/{path}")
        query = urllib.parse.urlencode([*request.args.items(multi=True), ("data", "true")])
        location = f"{request.host_url}webhdfs/v1/{urllib.parse.quote(path)}?{query}"
        if _get_boolean_parameter("noredirect"):
            return {"Location": location}
        return Response(status=307, headers={"Location": location})
    result = operation(fs, fs.make_absolute(f"/{path}"))
    return Response(content_type="application/octet-stream") if result is None else result


def _register_operation(method: str, name: str) -> Callable[[Operation], Operation]:
    def register_handler(operation: Operation) -> Operation:
        _OPERATIONS[method, name] = operation
        return operation

    return register_handler


def _stat_path(fs: StoreFileSystem, path: str) -> FileStatus:
    try:
        return fs.stat(path)
    except errors.PathNotDirectoryError:
        raise errors.PathNotFoundError(path) from None


def _stat_file(fs: StoreFileSystem, path: str) -> FileStatus:
    if (entry := _stat_path(fs, path)).is_directory:
        raise errors.PathNotFoundError(f"{path} (it is a directory)")
    return entry


def _encode_file_status(entry: FileStatus, requested_path: str) -> dict[str, Any]:
    return {
        "pathSuffix": "" if entry.path == requested_path else entry.name,
        "type": "DIRECTORY" if entry.is_directory else "FILE",
        "length": entry.length,
        "owner": entry.owner,
        "group": entry.group,
        "permission": f"{entry.mode:o}",
        "accessTime": 0 if entry.is_directory else entry.modified_ms,
        "modificationTime": entry.modified_ms,
        "blockSize": entry.block_size,
        "replication": entry.replication,
        "fileId": entry.id,
        "childrenNum": entry.children,
        "storagePolicy": 0,
    }


# Metadata queries


@_register_operation("GET", "GETFILESTATUS")
def _get_file_status(fs: StoreFileSystem, path: str) -> Any:
    return {"FileStatus": _encode_file_status(_stat_path(fs, path), path)}


@_register_operation("GET", "LISTSTATUS")
def _list_statuses(fs: StoreFileSystem, path: str) -> Any:
    return {
        "FileStatuses": {"FileStatus": [_encode_file_status(entry, path) for entry in fs.ls(path)]}
    }


@_register_operation("GET", "LISTSTATUS_BATCH")
def _list_status_batch(fs: StoreFileSystem, path: str) -> Any:
    """Return all remaining entries in one batch, so that a large directory is listed only once."""
    after = get_parameter("startafter", "")
    statuses = [_encode_file_status(entry, path) for entry in fs.ls(path) if entry.name > after]
    listing = {"FileStatuses": {"FileStatus": statuses}}
    return {"DirectoryListing": {"partialListing": listing, "remainingEntries": 0}}


@_register_operation("GET", "GETCONTENTSUMMARY")
def _get_content_summary(fs: StoreFileSystem, path: str) -> Any:
    root = _stat_path(fs, path)
    entries = [root, *fs.ls(path, recursive=True)] if root.is_directory else [root]
    for entry in (entry for entry in entries if entry.is_access_denied):
        fs.ls(entry.path)  # Raises PermissionDeniedError.
    directory_count = sum(entry.is_directory for entry in entries)
    summary = {
        "directoryCount": directory_count,
        "fileCount": len(entries) - directory_count,
        "length": sum(entry.length for entry in entries),
        "spaceConsumed": sum(entry.length * entry.replication for entry in entries),
    }
    return {"ContentSummary": summary | {"quota": -1, "spaceQuota": -1}}


@_register_operation("GET", "GETFILEBLOCKLOCATIONS")
def _get_block_locations(fs: StoreFileSystem, path: str) -> Any:
    start = _get_integer_parameter("offset", 0)
    end = start + _get_integer_parameter("length", _stat_file(fs, path).length)
    locations = [
        {
            "offset": located_block.offset,
            "length": located_block.block.length,
            "corrupt": not located_block.replica_locations,
            "hosts": [peer.address.rpartition(":")[0] for peer in located_block.replica_locations],
            "names": [peer.address for peer in located_block.replica_locations],
            "topologyPaths": [
                f"/default-rack/{peer.address}" for peer in located_block.replica_locations
            ],
            "storageTypes": ["DISK"] * len(located_block.replica_locations),
            "cachedHosts": [],
        }
        for located_block in fs.get_block_status(path)[0].blocks
        if located_block.offset < end and start < located_block.offset + located_block.block.length
    ]
    return {"BlockLocations": {"BlockLocation": locations}}


@_register_operation("GET", "GETHOMEDIRECTORY")
def _get_home_directory(fs: StoreFileSystem, _: str) -> Any:
    return {"Path": paths.get_home_directory(fs.user)}


@_register_operation("GET", "GETTRASHROOT")
def _get_trash_root(fs: StoreFileSystem, _: str) -> Any:
    return {"Path": paths.join_path(paths.get_home_directory(fs.user), ".Trash")}


@_register_operation("GET", "GETSERVERDEFAULTS")
def _get_server_defaults(fs: StoreFileSystem, _: str) -> Any:
    return {"FsServerDefaults": {"blockSize": fs.block_size, "replication": fs.replication}}


@_register_operation("GET", "GETSTATUS")
def _get_disk_usage(*_: object) -> Any:
    workers = g.cluster.status().usable_workers
    names = {"capacity": "capacity_bytes", "used": "used_bytes", "remaining": "available_bytes"}
    return {
        "FsStatus": {
            name: sum(getattr(worker, field) for worker in workers) for name, field in names.items()
        }
    }


@_register_operation("GET", "CHECKACCESS")
def _check_access(fs: StoreFileSystem, path: str) -> None:
    action = get_parameter("fsaction")
    fs.stat(path, sum(bit for letter, bit in {"r": 4, "w": 2, "x": 1}.items() if letter in action))


@_register_operation("GET", "GETDELEGATIONTOKEN")
def _get_delegation_token(fs: StoreFileSystem, _: str) -> Any:
    return {"Token": {"urlString": g.tokens.issue_token(fs.user)}}


@_register_operation("PUT", "RENEWDELEGATIONTOKEN")
def _renew_delegation_token(*_: object) -> Any:
    return {"long": (1 << 63) - 1}  # Tokens are valid until the gateway's secret changes.


# Data transfers


@_register_operation("GET", "OPEN")
def _open_file(fs: StoreFileSystem, path: str) -> Any:
    return file_transfer.create_download_response(
        fs, path, _get_integer_parameter("offset", 0), _get_integer_parameter("length", None)
    )


@_register_operation("GET", "GETFILECHECKSUM")
def _get_file_checksum(fs: StoreFileSystem, path: str) -> Any:
    """Return the checksum in the only format that Hadoop's client reads, as for a single block."""
    inner = hashlib.md5(usedforsecurity=False)
    for data in read_chunks(fs.open(path)):
        checksums = (
            google_crc32c.value(data[offset : offset + 512]) for offset in range(0, len(data), 512)
        )
        inner.update(b"".join(value.to_bytes(4) for value in checksums))
    digest = hashlib.md5(inner.digest().ljust(32, b"\0"), usedforsecurity=False).hexdigest()
    fields = {"algorithm": "MD5-of-0MD5-of-512CRC32C", "bytes": f"{512:08x}{0:016x}{digest}"}
    return {"FileChecksum": fields | {"length": 28}}


@_register_operation("PUT", "CREATE")
def _create_file(fs: StoreFileSystem, path: str) -> Any:
    fs = copy.copy(fs)
    fs.replication = _get_integer_parameter("replication", fs.replication)
    fs.block_size = min(_get_integer_parameter("blocksize", fs.block_size), MAX_BLOCK_SIZE)
    fs.mode = _get_integer_parameter("permission", fs.mode, base=8)
    if not (
        1 <= fs.replication <= MAX_REPLICATION and fs.block_size > 0 and 0 <= fs.mode <= 0o1777
    ):
        raise ValueError(
            f"replication={fs.replication}, blocksize={fs.block_size} or permission={fs.mode:o} "
            "is out of range."
        )
    if get_parameter("createparent", "true").lower() == "false":
        _stat_path(fs, posixpath.dirname(path))
    file_transfer.store_request_body(
        fs, path, "wb" if _get_boolean_parameter("overwrite") else "xb"
    )
    return Response(
        status=201, headers={"Location": urllib.parse.quote(fs.to_uri(path), safe=":/")}
    )


@_register_operation("POST", "APPEND")
def _append_to_file(fs: StoreFileSystem, path: str) -> None:
    _stat_file(fs, path)
    file_transfer.store_request_body(fs, path, "ab")


# Namespace and attribute changes


@_register_operation("PUT", "MKDIRS")
def _make_directories(fs: StoreFileSystem, path: str) -> Any:
    mode, is_new = _get_integer_parameter("permission", 0o755, base=8), not fs.exists(path)
    fs.mkdir(path)
    if is_new and mode != 0o755:
        fs.set_attributes(path, mode=mode)
    return {"boolean": True}


@_register_operation("PUT", "RENAME")
def _rename_path(fs: StoreFileSystem, path: str) -> Any:
    destination = fs.make_absolute(get_parameter("destination"))
    if options := get_parameter("renameoptions", ""):
        if options.upper() == "OVERWRITE" and fs.exists(destination):
            raise ValueError(f"RENAME cannot overwrite {destination}. Delete it first.")
        return fs.mv(path, destination)
    with contextlib.suppress(errors.PathError, errors.InvalidArgumentError):
        source = fs.stat(path)
        if destination != path:
            fs.mv(path, create_target_resolver(fs, destination, source_count=1)(source))
        return {"boolean": True}
    return {"boolean": False}


@_register_operation("DELETE", "DELETE")
def _delete_path(fs: StoreFileSystem, path: str) -> Any:
    if not fs.exists(path):
        return {"boolean": False}
    if fs.stat(path).is_directory and not _get_boolean_parameter("recursive"):
        fs.rmdir(path)
    else:
        fs.rm(path, _get_boolean_parameter("recursive"))
    return {"boolean": True}


@_register_operation("PUT", "SETREPLICATION")
def _set_replication(fs: StoreFileSystem, path: str) -> Any:
    if is_file := not _stat_path(fs, path).is_directory:
        fs.set_attributes(path, replication=_get_integer_parameter("replication", fs.replication))
    return {"boolean": is_file}


@_register_operation("PUT", "SETPERMISSION")
def _set_permission(fs: StoreFileSystem, path: str) -> None:
    fs.set_attributes(path, mode=_get_integer_parameter("permission", 0o755, base=8))


@_register_operation("PUT", "SETOWNER")
def _set_owner(fs: StoreFileSystem, path: str) -> None:
    fs.set_attributes(
        path, **{field: name for field in ("owner", "group") if (name := get_parameter(field, ""))}
    )


@_register_operation("PUT", "SETTIMES")
def _set_times(fs: StoreFileSystem, path: str) -> None:
    fs.set_attributes(path, modified_ms=_get_integer_parameter("modificationtime", None))
