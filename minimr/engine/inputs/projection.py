"""Checks `read_columns` against the columns of a file."""

import difflib
from collections.abc import Sequence

from minimr.errors import NonRetryableJobError
from minimr.stubs.jobs_pb2 import InputFile

_MAX_LISTED_COLUMNS = 100


def check_read_columns(read_columns: list[str], file: InputFile, names: Sequence[str]) -> None:
    """Raise unless each of `read_columns` is in `names` or is a partition column of `file`."""
    available = list(dict.fromkeys([*names, *(column.name for column in file.partition_columns)]))
    for name in read_columns:
        if name not in available:
            by_folded_name = {column.casefold(): column for column in available}
            matches = difflib.get_close_matches(name.casefold(), by_folded_name, 1)
            suggestion = f" Did you mean {by_folded_name[matches[0]]!r}?" if matches else ""
            listing = ", ".join(map(repr, available[:_MAX_LISTED_COLUMNS]))
            if len(available) > _MAX_LISTED_COLUMNS:
                listing += f" and {len(available) - _MAX_LISTED_COLUMNS} more"
            raise NonRetryableJobError(
                f"`read_columns` names {name!r}, which is not a column of {file.label}."
                f"{suggestion} Its columns are {listing}."
            )
