"""The examples in the docs produce the documented output, and all link targets exist.

A code block after a line `NAME`: is a file. A console block has commands, each with its output.
"""

import re
import shlex
import subprocess
import sys

import pytest
from helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:^`(\S+)`:\n)?^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```console" in p.read_text("utf-8")], ids=lambda p: p.name
)
@pytest.mark.slow
def test_examples_produce_the_documented_output(page, command, tmp_path):
    for name, language, text in BLOCK.findall(page.read_text("utf-8")):
        if name:
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text, "utf-8")
        for example in (
            re.split(r"^\$ ", text, flags=re.MULTILINE)[1:] if language == "console" else ()
        ):
            line, _, expected = example.partition("\n")
            program, *arguments = shlex.split(line)
            if program == "python":
                output = subprocess.check_output(
                    [sys.executable, *arguments], cwd=tmp_path, text=True
                )
            else:
                output = command(*arguments).out
            assert output == expected, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_documented_unit_test_passes():
    blocks = BLOCK.findall((ROOT / "docs" / "notebooks.md").read_text("utf-8"))
    (source,) = (text for name, _, text in blocks if name == "test_walks.py")
    exec(source, namespace := {})
    namespace["test_short_walk_is_written_separately"]()
