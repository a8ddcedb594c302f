"""Collects the side files for the tasks' working directory: `files`, `archives` and scripts."""

import contextlib
import copy
import hashlib
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from minimr.client.fs.copy import read_chunks
from minimr.client.fs.local import LocalFileSystem
from minimr.client.fs.store import StoreFileSystem
from minimr.errors import InvalidArgumentError, PathNotFoundError
from minimr.job.limits import MAX_SIDE_FILES, MAX_SOURCE_BYTES
from minimr.job.spec import Command, JobSpec, split_command
from minimr.store import globs
from minimr.store.file_system import FileSystem
from minimr.store.paths import is_store_uri
from minimr.store.status import FileStatus
from minimr.stubs.jobs_pb2 import InputFile, SubmitRequest
from minimr.util import platform_support
from minimr.util.units import GIB, format_size

from .imports import find_imported_files

MAX_SIDE_BYTES = 2 * GIB
_SCRIPT_SUFFIXES = (".py", ".sh", ".pl", ".rb", ".awk", ".js", ".R")
# An unquoted operator before a program or file name. In `cut -d | -f 1` it is an argument.
_SHELL_OPERATOR = re.compile(r"(^|\s)[|>]\s+[^\s-]")


def is_stored(file: InputFile) -> bool:
    return is_store_uri(file.path)


def collect_side_files(spec: JobSpec, directory: Path) -> list[InputFile]:
    """Return the side files, which all steps share. Rewrite commands to use their task paths."""
    local_fs = LocalFileSystem(directory)
    files: dict[str, InputFile] = {}
    for step in spec.all_steps:
        for configured, is_archive in ((step.files, False), (step.archives, True)):
            for entry in [configured] if isinstance(configured, str) else configured:
                for file in _expand_entry(local_fs, entry, is_archive):
                    if files.setdefault(file.name, file).path != file.path:
                        raise InvalidArgumentError(
                            f"{files[file.name].label} and {file.label} would both be named "
                            f"{file.name}. Specify an alias for one, as in {file.label}#other."
                        )
    commands = [
        reference
        for step in spec.all_steps
        for _, _, reference in step.iterate_code_references()
        if isinstance(reference, Command)
    ]
    for command in commands:
        _add_scripts(command, local_fs, files)
    if commands:
        _add_imported_files(local_fs, files)
    return _check_limits(list(files.values()))


def expand_stored_directories(fs: FileSystem, files: list[InputFile]) -> list[InputFile]:
    """Return copies of `files`, with each directory in the store replaced by the files in it."""
    expanded = []
    for file in files:
        if not is_stored(file):
            expanded.append(copy.copy(file))
            continue
        if not (root := fs.stat_or_none(file.path)):
            raise InvalidArgumentError(f"The side file {file.label} does not exist.")
        for entry in fs.ls(root.path, recursive=True):
            if entry.is_access_denied:
                fs.ls(entry.path)  # Raises: the job would run without these files.
            if not entry.is_directory:
                suffix = entry.path[len(root.path) :]
                expanded.append(
                    InputFile(
                        path=file.path + suffix,
                        label=file.label + suffix,
                        name=file.name + suffix,
                        is_archive=file.is_archive,
                    )
                )
    return _check_limits(expanded)


def get_top_level_names(files: Iterable[InputFile]) -> set[str]:
    return {file.name.partition("/")[0] for file in files}


def _check_limits(files: list[InputFile]) -> list[InputFile]:
    size = sum(file.length for file in files)
    if size > MAX_SIDE_BYTES or len(files) > MAX_SIDE_FILES:
        raise InvalidArgumentError(
            f"The job has {len(files):,} side files totalling {format_size(size)}; the limits "
            f"are {MAX_SIDE_FILES:,} and {format_size(MAX_SIDE_BYTES)}. Pass large files as input."
        )
    return files


def upload_side_files(
    fs: StoreFileSystem, files: list[InputFile], request: SubmitRequest, stack: contextlib.ExitStack
) -> None:
    """Add `files` to `request`, with copies of the smallest. `stack` holds the upload's lease."""
    uploaded = expand_stored_directories(fs, files)
    upload = stack.enter_context(fs.begin_write()) if files else None
    free_bytes = MAX_SOURCE_BYTES
    for file in sorted(uploaded, key=lambda file: file.length):
        if is_stored(file):
            file.path = fs.make_absolute(file.path)
        elif upload:
            prefix = bytearray()
            file.content.CopyFrom(upload.upload_blocks(_read_and_hash(file, prefix)))
            file.path = ""
            if len(prefix) <= free_bytes:
                request.side_file_copies[file.sha256.hex()] = bytes(prefix)
                free_bytes -= len(prefix)
    request.side_files.extend(uploaded)


