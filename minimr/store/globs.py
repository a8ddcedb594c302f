"""Hadoop's glob patterns: `*`, `?`, `[a-z]`, `[^a]`, `[!a]` and `{a,b}`, per path component."""

import fnmatch
import re
from collections.abc import Callable, Iterable

from minimr.errors import InvalidArgumentError

MAX_ALTERNATIVES = 1000


def is_pattern(text: str) -> bool:
    return re.search(r"[*?\[{]", text) is not None


def get_literal_prefix(pattern: str) -> str:
    """Return the leading directories of `pattern` that contain no wildcard."""
    return re.sub(r"[^/]*$", "", re.split(r"[*?\[{]", pattern.replace("\\", "/"))[0])


def expand_pattern(
    pattern: str, list_names: Callable[[str], Iterable[str]], exists: Callable[[str], bool]
) -> list[str]:
    """Return the sorted existing paths that match `pattern`. `list_names` is passed `path/`."""
    matches: set[str] = set()
    for alternative in _expand_braces(pattern):
        *directories, basename = alternative.split("/")
        prefixes = [""]
        for component in directories:
            prefixes = [path + "/" for path in _expand_component(prefixes, component, list_names)]
        matches.update(
            candidate
            for candidate in _expand_component(prefixes, basename, list_names)
            if is_pattern(basename) or exists(candidate)
        )
    return sorted(matches)


def matches_pattern(name: str, pattern: str) -> bool:
    return any(
        fnmatch.fnmatchcase(name, candidate.replace("[^", "[!"))
        for candidate in _expand_braces(pattern)
    )


def _expand_component(
    prefixes: list[str], component: str, list_names: Callable[[str], Iterable[str]]
) -> list[str]:
    if not is_pattern(component):
        return [prefix + component for prefix in prefixes]
    matches = []
    for prefix in prefixes:
        names = list(list_names(prefix))
        # Brackets cannot be escaped, so a literal match, such as `r[1].txt`, takes precedence.
        matching_names = (
            [component]
            if component in names
            else [name for name in names if matches_pattern(name, component)]
        )
        matches += [prefix + name for name in matching_names]
    return matches


def _expand_braces(pattern: str) -> list[str]:
    """Return every alternative of `pattern`, expanding the innermost braces first."""
    expanded, pending = [], [pattern]
    while pending:
        text = pending.pop()
        if braces := re.search(r"\{([^{}]*)\}", text):
            prefix, suffix = text[: braces.start()], text[braces.end() :]
            pending += [prefix + choice + suffix for choice in braces[1].split(",")]
        else:
            expanded.append(text)
        if len(expanded) + len(pending) > MAX_ALTERNATIVES:
            raise InvalidArgumentError(
                f"The braces in `{pattern}' expand to more than {MAX_ALTERNATIVES} alternatives."
            )
    return expanded
