"""Reads account names from a roster: a list with one name per line, or a CSV or TSV export."""

import codecs
import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from minimr.errors import InvalidArgumentError
from minimr.store.accounts import check_account_name

_DELIMITERS = "\t;,|"
_MAX_TITLE_ROWS = 10
# These match a heading in lower case, without spaces or punctuation.
_LOGIN_HEADING = re.compile(
    r"(user|account|(sis)?login)(name)?s?|(user|(sis)?login|net)ids?|uid|uniqname|benutzername"
)
_NAME_HEADING = re.compile(r"names?|students?(name)?")
_NAME_PART_HEADING = re.compile(r"(first|last|given|family|middle|sur|fore|vor|nach)name")
_OTHER_HEADING = re.compile(
    r"(student)?(e?mail(address)?|id|idnumber|number)s?|(full|display)name|sisuserid"
)
_HEADINGS = (_LOGIN_HEADING, _NAME_HEADING, _NAME_PART_HEADING, _OTHER_HEADING)
_LOGIN = re.compile(r"[a-z][^@A-Z\s]*")
_ROUNDED_NUMBER = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)


class _Row(NamedTuple):
    line_number: int
    cells: tuple[str, ...]

    def get_cell(self, index: int) -> str:
        return self.cells[index] if index < len(self.cells) else ""

    @property
    def value_count(self) -> int:
        return sum(map(bool, self.cells))


def read_roster(file: Path, column: str | None, notify: Callable[[str], None]) -> list[str]:
    """Return the names in `file`. `column` is a heading, or a number that starts at 1.

    `notify` is told which column was read, and each row that was skipped.
    """
    try:
        rows = _parse_rows(file.read_bytes())
        header_index = _find_header(rows, column)
        header = _Row(0, ()) if header_index is None else rows[header_index]
        rows = [row for row in rows if row.line_number > header.line_number]
        rows = [row for row in rows if row.cells != header.cells]  # Concatenated exports.
        if not header.cells:
            rows = _drop_titles(rows, notify)
        if not rows:
            raise InvalidArgumentError("It has no names.")
        index = _find_column(header, rows, column) if column else _infer_column(header, rows)
        names = [_parse_name(row, index) for row in rows if row.get_cell(index)]
        if not names:
            raise InvalidArgumentError(f"Column {index + 1} is empty.")
    except (InvalidArgumentError, csv.Error) as error:
        raise InvalidArgumentError(f"Cannot use the roster {file}. {error}") from None
    if header.cells or any(row.value_count > 1 for row in rows):
        notify(f"Reading the names in column {_describe_column(header, rows, index)}.")
    for row in rows:
        if not row.get_cell(index):
            notify(f"Skipped line {row.line_number}, which has no name in column {index + 1}.")
    return list(dict.fromkeys(names))


def _parse_rows(data: bytes) -> list[_Row]:
    """Return the rows that are neither empty nor comments."""
    if data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise InvalidArgumentError("It is a workbook. Save it as CSV UTF-8.")
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Undecodable text matters only in the column of names, where `_parse_name` reports it.
    text = data.decode("utf-16" if is_utf16 else "utf-8-sig", "replace")
    text = re.sub(r"\Asep=.|[\ufeff\u200b\x1a]", "", unicodedata.normalize("NFC", text))
    tables = [_split_rows(text, delimiter) for delimiter in _DELIMITERS]
    return max(tables, key=_measure_regularity)


def _split_rows(text: str, delimiter: str) -> list[_Row]:
    reader = csv.reader(io.StringIO(text, None), delimiter=delimiter, skipinitialspace=True)
    rows = [
        _Row(reader.line_num, tuple(re.sub(r'^="(.*)"$', r"\1", cell.strip()) for cell in cells))
        for cells in reader
    ]
    # A heading of only `#` is a column of row numbers.
    return [
        row
        for row in rows
        if row.value_count
        and not (row.cells[0].startswith("#") and (row.cells[0] != "#" or len(row.cells) == 1))
    ]


def _measure_regularity(rows: list[_Row]) -> int:
    """Return the largest number of rows that have the same number of cells, above one."""
    return max(Counter(len(row.cells) for row in rows if len(row.cells) > 1).values(), default=0)


def _normalize_heading(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold())


def _compute_table_width(rows: list[_Row]) -> int:
    """Return the most common number of values in a row."""
    widths = Counter(row.value_count for row in rows)
    return max(widths, key=lambda count: (widths[count], count), default=0)


def _drop_titles(rows: list[_Row], notify: Callable[[str], None]) -> list[_Row]:
    """Drop each single value above a table of several columns, unless it resembles a login."""
    if _compute_table_width(rows) > 1:
        while rows[0].value_count == 1 and not _LOGIN.fullmatch(title := max(rows[0].cells)):
            notify(f"Skipped line {rows[0].line_number} as a title: {title[:60]!r}.")
            rows = rows[1:]
    return rows


