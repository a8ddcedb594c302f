"""Reads CSV and JSON Lines parts back as Arrow tables.

These formats lose some type information. It is inferred from all parts together, so that the
tables do not depend on how the rows were divided.
"""

import contextlib
import itertools
import json
from collections.abc import Iterable, Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from minimr.engine.batch import columns
from minimr.engine.batch.input_schemas import InputSchemas
from minimr.engine.batch.key_value_batch import KeyValueBatch
from minimr.job.spec import JobSpec

from .delimited import decode_rows
from .merging import open_text_part
from .tables import TableBuilder, cast_table

_BATCH_ROWS = 8192
_INTEGER = r"0|-?[1-9]\d*"
_DATE = r"\d{4}-\d\d-\d\d"
_DATETIME = _DATE + r" \d\d:\d\d:\d\d(\.\d{6})?"
# Each pattern matches what `str` gives for the type, so a code such as "007" remains text.
_CSV_TYPES = [
    (_INTEGER, columns.INT),
    (rf"({_INTEGER}|-0)(\.\d+)?(e[-+]\d\d+)?|nan|-?inf", columns.FLOAT),
    ("True|False", pa.bool_()),
    (_DATE, pa.date32()),
    (_DATETIME, pa.timestamp("us")),
    (_DATETIME + r"[-+]\d\d:\d\d", pa.timestamp("us", "UTC")),
]


def read_csv_tables(parts: Iterable[IO[bytes]], step: JobSpec, has_header: bool) -> list[Any]:
    """Return one table, or none if there are no rows.

    Without a header, two columns are named key and value, and any other number column_1 and so on.
    """
    header: list[str] = []
    tables = []
    for part in parts:
        with part:
            rows = filter(None, decode_rows(open_text_part(part, step), step))
            if has_header:
                header = next(rows, header)
            for batch in itertools.batched(rows, _BATCH_ROWS, strict=False):
                arrays = (pa.array(cells, columns.TEXT) for cells in itertools.zip_longest(*batch))
                tables.append(pa.table({f"column_{n}": a for n, a in enumerate(arrays, 1)}))
    if not tables:
        return []
    schema = max((table.schema for table in tables), key=len)
    table = pa.concat_tables(cast_table(table, schema) for table in tables)
    names = header or (["key", "value"] if len(schema) == 2 else schema.names)
    return [pa.table(list(map(_parse_column, table.columns)), names)]


def _parse_column(text: Any) -> Any:
    cells = pc.if_else(pc.equal(text, ""), None, text)
    for pattern, data_type in _CSV_TYPES:
        if pc.all(pc.match_substring_regex(cells, f"^({pattern})$")).as_py():
            with contextlib.suppress(pa.ArrowInvalid):
                return cells.cast(data_type)
            break  # For example, an integer overflowed. As a float it would lose digits.
    return text


def read_json_tables(parts: Iterable[IO[bytes]], step: JobSpec) -> list[Any]:
    """Return the rows as tables. Keys or values that are all arrays of one length are tuples."""
    keys, values = [], []
    for part in parts:
        with part:
            for row in map(json.loads, open_text_part(part, step)):
                is_pair = list(row) == ["key", "value"]
                keys.append(row["key"] if is_pair else None)
                values.append(row["value"] if is_pair else row)
    batches = map(KeyValueBatch, _to_columns(keys), _to_columns(values), strict=True)
    return list(TableBuilder(InputSchemas(is_needed=False)).build_tables(batches))


def _to_columns(items: list[Any]) -> Iterator[Any]:
    lengths = {len(item) if type(item) is list else 0 for item in items if item is not None}
    if len(lengths) == 1 and 0 not in lengths:
        items = [None if item is None else tuple(item) for item in items]
    return map(columns.to_column, itertools.batched(items, _BATCH_ROWS, strict=False))
