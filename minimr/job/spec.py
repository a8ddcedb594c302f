"""The schema of job.yaml and its validation. docs/job-reference.md describes each key."""

import codecs
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

import msgspec

from minimr.errors import InvalidArgumentError
from minimr.util.units import Duration, Size

from .key_fields import KeyFields

BUILT_IN_REDUCERS = ("sum", "count", "min", "max", "mean")
AGGREGATE = "aggregate"  # Hadoop Streaming's reducer of that name.
MAX_REDUCERS = 10_000
MAX_STEPS = 100
MAX_ROUNDS = 10_000
CODECS = {"gzip": "gz", "bzip2": "bz2", "zstd": "zst"}  # Codec name to file extension.

_PositiveInt = Annotated[int, msgspec.Meta(ge=1)]
_NonNegativeInt = Annotated[int, msgspec.Meta(ge=0, le=1 << 62)]
_RoundCount = Annotated[int, msgspec.Meta(ge=1, le=MAX_ROUNDS)]
Direction = Literal["asc", "desc"]


class _SpecBase(msgspec.Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class Command(_SpecBase, kw_only=True):
    """A program that reads lines and writes lines, as in Hadoop Streaming."""

    command: Annotated[str, msgspec.Meta(pattern=r"\S")]
    input_separator: str = "\t"
    output_separator: Annotated[str, msgspec.Meta(min_length=1)] = "\t"
    key_fields: _PositiveInt = 1
    env: dict[str, str] = {}
    check_exit: bool = True


class Repeat(_SpecBase, kw_only=True):
    """The `repeat` key of a step: run it for up to `times` rounds."""

    times: _RoundCount
    until_zero: str | None = None
    reread: bool = False


class InputOptions(_SpecBase, kw_only=True):
    """The job keys that each entry of `input` can override."""

    recursive: bool = False
    format: Literal["text", "keyvalue", "csv", "tsv", "jsonl", "parquet", "file", "offsets"] = (
        "text"
    )
    encoding: str = "utf-8"
    encoding_errors: Literal["strict", "replace"] = "strict"
    record_delimiter: Annotated[str, msgspec.Meta(min_length=1)] | None = None
    lines_per_map: _PositiveInt | None = None
    skip_lines: _NonNegativeInt = 0
    delimiter: str | None = None
    quote: str | None = None  # None means a double quote, and ambiguous quoting is rejected.
    escape: str | None = None
    columns: list[str] | None = None
    read_columns: list[str] | None = None
    multiline: bool = True
    mapper: str | Command | None = None
    batch_mapper: str | None = None

    def __post_init__(self) -> None:
        self.encoding = _normalize_encoding(self.encoding)
        if self.delimiter is not None:
            self.delimiter = _unescape_tabs(self.delimiter)
            if not self.delimiter or set(self.delimiter) & set(f"\r\n{self.quote_character}"):
                raise ValueError(
                    "`delimiter` must be a non-empty string without a line break or the quote "
                    f"character; got {self.delimiter!r}"
                )
            if self.format not in ("csv", "tsv", "keyvalue"):
                raise ValueError(
                    f"`delimiter` requires `format: csv`, `tsv` or `keyvalue`; got `{self.format}`"
                )
        if len(self.quote_character) > 1:
            raise ValueError(f"`quote` must be one character, or '' for none; got {self.quote!r}")
        if self.escape is not None:
            if len(self.escape) != 1 or self.escape in f"\r\n{self.delimiter or ','}":
                raise ValueError(
                    f"`escape` must be one character, other than the delimiter; got {self.escape!r}"
                )
            if not (self.is_csv_or_tsv and self.quote_character):
                raise ValueError("`escape` requires `format: csv` or `tsv`, and a `quote`")
        for key in ("record_delimiter", "lines_per_map"):
            if getattr(self, key) and self.format not in ("text", "offsets", "keyvalue"):
                raise ValueError(
                    f"`{key}` requires `format: text`, `offsets` or `keyvalue`; got `{self.format}`"
                )
        if self.record_delimiter and self.lines_per_map:
            raise ValueError("Set `record_delimiter` or `lines_per_map`, not both")
        if self.record_delimiter:
            unescaped = _unescape_tabs(self.record_delimiter)
            self.record_delimiter = unescaped.replace("\\n", "\n").replace("\\r", "\r")
            self.record_delimiter.encode(self.encoding)  # UnicodeEncodeError is a ValueError.
        if self.columns is not None and not self.is_csv_or_tsv:
            raise ValueError(f"`columns` requires `format: csv` or `tsv`; got `{self.format}`")
        if self.columns is not None and not 0 < len(self.columns) == len(set(self.columns)):
            raise ValueError(
                f"`columns` must be a non-empty list of unique names; got {self.columns}"
            )
        self._validate_read_columns()
        if self.skip_lines and self.format == "parquet":
            raise ValueError("`skip_lines` cannot be used with `format: parquet`")
        if self.mapper and self.batch_mapper:
            raise ValueError("Set `mapper` or `batch_mapper`, not both")
        for role in ("mapper", "batch_mapper"):
            _validate_reference(role, getattr(self, role), ())

    def _validate_read_columns(self) -> None:
        if (names := self.read_columns) is None:
            return
        if not (self.is_csv_or_tsv or self.format == "parquet"):
            raise ValueError(
                f"`read_columns` requires `format: parquet`, `csv` or `tsv`; got `{self.format}`"
            )
        if not 0 < len(names) == len(set(names)):
            raise ValueError(
                f"`read_columns` must be a non-empty list of unique names; got {names}"
            )

    @property
    def quote_character(self) -> str:
        return '"' if self.quote is None else self.quote

    @property
    def is_csv_or_tsv(self) -> bool:
        return self.format in ("csv", "tsv")


class InputSpec(InputOptions, kw_only=True):
    """One entry of `input`."""

    path: str | None = None
    range: _NonNegativeInt | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.path == "":
            raise ValueError("`input` cannot contain an empty path")
        if (self.path is None) == (self.range is None):
            raise ValueError("An entry of `input` requires exactly one of `path` and `range`")


class JobSpec(InputOptions, kw_only=True):
    """A single-step job, one step of a job, or a job that consists of `steps`.

    The field names are job.yaml keys and are stored in the master's database: do not rename them.
    """

    name: Annotated[str, msgspec.Meta(max_length=200)] = ""
    input: str | InputSpec | list[str | InputSpec] = []
    split_size: Size = Size(0)
    max_bad_records: _NonNegativeInt = 0

    combiner: str | Command | None = None
    reducer: str | Command | None = None
    reducers: Annotated[int, msgspec.Meta(ge=0, le=MAX_REDUCERS)] = 1
    partitioner: str | KeyFields = "hash"
    partition_by: _PositiveInt | None = None
    group_by: _PositiveInt | None = None
    order: Direction | list[Direction] | KeyFields = "asc"

    steps: Annotated[list[JobSpec], msgspec.Meta(max_length=MAX_STEPS)] = []
    repeat: Repeat | None = None

    output: str | None = None
    output_format: Literal["text", "csv", "jsonl", "parquet"] = "text"
    schema: dict[str, str] | None = None
    separator: str | None = None
    compress: bool | str = False
    plain_part_names: bool = False
    skip_empty_parts: bool = False

    params: dict[str, Any] = {}
    files: str | list[str] = []
    archives: str | list[str] = []
    requirements: str | list[str] = []
    timeout: Duration = Duration(600)
    max_task_time: Duration = Duration(0)
    max_attempts: Annotated[int, msgspec.Meta(ge=1, le=100)] = 4
    speculation: bool = True
    profile: bool = False

    jar: str | None = None  # The jar's file name. Only `minimr hadoop jar` sets it.

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.sources) > 1 and self.is_range:
            raise ValueError("A `range` must be the only input")
        self._validate_output_options()
        for role, built_in in _BUILT_INS_BY_ROLE.items():
            _validate_reference(role, getattr(self, role), built_in)
        self._validate_shuffle_options()

    def _validate_output_options(self) -> None:
        if self.output == "":
            raise ValueError("`output` cannot be an empty path")
        self.separator = self.separator and _unescape_tabs(self.separator)
        if self.output_format == "csv" and self.separator is not None and len(self.separator) != 1:
            raise ValueError(
                "With `output_format: csv`, `separator` must be one character; "
                f"got {self.separator!r}"
            )
        codec_aliases = {"true": "gzip", "false": ""} | {
            extension: name for name, extension in CODECS.items()
        }
        self.compress = codec_aliases.get(str(self.compress).lower(), self.compress) or False
        if self.compress and self.compress not in CODECS:
            raise ValueError(
                f"`compress` must be one of {', '.join(CODECS)}; got `{self.compress}`"
            )
        if self.schema is not None and not (self.schema and self.output_format == "parquet"):
            raise ValueError("`schema` requires `output_format: parquet`, and at least one column")
        if self.compress == "bzip2" and self.output_format == "parquet":
            raise ValueError(
                "`output_format: parquet` supports `compress: gzip` or `zstd`, not `bzip2`"
            )

    def _validate_shuffle_options(self) -> None:
        if self.combiner in ("count", "mean"):
            raise ValueError(
                f"`{self.combiner}` cannot be a combiner, because applying it twice changes the "
                f"result. Use `reducer: {self.combiner}`, which has a built-in combiner"
            )
        if self.combiner and self.reducer in ("count", "mean"):
            raise ValueError(
                f"`reducer: {self.reducer}` must receive every value, and has a built-in "
                "combiner. Remove `combiner`"
            )
        if self.order == []:
            raise ValueError("`order` cannot be an empty list")
        if self.group_by and (self.partition_by or 0) > self.group_by:
            raise ValueError(
                f"`partition_by` ({self.partition_by}) cannot exceed `group_by` ({self.group_by}), "
                "because a group would be split between reducers"
            )
        if isinstance(self.order, KeyFields) and (
            isinstance(self.reducer, str) or isinstance(self.combiner, str) or self.group_by
        ):
            raise ValueError(
                "`order: {key_fields}` applies only to commands. In Python, use tuple keys"
            )

    @property
    def sources(self) -> list[InputSpec]:
        """The entries of `input`. An entry that is only a path inherits the job's input options."""
        input_options = {key: getattr(self, key) for key in InputOptions.__struct_fields__}
        return [
            InputSpec(path=entry, **input_options) if isinstance(entry, str) else entry
            for entry in (self.input if isinstance(self.input, list) else [self.input])
        ]

    @property
    def is_range(self) -> bool:
        return any(source.range is not None for source in self.sources)

    @property
    def all_steps(self) -> list[JobSpec]:
        """`steps`, or this spec alone if the job has a single step."""
        return self.steps or [self]

    def list_step_outputs(self) -> dict[int, str]:
        """Return the `output` of each step that has one, other than the last, by step index."""
        return {index: step.output for index, step in enumerate(self.steps[:-1]) if step.output}

    def iterate_code_references(self) -> Iterator[tuple[InputOptions, str, str | Command]]:
        """Yield (owner, role, reference) for each user function and command of this step.

        `owner` is the step or one of its `input` entries, and `role` is a key such as "mapper".
        """
        entries = self.input if isinstance(self.input, list) else [self.input]
        for owner in (self, *(entry for entry in entries if isinstance(entry, InputSpec))):
            for role in ("mapper", "batch_mapper", *_BUILT_INS_BY_ROLE):
                reference = getattr(owner, role, None)
                if isinstance(reference, str | Command) and reference not in _BUILT_INS_BY_ROLE.get(
                    role, ()
                ):
                    yield owner, role, reference

    def encode(self) -> bytes:
        try:
            return msgspec.msgpack.encode(self, enc_hook=_encode_number)
        except (TypeError, OverflowError) as error:
            raise InvalidArgumentError(
                f"`params` accepts only strings, numbers, lists and mappings: {error}"
            ) from None

    @classmethod
    def decode(cls, data: bytes) -> Self:
        return msgspec.msgpack.decode(data, type=cls, dec_hook=lambda unit, value: unit(value))


