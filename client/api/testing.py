"""`MockContext`, the `ctx` for a unit test of a mapper or a reducer."""

import copy
import pickle
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, Any

from minimr.engine.context import JobContext, TaskEnvironment
from minimr.engine.named_outputs import NamedOutputSpool
from minimr.stubs.jobs_pb2 import InputFile, Stage


class MockContext(JobContext):
    """A `ctx` that needs no cluster, and rejects the same names and values as in a job.

    Example:
        ctx = MockContext(params={"limit": 3})
        assert list(mapper("a bcde", ctx)) == [("a", 1)]
        assert ctx.counts == {"long words": 1}
        assert ctx.outputs == {"rejected": [("bcde", None)]}
    """

    def __init__(
        self,
        params: Mapping[str, Any] | None = None,
        *,
        input_file: str | None = None,
        round: int = 1,
        counters: Mapping[str, float] | None = None,
        last: Mapping[str, float] | None = None,
        previous: Iterable[tuple[Any, Any]] = (),
    ) -> None:
        """Each argument is what the function reads from the attribute of the same name."""
        self._spool = _MemorySpool()
        environment = TaskEnvironment(Path(), Path(), 0, _reject_file)
        super().__init__({}, Stage(round=round), environment, self._spool)
        self.params = copy.deepcopy(dict(params or {}))  # Each attempt gets a fresh copy too.
        self.input_file = input_file
        self.counters = dict(counters or {})
        self.last = dict(last or {})
        self.previous = list(previous)

    @property
    def counts(self) -> dict[str, Any]:
        """The totals of the calls to `count`, by counter name."""
        return dict(self._counts)

    @property
    def outputs(self) -> dict[str, list[tuple[Any, Any]]]:
        """The pairs passed to `write`, by output name, as they were at the time of the call."""
        return self._spool.load_pairs()


class _MemorySpool(NamedOutputSpool):
    def __init__(self) -> None:
        super().__init__(Path())
        self.set_checkpoint()  # Pairs that follow a checkpoint are never written to a file.

    def load_pairs(self) -> dict[str, list[tuple[Any, Any]]]:
        pairs_by_name: dict[str, list[tuple[Any, Any]]] = {}
        for name, data in self._pending:
            pairs_by_name.setdefault(name, []).append(pickle.loads(data))
        return pairs_by_name


def _reject_file(file: InputFile) -> IO[bytes]:
    raise AssertionError(f"A MockContext has no input files, but {file.label} was opened")
