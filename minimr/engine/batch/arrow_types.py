"""Operations on Arrow types that recurse into lists, structs and maps."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pyarrow as pa
from pyarrow import types

from minimr.errors import InvalidArgumentError

type DataType = Any  # A pyarrow.DataType.
type Converter = Callable[[Any], Any]

_FAMILIES = {
    "integer": types.is_integer,
    "float": types.is_floating,
    "decimal": types.is_decimal,
    "string": lambda t: types.is_string(t) or types.is_large_string(t),
    "binary": lambda t: types.is_binary(t) or types.is_large_binary(t),
    "date": types.is_date,
    "time": types.is_time,
    "duration": types.is_duration,
}
_COMPATIBLE_FAMILIES = [{"integer", "float"}, {"integer", "decimal"}]
_TIME_UNITS = ["s", "ms", "us", "ns"]


def is_list(data_type: DataType) -> bool:
    return isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and (
        not types.is_map(data_type)
    )


def replace_leaves(data_type: DataType, replace: Callable[[DataType], DataType]) -> DataType:
    def replace_field(field: Any) -> Any:
        return field.with_type(replace_leaves(field.type, replace))

    if types.is_struct(data_type):
        return pa.struct(map(replace_field, data_type))
    if types.is_map(data_type):
        return pa.map_(replace_field(data_type.key_field), replace_field(data_type.item_field))
    if types.is_large_list(data_type):
        return pa.large_list(replace_field(data_type.value_field))
    if is_list(data_type):
        return pa.list_(replace_field(data_type.value_field), getattr(data_type, "list_size", -1))
    return replace(data_type)


def get_storage_type(data_type: DataType) -> DataType:
    """Return `data_type` without dictionaries and views, whose slices retain whole buffers."""

    def replace_leaf(leaf: DataType) -> DataType:
        if types.is_dictionary(leaf):
            return leaf.value_type
        views = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
        return next((plain for view, plain in views.items() if leaf == view), leaf)

    return replace_leaves(data_type, replace_leaf)


def build_converter(
    data_type: DataType, select: Callable[[DataType], Converter | None]
) -> Converter | None:
    """Return a function for Python values of `data_type`, or None if it would change nothing.

    `select` gives the conversion for a type, which applies after those of its children.
    """
    converter, nested_converter = select(data_type), _build_nested_converter(data_type, select)
    if not (converter or nested_converter):
        return None
    steps = list(filter(None, [nested_converter, converter]))

    def convert_value(value: Any) -> Any:
        for step in steps if value is not None else ():
            value = step(value)
        return value

    return convert_value


def _build_nested_converter(
    data_type: DataType, select: Callable[[DataType], Converter | None]
) -> Converter | None:
    if types.is_struct(data_type):
        fields = {f.name: c for f in data_type if (c := build_converter(f.type, select))}
        if fields:
            return lambda row: {k: fields[k](v) if k in fields else v for k, v in row.items()}
    elif types.is_map(data_type):
        key, item = (build_converter(t, select) for t in (data_type.key_type, data_type.item_type))
        if key or item:
            return lambda pairs: [(key(k) if key else k, item(v) if item else v) for k, v in pairs]
    elif is_list(data_type) and (element := build_converter(data_type.value_type, select)):
        return lambda items: list(map(element, items))
    return None


def merge_schemas(schemas: Iterable[Any]) -> Any:
    """Return a schema compatible with all `schemas`, or raise ArrowTypeError."""
    return pa.schema(_merge_fields(schemas, prefix=""))


def _merge_fields(field_lists: Iterable[Iterable[Any]], prefix: str) -> dict[str, DataType]:
    merged: dict[str, DataType] = {}
    for fields in field_lists:
        for field in fields:
            known = merged.get(field.name, pa.null())
            merged[field.name] = _merge_types(known, field.type, prefix + field.name)
    return merged


def _merge_types(first: DataType, second: DataType, name: str) -> DataType:
    if first == second or types.is_null(second):
        return first
    if types.is_null(first):
        return second
    first, second = both = [get_storage_type(first), get_storage_type(second)]
    if first == second:
        return first
    if all(map(types.is_struct, both)):
        return pa.struct(_merge_fields(both, f"{name}."))
    if all(map(types.is_map, both)):
        keys = _merge_types(first.key_type, second.key_type, name)
        return pa.map_(keys, _merge_types(first.item_type, second.item_type, name))
    if all(map(is_list, both)):
        return pa.list_(_merge_types(first.value_type, second.value_type, name))
    if all(map(types.is_timestamp, both)) and bool(first.tz) == bool(second.tz):
        unit = max(first.unit, second.unit, key=_TIME_UNITS.index)
        return pa.timestamp(unit, first.tz if first.tz == second.tz else "UTC")
    families = {next((f for f, test in _FAMILIES.items() if test(t)), str(t)) for t in both}
    if len(families) > 1 and families not in _COMPATIBLE_FAMILIES:
        raise pa.ArrowTypeError(f"{name} mixes {first} and {second}")
    if "decimal" in families:  # Arrow's own promotion leaves an integer one digit short.
        both = [pa.decimal128(20, 0) if types.is_integer(t) else t for t in both]
    schemas = [pa.schema({name: data_type}) for data_type in both]
    return pa.unify_schemas(schemas, promote_options="permissive").field(0).type


def parse_schema(columns: Mapping[str, str]) -> Any:
    """Parse the job key `schema`, whose types are spelled as Arrow prints them."""
    fields = {}
    for name, text in columns.items():
        try:
            fields[name] = _parse_type(text)
        except ValueError as error:
            raise InvalidArgumentError(
                f"`schema` gives the column `{name}` the type `{text}`: {error}. Use a type such "
                "as int64, double, string, date32, decimal128(10, 2), timestamp[us, tz=UTC], "
                "list<string>, map<string, int64> or struct<a: int64>."
            ) from None
    return pa.schema(fields)


def _parse_type(text: str) -> DataType:
    text = text.strip()
    if match := re.fullmatch(r"decimal(128|256|)\( *(\d{1,2}), *(\d{1,2}) *\)", text):
        create = pa.decimal256 if match[1] == "256" else pa.decimal128
        return create(int(match[2]), int(match[3]))
    if match := re.fullmatch(r"timestamp\[(\w+), *tz=(\S+)\]", text):
        return pa.timestamp(match[1], match[2])
    if not (match := re.fullmatch(r"(list|large_list|map|struct)<(.+)>", text)):
        return pa.type_for_alias(text)
    fields = [re.fullmatch(r"(?: *([^:<\[]+):)?(.*)", part) for part in _split_arguments(match[2])]
    names = [field[1] for field in fields if field]
    children = [_parse_type(field[2]) for field in fields if field]
    match match[1], children:
        case "list", [element]:
            return pa.list_(element)
        case "large_list", [element]:
            return pa.large_list(element)
        case "map", [key, item]:
            return pa.map_(key, item)
        case "struct", _ if all(names):
            return pa.struct(zip(names, children, strict=True))
    raise ValueError(f"`{text}` has the wrong arguments")


def _split_arguments(text: str) -> list[str]:
    """Split at the commas that are outside all brackets."""
    arguments, depth = [""], 0
    for character in text:
        depth += (character in "<([") - (character in ">)]")
        if character == "," and depth == 0:
            arguments.append("")
        else:
            arguments[-1] += character
    return arguments
