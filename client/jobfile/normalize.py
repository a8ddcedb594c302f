"""Propagates a job's options to its steps, and a step's options to its inputs.

The engine and the master then receive only fully specified steps and inputs.
"""

import os
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from minimr.errors import InvalidArgumentError
from minimr.job.spec import MAX_STEPS, Command, InputOptions, JobSpec
from minimr.util import yaml_files

from .side_files import quote_argument

_MAPPER_OPTIONS = {"mapper", "batch_mapper"}
_READER_OPTIONS = set(InputOptions.__struct_fields__)
_INPUT_OPTIONS = _READER_OPTIONS - _MAPPER_OPTIONS | {"input"}
_OUTPUT_OPTIONS = {"output", "output_format", "separator", "compress"}
_OUTPUT_OPTIONS |= {"plain_part_names", "skip_empty_parts", "schema"}
_INHERITED_OPTIONS = {"name", "params", "files", "archives", "timeout", "max_task_time"}
_INHERITED_OPTIONS |= {"max_attempts", "speculation", "requirements", "max_bad_records", "profile"}

type Options = dict[str, Any]


def build_spec(options: Options, overrides: Options, origin: str) -> JobSpec:
    """Build the spec of a job. `overrides` replace `options`; step options go to the last step.

    `origin` identifies the job in error messages.
    """
    options, overrides = _convert_paths(options), _convert_paths(overrides)
    options = options | {option: overrides.pop(option) for option in overrides.keys() & {"steps"}}
    items = options.pop("steps", None)
    if items is None:
        spec = _build_step(options, overrides, origin)
    else:
        steps = _distribute_options(items, options, overrides, origin)
        specs = [
            _build_step(step, step_overrides, f"{origin}, step {number}")
            for number, (step, step_overrides) in enumerate(steps, start=1)
        ]
        spec = JobSpec(name=str((options | overrides).get("name", "")), steps=specs)
    first_step = spec.all_steps[0]
    if first_step.repeat and not first_step.repeat.reread:
        raise InvalidArgumentError(
            f"{origin}: a first step reads files, so it cannot `repeat` on its own output. Add a "
            "preceding step that converts them to pairs, or add `reread: true`."
        )
    return spec


def _convert_paths(value: Any, option: str = "") -> Any:
    """Return `value` with each path object as text, except in `params`, which keep their types."""
    if option == "params":
        return value
    if isinstance(value, os.PathLike):
        text = value.as_posix() if isinstance(value, PurePath) else os.fsdecode(value)
        return quote_argument(text) if option == "command" else text
    if isinstance(value, Mapping):
        return {name: _convert_paths(item, name) for name, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_convert_paths(item) for item in value]
    return value


def _distribute_options(
    items: Any, options: Options, overrides: Options, origin: str
) -> list[tuple[Options, Options]]:
    """Return the options and the overrides of each step."""
    if not (isinstance(items, list) and items and all(isinstance(s, dict) for s in items)):
        raise InvalidArgumentError(
            f"{origin}: `steps` must be a list, each item a mapping of options such as `mapper`."
        )
    if len(items) > MAX_STEPS:
        raise InvalidArgumentError(
            f"{origin}: a job is limited to {MAX_STEPS} steps. To loop, use `repeat`."
        )
    first_step_options = _INPUT_OPTIONS | {"split_size"}
    for option in sorted(
        options.keys() - first_step_options - _OUTPUT_OPTIONS - _INHERITED_OPTIONS
    ):
        yaml_files.check_keys([option], JobSpec, origin)
        raise InvalidArgumentError(f"{origin}: with `steps`, `{option}` belongs in one of them.")
    steps = []
    for index, explicit_options in enumerate(items):
        is_first, is_last = index == 0, index == len(items) - 1
        has_output = is_last or explicit_options.get("output") is not None
        forbidden_options = {"steps"}.union(
            () if is_first else _INPUT_OPTIONS, () if has_output else _OUTPUT_OPTIONS - {"output"}
        )
        for option in sorted(explicit_options.keys() & forbidden_options):
            raise InvalidArgumentError(
                f"{origin}, step {index + 1}: `{option}` is not allowed here. Only the first step "
                "reads files, and a step before the last writes them only if it has an `output`."
            )
        applicable_options = _INHERITED_OPTIONS.union(
            first_step_options if is_first else (), _OUTPUT_OPTIONS if is_last else ()
        )
        step = {option: options[option] for option in options.keys() & applicable_options}
        step |= {option: value for option, value in explicit_options.items() if value is not None}
        for option in explicit_options.keys() & options.keys() & {"params", "files", "archives"}:
            step[option] = _merge_values(options[option], explicit_options[option])
        step_overrides = {
            option: value
            for option, value in overrides.items()
            if option in applicable_options or (is_last and option not in first_step_options)
        }
        steps.append((step, step_overrides))
    return steps


def _merge_values(outer: Any, inner: Any) -> Any:
    """Merge two mappings, or concatenate two lists. A scalar counts as a list of one item."""
    if isinstance(outer, dict) and isinstance(inner, dict):
        return outer | inner
    return [
        item for part in (outer, inner) for item in (part if isinstance(part, list) else [part])
    ]


def _build_step(options: Options, overrides: Options, origin: str) -> JobSpec:
    entries = options.get("input", [])
    entries = entries if isinstance(entries, list) else [entries]
    if "input" in overrides and any(
        isinstance(e, dict) and e.keys() & _MAPPER_OPTIONS for e in entries
    ):
        raise InvalidArgumentError(
            f"The inputs in {origin} have mappers of their own, so one INPUT cannot replace them. "
            "Change the paths in the file. To set only the output, use --set output=DIR."
        )
    if "input" in overrides and len(entries) == 1 and isinstance(entries[0], dict):
        options = options | {
            option: value for option, value in entries[0].items() if option in _READER_OPTIONS
        }
    options = options | overrides
    if isinstance(options.get("repeat"), int):
        options["repeat"] = {"times": options["repeat"]}
    if isinstance(entries := options.get("input"), dict | list | tuple):
        items = [entries] if isinstance(entries, dict) else entries
        options["input"] = [
            _complete_input_entry(e, options) if isinstance(e, dict) else e for e in items
        ]
    spec = yaml_files.convert_to_struct(options, JobSpec, origin)
    _inherit_key_fields(spec, options.get("combiner"))
    return spec


def _inherit_key_fields(spec: JobSpec, combiner_options: Any) -> None:
    """Default a combiner command's separator and key field count to those of the mapper."""
    combiner, mappers = spec.combiner, [source.mapper for source in spec.sources] or [spec.mapper]
    mapper = next((mapper for mapper in mappers if isinstance(mapper, Command)), None)
    if not (mapper and isinstance(combiner, Command) and isinstance(combiner_options, dict)):
        return
    separator = mapper.output_separator
    if "output_separator" not in combiner_options and combiner.input_separator == separator:
        combiner.output_separator = separator
    # If the separator differs from the mapper's, the whole key is the first field.
    if "key_fields" not in combiner_options and combiner.output_separator == separator:
        combiner.key_fields = mapper.key_fields


def _complete_input_entry(entry: Options, step: Options) -> Options:
    """Return the options of the input `entry`, including those that it inherits from `step`."""
    explicit_options = {option: value for option, value in entry.items() if value is not None}
    inherited = _READER_OPTIONS - (
        _MAPPER_OPTIONS if explicit_options.keys() & _MAPPER_OPTIONS else set()
    )
    if explicit_options.get("format", step.get("format")) != step.get("format"):
        inherited -= {"delimiter", "columns"}
    return {option: step[option] for option in step.keys() & inherited} | explicit_options
