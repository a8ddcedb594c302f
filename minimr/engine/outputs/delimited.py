"""Encodes CSV parts. If the first row has a dict, it defines the header for the whole part."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from minimr.engine.batch.key_value_batch import KeyValueBatch
from minimr.engine.usercode.error_reporting import short_repr
from minimr.errors import NonRetryableJobError
from minimr.job.outputs import NO_HEADER
from minimr.job.spec import JobSpec

from .rows import TableEncoder, to_row

_ROWS_PER_CHUNK = 1024


class CsvEncoder(TableEncoder):
    def encode_batches(self, batches: Iterable[KeyValueBatch]) -> Iterator[bytes]:
        header: dict[str, None] = {}
        for batch in batches:
            pairs = batch.to_list()
            if not self.schema:
                key_width = len(_to_cells(pairs[0][0]))
                if any(isinstance(item, dict) for item in pairs[0]):
                    header = dict.fromkeys(to_row(*pairs[0]))
                self.schema = encode_rows([header], self._context.spec) if header else NO_HEADER
                yield self.schema if header else b""
            rows = _align_rows(pairs, header) if header else _join_cells(pairs, key_width)
            yield encode_rows(rows, self._context.spec)


def _align_rows(pairs: list[tuple[Any, Any]], header: dict[str, None]) -> Iterator[Iterable[Any]]:
    for row in itertools.starmap(to_row, pairs):
        if not row.keys() <= header.keys():
            raise NonRetryableJobError(
                f"The first CSV row has the columns {list(header)}, but a later row has "
                f"{list(row)}. Use the same columns in every row, or use `output_format: jsonl`."
            )
        yield map(row.get, header)


def _join_cells(pairs: list[tuple[Any, Any]], key_width: int) -> Iterator[Iterable[Any]]:
    for key, value in pairs:
        cells = _to_cells(key)
        if len(cells) != key_width or isinstance(key, dict) or isinstance(value, dict):
            raise NonRetryableJobError(
                f"The CSV row {short_repr.repr((key, value))} does not match the columns of the "
                "first row. All keys must have the same field count (use '' for None), and either "
                "all rows or no rows may contain a dict. Alternatively use `output_format: jsonl`."
            )
        yield cells + _to_cells(value)


def _to_cells(item: Any) -> tuple[Any, ...]:
    return item if isinstance(item, tuple) else () if item is None else (item,)


class _LineCollector(list[str]):
    def write(self, line: str) -> None:
        self.append(line[:-2] + "\n")


def encode_rows(rows: Iterable[Iterable[Any]], step: JobSpec) -> bytes:
    # With the CRLF terminator, the writer quotes fields that contain CR or LF. `_LineCollector`
    # then replaces the terminator with LF.
    csv.writer(lines := _LineCollector(), delimiter=step.separator or ",").writerows(rows)
    return "".join(lines).encode()


def decode_rows(content: Any, step: JobSpec) -> Iterator[list[str]]:
    csv.field_size_limit((1 << 31) - 1)
    lines = io.TextIOWrapper(content, "utf-8", newline="")
    return csv.reader(lines, delimiter=step.separator or ",")


def merge_headers(schemas: Sequence[bytes], step: JobSpec) -> list[str]:
    if NO_HEADER in schemas:
        raise NonRetryableJobError(
            "Some parts of the CSV output have a header and some have none. Yield a dict in all "
            "rows or in no rows, or use `output_format: jsonl`."
        )
    headers = (next(decode_rows(io.BytesIO(schema), step)) for schema in schemas)
    return list(dict.fromkeys(itertools.chain.from_iterable(headers)))


def rewrite_with_header(content: Any, header: list[str], step: JobSpec) -> Iterator[bytes]:
    """Yield the rows of a part with their cells in the order of `header`."""
    rows = decode_rows(content, step)
    yield encode_rows([header], step)
    if names := next(rows, None):
        for batch in itertools.batched(rows, _ROWS_PER_CHUNK, strict=False):
            named_rows = (dict(zip(names, cells, strict=True)) for cells in batch)
            yield encode_rows((map(row.get, header) for row in named_rows), step)
