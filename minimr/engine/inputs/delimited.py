"""Reads CSV and TSV fields as text. Errors for ambiguous input name the option to set."""

import csv
import itertools
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from minimr.engine.bad_records import Location
from minimr.engine.batch.columns import to_rows
from minimr.engine.batch.key_value_batch import KeyValueBatch
from minimr.engine.context import AttemptContext
from minimr.engine.usercode.error_reporting import short_repr
from minimr.errors import NonRetryableJobError
from minimr.job.bad_records import SKIP_HINT
from minimr.job.spec import InputOptions
from minimr.stubs.jobs_pb2 import InputRange

from .diagnosis import describe_decode_error
from .dialect import Dialect
from .lines import MAX_LINE_BYTES, LineReader
from .projection import check_read_columns
from .reader import Opener, Reader, Records

# Values are in YAML syntax.
_COMMON_DELIMITERS = {";": "';'", "\t": '"\\t"', ",": "','", "|": "'|'"}
_BATCH_ROWS = 1024
_QUOTE_REMEDY = "If quotes are literal characters, set `quote: ''`."
_TITLE_REMEDY = "If there is a title above the header, skip it with `skip_lines`."
_OPEN_QUOTE_MESSAGE = (
    "`max_bad_records` does not skip this row, because an unbalanced quote can hide valid rows."
)


