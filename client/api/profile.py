"""`Profile`: where the tasks of a job with `profile: true` spent their time."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from minimr.stubs.jobs_pb2 import AttemptResult

_LINES_PER_FUNCTION = 5
_MIN_SHARE = 0.005  # A function or a line below this share of the total is not printed.


@dataclass(frozen=True)
class ProfiledLine:
    function: str
    location: str  # FILE:LINE.
    source: str
    seconds: float  # Including the libraries that the line calls.


@dataclass(frozen=True, repr=False)
class Profile:
    """Wall-clock seconds, summed over the committed attempts. Its `repr` is a table."""

    phases: dict[str, float]  # The engine's own work, such as "read" or "sort". Largest first.
    lines: list[ProfiledLine]  # The job's code. Largest first.

    @classmethod
    def from_results(cls, results: Iterable[AttemptResult]) -> Self:
        totals: defaultdict[tuple[str, str, str], float] = defaultdict(float)
        for entry in (entry for result in results for entry in result.profile):
            totals[entry.activity, entry.location, entry.source] += entry.seconds
        ranked = sorted(totals.items(), key=lambda item: -item[1])
        return cls(
            phases={name: seconds for (name, location, _), seconds in ranked if not location},
            lines=[ProfiledLine(*site, seconds) for site, seconds in ranked if site[1]],
        )

    @property
    def seconds(self) -> float:
        return sum(self.phases.values()) + sum(line.seconds for line in self.lines)

    def __repr__(self) -> str:
        if not (total := self.seconds):
            return "Profile: the tasks were too short to sample."

        def format_row(seconds: float, text: str) -> str:
            return f"{seconds:9.2f} s {seconds / total:4.0%}  {text}"

        lines_by_function = defaultdict(list)
        for line in self.lines:
            lines_by_function[line.function, line.location.rpartition(":")[0]].append(line)
        blocks = [(seconds, [format_row(seconds, name)]) for name, seconds in self.phases.items()]
        for (function, file), lines in lines_by_function.items():
            seconds = sum(line.seconds for line in lines)
            rows = [format_row(seconds, f"{function}() in {file}")]
            rows += (
                format_row(
                    line.seconds, f"    line {line.location.rpartition(':')[2]}: {line.source}"
                )
                for line in lines[:_LINES_PER_FUNCTION]
                if line.seconds >= _MIN_SHARE * total
            )
            if seconds >= _MIN_SHARE * total:
                blocks.append((seconds, rows))
        blocks.sort(key=lambda block: -block[0])
        heading = f"Profile: {total:.2f} s in all tasks together"
        return "\n".join([heading, *(*rows for _, rows in blocks)])
