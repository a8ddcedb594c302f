"""Python values for Arrow's nanosecond types, independent of whether pandas is installed."""

import operator
import re
from collections.abc import Callable
from datetime import UTC, datetime, time, timedelta
from typing import Any

_MICROSECOND = timedelta(microseconds=1)
_EPOCH = datetime(1970, 1, 1)


def _make_comparison(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], Any]:
    def compare_values(self: Any, other: Any) -> Any:
        if not isinstance(other, type(truncated := self.truncate_nanoseconds())):
            return NotImplemented
        if isinstance(other, WithNanoseconds):
            return compare(
                (truncated, self.nanosecond), (other.truncate_nanoseconds(), other.nanosecond)
            )
        return compare((truncated, self.nanosecond), (other, 0))

    return compare_values


class WithNanoseconds:
    """Adds the three digits below the microsecond. Arithmetic drops them."""

    nanosecond = 0

    def truncate_nanoseconds(self) -> Any:
        """Return the value as the standard type, without `nanosecond`."""
        return type(self).__bases__[1](*super().__reduce_ex__(4)[1])

    def __reduce_ex__(self, protocol: Any) -> Any:
        return add_nanoseconds, (self.truncate_nanoseconds(), self.nanosecond)

    def __repr__(self) -> str:
        return f"{self.truncate_nanoseconds()!r} + {self.nanosecond} ns"

    def __hash__(self) -> int:
        return hash(self.truncate_nanoseconds())

    def _append_digits(self, text: str) -> str:
        return re.sub(r"\.\d{6}", lambda match: f"{match[0]}{self.nanosecond:03}", text, count=1)

    __eq__, __ne__ = _make_comparison(operator.eq), _make_comparison(operator.ne)
    __lt__, __le__ = _make_comparison(operator.lt), _make_comparison(operator.le)
    __gt__, __ge__ = _make_comparison(operator.gt), _make_comparison(operator.ge)


class NanosecondDatetime(WithNanoseconds, datetime):
    def isoformat(self, sep: str = "T", timespec: str = "auto") -> str:
        if timespec != "auto":
            return super().isoformat(sep, timespec)
        return self._append_digits(super().isoformat(sep, "microseconds"))


class NanosecondTime(WithNanoseconds, time):
    def isoformat(self, timespec: str = "auto") -> str:
        if timespec != "auto":
            return super().isoformat(timespec)
        return self._append_digits(super().isoformat("microseconds"))


class NanosecondTimedelta(WithNanoseconds, timedelta):
    def __str__(self) -> str:
        return self._append_digits(
            f"{self.truncate_nanoseconds()}{'' if self.microseconds else '.000000'}"
        )


_SUBCLASSES = {datetime: NanosecondDatetime, time: NanosecondTime, timedelta: NanosecondTimedelta}


def add_nanoseconds(value: Any, nanosecond: int) -> Any:
    if not nanosecond:
        return value
    result = _SUBCLASSES[type(value)](*value.__reduce_ex__(4)[1])
    result.nanosecond = nanosecond
    return result


def count_nanoseconds(value: datetime | time | timedelta) -> int:
    """Return the integer that Arrow stores for `value`."""
    nanosecond: int = getattr(value, "nanosecond", 0)
    if isinstance(value, time):
        value = datetime.combine(_EPOCH, value)
    if isinstance(value, datetime):
        value -= _EPOCH.replace(tzinfo=value.tzinfo and UTC)
    return value // _MICROSECOND * 1000 + nanosecond
