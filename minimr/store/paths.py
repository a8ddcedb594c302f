"""Store paths. The master accepts only normalized ones: absolute, `/`-separated, no `.` or `..`."""

import os
import posixpath
import re

from minimr.errors import InvalidArgumentError

MAX_PATH_BYTES = 2000
MAX_NAME_BYTES = 255
MAX_DEPTH = 200

type AnyPath = str | os.PathLike[str]

# A host is ignored. In a `minimr:` URI it requires a port, because `minimr://out` is a path.
_SCHEME = re.compile(r"hdfs://[^/]*|minimr://[^/]+:\d+(?=/|$)|(hdfs|minimr):(?=/(?!/))")
_PATH_PREFIX = "minimr://"


def get_home_directory(user: str) -> str:
    return f"/user/{user}"


def normalize_path(raw_path: AnyPath, user: str) -> str:
    """Normalize `raw_path`. A relative path is resolved against the home directory of `user`."""
    raw_path = os.fspath(raw_path)
    if not raw_path:
        raise InvalidArgumentError("A path cannot be empty.")
    path = strip_scheme(raw_path)
    path = posixpath.normpath("/" + posixpath.join(get_home_directory(user), path).lstrip("/"))
    split_path(path)
    return path


def is_store_uri(path: str) -> bool:
    return path.startswith(("hdfs:", "minimr:/"))


def strip_scheme(raw_path: str) -> str:
    """Return the absolute or relative path that a store URI or path denotes, with `/` in it."""
    path = raw_path.replace("\\", "/")
    if scheme := _SCHEME.match(path):
        return path[scheme.end() :] or "/"
    if path.startswith(_PATH_PREFIX):
        return path.removeprefix(_PATH_PREFIX) or "."
    if re.match(r"[A-Za-z]:/|file:/|\w+://", path):
        raise InvalidArgumentError(
            f"`{raw_path}' is not a path in the store. Upload a local file with `minimr fs -put`."
        )
    return path


def split_path(path: str) -> list[str]:
    """Validate the normalized `path`, and return its components."""
    components = path.split("/")[1:] if path != "/" else []
    if not path.startswith("/") or not all(map(is_valid_name, components)):
        raise InvalidArgumentError(
            f"{path[:300]!r} is not a valid store path: each component must be 1 to "
            f"{MAX_NAME_BYTES} bytes of UTF-8, with no backslash or control character."
        )
    check_path_size(len(path.encode()), len(components))
    return components


def check_path_size(byte_count: int, depth: int) -> None:
    if byte_count > MAX_PATH_BYTES or depth > MAX_DEPTH:
        raise InvalidArgumentError(
            f"A store path is limited to {MAX_PATH_BYTES} bytes and {MAX_DEPTH} components, but "
            f"has {byte_count} bytes and {depth} components."
        )


def is_valid_name(name: str) -> bool:
    return (
        name not in ("", ".", "..")
        and not re.search("[\0-\x1f\x7f/\\\\\ud800-\udfff]", name)
        and len(name.encode()) <= MAX_NAME_BYTES
    )


def join_path(directory: str, name: str) -> str:
    return f"{directory.rstrip('/')}/{name}"


def is_within(path: str, directory: str) -> bool:
    return path == directory or path.startswith(join_path(directory, ""))
