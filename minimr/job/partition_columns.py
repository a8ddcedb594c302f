"""Hive-style partition directories, such as `year=2023/country=NO/`, as columns of the rows."""

import re
from collections.abc import Sequence
from urllib.parse import unquote

from minimr.stubs.jobs_pb2 import InputFile, PartitionColumn

PARTITIONED_FORMATS = ("parquet", "csv", "tsv", "jsonl")
_NULL = "__HIVE_DEFAULT_PARTITION__"


def is_partition_directory(name: str) -> bool:
    return "=" in name[1:]


def assign_partition_columns(files: Sequence[InputFile]) -> None:
    """Give all files of one `input` entry the same columns, from the directories in their names.

    As in pyarrow's datasets, a column is int32 if all its values are, and otherwise a string.
    """
    file_values = [_parse_directories(file.name) for file in files]
    is_integer: dict[str, bool] = {}
    for name, text in (*values.items() for values in file_values):
        is_integer[name] = is_integer.get(name, True) and (text == _NULL or _is_int32(text))
    for file, values in zip(files, file_values, strict=True):
        for name in is_integer:
            text = values.get(name, _NULL)
            file.partition_columns.add(
                name=name, is_integer=is_integer[name], text=None if text == _NULL else text
            )


def get_partition_value(column: PartitionColumn) -> int | str | None:
    if not column.HasField("text"):
        return None
    return int(column.text) if column.is_integer else column.text


def _parse_directories(relative_path: str) -> dict[str, str]:
    directories = filter(is_partition_directory, relative_path.split("/")[:-1])
    assignments = (directory.split("=", 1) for directory in directories)
    return {unquote(name): unquote(text) for name, text in assignments}


def _is_int32(text: str) -> bool:
    return bool(re.fullmatch("-?[0-9]{1,20}", text)) and -(1 << 31) <= int(text) < 1 << 31
