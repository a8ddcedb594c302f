"""What a job was submitted with. The field names are also keys of `job status --json`."""

from dataclasses import dataclass
from typing import Any, Self

from minimr.job.params import describe_params
from minimr.job.spec import Command, JobSpec
from minimr.stubs import jobs_pb2


@dataclass(frozen=True)
class SubmittedInput:
    path: str
    length: int


@dataclass(frozen=True)
class InputSummary:
    files: list[SubmittedInput]  # The first 100.
    file_count: int
    total_bytes: int


@dataclass(frozen=True)
class CodeFile:
    name: str
    length: int
    sha256: str | None  # None for a side file that was already in the store.
    is_retained: bool  # `Job.read_code` returns its content.


@dataclass(frozen=True)
class CodeSummary:
    files: list[CodeFile]  # Python modules and side files: the first 1000.
    file_count: int | None  # None for a job of a release that did not record its files.
    functions: list[str]  # Each as "mapper: job.py:mapper".
    commands: list[str]  # Each as "mapper: python3 mapper.py".
    jar: str | None
    requirements: list[str]
    params: dict[str, Any]  # A value that JSON cannot represent is replaced by its `repr`.


@dataclass(frozen=True)
class Submission:
    """A job's inputs and code, returned by `Job.get_submission`."""

    inputs: InputSummary | None  # None for a job of a release that did not record them.
    code: CodeSummary

    @classmethod
    def from_message(cls, message: jobs_pb2.Submission, spec: JobSpec) -> Self:
        inputs = InputSummary(
            [SubmittedInput(file.path, file.length) for file in message.inputs],
            message.input_count,
            message.input_bytes,
        )
        references = [  # An input entry can repeat its step's mapper.
            (f"step {number} {role}" if spec.steps else role, reference)
            for number, step in enumerate(spec.all_steps, 1)
            for _, role, reference in step.iterate_code_references()
        ]
        requirements: list[str] = []
        params: dict[str, Any] = {}
        for step in (spec, *spec.steps):
            names = step.requirements
            requirements += [names] if isinstance(names, str) else names
        for number, step in enumerate((spec, *spec.steps)):
            for name, value in _make_serializable(describe_params(step.params)).items():
                if params.setdefault(name, value) != value:
                    params[f"{name} (step {number})"] = value
        code = CodeSummary(
            files=[
                CodeFile(file.path, file.length, file.sha256.hex() or None, file.is_retained)
                for file in message.code_files
            ],
            file_count=None if message.is_unrecorded else message.code_file_count,
            functions=list(
                dict.fromkeys(
                    f"{role}: {item}" for role, item in references if isinstance(item, str)
                )
            ),
            commands=list(
                dict.fromkeys(
                    f"{role}: {item.command}"
                    for role, item in references
                    if isinstance(item, Command)
                )
            ),
            jar=spec.jar,
            requirements=list(dict.fromkeys(requirements)),
            params=params,
        )
        return cls(None if message.is_unrecorded else inputs, code)


def _make_serializable(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _make_serializable(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_make_serializable, value))
    return value if value is None or isinstance(value, str | int | float) else repr(value)
