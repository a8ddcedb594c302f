"""Shortens the message of a failed attempt to one line."""

from itertools import pairwise


def summarize_failure(message: str) -> str:
    """Return the exception line if `message` is a traceback, and otherwise its first line."""
    lines = message.splitlines() or [""]
    if any(line.startswith("\tat ") for line in lines):  # Java's exception line is first.
        causes = [line for line in lines if line.startswith("Caused by: ")]
        return "; ".join([lines[0], *causes[-1:]])[:300]
    after_indent = [line for above, line in pairwise(lines) if above[:1] == " "]
    return next((line for line in reversed(after_indent) if line[:1] != " "), lines[0])[:300]
