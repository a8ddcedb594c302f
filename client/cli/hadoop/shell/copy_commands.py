"""Shell commands that copy: into the store, out of it, and within it."""

import contextlib
import os
import posixpath
import sys
from collections.abc import Callable, Iterator

lazy from tqdm import tqdm

from minimr.errors import InvalidArgumentError, PathExistsError
from minimr.store import globs
from minimr.store.file_system import FileSystem
from minimr.store.status import FileStatus
lazy from minimr.client.fs.copy import (
    Copier,
    Transfer,
    check_distinct_targets,
    create_target_resolver,
    read_chunks,
)
lazy from minimr.client.fs.local import LocalFileSystem
lazy from minimr.job.outputs import is_hidden

from .dispatcher import PathArgument, ShellContext, register_command

# By the letters of `-cp -p[topax]`. The store has no ACLs (a) and no extended attributes (x).
_PRESERVED_FIELDS = {
    "t": ["modified_ms"],
    "o": ["owner", "group"],
    "p": ["mode"],
    "a": ["mode"],
    "x": [],
}


@contextlib.contextmanager
def show_progress_bar(shell: ShellContext, total: int | None) -> Iterator[Callable[[int], object]]:
    """Yield a callback for byte counts. On a terminal, a bar appears after one second."""
    if not sys.stderr.isatty():
        yield bool
        return
    units = {"unit": "B", "unit_scale": True, "unit_divisor": 1024}
    with tqdm(desc=shell.name, total=total, delay=1, leave=False, **units) as bar:  # type: ignore
        yield bar.update


def _copy_sources(
    shell: ShellContext,
    source_fs: FileSystem,
    sources: list[FileStatus],
    target_fs: FileSystem,
    destination: str,
) -> Copier:
    copier = Copier(
        source_fs, target_fs, "f" in shell.flags, "p" in shell.flags, shell.report_error
    )
    if sources:
        get_target = create_target_resolver(target_fs, destination, len(sources))
        for source in sources:
            with shell.continue_on_error():
                copier.add_source(source, get_target(source))
        with show_progress_bar(shell, copier.total_bytes) as report_progress:
            copier.copy_files(report_progress)
    return copier


def stat_local_sources(
    shell: ShellContext, local_fs: LocalFileSystem, paths: list[str]
) -> list[FileStatus]:
    """Return the entries for `paths`. Expand globs, because Windows passes them unexpanded."""
    sources: list[FileStatus] = []
    for path in paths:
        with shell.continue_on_error():
            matches = (
                local_fs.glob(path) if globs.is_pattern(path) and not local_fs.exists(path) else []
            )
            sources += map(local_fs.stat, matches) if matches else [local_fs.stat_source(path)]
    return sources


@register_command(
    "put copyFromLocal",
    "[-f] [-p] [-l] [-d] [-t N] [-q N] local ... [destination]",
    min_arguments=1,
)
def put_files(shell: ShellContext, arguments: list[str]) -> None:
    """Copy local files and directories into the store. A source of - is standard input.

    Each file is written atomically. -f replaces files; -p preserves modes and times; -l sets the
    replication factor to 1.
    """
    *paths, destination = arguments if len(arguments) > 1 else [*arguments, "."]
    destination = shell.resolve_destination(destination)
    if "l" in shell.flags:
        shell.fs.replication = 1
    if paths != ["-"]:
        local_fs = LocalFileSystem()
        _copy_sources(
            shell, local_fs, stat_local_sources(shell, local_fs, paths), shell.fs, destination
        )
        return
    if (existing := shell.fs.stat_or_none(destination)) and existing.is_directory:
        destination = shell.fs.join_child(existing.path, "-")
    with (
        shell.fs.open(destination, "wb" if "f" in shell.flags else "xb") as file,
        show_progress_bar(shell, None) as report_progress,
    ):
        file.writelines(read_chunks(sys.stdin.buffer, report_progress))


@register_command(
    "get copyToLocal",
    "[-f] [-p] [-crc] [-ignoreCrc] [-t N] [-q N] path ... [local]",
    min_arguments=1,
)
def get_files(shell: ShellContext, arguments: list[str]) -> None:
    """Copy from the store to local paths. -f replaces files; -p preserves modes and times.

    Checksums are always verified, and no .crc files are written.
    """
    *patterns, destination = arguments if len(arguments) > 1 else [*arguments, "."]
    sources = [item.entry for item in shell.expand_patterns(patterns)]
    _copy_sources(shell, shell.fs, sources, LocalFileSystem(), destination)


@register_command(
    "cp", "[-f] [-p] [-p[topax]] [-d] [-t N] [-q N] path ... destination", min_arguments=2
)
def copy_paths(shell: ShellContext, arguments: list[str]) -> None:
    """Copy within the store. -f replaces files; -p preserves modes and times.

    Letters after -p select the attributes: t times, o owner and group, p or a modes.
    """
    sources = [item.entry for item in shell.expand_patterns(arguments[:-1])]
    copier = _copy_sources(
        shell, shell.fs, sources, shell.fs, shell.resolve_destination(arguments[-1])
    )
    letters = shell.flags.get("p[topax]", "")
    if fields := [field for letter in letters for field in _PRESERVED_FIELDS[letter]]:
        for source, target in reversed(copier.completed):
            with shell.continue_on_error():
                shell.fs.set_attributes(
                    target, **{field: getattr(source, field) for field in fields}
                )


