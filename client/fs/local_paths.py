"""Local path names: `file:` URIs, and distinct names that a file system treats as one."""

import os
import re
import unicodedata
from pathlib import Path

from minimr.errors import InvalidArgumentError
from minimr.util.atomic_files import make_temporary_path


def is_remote_uri(path: str) -> bool:
    """Return whether `path` is a URI whose scheme is not `file:`."""
    return re.match(r"(?!file:)\w\w+://", path) is not None


def decode_file_uri(path: str) -> str:
    """Return the local path of a `file:` URI, or any other `path` unchanged."""
    if not re.match(r"file:([/\\]|[a-z]:)", path, re.IGNORECASE):
        return path
    from urllib.error import URLError
    from urllib.request import url2pathname

    # `?` is a glob character and `#` is part of the name: there is no query or fragment.
    uri = path.replace("?", "%3F").replace("#", "%23")
    try:
        decoded = url2pathname(uri, require_scheme=True)
    except URLError, ValueError:
        decoded = ""
    if not decoded or "\0" in decoded:
        raise InvalidArgumentError(
            f"`{path}' is not the URI of a local file. Write file:///absolute/path, with three "
            "slashes, or a plain path."
        )
    return decoded


def fold_name(name: str) -> str:
    """Return a value that is equal for names that differ only in case or Unicode normalization."""
    return unicodedata.normalize("NFD", name.casefold())


def is_same_location(first: str, second: str) -> bool:
    """Return whether writing to both paths would write the same file. Neither needs to exist."""
    first, second = os.path.realpath(first), os.path.realpath(second)
    if first == second:
        return True
    if fold_name(first) != fold_name(second):
        return False
    # Name comparison is a property of the volume or directory, not of the OS, so it is probed.
    common_directory = Path(os.path.commonpath([os.path.dirname(first), os.path.dirname(second)]))
    directory = next(
        path for path in (common_directory, *common_directory.parents) if os.path.isdir(path)
    )
    alias = name = (
        make_temporary_path(directory / "probe").name + "\N{LATIN SMALL LETTER E WITH ACUTE}"
    )
    if unicodedata.normalize("NFD", first) != unicodedata.normalize("NFD", second):
        alias = alias.replace("minimr", "MINIMR")
    if first.casefold() != second.casefold():
        alias = unicodedata.normalize("NFD", alias)
    try:
        (directory / name).touch(exist_ok=False)
    except OSError:
        return True  # The probe failed. Assuming a collision cannot lose data.
    try:
        return os.path.lexists(directory / alias)
    finally:
        (directory / name).unlink()
