"""Hadoop's key specs, such as `-k1,1 -k2.3,2.5nr`, which select parts of a text key."""

import functools
import re
from typing import Annotated, NamedTuple

import msgspec

_POSITION = r"(\d{1,9})(?:\.(\d{1,9}))?([nr]*)"
_GLOBAL_OPTIONS = ("-n", "-r", "-nr")


class KeyFieldSpec(NamedTuple):
    """One `-k` option.

    Positions are 1-based. A `last_field` of 0 means the end of the key, and a `last_byte` of 0 the
    end of the field.
    """

    first_field: int = 1
    first_byte: int = 1
    last_field: int = 0
    last_byte: int = 0
    flags: str = ""  # `n` to compare as numbers, `r` to reverse.

    def slice_key(self, key: bytes, separator: bytes) -> bytes | None:
        """Return the selected bytes of `key`, or None if `key` ends before the start position."""
        first_field, first_byte, last_field, last_byte, _ = self
        fields = key.split(separator, first_field - 1)
        start = len(key) - len(fields[-1]) + first_byte - 1
        if len(fields) < first_field or start >= len(key):
            return None
        fields = key.split(separator, last_field)[:last_field]
        if not 0 < last_field == len(fields):
            return key[start:]
        end = len(separator.join(fields))
        return key[start : end - len(fields[-1]) + last_byte if last_byte else end]


class KeyFields(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The `{key_fields, separator}` value of the job keys `order` and `partitioner`."""

    key_fields: str
    separator: Annotated[str, msgspec.Meta(min_length=1)] = "\t"

    def __post_init__(self) -> None:
        parse_key_specs(self.key_fields)


def find_ignored_tokens(options: str) -> list[str]:
    """Return the tokens of `options` that `parse_key_specs` ignores."""
    tokens = _split_options(options)
    return [
        token for token in tokens if not token.startswith("-k") and token not in _GLOBAL_OPTIONS
    ]


def _split_options(options: str) -> list[str]:
    return re.sub(r"-k\s+", "-k", options).split()


@functools.cache
def parse_key_specs(options: str) -> tuple[KeyFieldSpec, ...]:
    """Parse `options`. As in Hadoop, tokens other than -k, -n, -r and -nr are ignored."""
    tokens = _split_options(options)
    global_flags = "".join(token[1:] for token in tokens if token in _GLOBAL_OPTIONS)
    specs = []
    for token in (token for token in tokens if token.startswith("-k")):
        match = re.fullmatch(f"-k{_POSITION}(?:,{_POSITION})?", token)
        if not match or not int(match[1]) or not int(match[2] or 1):
            raise ValueError(
                f"The key spec `{token}` must have the form -kF[.C][nr][,F[.C][nr]], "
                "with 1-based positions"
            )
        positions = int(match[1]), int(match[2] or 1), int(match[4] or 0), int(match[5] or 0)
        specs.append(KeyFieldSpec(*positions, match[3] + (match[6] or "") or global_flags))
    return tuple(specs or ([KeyFieldSpec(flags=global_flags)] if global_flags else []))
