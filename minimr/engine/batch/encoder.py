"""The interface that encodes yielded pairs as a batch."""

from typing import Any, Protocol

from .columns import Column
from .key_value_batch import KeyValueBatch


class BatchEncoder(Protocol):
    """Validates pairs and converts them to columns, for the shuffle or for an output format.

    The `freeze` methods receive every item that is not a scalar or a tuple of scalars as soon as it
    is yielded, because the job's function may mutate it afterwards.
    """

    def freeze_key(self, key: Any) -> Any: ...

    def freeze_value(self, value: Any) -> Any: ...

    def encode_lists(
        self, keys: list[Any], key_type: type | None, values: list[Any], value_type: type | None
    ) -> KeyValueBatch: ...

    def encode_columns(self, keys: Column, values: Column) -> KeyValueBatch:
        """Encode pairs that are already columns, such as the output of a batch mapper."""
