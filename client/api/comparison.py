"""Compares two streams of records in bounded memory, as multisets or in order."""

import contextlib
import itertools
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from minimr.errors import MinimrError


@dataclass(frozen=True)
class UnmatchedRecord:
    text: str
    surplus_count: int = 1  # How many more times it occurs on its side than on the other.
    number: int | None = None  # Its position from 1, in an ordered comparison.


@dataclass
class SideSummary:
    """The result of a comparison for one of its two sides."""

    record_count: int = 0
    unmatched_count: int = 0
    examples: list[UnmatchedRecord] = field(default_factory=list)

    def add_unmatched(self, record: UnmatchedRecord, max_examples: int) -> None:
        self.unmatched_count += record.surplus_count
        if len(self.examples) < max_examples:
            self.examples.append(record)


def compare_in_order(
    first: Iterable[str], second: Iterable[str], max_examples: int
) -> tuple[SideSummary, SideSummary]:
    summaries = SideSummary(), SideSummary()
    for number, pair in enumerate(itertools.zip_longest(first, second), 1):
        for summary, record in zip(summaries, pair, strict=True):
            if record is not None:
                summary.record_count += 1
                if pair[0] != pair[1]:
                    summary.add_unmatched(UnmatchedRecord(record, number=number), max_examples)
    return summaries


def compare_as_multisets(
    first: Iterable[str], second: Iterable[str], max_examples: int
) -> tuple[SideSummary, SideSummary]:
    """Group the records with SQLite's external sort, in a temporary database."""
    summaries = SideSummary(), SideSummary()

    def encode_rows() -> Iterator[tuple[bytes, int]]:
        for summary, records, sign in zip(summaries, (first, second), (1, -1), strict=True):
            for record in records:
                summary.record_count += 1
                yield record.encode(errors="surrogatepass"), sign

    try:
        with contextlib.closing(sqlite3.connect("")) as database:
            database.execute("PRAGMA temp_store = FILE")
            database.execute("CREATE TABLE records (record BLOB, sign INTEGER)")
            database.executemany("INSERT INTO records VALUES (?, ?)", encode_rows())
            for data, surplus in database.execute(
                "SELECT record, sum(sign) AS surplus FROM records GROUP BY record "
                "HAVING surplus != 0 ORDER BY record"
            ):
                unmatched = UnmatchedRecord(data.decode(errors="surrogatepass"), abs(surplus))
                summaries[0 if surplus > 0 else 1].add_unmatched(unmatched, max_examples)
    except sqlite3.Error as error:
        raise MinimrError(
            f"Cannot sort the records: {error}. The temporary directory needs about twice the "
            "uncompressed size of both outputs. Set TMPDIR (on Windows, TMP) to a larger disk."
        ) from None
    return summaries
