"""`minimr diff`: compares two outputs, however they are divided into parts."""

import functools
import os
import re
from collections.abc import Callable

import click

from minimr.client.api.comparison import SideSummary, compare_as_multisets, compare_in_order
from minimr.client.api.output_records import OutputReader, RecordFormat
from minimr.client.fs.local import LocalFileSystem
from minimr.errors import InvalidArgumentError, MinimrError, PathNotFoundError
from minimr.store.file_system import FileSystem
from minimr.store.paths import is_store_uri
from minimr.util.units import format_count

from .common import cluster_option, connect_to_cluster, get_cluster_file, print_stderr

_EXIT_DIFFERENT, _EXIT_ERROR = 1, 2
_MAX_DISPLAYED_CHARACTERS = 500
_EXPLICIT_LOCAL_PATH = re.compile(r"file:|~|\.\.?[/\\]|[A-Za-z]:[/\\]")


@click.command("diff")
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@click.option("--ordered", is_flag=True, help="Also require the same order, part after part.")
@click.option(
    "--format",
    "record_format",
    type=click.Choice(["text", "csv", "parquet"]),
    help="Compare lines, CSV rows with one header, or Parquet rows.  [default: detected]",
)
@click.option(
    "--show",
    "max_examples",
    type=click.IntRange(min=0),
    default=10,
    show_default=True,
    metavar="N",
    help="How many differing records to print for each side.",
)
@cluster_option
def compare_outputs(
    first: str, second: str, ordered: bool, record_format: RecordFormat | None, max_examples: int
) -> int:
    """Compare the records of two outputs. Exits 0 if equal, 1 if different, and 2 on an error.

    A and B are files or directories. A path is local if it exists here, and otherwise in the
    store; ./PATH is always local, and minimr://PATH is always in the store.

    Order, part names, compression, line endings and names that start with _ or . do not matter.
    Subdirectories, such as named outputs, are compared by name.
    """
    compare_records = compare_in_order if ordered else compare_as_multisets
    connect_to_store = functools.cache(lambda: connect_to_cluster().fs)
    try:
        readers = _open_output(first, connect_to_store), _open_output(second, connect_to_store)
        if readers[0].uri == readers[1].uri:
            raise InvalidArgumentError(
                f"A and B are both {readers[0].uri}. Write minimr://PATH for a path in the store, "
                "and ./PATH for a local one."
            )
        print(f"< {readers[0].uri}\n> {readers[1].uri}")
        record_count, is_equal = 0, True
        for name in sorted(readers[0].parts.keys() | readers[1].parts.keys()):
            selected_format = record_format or _detect_format(readers, name)
            first_records, second_records = (r.read_records(name, selected_format) for r in readers)
            summaries = compare_records(first_records, second_records, max_examples)
            record_count += summaries[0].record_count
            if any(summary.unmatched_count for summary in summaries):
                is_equal = False
                _print_difference(name, summaries)
    except BrokenPipeError:
        raise
    except (MinimrError, OSError) as error:
        print_stderr(f"minimr: {error}")
        return _EXIT_ERROR
    if is_equal:
        print(f"Equal: {format_count(record_count, 'record')}.")
    return 0 if is_equal else _EXIT_DIFFERENT


def _open_output(path: str, connect_to_store: Callable[[], FileSystem]) -> OutputReader:
    if is_store_uri(path):
        return OutputReader(connect_to_store(), path)
    if _EXPLICIT_LOCAL_PATH.match(path) or os.path.lexists(path) or not path:
        return OutputReader(LocalFileSystem(allows_hidden_special_files=True), path)
    try:
        return OutputReader(connect_to_store(), path)
    except PathNotFoundError:
        raise PathNotFoundError(path, "it is neither local nor in the store") from None
    except MinimrError as error:
        reason = str(error) if get_cluster_file() else "no cluster is running here."
        raise InvalidArgumentError(
            f"`{path}' is not a local path, and cannot be read from the store: {reason}"
        ) from None


def _detect_format(readers: tuple[OutputReader, OutputReader], name: str) -> RecordFormat:
    formats = {reader.detect_format(name) for reader in readers if name in reader.parts}
    if formats == {"parquet"}:
        return "parquet"
    if formats != {"text"}:
        return "csv"
    if any(reader.has_repeated_header(name) for reader in readers):
        print_stderr(
            "Every part starts with the same line, which is counted once, as a CSV header. "
            "To compare plain lines, use --format text."
        )
        return "csv"
    return "text"


def _print_difference(name: str, summaries: tuple[SideSummary, SideSummary]) -> None:
    first, second = summaries
    print(
        f"Different{f' in {name}/' if name else ''}: {first.unmatched_count} of "
        f"{format_count(first.record_count, 'record')} only in A (<), and "
        f"{second.unmatched_count} of {second.record_count} only in B (>)."
    )
    for marker, summary in zip("<>", summaries, strict=True):
        for record in summary.examples:
            # `repr` makes tabs, trailing spaces and control characters visible.
            text = repr(record.text[:_MAX_DISPLAYED_CHARACTERS])
            ellipsis = "..." if len(record.text) > _MAX_DISPLAYED_CHARACTERS else ""
            position = f"record {record.number}: " if record.number else ""
            repetition = f" ({record.surplus_count} times)" if record.surplus_count > 1 else ""
            print(f"{marker} {position}{text}{ellipsis}{repetition}")
