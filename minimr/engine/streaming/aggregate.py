"""Hadoop Streaming's `aggregate` reducer. The prefix of a `Function:id` key names the function."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterator
from decimal import Context, Decimal
from typing import Any

from minimr.errors import NonRetryableJobError


def format_java_double(number: float) -> str:
    if not math.isfinite(number):
        return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"
    if number == 0 or 1e-3 <= abs(number) < 1e7:
        return repr(number)
    exact = Decimal(repr(number)).normalize(Context(prec=17))
    first, *rest = map(str, exact.as_tuple().digits)
    return f"{'-' * (number < 0)}{first}.{''.join(rest) or 0}E{exact.adjusted()}"


def _format_histogram(values: Iterator[str]) -> str:
    occurrences: Counter[str] = Counter()
    for value in values:
        item, tab, count = value.rpartition("\t")
        occurrences[item if tab else value] += int(count) if tab else 1
    counts = sorted(occurrences.values())
    integer_statistics = len(counts), counts[0], counts[len(counts) // 2], counts[-1]
    float_statistics = statistics.fmean(counts), statistics.pstdev(counts)
    return "\t".join([*map(str, integer_statistics), *map(format_java_double, float_statistics)])


_FUNCTIONS: dict[str, Callable[[Iterator[str]], Any]] = {
    "LongValueSum": lambda values: sum(map(int, values)),
    "LongValueMax": lambda values: max(map(int, values)),
    "LongValueMin": lambda values: min(map(int, values)),
    "DoubleValueSum": lambda values: format_java_double(math.fsum(map(float, values))),
    "StringValueMax": max,
    "StringValueMin": min,
    "UniqValueCount": lambda values: len(set(values)),
    "ValueHistogram": _format_histogram,
}
_FUNCTIONS_BY_LOWERCASE_NAME = {name.lower(): function for name, function in _FUNCTIONS.items()}


def reduce_aggregate(key: Any, values: Iterator[str]) -> Iterator[tuple[str, str]]:
    name, colon, identifier = str(key).partition(":")
    if not colon or name.lower() not in _FUNCTIONS_BY_LOWERCASE_NAME:
        raise NonRetryableJobError(
            f"`aggregate` needs keys of the form Function:id, with one of {', '.join(_FUNCTIONS)}, "
            f"but got {key!r:.200}."
        )
    try:
        result = _FUNCTIONS_BY_LOWERCASE_NAME[name.lower()](values)
    except ValueError as error:
        raise NonRetryableJobError(
            f"`aggregate` needs lines of the form {name}:id, a tab, and a number: {error}."
        ) from None
    yield identifier, str(result)
