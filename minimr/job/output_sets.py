"""Collects the files that a job publishes when it succeeds, from all of its stages.

An output set is the files of one directory: a step's own parts, a named output, or the list of
skipped records. The sets are stored in each stage's plan, so they survive a restart of the master.
"""

import posixpath
from collections.abc import Iterable, Mapping, Sequence

from minimr.stubs.jobs_pb2 import AttemptResult, InputFile, Stage
from minimr.stubs.records_pb2 import PlanRecord

from . import outputs
from .bad_records import drop_examples
from .counters import MAP_SKIPPED
from .results import sum_counters
from .spec import JobSpec

OutputSet = PlanRecord.OutputSet


class OutputSets:
    def __init__(self, spec: JobSpec, stored_sets: Iterable[OutputSet]) -> None:
        """Copy `stored_sets`, so that planning does not change the completed stage's plan."""
        self._spec = spec
        self._last_step = len(spec.all_steps) - 1
        self._sets: dict[tuple[int, str], OutputSet] = {}
        for stored in stored_sets:
            self._get_set(stored.step, stored.directory).CopyFrom(stored)

    def to_messages(self) -> list[OutputSet]:
        return list(self._sets.values())

    def _get_set(self, step: int, directory: str) -> OutputSet:
        return self._sets.setdefault((step, directory), OutputSet(step=step, directory=directory))

    def add_step_parts(self, step: int, parts: Sequence[InputFile], is_formatted: bool) -> None:
        """Add the parts of the last round of `step`: typed pairs, unless `is_formatted`."""
        output_set = self._get_set(step, "")
        output_set.state = OutputSet.WRITTEN if is_formatted else OutputSet.PAIRS
        output_set.files.extend(parts)

    def add_task_files(self, results: Sequence[AttemptResult], map_count: int) -> None:
        """Add the `files` of one stage's `results`, which are in task order, maps first.

        A file is numbered like its task, after any that an earlier stage wrote to its directory.
        """
        last_step = self._spec.all_steps[-1]
        offsets = {key: output_set.task_count for key, output_set in self._sets.items()}
        has_bad_records = sum_counters(results[:map_count]).get(MAP_SKIPPED)
        for position, result in enumerate(results):
            is_reduce = position >= map_count
            # Without "m-" and "r-" in the names, the reduces are numbered after the maps.
            is_renumbered = is_reduce and not last_step.plain_part_names
            index = position - map_count if is_renumbered else position
            for file in result.files:
                is_fragment = file.name == outputs.BAD_RECORDS
                if is_fragment and not has_bad_records:  # It has only a line count.
                    continue
                directory, subdirectory = _split_output_name(file.name)
                output_set = self._get_set(self._last_step, directory)
                number = offsets.get((self._last_step, directory), 0) + index
                output_set.task_count = max(output_set.task_count, number + 1)
                output_set.files.add(
                    name=posixpath.join(
                        subdirectory, outputs.format_part_name(last_step, is_reduce, number)
                    ),
                    label=f"{file.name} of task {position}",
                    id=file.id,
                    path=file.path,
                    length=file.length,
                    schema=drop_examples(file.schema) if is_fragment else file.schema,
                    is_intermediate=True,
                )

    def replace_files(self, stage: Stage, parts: Sequence[InputFile]) -> None:
        """Replace the files of the set that the completed `stage` has rewritten as `parts`."""
        output_set = self._get_set(stage.step, stage.directory)
        for part, replaced in zip(parts, output_set.files, strict=False):
            part.name = replaced.name
        del output_set.files[:]
        output_set.files.extend(parts)
        output_set.state = OutputSet.WRITTEN if stage.kind == Stage.EXPORT else OutputSet.FINAL

    def find_rewrite(self) -> tuple[Stage.Kind.ValueType, OutputSet] | None:
        """Return a set that cannot be published yet, and the kind of stage that it needs."""
        for output_set in self._sets.values():
            if output_set.state == OutputSet.PAIRS:
                return Stage.EXPORT, output_set
            if output_set.state == OutputSet.WRITTEN:
                if output_set.directory == outputs.BAD_RECORDS:
                    return Stage.REPORT, output_set
                if _needs_unification(self._spec.all_steps[output_set.step], output_set.files):
                    return Stage.UNIFY, output_set
                output_set.state = OutputSet.FINAL
        return None

    def name_files(self) -> dict[str, InputFile]:
        """Return the job's result, with the names of outputs.py, after the last stage.

        Empty parts are omitted for Parquet, and if the step sets `skip_empty_parts`.
        """
        files: dict[str, InputFile] = {}
        for (step_index, directory), output_set in sorted(self._sets.items()):
            step = self._spec.all_steps[step_index]
            prefix = "" if step_index == self._last_step else outputs.get_step_prefix(step_index)
            keeps_empty_parts = not (step.skip_empty_parts or step.output_format == "parquet")
            for index, file in enumerate(output_set.files):
                if directory == outputs.BAD_RECORDS:
                    files |= {directory: file} if file.length else {}
                elif file.length or keeps_empty_parts:
                    name = file.name or outputs.format_part_name(step, bool(step.reducers), index)
                    files[posixpath.join(prefix, "" if "/" in name else directory, name)] = file
        return dict(sorted(files.items(), key=lambda item: (len(item[0]), item[0])))


def _split_output_name(name: str) -> tuple[str, str]:
    """Return the set for the output `name`, and the directory to put in its files' names, if any.

    Readers take `year=2023` and `year=2024` for one table, so they form one set, `year=`.
    """
    column, separator, _ = name.partition("=")
    return (f"{column}=", name) if separator and not outputs.is_hidden(name) else (name, "")


def find_csv_schemas(spec: JobSpec, files: Mapping[str, InputFile]) -> dict[str, bytes]:
    """Return the schema of each directory of the result `files`, if the job's output is CSV."""
    if spec.all_steps[-1].output_format != "csv":
        return {}
    schemas = {posixpath.dirname(name): file.schema for name, file in files.items() if file.schema}
    return {"": b""} | {name: schemas[name] for name in schemas if not outputs.is_hidden(name)}


def list_schemas(parts: Iterable[InputFile]) -> list[bytes]:
    return list(dict.fromkeys(part.schema for part in parts if part.schema))


def _needs_unification(step: JobSpec, parts: Sequence[InputFile]) -> bool:
    schemas = list_schemas(parts)
    lacks_header = (  # Readers reject an empty CSV part if other parts have a header.
        step.output_format == "csv"
        and not step.skip_empty_parts
        and any(schema != outputs.NO_HEADER for schema in schemas)
        and not all(part.schema for part in parts)
    )
    return len(schemas) > 1 or lacks_header