def _read_and_hash(file: InputFile, prefix: bytearray) -> Iterator[bytes]:
    """Yield the content, and set `file.sha256`. `prefix` gets up to MAX_SOURCE_BYTES + 1 bytes."""
    digest = hashlib.sha256()
    for chunk in read_chunks(LocalFileSystem().open_file(FileStatus(path=file.path))):
        digest.update(chunk)
        prefix += chunk[: MAX_SOURCE_BYTES + 1 - len(prefix)]
        yield chunk
    file.sha256 = digest.digest()


def _expand_entry(
    local_fs: LocalFileSystem, configured: str, is_archive: bool
) -> Iterator[InputFile]:
    """Yield the files for one entry of `files` or `archives`: PATH or PATH#ALIAS."""
    path, alias = configured, ""
    if "#" in configured and (is_store_uri(configured) or not local_fs.exists(configured)):
        path, _, alias = configured.rpartition("#")
        if not platform_support.is_plain_file_name(alias, windows=True):
            raise InvalidArgumentError(
                f"The alias after # in {configured} must be a plain file name."
            )
    if is_store_uri(path):
        path = path.rstrip("/")
        name = alias or posixpath.basename(path)
        yield InputFile(path=path, label=path, name=name, is_archive=is_archive)
        return
    try:
        roots = list(map(local_fs.stat, (globs.is_pattern(path) and local_fs.glob(path)) or [path]))
    except PathNotFoundError:
        display_path = local_fs.get_display_name(local_fs.make_absolute(path))
        raise InvalidArgumentError(f"The side file {display_path} does not exist.") from None
    for root in roots:
        for entry in local_fs.ls(root.path, recursive=True):
            if not entry.is_directory:
                yield InputFile(
                    path=entry.path,
                    label=local_fs.get_display_name(entry.path),
                    name=(alias or root.name) + entry.path[len(root.path) :],
                    length=entry.length,
                    is_archive=is_archive,
                )


def _add_scripts(command: Command, local_fs: LocalFileSystem, files: dict[str, InputFile]) -> None:
    """Add the executable of `command`, if it is a job file, and any script among its arguments."""
    arguments = split_command(command.command)
    if _SHELL_OPERATOR.search(re.sub(r"""'[^']*'|"[^"]*\"""", "word", command.command)):
        raise InvalidArgumentError(
            f"The command `{command.command}` is run without a shell, so it cannot use | or >. "
            "Put it in a script."
        )
    for index, argument in enumerate(arguments):
        if (
            not argument
            or argument in files
            or not os.path.isfile(path := local_fs.make_absolute(argument))
        ):
            continue
        is_side_file = any(file.path == path for file in files.values())
        is_script = argument.endswith(_SCRIPT_SUFFIXES) or (
            index == 0 and not os.path.isabs(argument)
        )
        if is_side_file or is_script:
            siblings = Path(path).parent.glob("*.py") if argument.endswith(".py") else ()
            for script in (path, *map(str, siblings)):
                for file in _expand_entry(local_fs, script, is_archive=False):
                    files.setdefault(file.name, file)
            if not (names := [file.name for file in files.values() if file.path == path]):
                raise InvalidArgumentError(
                    f"Two scripts are named {Path(path).name}. Rename one of them."
                )
            arguments[index] = names[0]
    if arguments != split_command(command.command):
        command.command = " ".join(map(quote_argument, arguments))


def _add_imported_files(local_fs: LocalFileSystem, files: dict[str, InputFile]) -> None:
    """Add the modules and packages that the side file scripts import from their own directories."""
    scripts: dict[Path, list[Path]] = {}
    for file in files.values():
        if "/" not in file.name and not is_stored(file) and _is_python_script(file):
            scripts.setdefault(Path(file.path).parent, []).append(Path(file.path))
    for directory, paths in scripts.items():
        for path in find_imported_files(paths, directory, get_top_level_names(files.values())):
            entry, name = local_fs.stat(str(path)), path.relative_to(directory).as_posix()
            label = local_fs.get_display_name(entry.path)
            files.setdefault(
                name, InputFile(path=entry.path, label=label, name=name, length=entry.length)
            )


def _is_python_script(file: InputFile) -> bool:
    if file.path.endswith(".py"):
        return True
    with LocalFileSystem().open_file(FileStatus(path=file.path)) as script:
        return re.match(rb"#!.*python", script.readline(256)) is not None


def quote_argument(argument: str) -> str:
    """Quote `argument`, if necessary, so that `split_command` parses it as one argument."""
    if split_command(argument) == [argument] and argument not in ("|", ">"):
        return argument
    return f'"{argument}"' if "'" in argument else f"'{argument}'"
