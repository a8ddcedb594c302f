"""The file names in a job's result, and the conditions for `--overwrite`.

A job's result is a flat mapping from these names to files:

    part-r-00000              The output of the last step.
    NAME/part-m-00003         A named output, from `ctx.write`.
    _bad_records              The records that were skipped.
    _step-2/part-r-00000      The `output` of an earlier step, which has a directory of its own.
    _pairs/..., _pairs/NAME/  Typed copies of the parts, for `Job.iter_pairs`.
"""

import hashlib
import itertools
import ntpath
import posixpath
import re
from collections.abc import Iterable, Mapping

from minimr.errors import InvalidArgumentError, NonRetryableJobError
from minimr.store import paths

from .spec import CODECS, JobSpec

SUCCESS = "_SUCCESS"
BAD_RECORDS = "_bad_records"
PAIRS_DIRECTORY = "_pairs"
# An empty file in a named output. It tells --overwrite that a job created the directory.
NAMED_OUTPUT_MARKER = "_NAMED_OUTPUT"
MAX_NAMED_OUTPUTS = 1000
TOO_MANY_OUTPUTS_MESSAGE = (
    f"A job is limited to {MAX_NAMED_OUTPUTS} named outputs. To group by key, yield pairs."
)
LONGEST_PART_NAME = "part-m-999999.bz2"
# The schema of a CSV part is its header line, or this if it has rows but no header.
NO_HEADER = b"\0"

# The names that `format_part_name` returns. A task index has 5 or 6 digits.
_PART_NAME = re.compile(
    rf"part-(?P<kind>[mr]-)?[1-9]?[0-9]{{5}}(?P<extension>\.(?:{'|'.join(CODECS.values())}))?"
)
# These, and the names of Hadoop's MultipleOutputs, such as errors-r-00000 or 2023/part-00000.gz.
_TASK_FILE_NAME = re.compile(r"(?s)(?P<stem>.+?)(-[mr])?-[0-9]{5,6}(?P<extension>(\.\w+)*)")
_OUTPUT_NAME = re.compile(r"(?!part-)[^\W_][\w .,=+-]{0,59}")

type Entries = Iterable[tuple[str, bool]]  # (relative path, is_directory) pairs.


def format_part_name(step: JobSpec, is_reduce: bool, index: int) -> str:
    """Return the name of a part in the output format of `step`."""
    task_prefix = "" if step.plain_part_names else "r-" if is_reduce else "m-"
    has_extension = step.compress and step.output_format != "parquet"  # It compresses its pages.
    extension = f".{CODECS[str(step.compress)]}" if has_extension else ""
    return f"part-{task_prefix}{index:05}{extension}"


def check_output_name(name: object) -> None:
    """Raise NonRetryableJobError unless `name` is a valid directory name on every system."""
    if not (isinstance(name, str) and _OUTPUT_NAME.fullmatch(name)) or ntpath.isreserved(name):
        raise NonRetryableJobError(
            f"{name!r:.200} cannot name an output. A name is a str of up to 60 letters, digits, "
            "spaces and `_.,=+-`, starts with a letter or digit but not with `part-`, and is not "
            "reserved on Windows."
        )


def get_step_prefix(step_index: int) -> str:
    return f"_step-{step_index + 1}/"


def select_step_files[T](files: Mapping[str, T], step_index: int | None) -> dict[str, T]:
    """Return the `files` of a result that form one output directory, by their names in it.

    `step_index` is that of an earlier step with an `output`, or None for the job's output.
    """
    if step_index is None:
        return {name: file for name, file in files.items() if not name.startswith("_step-")}
    prefix = get_step_prefix(step_index)
    return {name.removeprefix(prefix): f for name, f in files.items() if name.startswith(prefix)}


def is_part_of(name: str, directory: str) -> bool:
    """Return whether the result file `name` is a part directly in `directory`, which may be ""."""
    parent, file_name = posixpath.split(name)
    return parent == directory and not is_hidden(file_name)


def list_named_outputs(names: Iterable[str]) -> list[str]:
    """Return the named outputs among the `names` of a result."""
    directories = dict.fromkeys(map(posixpath.dirname, names))
    return [directory for directory in directories if directory and not is_hidden(directory)]


