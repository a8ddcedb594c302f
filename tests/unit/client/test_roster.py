"""Rosters as people type them, and as spreadsheets and course systems export them."""

import pytest

from minimr.client.cli.roster import read_roster
from minimr.errors import InvalidArgumentError

TABLE = 'Name,Username,E-mail\n"Lée, Ann",ann,a@example.edu\nBob Ray,bob,b@example.edu\n'


@pytest.fixture
def read_names(tmp_path):
    def write_and_read(content, column=None):
        (tmp_path / "roster").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_roster(tmp_path / "roster", column, print)

    return write_and_read


@pytest.mark.parametrize(
    "content",
    [
        "ann\nbob",
        "# Autumn\r\n ann \r\n\r\nbob\r\nann\r\n",
        "ann\rbob\r",
        "Username\nann\nbob\n",
        "name,email\nann,a@example.edu\nbob,b@example.edu\n",
        "ann,Ann Lee,a@example.edu\nbob,Bob Ray,b@example.edu\n",
        "Autumn,\nann,Ann Lee\nbob,Bob Ray\n",
        "ann,Student\nbob,Student\n",
        "Student,ID,SIS Login ID\n    Points Possible,,\nAnn Lee,7001,ann\nBob Ray,7002,bob\n",
        "sep=;\nCourse 101;;\n\n#;Name;Login\n1;Lee, Ann;ann\n2;Ray, Bob;bob\n;;\n",
        TABLE + TABLE,
        TABLE.encode("utf-8-sig"),
        TABLE.encode("cp1252"),
        TABLE.replace(",", "\t").encode("utf-16"),
    ],
)
def test_names_are_found(read_names, content):
    assert read_names(content) == ["ann", "bob"]


@pytest.mark.parametrize(
    ("content", "column", "expected"),
    [
        ("Ann,Lee\nBob,Ray\n", "2", ["Lee", "Ray"]),
        ("ID,Email\n7001,a@example.edu\n", "id", ["7001"]),
        ("Matrikel\n7001\n7002\n", "Matrikel", ["7001", "7002"]),
        ("tutor\n7001\n7002\n", "1", ["tutor", "7001", "7002"]),
    ],
)
def test_ambiguous_roster_needs_a_column(read_names, content, column, expected):
    with pytest.raises(InvalidArgumentError, match="--column"):
        read_names(content)
    assert read_names(content, column) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Username\n", "no names"),
        ("ann\nBob Ray\n", "Line 2: 'Bob Ray' cannot name an account"),
        ("ann\n../bob\n", "Line 2"),
        ("ann\nzoé\n".encode("cp1252"), "Line 2.*not UTF-8"),
        ("1.23457E+11\n", "rounded"),
        (b"PK\3\4", "workbook"),
    ],
)
def test_invalid_roster_is_refused_with_the_cause(read_names, content, message):
    with pytest.raises(InvalidArgumentError, match=message):
        read_names(content)
