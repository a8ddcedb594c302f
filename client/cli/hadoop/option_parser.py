"""The parser for Hadoop's option syntax.

The generic options, the file shell and Streaming each configure an `OptionParser`. It only splits
arguments into options and operands: the caller decides what an unrecognized argument means.
"""

import enum
import re
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from minimr.errors import InvalidArgumentError

END_OF_OPTIONS = "--"
_UNICODE_DASH = "[\u2010-\u2015\u2212]"  # Word processors substitute these for `-`.


class Arity(enum.Enum):
    """The number of following arguments that an option consumes."""

    NONE = enum.auto()
    ONE = enum.auto()
    PROPERTY = enum.auto()  # One NAME=VALUE, which PowerShell may have split at its first dot.
    MANY = enum.auto()  # At least one, up to the next option.


@dataclass(frozen=True)
class OptionParser:
    """The syntax of one command line. Option names omit the first dash."""

    arities: Mapping[str, Arity]
    create_missing_value_error: Callable[[str], Exception]
    # For an option whose value may be in the same argument, a pattern that captures the value.
    attached_value_patterns: Mapping[str, str] = frozendict()
    allows_combined_flags: bool = False  # `-rf` means `-r -f`.
    allows_extra_dashes: bool = False  # `--input` means `-input`.
    allows_interspersed_operands: bool = False  # Otherwise the first operand ends the options.

    def parse_arguments(self, arguments: Sequence[str]) -> tuple[list[tuple[str, str]], list[str]]:
        """Return the (name, value) pairs of the options, in order, and the other arguments.

        A flag has the value "". `--` ends the options and is kept among the other arguments.
        """
        options: list[tuple[str, str]] = []
        operands: list[str] = []
        remaining = deque(arguments)
        while remaining and remaining[0] != END_OF_OPTIONS:
            if matches := self._match_options(remaining[0]):
                remaining.popleft()
                for name, attached_value in matches:
                    values = self._consume_values(name, attached_value, remaining)
                    options += [(name, value) for value in values]
            elif self.allows_interspersed_operands:
                operands.append(remaining.popleft())
            else:
                break
        return options, [*operands, *remaining]

    def _match_options(self, argument: str) -> list[tuple[str, str]]:
        """Return the name and the attached value, or "", of each option in `argument`."""
        if not argument.startswith("-"):
            return []
        name = argument.lstrip("-") if self.allows_extra_dashes else argument[1:]
        for option_name, pattern in self.attached_value_patterns.items():
            if match := re.fullmatch(pattern, name, re.DOTALL):
                return [(option_name, match[1])]
        if name in self.arities:
            return [(name, "")]
        if self.allows_combined_flags and all(self.arities.get(c) is Arity.NONE for c in name):
            return [(letter, "") for letter in name]
        return []

    def _consume_values(self, name: str, attached_value: str, remaining: deque[str]) -> list[str]:
        arity = self.arities.get(name, Arity.ONE)
        if arity is Arity.NONE:
            return [""]
        if not (attached_value or remaining):
            raise self.create_missing_value_error(name)
        values = [attached_value or remaining.popleft()]
        if arity is Arity.PROPERTY and "=" not in values[0]:
            if remaining and remaining[0].startswith("."):
                values[0] += remaining.popleft()
        elif arity is Arity.MANY:
            while remaining and not remaining[0].startswith(("-", "\u2013")):
                values.append(remaining.popleft())
        return values


def split_assignment(text: str, option: str) -> tuple[str, str]:
    """Return the name and the value in `text`, the NAME=VALUE argument of `option`."""
    name, separator, value = text.partition("=")
    if not (name and separator):
        raise InvalidArgumentError(
            f'{option} needs NAME=VALUE, not {text}. In PowerShell, quote it: "..."'
        )
    return name, value


def describe_unicode_dash(argument: str) -> str | None:
    """Return an error message if `argument` is an option that starts with a non-ASCII dash."""
    if not re.match(_UNICODE_DASH, argument):
        return None
    return (
        f"{argument}: This starts with a long dash, which is common in text pasted from a "
        f"document. Type -{argument[1:]} with the minus key."
    )
