"""Loads and validates user-written YAML files, with errors that name the line or key and a remedy.

PyYAML follows YAML 1.1, in which `NO` is false, `010` is eight and `1e-6` is a string. This loader
resolves plain scalars as YAML 1.2 does, and rejects likely errors such as duplicate keys.
"""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, NoReturn

import msgspec
import yaml

from minimr.errors import InvalidArgumentError

from .units import MIB, Duration, Size

MAX_BYTES = MIB
MAX_DEPTH = 32
MAX_VALUES = 100_000  # Counted with aliases expanded, which can grow a file exponentially.

_BACKSLASH_REMEDY = (
    "inside double quotes a backslash starts an escape such as \\t or \\n. "
    "Write a path with forward slashes, or in single quotes"
)
# Keys whose scalars are always strings: `output: 2024` is a directory name. A control character in
# one comes from an unintended escape, as in "C:\temp".
_NAME_KEYS = {
    *("name", "input", "output", "path", "files", "archives", "data_dir", "key_file", "superuser"),
    *("mapper", "batch_mapper", "combiner", "reducer", "partitioner"),
    *("columns", "until_zero", "target"),
}
_CHARACTER_KEYS = {"quote", "escape", "delimiter", "record_delimiter", "separator"}

# Replacements for terms in msgspec's validation errors.
_TYPE_NAMES = {
    "str": "a string",
    "int": "an integer",
    "float": "a float",
    "bool": "true or false",
    "array": "a list",
    "object": "a mapping (`key: value` lines)",
}
_ERROR_PHRASES = {
    "Object missing required field": "Missing required key",
    "Object contains unknown field": "Unknown key",
    "Invalid enum value": "Invalid choice",
}


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?[0-9]+|0o[0-7]+|0x[0-9a-fA-F]+",
    "float": r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?|[-+]?\.(inf|Inf|INF)",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)
_Loader.add_constructor(
    "tag:yaml.org,2002:int",
    lambda _, node: int(node.value, 0 if node.value[:2] in ("0o", "0x") else 10),
)


def read_mapping(path: Path) -> dict[str, Any]:
    """Return the top-level mapping of the YAML file `path`, without the keys that are null."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidArgumentError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise InvalidArgumentError(f"{path} is larger than 1 MiB, the limit for a YAML file.")
    value = parse_yaml(data, str(path))
    if not isinstance(value, dict | None):
        raise InvalidArgumentError(
            f"{path} must be a mapping: lines of the form `key: value`, with a space after `:`."
        )
    return {str(key): item for key, item in (value or {}).items() if item is not None}


def parse_yaml(source: bytes | str, origin: str) -> Any:
    """Parse the YAML document `source`. Errors are InvalidArgumentError and start with `origin`."""
    try:
        loader = _Loader(source)
        if match := re.search(r"^[ -]*(\w+:)?\xa0", loader.buffer, re.MULTILINE):
            line = loader.buffer.count("\n", 0, match.start()) + 1
            raise ValueError(f"line {line} contains a no-break space (U+00A0). Use a regular space")
        node = loader.get_single_node()
        if node is None:
            return None
        _validate_node(node, keys=(), depth=0)
        return loader.construct_document(node)
    except yaml.MarkedYAMLError as error:
        location = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InvalidArgumentError(
            f"{origin}{location}: {_describe_syntax_error(error)}."
        ) from None
    except yaml.reader.ReaderError as error:
        raise InvalidArgumentError(
            f"{origin} is not UTF-8 text (near byte {error.position}). Save it as UTF-8."
        ) from None
    except RecursionError:
        raise InvalidArgumentError(
            f"{origin} is nested more than {MAX_DEPTH} levels deep."
        ) from None
    except ValueError as error:
        raise InvalidArgumentError(f"{origin}: {error}.") from None


def parse_value(key: str, text: str) -> Any:
    """Parse the command-line value `text` of `key`. Only lists, mappings and quotes are YAML."""
    is_quoted = key in _CHARACTER_KEYS and re.fullmatch(r"""'.*'|".*\"""", text)
    return parse_yaml(text, key) if is_quoted or text.lstrip().startswith(("[", "{")) else text