def parse_part_name(name: str) -> tuple[str, str] | None:
    """Return the output that the result file `name` is a part of, and its extension, or None.

    The main output is "". Both errors/part-r-00000 and Java's errors-r-00000 belong to "errors".
    """
    if not is_visible(name) or not (match := _TASK_FILE_NAME.fullmatch(name)):
        return None
    directory, stem = posixpath.split(match["stem"])
    return directory if stem == "part" else match["stem"], match["extension"]


def compute_digest(files: Iterable[tuple[str, int, int]]) -> bytes:
    """Hash the (name, id, length) of the parts among `files`, to detect a later change to them."""
    parts = sorted(file for file in files if parse_part_name(file[0]))
    return hashlib.sha256(ascii(parts).encode()).digest()[:16]


def is_visible(name: str) -> bool:
    """Return whether no component of the relative path `name` is hidden."""
    return not any(map(is_hidden, name.split("/")))


def list_marker_names(names: Iterable[str]) -> list[str]:
    """Return the empty files to add to an output directory that has the files `names`."""
    return [*(f"{name}/{NAMED_OUTPUT_MARKER}" for name in list_named_outputs(names)), SUCCESS]


def check_disjoint(output_paths: Iterable[str]) -> None:
    """Raise InvalidArgumentError if one of a job's `output_paths` is in another."""
    for inner, outer in itertools.permutations(output_paths, 2):
        if paths.is_within(inner, outer):
            raise InvalidArgumentError(
                f"Two steps write to {inner} and {outer}. Give each `output` a separate directory."
            )


def is_hidden(name: str) -> bool:
    """Return whether jobs skip the input file `name`, such as another job's _SUCCESS."""
    return name.startswith(("_", "."))


def check_replaceable(
    path: str, overwrite: bool, entries: Entries | None, contains_input: bool
) -> None:
    """Raise InvalidArgumentError unless a job may replace the existing output `path`.

    `entries` are the children of the directory and of each subdirectory that has a
    `NAMED_OUTPUT_MARKER`, or None if `path` is a file.
    """
    prefix = f"Output directory {path} already exists"
    if contains_input:
        raise InvalidArgumentError(f"{prefix}, and holds the job's input. Choose another output.")
    reason = "it is a file" if entries is None else _explain_foreign_content(sorted(entries))
    if reason:
        raise InvalidArgumentError(
            f"{prefix}, and is not just an earlier job's output, which is all that --overwrite "
            f"replaces: {reason}. Choose another output."
        )
    if not overwrite:
        raise InvalidArgumentError(
            f"{prefix}. Choose another output, or replace it with --overwrite."
        )


def _explain_foreign_content(entries: list[tuple[str, bool]]) -> str | None:
    """Return why `entries` cannot be the output of a single job, or None if they can be."""
    first_parts: dict[str, re.Match[str]] = {}  # By directory.
    names = {name for name, _ in entries}
    for name, is_directory in entries:
        directory, file_name = posixpath.split(name)
        if is_directory:
            if f"{name}/{NAMED_OUTPUT_MARKER}" in names:
                continue
            return f"it contains the directory {name}"
        # Hadoop writes .NAME.crc beside each local file, and macOS's Finder writes .DS_Store.
        checksum_match = re.fullmatch(r"\.(.+)\.crc", file_name)
        data_name = checksum_match[1] if checksum_match else file_name
        markers = (NAMED_OUTPUT_MARKER,) if directory else (SUCCESS, BAD_RECORDS)
        if data_name in markers or file_name == ".DS_Store":
            continue
        if not (part := _PART_NAME.fullmatch(data_name)):
            return f"it contains {name}"
        first_part = first_parts.setdefault(directory, part)
        # A named output has parts from both maps and reduces.
        fields = ["extension"] if directory else ["extension", "kind"]
        if any(part[field] != first_part[field] for field in fields):  # As after `gzip -k`.
            return f"it contains both {first_part[0]} and {part[0]}"
    if entries and (SUCCESS, False) not in entries:
        return f"it has no {SUCCESS} file"
    return None