@register_command(
    "moveFromLocal", "[-f] [-p] [-l] [-d] [-q N] local ... [destination]", min_arguments=1
)
def move_from_local(shell: ShellContext, arguments: list[str]) -> None:
    """Copy as -put does, and delete each local source once it is completely stored."""
    *paths, destination = arguments if len(arguments) > 1 else [*arguments, "."]
    if "l" in shell.flags:
        shell.fs.replication = 1
    local_fs = LocalFileSystem()
    destination, sources = (
        shell.resolve_destination(destination),
        stat_local_sources(shell, local_fs, paths),
    )
    if not sources:
        return
    get_target = create_target_resolver(shell.fs, destination, len(sources))
    transfers = [Transfer(source, get_target(source)) for source in sources]
    check_distinct_targets(local_fs, shell.fs, transfers, merge_directories=False)
    accepted = []
    for source, target in transfers:
        with shell.continue_on_error():
            if local_fs.is_stream(source.path):
                raise InvalidArgumentError(
                    f"`{source.path}' is a stream, which cannot be moved. Use -put."
                )
            if source.is_directory and shell.fs.exists(target):
                raise PathExistsError(target)
            accepted.append(Transfer(source, target))
    copier = _copy_sources(
        shell, local_fs, [source for source, _ in accepted], shell.fs, destination
    )
    stored = {target: source for source, target in copier.completed}
    # Check all sources before deleting any, because one may be inside another.
    deletable: list[FileStatus] = []
    for source, target in accepted:
        with shell.continue_on_error():
            if target in stored:
                deletable += _list_deletable(local_fs, local_fs.stat(source.path), target, stored)
    for entry in deletable:
        with shell.continue_on_error():
            local_fs.remove_if_exists(entry.path)


def _list_deletable(
    local_fs: LocalFileSystem, source: FileStatus, target: str, stored: dict[str, FileStatus]
) -> list[FileStatus]:
    """Return `source` and its contents, children first.

    Raise unless each is stored and unchanged. The result includes a symbolic link, but not its
    target.
    """
    if source.is_directory and target in stored:
        contents = [
            entry
            for child in local_fs.ls(source.path)
            for entry in _list_deletable(
                local_fs, child, posixpath.join(target, child.name), stored
            )
        ]
        return [source] if os.path.islink(source.path) else [*contents, source]
    if stored.get(target) != source:
        reason = "changed while it was being stored" if target in stored else "was not stored"
        raise InvalidArgumentError(f"`{source.path}' {reason}, so its source has been kept")
    return [source]


@register_command("appendToFile", "[-n] local ... path", min_arguments=1)
def append_to_file(shell: ShellContext, arguments: list[str]) -> None:
    """Atomically append local files, or standard input for -, to a file."""
    *paths, destination = arguments
    if not paths:
        raise InvalidArgumentError("missing destination argument")
    if "-" in paths and len(paths) > 1:
        raise InvalidArgumentError("stdin (-) must be the sole input argument when present")
    local_fs = LocalFileSystem()
    sources = [] if paths == ["-"] else stat_local_sources(shell, local_fs, paths)
    if shell.error_count:
        return
    files = map(local_fs.open_file, sources) if sources else [sys.stdin.buffer]
    with (
        shell.fs.open(shell.resolve_destination(destination), "ab") as target,
        show_progress_bar(
            shell, sum(source.length for source in sources) or None
        ) as report_progress,
    ):
        for file in files:
            target.writelines(read_chunks(file, report_progress))


@register_command("getmerge", "[-nl] [-skip-empty-file] path ... local", min_arguments=2)
def merge_files(shell: ShellContext, arguments: list[str]) -> None:
    """Concatenate files, or the files in directories, into one local file.

    -nl adds a newline after each.
    """
    files = [
        entry
        for root in shell.expand_patterns(arguments[:-1])
        for entry in _list_merge_files(shell, root)
    ]
    if not files and not shell.error_count:
        raise InvalidArgumentError(f"`{' '.join(arguments[:-1])}': No files to merge")
    if "skip-empty-file" in shell.flags:
        files = [entry for entry in files if entry.length]

    def iterate_chunks(report_progress: Callable[[int], object]) -> Iterator[bytes]:
        open_file = shell.fs.create_opener(files)
        for entry in files:
            yield from read_chunks(open_file(entry), report_progress)
            yield b"\n" if "nl" in shell.flags else b""

    if not shell.error_count:
        with show_progress_bar(shell, sum(entry.length for entry in files)) as report_progress:
            LocalFileSystem().write(arguments[-1], iterate_chunks(report_progress), overwrite=True)


def _list_merge_files(shell: ShellContext, source: PathArgument) -> list[FileStatus]:
    """Return the files of `source`, skipping subdirectories as Hadoop does.

    Raise if all the data of `source` is in subdirectories.
    """
    entries = [item.entry for item in shell.list_children(source)]
    visible = [entry for entry in entries if not is_hidden(entry.name)]
    has_only_directories = visible and all(entry.is_directory for entry in visible)
    if has_only_directories and not is_hidden(source.entry.name):
        raise InvalidArgumentError(
            f"`{source.display_path}' has only subdirectories, and -getmerge is not recursive. "
            f"To merge their files, specify '{source.display_path.rstrip('/')}/*'."
        )
    return [entry for entry in entries if not entry.is_directory]
