"""Shell commands that print file contents."""

import itertools
import os
import re
import sys
import time

from minimr.errors import InvalidArgumentError
from minimr.store import CHUNK_BYTES
from minimr.util.units import KIB
lazy from minimr.client.fs.copy import read_chunks
lazy from minimr.client.runners.java_driver import run_java_main
lazy from minimr.engine.inputs.unpacking import iterate_content
lazy from minimr.java.toolchain import describe_missing_java, find_toolchain

from .dispatcher import PathArgument, ShellContext, UsageError, register_command

# The format version follows the magic number, and excludes text that starts with "SEQ".
_SEQUENCE_FILE_HEADER = re.compile(rb"SEQ[\x01-\x06]")
_MAX_FILES_PER_JVM = 100  # Windows limits a command line to 32,767 characters.


@register_command("cat", "[-ignoreCrc] path ...", min_arguments=1)
def print_files(shell: ShellContext, patterns: list[str]) -> None:
    """Print files without decompressing them. Checksums are always verified."""
    write = sys.stdout.buffer.writelines
    items = shell.expand_patterns(patterns)
    open_file = shell.fs.create_opener([item.entry for item in items])
    shell.apply_to_each(items, lambda item: write(read_chunks(open_file(item.entry))))


@register_command("text", "[-ignoreCrc] path ...", min_arguments=1)
def print_decompressed(shell: ShellContext, patterns: list[str]) -> None:
    """Print files, decompressing .gz, .bz2, .zst, .xz, .deflate, .snappy and .lz4.

    Of a .zip or tar archive, the members are printed. Gzip is also detected by its magic number.
    A SequenceFile is printed by Hadoop, which needs Java. For keys or values of your own classes,
    set HADOOP_CLASSPATH to their jar.
    """
    sequence_files: list[PathArgument] = []  # Consecutive ones share a JVM.
    items = shell.expand_patterns(patterns)
    open_file = shell.fs.create_opener([item.entry for item in items])
    for item in items:
        with shell.continue_on_error(), open_file(item.entry) as file:
            header = file.read(4)
            if _SEQUENCE_FILE_HEADER.match(header):
                sequence_files.append(item)
                continue
            _print_sequence_files(shell, sequence_files)
            sequence_files.clear()
            compression = "gz" if header.startswith(b"\x1f\x8b") else None
            file.seek(0)
            sys.stdout.buffer.writelines(
                iterate_content(item.display_path, file, CHUNK_BYTES, compression)
            )
    _print_sequence_files(shell, sequence_files)


def _print_sequence_files(shell: ShellContext, items: list[PathArgument]) -> None:
    """Print `items` with Hadoop's FsShell, which writes to this process's stdout."""
    for batch in itertools.batched(items, _MAX_FILES_PER_JVM, strict=False):
        if remedy := describe_missing_java():
            message = f"{batch[0].display_path} is a SequenceFile, which needs Java. {remedy}"
            shell.report_error(InvalidArgumentError(message))
            return
        sys.stdout.flush()
        # FsShell expands globs, and these paths are already expanded.
        uris = ["hdfs://" + re.sub(r"[][{}*?]", r"\\\g<0>", item.path) for item in batch]
        arguments = ["org.apache.hadoop.fs.FsShell", "-text", *uris]
        if run_java_main(shell.cluster, find_toolchain(), arguments, "", lambda _: None):
            paths = ", ".join(item.display_path for item in batch)
            message = (
                f"Hadoop could not print all of {paths}. If it names a missing class above, set "
                "HADOOP_CLASSPATH to that class's jar."
            )
            shell.report_error(InvalidArgumentError(message))


@register_command("head", "path", min_arguments=1, max_arguments=1)
def print_head(shell: ShellContext, paths: list[str]) -> None:
    """Print the first kilobyte of a file."""
    with shell.fs.open(shell.record_display_path(paths[0])) as file:
        sys.stdout.buffer.write(file.read(KIB))


@register_command("tail", "[-f] [-s MS] path", min_arguments=1, max_arguments=1)
def print_tail(shell: ShellContext, paths: list[str]) -> None:
    """Print the last kilobyte of a file. -f also prints appended data, polling every -s ms."""
    poll_interval_ms = shell.flags.get("s", "1000")
    if not poll_interval_ms.isdecimal():
        raise UsageError(f"-s takes milliseconds, not {poll_interval_ms}")
    offset = None
    while True:
        with shell.fs.open(shell.record_display_path(paths[0])) as file:
            length = file.seek(0, os.SEEK_END)
            file.seek(max(0, length - KIB) if offset is None or offset > length else offset)
            sys.stdout.buffer.writelines(read_chunks(file))
            sys.stdout.buffer.flush()
        if "f" not in shell.flags:
            return
        offset = length
        time.sleep(int(poll_interval_ms) / 1000)


@register_command("checksum", "[-v] path ...", min_arguments=1)
def print_checksums(shell: ShellContext, patterns: list[str]) -> None:
    """Print the CRC32C of each file. Equal files have equal checksums, for any block size.

    -v adds the block size.
    """

    def print_checksum(item: PathArgument) -> None:
        cells = [
            item.display_path,
            "COMPOSITE-CRC32C",
            f"{shell.fs.compute_checksum(item.path):08x}",
        ]
        if "v" in shell.flags:
            cells.append(f"BlockSize={item.entry.block_size}")
        print(*cells, sep="\t")

    shell.apply_to_each(shell.expand_patterns(patterns), print_checksum)
