"""Spools the pairs of `ctx.write` to the attempt's directory, with one file for each name."""

import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from minimr.engine.batch import columns
from minimr.engine.batch.freezing import freeze_value
from minimr.engine.batch.key_value_batch import KeyValueBatch
from minimr.errors import NonRetryableJobError
from minimr.job.outputs import MAX_NAMED_OUTPUTS, TOO_MANY_OUTPUTS_MESSAGE, check_output_name
from minimr.util.units import MIB

_BUFFER_BYTES = MIB  # For all names together.


class NamedOutputSpool:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._valid_names: set[str] = set()
        self._paths: dict[str, Path] = {}
        self._pending: list[tuple[str, bytes]] = []
        self._pending_bytes = 0
        self._checkpoint: int | None = None
        self.pair_count = 0

    def add_pair(self, name: str, key: Any, value: Any) -> None:
        if type(name) is not str or name not in self._valid_names:
            check_output_name(name)
            self._valid_names.add(name := str(name))
            if len(self._valid_names) > MAX_NAMED_OUTPUTS:
                raise NonRetryableJobError(TOO_MANY_OUTPUTS_MESSAGE)
        if self._checkpoint is None and self._pending_bytes > _BUFFER_BYTES:
            self._flush_pending()
        data = pickle.dumps(freeze_value((key, value)))
        self._pending.append((name, data))
        self._pending_bytes += len(data)
        self.pair_count += 1

    def set_checkpoint(self) -> None:
        """Keep the pairs that are added from now on in memory, until the next checkpoint."""
        if self._pending_bytes > _BUFFER_BYTES:
            self._flush_pending()
        self._checkpoint = len(self._pending)

    def clear_checkpoint(self) -> None:
        self._checkpoint = None

    def roll_back(self) -> None:
        """Discard the pairs that were added since `set_checkpoint`."""
        del self._pending[self._checkpoint :]

    def _flush_pending(self) -> None:
        pickles_by_name: dict[str, list[bytes]] = {}
        for name, data in self._pending:
            pickles_by_name.setdefault(name, []).append(data)
        for name, pickles in pickles_by_name.items():
            path = self._paths.setdefault(name, self._directory / f"named-{len(self._paths)}")
            with path.open("ab") as file:
                pickle.dump(pickles, file)
        self._pending, self._pending_bytes = [], 0

    def list_names(self) -> list[str]:
        """Return the names that have pairs. Call it after the last `add_pair`."""
        self._flush_pending()
        return sorted(self._paths)

    def take_batches(self, name: str) -> Iterator[KeyValueBatch]:
        """Yield the pairs of `name` in the order in which they were added, and delete them."""
        path = self._paths[name]
        with path.open("rb") as file:
            while file.peek(1):
                keys, values = zip(*map(pickle.loads, pickle.load(file)), strict=True)
                yield KeyValueBatch(columns.to_column(keys), columns.to_column(values))
        path.unlink()
