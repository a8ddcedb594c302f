"""Runs an external command as mapper, combiner or reducer, and parses counters from its stderr.

Each of the three pipes is served by a separate thread, so that a full pipe cannot deadlock.
"""

import collections
import contextlib
import errno
import itertools
import os
import re
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import IO, Any

import pyarrow.compute as pc

from minimr.engine.batch.columns import Column
from minimr.engine.batch.key_value_batch import KeyValueBatch
from minimr.engine.batch.text import TextEncoder, split_keys, split_lines
from minimr.engine.context import AttemptContext
from minimr.engine.inputs.lines import align_to_lines, normalize_line_endings
from minimr.engine.usercode.python2 import is_python2_error
from minimr.errors import NonRetryableJobError, TaskError
from minimr.job.counters import BUILT_IN_GROUPS, MAX_COUNTERS, MAX_NAME_LENGTH
from minimr.job.spec import Command
from minimr.stubs.jobs_pb2 import InputRange
from minimr.util import platform_support
from minimr.util.units import KIB

from .environment import build_environment
from .launch import resolve_arguments

_PIPE_BYTES = 256 * KIB
_COUNTER = re.compile(r"reporter:counter:\s*([^,]*),([^,]*),([-+]?\d{1,19})\s*")


def pipe_pairs(
    context: AttemptContext, role: str, command: Command, batches: Iterator[KeyValueBatch]
) -> Iterator[KeyValueBatch]:
    """Pipe `batches` through `command`. As in Hadoop, empty input produces no output."""
    if first := next(batches, None):
        lines = map(
            TextEncoder(command.input_separator).encode_batch, itertools.chain([first], batches)
        )
        yield from pipe_lines(context, role, command, lines)


def pipe_lines(
    context: AttemptContext,
    role: str,
    command: Command,
    lines: Iterable[Any],
    input_range: InputRange | None = None,
) -> Iterator[KeyValueBatch]:
    working_directory, name = context.scratch / "work", f"The {role} `{command.command}`"
    environment = build_environment(context, command, input_range)
    try:
        arguments = resolve_arguments(command, working_directory, environment.get("PATH", ""))
        child = subprocess.Popen(
            arguments,
            cwd=working_directory,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pipesize=_PIPE_BYTES,
        )
    except (OSError, ValueError) as error:
        hint = " Check that it starts with a #! line."
        if isinstance(error, ValueError) or error.errno == errno.E2BIG:
            hint = " Its environment contains `params`: ship large or binary data with `files:`."
        raise TaskError(f"{name} cannot be started: {error}.{hint}") from None
    assert child.stdin and child.stdout and child.stderr
    failures: list[BaseException] = []
    stderr_lines: collections.deque[str] = collections.deque(maxlen=20)

    def run_or_kill_child(function: Any, *arguments: Any) -> None:
        try:
            function(*arguments)
        except BaseException as error:
            failures.append(error)
            child.kill()

    threads = [
        threading.Thread(
            target=run_or_kill_child, args=(_write_stdin, child.stdin, lines), daemon=True
        ),
        threading.Thread(
            target=run_or_kill_child,
            args=(_read_stderr, context, child.stderr, stderr_lines),
            daemon=True,
        ),
    ]
    for thread in threads:
        thread.start()
    try:
        for batch in _read_stdout(context, name, child.stdout):
            yield _parse_lines(batch, command, is_combiner=role == "combiner")
    except BaseException:
        child.kill()
        raise
    finally:
        child.stdout.close()
        exit_code = child.wait()
    for thread in threads:
        thread.join()
    if failures:
        raise failures[0]
    if exit_code and command.check_exit:
        location = f" on {input_range.file.label}" if input_range else ""
        message = f"{name} {platform_support.describe_exit(exit_code)}{location}."
        stderr_tail = "".join(stderr_lines).replace(f"{working_directory}{os.sep}", "")
        if arguments[0] == sys.executable and is_python2_error(stderr_tail):
            message += (
                " This looks like Python 2 code, and it ran on Python 3. Convert it, or install "
                'Python 2 on every worker and name it in the command, as in "python2 mapper.py".'
            )
        if stderr_tail:
            message += f"\nIts stderr ends:\n{stderr_tail}"
        raise TaskError(message.rstrip())


def _write_stdin(pipe: IO[bytes], lines: Iterable[Any]) -> None:
    try:
        for data in lines:
            try:
                pipe.write(data)
            except OSError:
                return  # The command may close stdin early, as `head` does.
    finally:
        with contextlib.suppress(OSError):
            pipe.close()


def _read_stderr(
    context: AttemptContext, pipe: IO[bytes], stderr_lines: collections.deque[str]
) -> None:
    with pipe:
        while data := pipe.readline(64 * KIB):
            context.progress.activity_count += 1
            line = data.decode(errors="replace").replace("\r\n", "\n")
            if match := _COUNTER.fullmatch(line):
                _add_counter(context, (match[1], match[2]), int(match[3]))
            elif not line.startswith("reporter:status:"):
                if line.startswith("reporter:"):
                    line = f"Ignored, as not reporter:counter:GROUP,NAME,AMOUNT: {line}"
                stderr_lines.append(line[-400:])
                sys.stderr.write(line)


def _add_counter(context: AttemptContext, counter: tuple[str, str], amount: int) -> None:
    if counter not in context.reported_counters and (
        len(context.reported_counters) >= MAX_COUNTERS
        or max(map(len, counter)) > MAX_NAME_LENGTH
        or counter[0] in BUILT_IN_GROUPS
    ):
        raise NonRetryableJobError(
            f"Cannot add the counter {counter!r:.200}: a job is limited to {MAX_COUNTERS} "
            f"counters, outside the built-in groups, with names of up to {MAX_NAME_LENGTH} "
            "characters. To count by key, print pairs."
        )
    context.reported_counters.add(counter, amount)


def _parse_lines(lines: Column, command: Command, is_combiner: bool) -> KeyValueBatch:
    separator = command.output_separator
    keys, values = split_keys(lines, separator, command.key_fields)
    if is_combiner and command.key_fields > 1:
        # A key with too few fields reached the combiner with a separator appended.
        is_padded = pc.and_(pc.equal(keys, lines), pc.ends_with(lines, separator))
        keys = pc.if_else(is_padded, pc.utf8_slice_codeunits(keys, 0, -len(separator)), keys)
    return KeyValueBatch(keys, values)


def _read_stdout(context: AttemptContext, name: str, pipe: IO[bytes]) -> Iterator[Column]:
    # Fill each read completely, so that batch boundaries do not depend on timing.
    chunk_bytes = min(_PIPE_BYTES, max(context.batch_bytes, KIB))

    def read_chunks() -> Iterator[bytes]:
        pending = bytearray()
        while data := os.read(pipe.fileno(), chunk_bytes - len(pending)):
            context.progress.activity_count += 1
            pending += data
            if len(pending) == chunk_bytes:
                yield bytes(pending)
                pending.clear()
        yield from filter(None, [bytes(pending)])

    for data in map(
        normalize_line_endings, align_to_lines(read_chunks(), lambda: f"{name} printed a line that")
    ):
        try:
            data.isascii() or data.decode()
        except UnicodeDecodeError as error:
            excerpt = data[max(0, error.start - 20) : error.start + 20]
            raise NonRetryableJobError(f"{name} printed {excerpt!r}, which is not UTF-8.") from None
        yield split_lines(data if data.endswith(b"\n") else data + b"\n")
