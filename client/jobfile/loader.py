"""Loads a job: its job.yaml, the caller's overrides, and the code that it references."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from minimr.errors import InvalidArgumentError
from minimr.job.callables import CALLABLES_REFERENCE_FILE
from minimr.job.params import encode_params
from minimr.job.spec import JobSpec, split_reference
from minimr.stubs.jobs_pb2 import CodeBundle, InputFile
from minimr.util import yaml_files
from minimr.util.units import MIB, format_size
lazy from minimr.job.environments import Platform

from .callables import CallableCollector
from .imports import find_imported_files
from .key_warnings import find_key_field_warnings
from .normalize import build_spec
from .side_files import collect_side_files, get_top_level_names
lazy from .requirements import resolve_requirements

MAX_CODE_BYTES = 16 * MIB
_LOGGER = logging.getLogger("minimr")
_YAML_TYPES = (type(None), bool, int, float, str, list, dict)

type JobSource = str | os.PathLike[str] | Mapping[str, Any]


class UnparsedArgument(str):
    """A command-line value, to be parsed as the type that the job declares for the param."""


@dataclass(frozen=True)
class JobBundle:
    """A validated job, with the code and side files that its tasks need."""

    spec: JobSpec  # Its references to code are relative to `code_root`.
    directory: Path  # The base of the job's relative local paths.
    code_root: Path
    code_bundle: CodeBundle
    side_files: list[InputFile]  # Each has a local path or an hdfs: URI.

    def resolve_requirements(
        self, stack: contextlib.ExitStack, list_platforms: Callable[[], Iterable[Platform]] = tuple
    ) -> list[InputFile]:
        """Return the side files that hold the job's `requirements`, until `stack` is closed."""
        if not any(step.requirements for step in self.spec.all_steps):
            return []
        return resolve_requirements(self.spec, self.directory, stack, list_platforms())

    @property
    def output(self) -> str | None:
        return self.spec.all_steps[-1].output


def load_job(
    source: JobSource,
    changes: Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
    warn: Callable[[str], object] = _LOGGER.warning,
) -> JobBundle:
    """Load and validate a job. Call `warn` for each setting that has no effect.

    `changes` overrides job options, and `params` overrides the values of declared params.
    """
    if isinstance(source, Mapping):
        values, origin, directory, name = dict(source), "The job", Path.cwd(), ""
    else:
        file = Path(source, "job.yaml") if Path(source).is_dir() else Path(source)
        if file.suffix == ".jar":
            raise InvalidArgumentError(
                f"Expected a job.yaml, not a jar. Use `minimr hadoop jar {file.name} CLASS ...`."
            )
        if file.suffix == ".py":
            raise InvalidArgumentError(
                f"Expected a job.yaml, not the Python file {file.name}. Create a job.yaml that "
                f"contains `mapper: {file.name}:NAME`."
            )
        values, origin, directory = yaml_files.read_mapping(file), str(file), file.absolute().parent
        name = directory.resolve().name if file.stem == "job" else file.stem
    overrides = {key: value for key, value in (changes or {}).items() if value is not None}
    collector = CallableCollector()
    values, overrides = collector.replace_callables(values), collector.replace_callables(overrides)
    spec = build_spec({"name": name[:200], **values}, overrides, origin)
    if any(step.jar for step in (spec, *spec.steps)):
        raise InvalidArgumentError(f"{origin} sets `jar`. Run a jar with `minimr hadoop jar`.")
    declared = {name: None for step in spec.all_steps for name in step.params}
    for name in sorted((params or {}).keys() - declared.keys()):
        hint = yaml_files.suggest_choice(name, declared) if declared else "Add it under `params:`."
        raise InvalidArgumentError(f"The job declares no param `{name}`. {hint}")
    for step in spec.all_steps:
        step.params = encode_params(
            _override_params(step.params, params or {}), collector.reduce_param_item
        )
        for warning in find_key_field_warnings(step):
            warn(warning)
        if step.schema:
            from minimr.engine.batch.arrow_types import parse_schema  # Loads Arrow.

            parse_schema(step.schema)
    side_files = collect_side_files(spec, directory)
    side_file_names = get_top_level_names(side_files)
    code_root, code = _collect_code(spec, directory, side_file_names)
    _add_code_files(code, collector.build_files(side_file_names, MAX_CODE_BYTES))
    return JobBundle(
        spec, directory, code_root, CodeBundle(spec=spec.encode(), code=code), side_files
    )


