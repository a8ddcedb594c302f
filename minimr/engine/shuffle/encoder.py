"""Encodes a mapper's pairs for the shuffle, and validates their keys."""

from typing import Any

from minimr.engine.batch import columns
from minimr.engine.batch.columns import Column
from minimr.engine.batch.freezing import freeze_value
from minimr.engine.batch.key_validation import KeyTypeValidator, freeze_key
from minimr.engine.batch.key_value_batch import KeyValueBatch
from minimr.engine.batch.keys import MIXED
from minimr.engine.context import AttemptContext


class ShuffleEncoder:
    """The `BatchEncoder` for pairs that are sent to reducers. It preserves their types."""

    freeze_key = staticmethod(freeze_key)
    freeze_value = staticmethod(freeze_value)

    def __init__(self, context: AttemptContext) -> None:
        spec = context.spec
        order_field_count = len(spec.order) if isinstance(spec.order, list) else 0
        self.key_validator = KeyTypeValidator(
            max(spec.group_by or 0, spec.partition_by or 0, order_field_count)
        )
        self.source = "the mapper"
        self._order = context.order

    def encode_lists(
        self, keys: list[Any], key_type: type | None, values: list[Any], value_type: type | None
    ) -> KeyValueBatch:
        return KeyValueBatch(
            self._to_key_column(keys, key_type), columns.to_column(values, value_type)
        )

    def encode_columns(self, keys: Column, values: Column) -> KeyValueBatch:
        if not self._order.is_valid_key_column(keys):
            return KeyValueBatch(
                self._to_key_column(list(map(freeze_key, columns.to_list(keys))), None), values
            )
        self.key_validator.validate_keys(columns.to_list(keys[:1]), self.source)
        return KeyValueBatch(keys, values)

    def _to_key_column(self, keys: list[Any], key_type: type | None) -> Column:
        # In a typed column all keys have the first key's type.
        self.key_validator.validate_keys(keys[:1], self.source)
        try:
            column = self._order.to_column(keys, key_type)
        except TypeError:  # `order` lists fields, but some key is not a tuple.
            self.key_validator.validate_keys(keys, self.source)
            raise
        if column.type == MIXED and key_type is None:
            self.key_validator.validate_keys(keys, self.source)
        return column