_BUILT_INS_BY_ROLE = {
    "combiner": BUILT_IN_REDUCERS,
    "reducer": (*BUILT_IN_REDUCERS, AGGREGATE),
    "partitioner": ("hash", "range"),
}


def _encode_number(value: object) -> int | float:
    """Convert a Size or a Duration to the built-in number type that MessagePack can encode."""
    if isinstance(value, int | float):
        return value.real
    raise TypeError(f"got {type(value).__name__}")


def _unescape_tabs(text: str) -> str:
    return text.replace("\\t", "\t")  # YAML expands escapes only inside double quotes.


def _normalize_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(
            f"`encoding: {name}` is unknown. Common encodings are utf-8, utf-16, latin-1 and cp1252"
        ) from None
    return codecs.lookup(name).name.removesuffix("-sig")


def _validate_reference(role: str, reference: object, built_in: tuple[str, ...]) -> None:
    if not isinstance(reference, str) or reference in built_in:
        return
    file, name = split_reference(reference)
    if not file.lower().endswith(".py") or not name.isidentifier():
        alternatives = f", or one of {', '.join(built_in)}" if built_in else ""
        if role not in ("batch_mapper", "partitioner"):
            alternatives += ", or {command: ...} for a program"
        raise ValueError(
            f"`{role}` must be FILE:NAME, such as job.py:{role}{alternatives}; got `{reference}`"
        )


def split_reference(reference: str) -> tuple[str, str]:
    """Split a FILE:NAME `reference` into its file path, with forward slashes, and its name."""
    file, _, name = reference.rpartition(":")
    return file.strip().replace("\\", "/"), name.strip()


def split_command(command: str) -> list[str]:
    """Split `command` as Hadoop does: at unquoted spaces, with no escapes, pipes or variables."""
    return [
        "".join(groups) for groups in re.findall(r"""'([^']*)'|"([^"]*)"|([^\s'"]+)""", command)
    ]