def _override_params(declared: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    params = dict(declared)
    for name, value in ((name, overrides[name]) for name in declared if name in overrides):
        declared_type = type(declared[name])
        if isinstance(value, UnparsedArgument):
            value = (
                str(value)
                if declared_type is str
                else yaml_files.parse_yaml(str(value), f"--param {name}")
            )
        # A job.yaml cannot declare a date, a tuple or a set, so those override any default.
        is_exact = (
            declared[name] is None or type(value) is declared_type or type(value) not in _YAML_TYPES
        )
        try:
            params[name] = value if is_exact else msgspec.convert(value, declared_type)
        except msgspec.ValidationError, TypeError:
            raise InvalidArgumentError(
                f"The param `{name}` is declared as {declared[name]!r}, of type "
                f"{declared_type.__name__}, and {value!r} is not of that type."
            ) from None
    return params


def _add_code_files(code: dict[str, bytes], files: dict[str, bytes]) -> None:
    for name, content in files.items():
        if code.setdefault(name, content) != content:
            raise InvalidArgumentError(
                f"The job's functions import a module {name}, and its code directory has a "
                "different file of that name. Rename one of them."
            )
    if (size := sum(map(len, code.values()))) > MAX_CODE_BYTES:
        largest_name = max(code, key=lambda name: len(code[name]))
        raise InvalidArgumentError(
            f"The job's functions and modules total {format_size(size)}, and the limit is "
            f"{format_size(MAX_CODE_BYTES)}. The largest is {largest_name}."
        )


def _collect_code(
    spec: JobSpec, directory: Path, side_file_names: set[str]
) -> tuple[Path, dict[str, bytes]]:
    """Return the code root and the source files by relative path, and rewrite `spec` to match.

    The files are those referenced, their sibling .py files, and the sibling packages that they
    import. A package in `side_file_names` is omitted, because that copy includes its data files.
    """
    references = []
    for owner, role, reference in (
        code for step in spec.all_steps for code in step.iterate_code_references()
    ):
        if not isinstance(reference, str):
            continue
        file, name = split_reference(reference)
        if file == CALLABLES_REFERENCE_FILE:
            continue
        path = Path(os.path.abspath(directory / file))
        if not path.is_file():
            sibling_names = [other.name for other in path.parent.glob("*.py")]
            hint = yaml_files.suggest_choice(path.name, sibling_names) if sibling_names else ""
            raise InvalidArgumentError(
                f"`{role}` references {file}, but there is no file {path}. {hint}".strip()
            )
        references.append((owner, role, path, name))
    if not references:
        return directory, {}
    files = {path for _, _, path, _ in references}
    directories = {path.parent for path in files}
    root = Path(os.path.commonpath(directories))
    for owner, role, path, name in references:
        setattr(owner, role, f"{path.relative_to(root).as_posix()}:{name}")
    scripts = sorted(files)
    for code_directory in directories:
        files.update(find_imported_files(scripts, code_directory, side_file_names))
    files.update(file for parent in directories for file in parent.glob("*.py") if file.is_file())
    size = sum(file.stat().st_size for file in files)
    if size > MAX_CODE_BYTES:
        raise InvalidArgumentError(
            f"The .py files in the job's code directories total {format_size(size)}, and the limit "
            f"is {format_size(MAX_CODE_BYTES)}. Move the job to a separate directory."
        )
    return root, {file.relative_to(root).as_posix(): file.read_bytes() for file in sorted(files)}
