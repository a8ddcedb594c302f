"""Atomic writes of local files: write a temporary file, then rename it over the target."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from . import platform_support
from .special_files import is_stream, open_output_stream


def make_temporary_path(target: Path) -> Path:
    """Return an unused path in the directory of `target`.

    The name starts with a dot, so jobs do not read it as input.
    """
    return target.with_name(f".minimr-{os.urandom(6).hex()}.tmp")


@contextlib.contextmanager
def open_atomic(target: Path, durable: bool = False) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `target` unless the `with` block raises.

    The mode of `target` is preserved. If `durable`, the file and its directory are synced to disk.
    A stream, such as /dev/stdout, cannot be replaced and is written directly.
    """
    if is_stream(target):
        with open_output_stream(target) as stream:
            yield stream
        return
    temporary_path = make_temporary_path(target)
    try:
        with temporary_path.open("xb") as file:
            with contextlib.suppress(OSError):
                temporary_path.chmod(target.stat().st_mode & 0o777)
            yield file
            if durable:
                file.flush()
                platform_support.sync_file(file.fileno())
        platform_support.retry_on_sharing_violation(lambda: temporary_path.replace(target))
    except BaseException:
        temporary_path.unlink(missing_ok=True)
        raise
    if durable:
        platform_support.sync_directory(target.parent)


def ensure_private_file(path: Path, generate_content: Callable[[], bytes]) -> None:
    """Write `generate_content()` to the owner-only file `path`, unless it exists.

    A file lock ensures that concurrent processes all use the same content.
    """
    if path.exists():
        return
    import filelock

    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with filelock.FileLock(path.with_name(f".{path.name}.lock")):
        if not path.exists():
            write_private_file(path, generate_content())


def write_private_file(path: Path, data: bytes) -> None:
    """Write `data` to `path` atomically. The file is owner-only before it contains any data."""
    if is_stream(path):
        with open_output_stream(path) as stream:
            stream.write(data)
        return
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as temporary_file:
        platform_support.make_private(Path(temporary_file.name))
        temporary_file.write(data)
        temporary_file.flush()
        platform_support.sync_file(temporary_file.fileno())
    Path(temporary_file.name).replace(path)