def _describe_syntax_error(error: yaml.MarkedYAMLError) -> str:
    message = error.problem or ""
    if "'`'" in message:
        return "remove the ``` lines, which are not part of the YAML"
    if "escape" in message:
        return _BACKSLASH_REMEDY
    if "'\\t'" in message:
        return "YAML does not allow a tab character here. Use spaces"
    if "expected ':'" in message or "mapping values" in message:
        return (
            f"{message}. Check that this line and the one above read `key: value`, "
            "with a space after the colon and the same indentation"
        )
    if error.context == "while scanning an alias":
        return "a value that starts with * must be in quotes, as in '*.txt'"
    return f"{error.context}, {message}" if error.context else message


def _validate_node(node: yaml.Node, keys: tuple[str, ...], depth: int) -> int:
    """Validate `node`, which is nested under `keys`, and return the number of values in it.

    Reject duplicate keys, unintended escapes in names, and excessive depth or size. Tag the scalars
    of `_NAME_KEYS` as strings.
    """

    def raise_error(problem: str, error_node: yaml.Node = node) -> NoReturn:
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=error_node.start_mark)

    if depth > MAX_DEPTH:
        raise_error(f"the value is nested more than {MAX_DEPTH} levels deep")
    children: list[tuple[yaml.Node, tuple[str, ...]]] = []
    if isinstance(node, yaml.ScalarNode):
        if keys and keys[-1] in _NAME_KEYS and "params" not in keys:
            if node.style == '"' and re.search("[\0-\x1f\x85\xa0\u2028\u2029]", node.value):
                raise_error(_BACKSLASH_REMEDY)
            if node.tag.endswith((":int", ":float", ":bool")):
                node.tag = "tag:yaml.org,2002:str"
    elif isinstance(node, yaml.SequenceNode):
        children = [(item, keys) for item in node.value]
    else:
        line_by_key: dict[str, int] = {}
        for key, item in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise_error("a key must be a scalar, not a list or a mapping", key)
            if key.value in line_by_key:
                first_line = line_by_key[key.value]
                raise_error(
                    f"duplicate key `{key.value}` is also on line {first_line}. Remove one", key
                )
            line_by_key[key.value] = key.start_mark.line + 1
            children.append((item, (*keys, key.value)))
    value_count = 1
    for child, child_keys in children:
        value_count += _validate_node(child, child_keys, depth + 1)
        if value_count > MAX_VALUES:
            raise_error(
                f"the document has more than {MAX_VALUES:,} values. Move data to a separate file"
            )
    return value_count


def check_keys(keys: Iterable[Any], struct_type: type[msgspec.Struct], origin: str) -> None:
    """Raise InvalidArgumentError if one of `keys` is not a field of `struct_type`."""
    field_names = struct_type.__struct_encode_fields__
    for key in keys:
        if key not in field_names:
            raise InvalidArgumentError(
                f"{origin}: unknown key `{key}`. {suggest_choice(str(key), field_names)}"
            )


def convert_to_struct[S: msgspec.Struct](
    values: Mapping[str, Any], struct_type: type[S], origin: str
) -> S:
    """Validate `values` and convert them to `struct_type`.

    Raise InvalidArgumentError if that fails, or if `__post_init__` raises ValueError.
    """
    check_keys(values, struct_type, origin)
    try:
        return msgspec.convert(values, struct_type, strict=False, dec_hook=_parse_unit)
    except msgspec.ValidationError as error:
        message, _, key = str(error).partition(" - at `$.")
        message = (
            re.sub(r"`(\w+(?: \| \w+)*)`", _describe_types, message)
            if "got" in message
            else message
        )
        for phrase, replacement in _ERROR_PHRASES.items():
            message = message.replace(phrase, replacement)
        raise InvalidArgumentError(
            f"{origin}: " + (f"`{key}: " if key else "") + f"{message}."
        ) from None


def _describe_types(match: re.Match[str]) -> str:
    names = [name for name in match[1].split(" | ") if name != "null"] or ["null"]
    return " or ".join(_TYPE_NAMES.get(name, f"`{name}`") for name in names)


def _parse_unit(unit_type: type[Size] | type[Duration], value: object) -> Size | Duration:
    return unit_type.parse(value)


def suggest_choice(value: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the closest match for `value`, or lists all `choices`."""
    import difflib

    matches = difflib.get_close_matches(value.lower(), choices, n=1)
    return (
        f"Did you mean `{matches[0]}`?"
        if matches
        else f"Choose from: {', '.join(sorted(choices))}."
    )
