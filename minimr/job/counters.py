"""Counters: totals that tasks increment. Built-in counters have Hadoop's names and order."""

from collections.abc import Iterable

from minimr.stubs.jobs_pb2 import Counter

MAX_COUNTERS = 1000
MAX_NAME_LENGTH = 200

USER = "User"
JOB = "Job Counters"
FRAMEWORK = "Map-Reduce Framework"

MAP_INPUT = FRAMEWORK, "Map input records"
MAP_SKIPPED = FRAMEWORK, "Map skipped records"
MAP_OUTPUT = FRAMEWORK, "Map output records"
COMBINE_INPUT = FRAMEWORK, "Combine input records"
COMBINE_OUTPUT = FRAMEWORK, "Combine output records"
REDUCE_GROUPS = FRAMEWORK, "Reduce input groups"
SHUFFLE_BYTES = FRAMEWORK, "Reduce shuffle bytes"
REDUCE_INPUT = FRAMEWORK, "Reduce input records"
REDUCE_OUTPUT = FRAMEWORK, "Reduce output records"
SPILLED = FRAMEWORK, "Spilled Records"
BYTES_READ = "File Input Format Counters", "Bytes Read"
BYTES_WRITTEN = "File Output Format Counters", "Bytes Written"

BUILT_IN_GROUPS = JOB, FRAMEWORK, BYTES_READ[0], BYTES_WRITTEN[0], "File System Counters"

_DISPLAY_ORDER = [
    *(MAP_INPUT, MAP_SKIPPED, MAP_OUTPUT, COMBINE_INPUT, COMBINE_OUTPUT, REDUCE_GROUPS),
    *(SHUFFLE_BYTES, REDUCE_INPUT, REDUCE_OUTPUT, SPILLED, BYTES_READ, BYTES_WRITTEN),
]


class Counters(dict[tuple[str, str], int | float]):
    """Amounts by (group, name)."""

    def add(self, counter: tuple[str, str], amount: int | float = 1) -> None:
        self[counter] = self.get(counter, 0) + amount

    def add_messages(self, messages: Iterable[Counter]) -> Counters:
        """Add the amounts in the protobuf `messages`, and return `self`."""
        for message in messages:
            is_integer = message.WhichOneof("amount") == "integer"
            self.add((message.group, message.name), message.integer if is_integer else message.real)
        return self

    def to_messages(self) -> list[Counter]:
        return [
            Counter(group=group, name=name, integer=amount)
            if isinstance(amount, int) and abs(amount) < 1 << 63
            else Counter(group=group, name=name, real=amount)
            for (group, name), amount in self.items()
        ]

    def get_user_counters(self) -> dict[str, int | float]:
        """Return the user-defined counters by name, summed over their groups."""
        amounts: dict[str, int | float] = {}
        for (group, name), amount in self.items():
            if group not in BUILT_IN_GROUPS:
                amounts[name] = amounts.get(name, 0) + amount
        return amounts

    def to_groups(self) -> dict[str, dict[str, int | float]]:
        """Return amounts by group and name, in display order: scheduler, engine, user-defined."""

        def get_sort_key(counter: tuple[str, str]) -> tuple[bool, int, tuple[str, str]]:
            index = (
                _DISPLAY_ORDER.index(counter) if counter in _DISPLAY_ORDER else len(_DISPLAY_ORDER)
            )
            return counter[0] != JOB, index, counter

        groups: dict[str, dict[str, int | float]] = {}
        for group, name in sorted(self, key=get_sort_key):
            groups.setdefault(group, {})[name] = self[group, name]
        return groups
