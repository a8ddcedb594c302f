"""Renames with the semantics that fsspec's callers expect, which include replacing a file."""

import os
import posixpath

from minimr.errors import PathExistsError
from minimr.store.file_system import FileSystem

from .copy import Transfer, check_distinct_targets, create_target_resolver


def move_paths(
    fs: FileSystem, source_paths: list[str], destination: str, is_directory: bool
) -> None:
    """Rename each source to `destination`, or into it if it is a directory.

    With `is_directory`, a missing `destination` is created. Only a file at `destination` itself is
    replaced. Any other existing target raises before anything is renamed.
    """
    destination = fs.make_absolute(destination)
    sources = [fs.stat(path) for path in source_paths]
    if [source.path for source in sources] == [destination]:
        return
    fs.mkdir(destination if is_directory else posixpath.dirname(destination))
    resolve_target = create_target_resolver(fs, destination, len(sources))
    transfers = [Transfer(source, resolve_target(source)) for source in sources]
    check_distinct_targets(fs, fs, transfers, merge_directories=False)
    for source, target in transfers:
        if fs.exists(target):
            if target != destination or source.is_directory:
                raise PathExistsError(target)
            _replace_file(fs, source.path, target)
            return
    for source, target in reversed(transfers):  # A descendant precedes its directory.
        fs.mv(source.path, target)


def _replace_file(fs: FileSystem, source: str, target: str) -> None:
    """Keep the old `target` until the rename has succeeded. The store's rename never replaces."""
    backup = posixpath.join(posixpath.dirname(target), f".replaced-{os.urandom(8).hex()}")
    fs.mv(target, backup)
    try:
        fs.mv(source, target)
    except BaseException:
        fs.mv(backup, target)
        raise
    fs.rm(backup)