def _find_header(rows: list[_Row], column: str | None) -> int | None:
    """Return the index of the row of headings. The rows above it are titles."""
    width = _compute_table_width(rows)
    for index, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        if row.value_count < width:
            continue
        if _has_heading(row, rows[index + 1 :], column):
            return index
        if row.value_count > 1 or _is_valid_name(max(row.cells)):
            break
    # Headings in another language: text above a column of only addresses or only numbers.
    if len(rows) > 2 and any(
        rows[0].get_cell(index)
        and not re.search(r"[@\d]", rows[0].get_cell(index))
        and all(re.fullmatch(r".+@.+|\d+", row.get_cell(index)) for row in rows[1:])
        for index in range(len(rows[0].cells))
    ):
        if width > 1:
            return 0
        if not column:
            raise InvalidArgumentError(
                f"{max(rows[0].cells)!r} on line {rows[0].line_number} may be a heading. If it is, "
                "pass it as --column. If it is a name, pass --column 1."
            )
    return None


def _has_heading(row: _Row, later_rows: list[_Row], column: str | None) -> bool:
    if any("@" in cell for cell in row.cells):
        return False
    for index, cell in enumerate(row.cells):
        heading = _normalize_heading(cell)
        is_known = any(pattern.fullmatch(heading) for pattern in _HEADINGS) or (
            column and not column.isdecimal() and heading == _normalize_heading(column)
        )
        # A value that recurs is data, such as the role "Student".
        if is_known and not any(
            r.get_cell(index) == cell != "" and r.cells != row.cells for r in later_rows
        ):
            return True
    return False


def _find_column(header: _Row, rows: list[_Row], column: str) -> int:
    if column.isdecimal():
        matches = [index for index in _list_columns(rows) if index + 1 == int(column)]
    else:
        matches = [
            index
            for index, cell in enumerate(header.cells)
            if _normalize_heading(cell) == _normalize_heading(column)
        ]
    if len(matches) != 1:
        problem = f"{len(matches) or 'No'} columns match {column!r}."
        raise _create_column_error(problem, header, rows)
    return matches[0]


def _infer_column(header: _Row, rows: list[_Row]) -> int:
    columns = _list_columns(rows)

    def match_headings(pattern: re.Pattern[str]) -> list[int]:
        return [i for i in columns if pattern.fullmatch(_normalize_heading(header.get_cell(i)))]

    if len(columns) == 1:
        return columns[0]
    if not (candidates := match_headings(_LOGIN_HEADING)):
        name_parts, names = match_headings(_NAME_PART_HEADING), match_headings(_NAME_HEADING)
        excluded = [*name_parts, *names] if name_parts else []  # There, "Name" is a surname.
        candidates = [i for i in columns if i not in excluded and _is_identifier_column(rows, i)]
        if header.cells:
            preferred = [index for index in candidates if index in names]
        else:  # Logins, rather than addresses, numbers or capitalized first names.
            preferred = [
                index
                for index in candidates
                if all(_LOGIN.fullmatch(row.get_cell(index)) for row in rows)
            ]
        candidates = preferred or candidates
    if len(candidates) != 1:
        problem = (
            f"{'Several columns' if candidates else 'No column'} could have the account names."
        )
        raise _create_column_error(problem, header, rows)
    return candidates[0]


def _list_columns(rows: list[_Row]) -> list[int]:
    return sorted({index for row in rows for index, cell in enumerate(row.cells) if cell})


def _is_identifier_column(rows: list[_Row], index: int) -> bool:
    """Return whether the column has a valid, distinct name for each person, not a row number."""
    values = [cells[index] if index < len(cells) else "" for cells in {row.cells for row in rows}]
    return (
        all(map(_is_valid_name, values))
        and len(set(values)) == len(values)
        and not all(value.isdecimal() and len(value) < 4 for value in values)
    )


def _is_valid_name(name: str) -> bool:
    try:
        check_account_name(name)
    except InvalidArgumentError:
        return False
    return True


def _parse_name(row: _Row, index: int) -> str:
    name = row.get_cell(index)
    try:
        if "\ufffd" in name or "\0" in name:
            raise InvalidArgumentError(f"{name[:100]!r} is not UTF-8. Save the file as CSV UTF-8.")
        if _ROUNDED_NUMBER.fullmatch(name):
            raise InvalidArgumentError(
                f"A spreadsheet has rounded {name}. Format the column as text, and export it again."
            )
        check_account_name(name)
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"Line {row.line_number}: {error}") from None
    return name


def _describe_column(header: _Row, rows: list[_Row], index: int) -> str:
    heading = f" {header.get_cell(index)!r}" if header.get_cell(index) else ""
    example = next(filter(None, (row.get_cell(index) for row in rows)), "")
    return f"{index + 1}{heading}, such as {example[:60]!r}"


def _create_column_error(problem: str, header: _Row, rows: list[_Row]) -> InvalidArgumentError:
    lines = [f"  {_describe_column(header, rows, index)}" for index in _list_columns(rows)]
    remedy = "Each line is one person. Choose a column with --column, by heading or number:"
    return InvalidArgumentError("\n".join([f"{problem} {remedy}", *lines]))
