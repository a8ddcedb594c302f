"""Extends the `csv` module to delimiters of several characters, and to Spark's escapes."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

# Replaces a long delimiter while a line is parsed. Decoded text never holds a lone surrogate.
_PLACEHOLDER = "\ud800"


@dataclass
class Dialect:
    delimiter: str
    quote: str
    escape: str | None
    skips_initial_space: bool = False

    def parse_lines(self, lines: Iterable[str]) -> tuple[Any, Iterator[list[str]]]:
        """Return the underlying `csv.reader`, for its `line_num`, and the rows."""
        is_long = len(self.delimiter) > 1
        delimiter = _PLACEHOLDER if is_long else self.delimiter
        if is_long:
            lines = (line.replace(self.delimiter, delimiter) for line in lines)
        if self.escape and self.escape != self.quote:
            lines = self._translate_escapes(lines, delimiter, self.escape)
        reader = csv.reader(
            lines,
            delimiter=delimiter,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=self.skips_initial_space,
            strict=True,
        )
        if not is_long:
            return reader, reader
        # Unlike a generator, `map` can continue after a csv.Error.
        return reader, map(lambda row: [c.replace(delimiter, self.delimiter) for c in row], reader)  # noqa: C417

    def _translate_escapes(
        self, lines: Iterable[str], delimiter: str, escape: str
    ) -> Iterator[str]:
        """Rewrite escaped quotes as doubled ones.

        As in Spark, only a quote or the escape itself can be escaped, and only in a quoted field.
        The `escapechar` of `csv` would also drop the backslashes of an unquoted Windows path.
        """
        quote = self.quote
        d, q, e = map(re.escape, (delimiter, quote, escape))
        spaces = " *" if self.skips_initial_space else ""
        quoted_field = re.compile(rf"(?s)((?:^|{d}){spaces}{q})((?:[^{q}{e}]|{e}.|{q}{q})*+)({q}?)")
        escape_sequence = re.compile(f"{e}([{q}{e}])")
        is_open = False  # Whether a quoted field continues on the next line.

        def translate_field(field: re.Match[str]) -> str:
            nonlocal is_open
            is_open = not field[3]
            body = escape_sequence.sub(lambda m: m[1].replace(quote, quote * 2), field[2])
            return field[1] + body + field[3]

        for line in lines:
            if is_open:
                yield quoted_field.sub(translate_field, quote + line)[1:]
            else:
                yield quoted_field.sub(translate_field, line) if quote in line else line
