"""The schemas of a job's Parquet input, which are sent with its pairs to the output writer.

A row converted to Python loses its Arrow types. The writer restores them from these schemas.
"""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from .arrow_types import DataType

_MAX_SCHEMAS = 8  # Limited because every frame includes them.


class InputSchemas:
    def __init__(self, is_needed: bool) -> None:
        self._capacity = _MAX_SCHEMAS if is_needed else 0
        self._schemas: dict[bytes, Any] = {}  # Indexed by serialized schema.

    def add_schema(self, schema: Any) -> None:
        if len(self._schemas) < self._capacity:
            self._schemas[schema.remove_metadata().serialize().to_pybytes()] = schema

    def to_metadata(self) -> dict[str, bytes] | None:
        return {str(index): data for index, data in enumerate(self._schemas)} or None

    def add_metadata(self, metadata: Mapping[bytes, bytes]) -> None:
        for data in metadata.values():
            if data not in self._schemas:
                self.add_schema(pa.ipc.read_schema(pa.py_buffer(data)))

    def get_column_types(self) -> dict[str, list[DataType]]:
        """Return the distinct types that each column name has had."""
        column_types: dict[str, list[DataType]] = {}
        for field in (field for schema in self._schemas.values() for field in schema):
            if field.type not in (known_types := column_types.setdefault(field.name, [])):
                known_types.append(field.type)
        return column_types
