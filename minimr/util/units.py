"""Parsing and formatting of sizes, durations and counts."""

import re

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

_BYTES_PER_UNIT = {"": 1, "b": 1} | {
    prefix + suffix: (1000 if suffix == "b" else 1024) ** power
    for power, prefix in enumerate("kmgtp", start=1)
    for suffix in ("", "ib", "b")
}
_SECONDS_PER_UNIT = {
    "": 1,
    "ms": 0.001,
    "s": 1,
    "sec": 1,
    "m": 60,
    "min": 60,
    "h": 3600,
    "d": 86400,
}


def _parse_quantity(value: object, units: dict[str, float], expected_format: str) -> float:
    match = re.fullmatch(r"\s*(\d{1,18}(?:\.\d+)?)\s*([a-z]*)\s*", str(value).lower())
    if not match or match[2] not in units:
        raise ValueError(f"Expected {expected_format}, got {value!r}")
    return float(match[1]) * units[match[2]]


class Size(int):
    """A number of bytes. `32MiB` and `32M` are powers of 1024; `32MB` is a power of 1000."""

    @classmethod
    def parse(cls, value: object) -> Size:
        return cls(_parse_quantity(value, _BYTES_PER_UNIT, "a size such as 4096, 64KiB or 32MiB"))


class Duration(float):
    """A number of seconds."""

    @classmethod
    def parse(cls, value: object) -> Duration:
        return cls(
            _parse_quantity(
                value, _SECONDS_PER_UNIT, "a duration such as 500ms, 30s, 10min, 2h or 1d"
            )
        )


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.4g} {unit}"
        size /= 1024
    return f"{size:.4g} TiB"


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