class DelimitedReader(Reader):
    parameters = ("row",)

    def __init__(
        self,
        context: AttemptContext,
        input_range: InputRange,
        options: InputOptions,
        open_file: Opener,
    ) -> None:
        super().__init__(context, input_range, options, open_file)
        csv.field_size_limit(MAX_LINE_BYTES)
        self._delimiter = options.delimiter or ("\t" if options.format == "tsv" else ",")
        self._dialect = Dialect(self._delimiter, options.quote_character, options.escape)
        self._has_escaped_quote = False
        self._header_line = self._last_line = 0
        self._line_numbers: list[
            int
        ] = []  # The first line number of each row in the current batch.
        self._is_skipping = bool(context.bad_records.limit)
        self._undecodable_lines: dict[int, tuple[bytes, UnicodeError]] = {}  # By line number.
        self._current_line = ""  # Set only when skipping.
        self._lines = self._open_lines(input_range, options.skip_lines)

    def _open_lines(self, input_range: InputRange, skip_count: int) -> LineReader:
        lines = LineReader(input_range, self.options, self.open_file, skip_count)

        def mark_line(line_number: int, data: bytes, error: UnicodeError) -> bytes:
            """Keep the line, since its quotes determine where its row ends."""
            self._undecodable_lines[line_number] = data, error
            return lines.replace_undecodable(data)

        self._undecodable_lines.clear()
        lines.on_undecodable = mark_line if self._is_skipping else None
        return lines

    @property
    def line_count(self) -> int:
        return self._lines.lines_before

    def locate_record(self, index: int) -> Location:
        return self._locate_line(self._line_numbers[index])

    def _locate_line(self, line_number: int) -> Location:
        return self._lines.locate_line(self._file_index, line_number)

    @property
    def position(self) -> int:
        return self._lines.position

    def describe_location(self, index: int) -> str:
        return self._lines.describe_line(self._line_numbers[index])

    def read_records(self) -> Iterator[Records]:
        names = self.options.columns or self._read_header()
        skip_count = self._header_line or self.options.skip_lines
        self._lines = self._open_lines(self.input_range, skip_count)
        has_unused_columns = bool(names) and not names[-1]
        while names and not names[-1]:  # Drop a spreadsheet's unused trailing columns.
            names = names[:-1]
        partition_columns = self.input_range.file.partition_columns
        partition_values = {c.name: c.text for c in partition_columns if c.name not in names}
        if (read_columns := self.options.read_columns) and names:
            check_read_columns(read_columns, self.input_range.file, names)
        rows: list[dict[str, str]] = []
        batch_start, self._line_numbers = self.position, []
        for line_number, cells in self._parse_rows(self._lines):
            if has_unused_columns and not any(cells[len(names) :]):
                del cells[len(names) :]
            if len(cells) != len(names):
                self._reject_field_count(line_number, cells, names)
                continue
            if self._undecodable_lines and (undecodable := self._take_undecodable(line_number)):
                self._skip_undecodable(self._locate_line(line_number), *undecodable)
                continue
            if names[-1] in cells[len(names) - 1] and _is_repeated_header(cells, names):
                continue
            rows.append(row := dict(zip(names, cells, strict=False)))
            if partition_values:
                row.update(partition_values)
            if read_columns:
                rows[-1] = {name: row[name] for name in read_columns}
            self._line_numbers.append(line_number)
            if (
                len(rows) == _BATCH_ROWS
                or self._lines.position - batch_start > self.context.batch_bytes
            ):
                yield (rows,)
                rows, batch_start, self._line_numbers = [], self.position, []
        if rows:
            yield (rows,)

    def read_tables(self) -> Iterator[Any]:
        for (rows,) in self.read_records():
            row_type = pa.struct(dict.fromkeys(rows[0], pa.string()))
            yield pa.RecordBatch.from_struct_array(pa.array(rows, row_type))

    def read_pairs(self) -> Iterator[KeyValueBatch]:
        for table in self.read_tables():
            yield KeyValueBatch(pa.nulls(len(table)), to_rows(table.to_struct_array()))

    def _take_undecodable(self, line_number: int) -> tuple[bytes, UnicodeError] | None:
        """Return the first undecodable line of the current row, which starts at `line_number`."""
        numbers = range(line_number, self._last_line + 1)
        found = [line for n in numbers if (line := self._undecodable_lines.pop(n, None))]
        return found[0] if found else None

    def _parse_rows(self, lines: LineReader) -> Iterator[tuple[int, list[str]]]:
        """Yield each non-empty row with its first line number, relative to the input range."""
        terminated_lines = (
            line + "\n" for batch in lines for line in self._detect_escaped_quotes(batch)
        )
        if self._is_skipping:
            terminated_lines = (self._track_line(line) for line in terminated_lines)
        first = next(terminated_lines, None)
        line_offset = lines.lines_before  # The count of lines in `skip_lines`.
        reader, rows = self._dialect.parse_lines(
            itertools.chain([first] if first else [], terminated_lines)
        )
        last_line_number = 0
        while True:
            try:
                for cells in rows:
                    if reader.line_num > last_line_number + 1:
                        self._check_multiline_row(cells, lines, line_offset + last_line_number + 1)
                    self._last_line = line_offset + reader.line_num
                    if (cells and cells[0].strip()) or "".join(cells).strip():
                        yield line_offset + last_line_number + 1, cells
                    last_line_number = reader.line_num
                return
            except csv.Error as error:
                last_line_number += 1
                line_number = line_offset + last_line_number
                if not (
                    self._is_skipping
                    and lines is self._lines  # A header is never skipped.
                    and "expected after" in str(error)
                    and reader.line_num == last_line_number
                    and self._has_balanced_quotes()
                ):
                    raise self._make_parse_error(lines.describe_line(line_number), error) from None
                self._undecodable_lines.pop(line_number, None)
                text = short_repr.repr(self._current_line[:-1])
                self._skip_record(
                    self._locate_line(line_number),
                    "Text follows a closing quote",
                    text,
                    _QUOTE_REMEDY,
                )

    def _track_line(self, line: str) -> str:
        self._current_line = line
        return line

    def _has_balanced_quotes(self) -> bool:
        """Return whether the current line cannot be the start of a multi-line row."""
        line, quote, escape = self._current_line, self.options.quote_character, self.options.escape
        has_escape = escape is not None and escape != quote and escape in line
        return not has_escape and line.count(quote) % 2 == 0

    def _make_parse_error(self, location: str, error: csv.Error) -> NonRetryableJobError:
        is_open = "unexpected end" in str(error)
        cause = "a quote is never closed" if is_open else error
        escape_hint = ""
        if self._has_escaped_quote and not self.options.escape:
            escape_hint = " If a backslash escapes a quote, as in Spark's CSV, set `escape: \\`."
        skip_hint = SKIP_HINT if "expected after" in str(error) else ""
        return NonRetryableJobError(
            f"{location}: {cause}.{escape_hint} Check `delimiter`, which is {self._delimiter!r}. "
            f"{_QUOTE_REMEDY} "
            f"{_OPEN_QUOTE_MESSAGE if self._is_skipping else skip_hint}".rstrip()
        )

    def _detect_escaped_quotes(self, lines: list[str]) -> list[str]:
        self._has_escaped_quote = self._has_escaped_quote or '\\"' in "\n".join(lines)
        return lines

    def _check_multiline_row(self, cells: list[str], lines: LineReader, line_number: int) -> None:
        """Raise if `multiline` is off, or if unbalanced quotes appear to have merged rows."""
        if not self.options.multiline:
            raise csv.Error("a quote stays open, with `multiline` off")
        if self.options.quote is not None or len(cells) == 1:
            return
        row_lines = [line for line in self._delimiter.join(cells).split("\n") if line]
        # Quoting is the norm in CSV, where prose with one comma on its second line is common.
        min_line_count = 3 if self._delimiter in (",", ";") else 2
        if len(row_lines) >= min_line_count and all(
            line.count(self._delimiter) == len(cells) - 1 for line in row_lines
        ):
            raise NonRetryableJobError(
                f"{lines.describe_line(line_number)} opens a quote that spans {len(row_lines)} "
                "lines, each of which could also be a whole row. If quotes here are literal "
                "characters, set `quote: ''`. If it is one field, set `quote: '\"'`."
            )

    def _read_header(self) -> list[str]:
        file = self.input_range.file
        file_range = InputRange(file=file, end=file.length)
        lines = self._open_lines(file_range, self.options.skip_lines)
        line_number, cells = next(self._parse_rows(lines), (0, []))
        if not cells:
            return []
        if undecodable := self._take_undecodable(line_number):
            raise describe_decode_error(
                lines.describe_line(line_number),
                self.options.encoding,
                undecodable[1],
                "`max_bad_records` does not skip a header.",
            )
        self._header_line = self._last_line
        has_spaces = len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:])
        self._dialect.skips_initial_space = has_spaces
        names = [cell.strip() for cell in cells]
        if has_spaces:
            names = [name.strip(self.options.quote_character) for name in names]
        if cause := self._diagnose_header(names, line_number):
            raise NonRetryableJobError(
                f"{file.label}, line {line_number}, is parsed as the header, but {cause}"
            )
        return names

    def _diagnose_header(self, names: list[str], line_number: int) -> str | None:
        non_empty_names = [name for name in names if name]
        title_hint = f"If it is a title, skip it with `skip_lines: {line_number}`."
        if names[0].startswith("sep="):
            return (
                "only declares the delimiter. Set `delimiter` to that, and `skip_lines: "
                f"{line_number}`."
            )
        if len(names) == 1 and (remedy := self._suggest_delimiter(names)):
            return f"has only one column. {remedy}"
        if (len(names) > 1 and len(non_empty_names) == 1 and names[0]) or any(
            name and not previous_name for previous_name, name in itertools.pairwise(names[1:])
        ):
            return f"some columns have no name. {title_hint} Or name them, with `columns`."
        if len(set(non_empty_names)) < len(non_empty_names):
            return (
                "names a column twice. Name the columns with `columns`, and skip the header with "
                "`skip_lines`."
            )
        if all(re.fullmatch(r"[-+]?[\d.]+", name) for name in non_empty_names):
            return (
                "contains only numbers. If the file has no header, name the columns with `columns`."
            )
        return None

    def _suggest_delimiter(self, cells: list[str]) -> str:
        text = "".join(cells)
        candidate = max(
            _COMMON_DELIMITERS.keys() - {self._delimiter}, key=lambda d: (text.count(d), d)
        )
        if "::" in text and candidate not in text and not self.options.delimiter:
            return "If fields are separated by '::', set `delimiter: '::'`."
        if self.options.delimiter or candidate not in text:
            return ""
        return (
            f"If fields are separated by {candidate!r}, set `delimiter: "
            f"{_COMMON_DELIMITERS[candidate]}`."
        )

    def _reject_field_count(self, line_number: int, cells: list[str], names: list[str]) -> None:
        is_single_line = line_number == self._last_line
        if self._is_skipping and is_single_line:
            location = self._locate_line(line_number)
            if undecodable := self._take_undecodable(line_number):
                self._skip_undecodable(location, *undecodable)
            else:
                cause = f"Expected {len(names)} fields, but got {len(cells)}"
                text = short_repr.repr(self._current_line[:-1])
                remedy = self._suggest_delimiter(cells) or _TITLE_REMEDY
                self._skip_record(location, cause, text, remedy)
            return
        expected = f"the header on line {self._header_line}" if self._header_line else "`columns`"
        remedies = [
            self._suggest_delimiter(cells),
            _TITLE_REMEDY,
            "Otherwise correct the row.",
            SKIP_HINT if is_single_line else _OPEN_QUOTE_MESSAGE,
        ]
        raise NonRetryableJobError(
            f"{self._lines.describe_line(line_number)} has {len(cells)} fields, "
            f"{short_repr.repr(cells)}, but {expected} has {len(names)}, "
            f"{short_repr.repr(names)}. {' '.join(remedies).strip()}"
        )


def _is_repeated_header(cells: list[str], names: list[str]) -> bool:
    """Return whether `cells` repeats the header, as in concatenated files.

    With a single column it returns False, because a match is more likely to be data.
    """
    stripped_cells = [cell.strip('\ufeff" ') for cell in cells[: len(names)]]
    return len(names) > 1 and stripped_cells == names
