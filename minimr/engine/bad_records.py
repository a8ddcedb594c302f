"""Spools the records that a map attempt skips, and writes its fragment of `_bad_records`."""

import contextlib
import heapq
import itertools
import operator
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from minimr.job.bad_records import (
    MAX_EXAMPLES,
    BadRecord,
    make_absolute,
    make_limit_error,
)

_MAX_TEXT_LENGTH = 300
_MAX_TRACEBACK_LENGTH = 8000
_MAX_PENDING_RECORDS = 1024
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+(?=[>,;])")  # In a `repr`; it differs between attempts.

decode_record = msgspec.json.Decoder(BadRecord).decode
get_position = operator.attrgetter("position")


class Location(NamedTuple):
    """The location of a record. It must not depend on the splits, once `number` is absolute."""

    file_index: int  # Increases with each file that an attempt opens.
    file: str
    unit: str = ""  # As in BadRecord.
    number: int = 0  # Without a `unit`, it only orders the records.
    count_preceding_lines: Callable[[], int] | None = None  # Set if `number` is relative.


class BadRecordSpool:
    """Keeps the reader's and the mapper's records apart, since only each alone is in order."""

    def __init__(self, directory: Path, limit: int, earlier_count: int) -> None:
        self.limit = limit
        self.record_count = 0
        self.line_count = 0  # Of the attempt's input, if that ends inside a file.
        self.file_indexes = itertools.count()
        self.has_traceback = False
        self._earlier_count = earlier_count
        self._paths = [directory / f"bad-records-{origin}" for origin in ("reader", "mapper")]
        self._pending: tuple[list[BadRecord], list[BadRecord]] = [], []
        self._examples: list[BadRecord] = []
        self._count_preceding_lines: Callable[[], int] | None = None

    def add_record(
        self,
        location: Location,
        cause: str,
        text: str,
        traceback: str | None = None,
        remedy: str = "",
    ) -> None:
        """Raise NonRetryableJobError if the record exceeds the limit.

        `traceback` is None for a reader's record. It may be empty once `has_traceback` is set.
        """
        record = BadRecord(
            position=(location.file_index, location.number),
            file=_escape_text(location.file),
            unit=location.unit,
            number=location.number,
            is_relative=location.count_preceding_lines is not None,
            cause=_shorten_text(cause),
            text=_shorten_text(text),
        )
        self._count_preceding_lines = location.count_preceding_lines or self._count_preceding_lines
        self.record_count += 1
        self._pending[traceback is not None].append(record)
        if self.record_count % _MAX_PENDING_RECORDS == 0:
            self._flush_pending()
        if traceback:
            self.has_traceback = True
            encodable = traceback[-_MAX_TRACEBACK_LENGTH:].encode(errors="backslashreplace")
            record = msgspec.structs.replace(record, traceback=encodable.decode())
        elif remedy:
            record = msgspec.structs.replace(record, remedy=remedy)
        examples = sorted([*self._examples, record], key=get_position)
        self._examples = [r for n, r in enumerate(examples) if n < MAX_EXAMPLES or r.traceback]
        if self._earlier_count + self.record_count > self.limit:
            line_count = self._count_preceding_lines() if self._count_preceding_lines else 0
            examples = [make_absolute(example, line_count) for example in self._examples]
            raise make_limit_error(self.limit, self._earlier_count, examples)

    def _flush_pending(self) -> None:
        for path, records in zip(self._paths, self._pending, strict=True):
            with path.open("ab") as file:
                file.write(msgspec.json.Encoder().encode_lines(records))
            records.clear()

    def write_fragment(self, output: IO[bytes]) -> list[BadRecord]:
        """Write the records in input order as JSON Lines, and return the examples."""
        self._flush_pending()
        with contextlib.ExitStack() as stack:
            streams: list[Iterator[BadRecord]] = [
                map(decode_record, stack.enter_context(path.open("rb"))) for path in self._paths
            ]
            for record in heapq.merge(*streams, key=get_position):
                output.write(msgspec.json.encode(record) + b"\n")
        return self._examples


def _escape_text(text: str) -> str:
    """Escape line breaks, control characters and lone surrogates."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _shorten_text(text: str) -> str:
    text = _escape_text(_ADDRESS.sub("", text)[: _MAX_TEXT_LENGTH + 1])
    return text if len(text) <= _MAX_TEXT_LENGTH else f"{text[: _MAX_TEXT_LENGTH - 3]}..."
