"""Translates Hadoop Streaming's command line into job.yaml keys."""

import re
from collections import defaultdict
from typing import Any

from minimr.errors import InvalidArgumentError
from minimr.job.spec import AGGREGATE
from minimr.job.splits import compute_default_split_size
from minimr.util import yaml_files
from minimr.util.units import Size

from .option_parser import Arity, OptionParser, describe_unicode_dash, split_assignment

_OPTIONS_BY_ARITY = {
    Arity.NONE: "lazyOutput background verbose debug",
    Arity.ONE: (
        "output mapper combiner reducer numReduceTasks cmdenv partitioner inputformat outputformat "
        "io files archives jobconf jt dfs cacheFile cacheArchive mapdebug reducedebug"
    ),
    Arity.MANY: "input file",
}
_PARSER = OptionParser(
    {name: arity for arity, names in _OPTIONS_BY_ARITY.items() for name in names.split()},
    lambda name: InvalidArgumentError(f"Missing argument for option: {name}"),
    allows_extra_dashes=True,
)
_UNSUPPORTED_OPTIONS = {"inputreader", "libjars", "tokenCacheFile"}

_DEPRECATED_PROPERTY_NAMES = {
    "mapred.reduce.tasks": "mapreduce.job.reduces",
    "mapred.map.tasks": "mapreduce.job.maps",
    "mapred.job.name": "mapreduce.job.name",
    "mapred.output.key.comparator.class": "mapreduce.job.output.key.comparator.class",
    "mapred.text.key.comparator.options": "mapreduce.partition.keycomparator.options",
    "mapred.text.key.partitioner.options": "mapreduce.partition.keypartitioner.options",
    "map.output.key.field.separator": "mapreduce.map.output.key.field.separator",
    "mapred.textoutputformat.separator": "mapreduce.output.textoutputformat.separator",
    "mapred.output.compress": "mapreduce.output.fileoutputformat.compress",
    "mapred.output.compression.codec": "mapreduce.output.fileoutputformat.compress.codec",
    "mapred.input.dir.recursive": "mapreduce.input.fileinputformat.input.dir.recursive",
    "mapred.max.split.size": "mapreduce.input.fileinputformat.split.maxsize",
    "mapred.min.split.size": "mapreduce.input.fileinputformat.split.minsize",
    "mapred.task.timeout": "mapreduce.task.timeout",
    "mapred.map.max.attempts": "mapreduce.map.maxattempts",
    "mapred.reduce.max.attempts": "mapreduce.reduce.maxattempts",
    "mapred.map.child.env": "mapreduce.map.env",
    "mapred.reduce.child.env": "mapreduce.reduce.env",
    "mapred.line.input.format.linespermap": "mapreduce.input.lineinputformat.linespermap",
    "mapred.map.tasks.speculative.execution": "mapreduce.map.speculative",
    "mapred.reduce.tasks.speculative.execution": "mapreduce.reduce.speculative",
    "key.value.separator.in.input.line": (
        "mapreduce.input.keyvaluelinerecordreader.key.value.separator"
    ),
}
_UNSUPPORTED_PROPERTIES = re.compile(
    r".*\.line\.maxlength|mapred\.linerecordreader\.maxlength"
    r"|.*\.group\.comparator\.class|mapred\.output\.value\.groupfn\.class|.*\.failures\.maxpercent"
    r"|stream\.(map|reduce)\.(input|output)|stream\.recordreader\..*"
    r"|stream\.stderr\.reporter\.prefix|.*\.nonrecursive\.ignore\.subdirs|.*\.pathFilter\.class"
    r"|mapred(uce)?\.(job\.)?(partitioner|inputformat|outputformat|(in|out)put\.format)\.class"
    r"|mapred(uce)?\.(job\.)?cache\.(files|archives)|mapreduce\.output\.basename|.*\.skip\.max.*"
)
_MIN_SPLIT_SIZE = "mapreduce.input.fileinputformat.split.minsize"
_MAX_SPLIT_SIZE = "mapreduce.input.fileinputformat.split.maxsize"
_COMPARATOR_CLASS = "mapreduce.job.output.key.comparator.class"
_COMPARATOR_OPTIONS = "mapreduce.partition.keycomparator.options"
_PARTITIONER_OPTIONS = "mapreduce.partition.keypartitioner.options"
_PARTITIONER_FIELD_COUNT = "num.key.fields.for.partition"
_LINES_PER_MAP = "mapreduce.input.lineinputformat.linespermap"
_INPUT_FORMATS = ("TextInputFormat", "KeyValueTextInputFormat", "NLineInputFormat")
_CODECS = {"GzipCodec": "gzip", "BZip2Codec": "bzip2", "ZStandardCodec": "zstd"}


def parse_options(arguments: list[str]) -> dict[str, list[str]]:
    """Return the values of each option. `arguments` must not contain generic options."""
    parsed_options, unrecognized = _PARSER.parse_arguments(arguments)
    if unrecognized:
        argument = unrecognized[0]
        if (name := argument.lstrip("-")) in _UNSUPPORTED_OPTIONS:
            raise _create_unsupported_error(f"-{name}")
        raise InvalidArgumentError(
            describe_unicode_dash(argument)
            or f"Unexpected argument {argument}. A command with spaces must be in quotes."
        )
    options: dict[str, list[str]] = defaultdict(list)
    for name, value in parsed_options:
        options[name].append(value)
    for name in ("input", "output"):
        if name not in options:
            raise InvalidArgumentError(f"Required argument: -{name} <name>")
    return options


def resolve_deprecated_names(properties: dict[str, str]) -> dict[str, str]:
    return {_DEPRECATED_PROPERTY_NAMES.get(name, name): value for name, value in properties.items()}


class StreamingOptionTranslator:
    def __init__(self, options: dict[str, list[str]], properties: dict[str, str]) -> None:
        self._options = options
        specified = (
            dict(split_assignment(text, "-jobconf") for text in options["jobconf"]) | properties
        )
        self.properties = resolve_deprecated_names(specified)
        for name in filter(_UNSUPPORTED_PROPERTIES.fullmatch, specified):
            if specified[name] != "text":
                raise _create_unsupported_error(f"-D {name}")
        if reducer_count := self._get_option("numReduceTasks"):
            self.properties["mapreduce.job.reduces"] = reducer_count
        if self._get_option("reducer") == "NONE":
            self.properties["mapreduce.job.reduces"] = "0"
        deprecated_properties = {
            old: self.properties[new]
            for old, new in _DEPRECATED_PROPERTY_NAMES.items()
            if new in self.properties
        }
        self._env = {
            re.sub(r"[^A-Za-z0-9]", "_", k): v
            for k, v in (deprecated_properties | self.properties).items()
        }
        self._env |= dict(split_assignment(text, "-cmdenv") for text in options["cmdenv"])

    def build_job_keys(self) -> dict[str, Any]:
        """Return the job.yaml keys that are equivalent to the options and properties."""
        options, get_property = self._options, self.properties.get
        self._get_class_name("io", "text")
        self._get_class_name("outputformat", "TextOutputFormat")
        keys = {
            "name": get_property("mapreduce.job.name", "streaming"),
            "input": [p for text in options["input"] for p in re.split(r",(?![^{]*\})", text)],
            "output": self._get_option("output"),
            "recursive": self._get_boolean(
                "mapreduce.input.fileinputformat.input.dir.recursive", False
            ),
            "split_size": None if self.needs_input_size else self._get_max_split_size(),
            **self._build_map_keys(),
            "combiner": self._build_command_spec("combiner"),
            "reducer": self._build_command_spec("reducer"),
            "reducers": get_property("mapreduce.job.reduces", "1"),
            **self._build_key_field_specs(),
            "separator": get_property("mapreduce.output.textoutputformat.separator"),
            "compress": self._get_codec(),
            "plain_part_names": True,
            "skip_empty_parts": bool(options["lazyOutput"]),
            "files": [*options["file"], *self._get_list_option("files"), *options["cacheFile"]],
            "archives": [*self._get_list_option("archives"), *options["cacheArchive"]],
            "timeout": f"{get_property('mapreduce.task.timeout', '600000')}ms",
            "max_attempts": self._get_max_attempts(),
            "speculation": all(
                self._get_boolean(f"mapreduce.{task_type}.speculative", True)
                for task_type in ("map", "reduce")
            ),
        }
        for name, text in self.properties.items():
            if name.startswith("minimr."):  # For the job keys that Hadoop has no property for.
                key = name.removeprefix("minimr.")
                keys[key] = yaml_files.parse_value(key, text)
        return {key: value for key, value in keys.items() if value is not None}

    def find_warnings(self) -> list[str]:
        """Return a message for each property that has no effect without another setting."""
        requirements = {}
        if not self.properties.get(_COMPARATOR_CLASS):
            comparator = "org.apache.hadoop.mapred.lib.KeyFieldBasedComparator"
            requirements[_COMPARATOR_OPTIONS] = f"-D {_COMPARATOR_CLASS}={comparator}"
        if not self._has_key_field_partitioner():
            for name in (_PARTITIONER_OPTIONS, _PARTITIONER_FIELD_COUNT):
                requirements[name] = "-partitioner KeyFieldBasedPartitioner"
        if self._get_class_name("inputformat", *_INPUT_FORMATS) != "NLineInputFormat":
            requirements[_LINES_PER_MAP] = "-inputformat NLineInputFormat"
        return [
            f"Warning: -D {name}={self.properties[name]} has no effect without {requirement}."
            for name, requirement in requirements.items()
            if name in self.properties
        ]

    @property
    def needs_input_size(self) -> bool:
        """Whether the split size must come from `compute_split_size`."""
        names = self.properties.keys()
        return "minimr.split_size" not in names and bool(
            names & {_MIN_SPLIT_SIZE, "mapreduce.job.maps"}
        )

    def compute_split_size(self, input_size: int) -> Size:
        """Return the split size. As in Hadoop, the minimum size is only a lower bound."""
        size = self._get_max_split_size()
        if not size and (map_count := self._get_count("mapreduce.job.maps")):
            size = -(-input_size // map_count)
        return Size(
            max(self._get_size(_MIN_SPLIT_SIZE), size or compute_default_split_size(input_size))
        )

    def _get_max_split_size(self) -> int | None:
        return self._get_size(_MAX_SPLIT_SIZE) or None

    def _get_size(self, name: str) -> int:
        try:
            return int(Size.parse(self.properties.get(name, 0)))
        except ValueError as error:
            raise InvalidArgumentError(f"-D {name}: {error}.") from None

    def _get_count(self, name: str) -> int | None:
        if (text := self.properties.get(name)) is None:
            return None
        if not text.strip().isdecimal():
            raise InvalidArgumentError(f"-D {name} takes a non-negative integer, not {text}.")
        return int(text)

    def _get_max_attempts(self) -> int | None:
        """Return the larger of the map and reduce limits, as a job has only one limit."""
        counts = [
            self._get_count(f"mapreduce.{task_type}.maxattempts") for task_type in ("map", "reduce")
        ]
        return max((count for count in counts if count is not None), default=None)

    def _has_key_field_partitioner(self) -> bool:
        name = self._get_class_name("partitioner", "HashPartitioner", "KeyFieldBasedPartitioner")
        return name == "KeyFieldBasedPartitioner"

    def _get_option(self, name: str) -> str | None:
        return self._options[name][-1] if self._options[name] else None

    def _get_list_option(self, name: str) -> list[str]:
        return [item for text in self._options[name] for item in text.split(",") if item]

    def _get_boolean(self, name: str, default: bool) -> bool:
        return self.properties.get(name, str(default)).lower() == "true"

    def _get_class_name(self, option: str, *supported: str) -> str:
        """Return the unqualified class name given for `option`. The default is `supported[0]`."""
        specified = self._get_option(option) or supported[0]
        if (name := specified.rpartition(".")[2]) not in supported:
            raise _create_unsupported_error(f"-{option} {specified}", supported)
        return name

    def _build_map_keys(self) -> dict[str, Any]:
        get_property, mapper = self.properties.get, self._build_command_spec("mapper")
        input_format = self._get_class_name("inputformat", *_INPUT_FORMATS)
        keys = {
            "mapper": mapper,
            "record_delimiter": _unescape_delimiter(
                get_property("textinputformat.record.delimiter", "")
            )
            or None,
        }
        ignores_key = bool(mapper) and self._get_boolean(
            "stream.map.input.ignoreKey", input_format == "TextInputFormat"
        )
        if input_format == "KeyValueTextInputFormat":
            if ignores_key:
                raise _create_unsupported_error(
                    f"-D stream.map.input.ignoreKey=true with {input_format}"
                )
            name = "mapreduce.input.keyvaluelinerecordreader.key.value.separator"
            return keys | {
                "format": "keyvalue",
                "delimiter": _unescape_tabs(get_property(name, "\t"))[:1],
            }
        if input_format == "NLineInputFormat":
            keys["lines_per_map"] = get_property(_LINES_PER_MAP, "1")
        return keys if ignores_key else keys | {"format": "offsets"}

    def _build_command_spec(self, role: str) -> Any:
        """Return the value of the job key `role`: mapper, combiner or reducer."""
        command = self._get_option(role)
        if command in (None, "NONE") or re.fullmatch(
            r"org\.apache\.\S+\.Identity\w+", command or ""
        ):
            return None
        if role == "reducer" and str(command).lower() == AGGREGATE:
            return AGGREGATE
        if re.fullmatch(r"(org|com|edu)(\.\w+)+\.[A-Z]\w+", command or ""):
            raise _create_unsupported_error(f"-{role} {command}, a Java class,")
        task_type, get_property = "map" if role == "mapper" else "reduce", self.properties.get
        output_separator = get_property(f"stream.{task_type}.output.field.separator")
        keys = {
            "command": command,
            "input_separator": _unescape_tabs(
                get_property(f"stream.{task_type}.input.field.separator", "\t")
            ),
            "output_separator": output_separator and _unescape_tabs(output_separator),
            "key_fields": get_property(f"stream.num.{task_type}.output.key.fields"),
            "check_exit": self._get_boolean("stream.non.zero.exit.is.failure", True),
            "env": self._env,
        }
        # A combiner inherits each omitted setting from the mapper.
        return {key: value for key, value in keys.items() if value is not None}

    def _build_key_field_specs(self) -> dict[str, Any]:
        get_property, keys = self.properties.get, {}
        separator = _unescape_tabs(get_property("mapreduce.map.output.key.field.separator", "\t"))
        if self._has_key_field_partitioner():
            count = get_property(_PARTITIONER_FIELD_COUNT)
            options = f"-k1,{count}" if count else get_property(_PARTITIONER_OPTIONS, "")
            keys["partitioner"] = {"key_fields": options, "separator": separator}
        if comparator := get_property(name := _COMPARATOR_CLASS):
            if not comparator.endswith(".KeyFieldBasedComparator"):
                raise _create_unsupported_error(
                    f"-D {name}={comparator}", ("KeyFieldBasedComparator",)
                )
            options = get_property(_COMPARATOR_OPTIONS, "")
            keys["order"] = {"key_fields": options, "separator": separator}
        return keys

    def _get_codec(self) -> str | None:
        if not self._get_boolean(name := "mapreduce.output.fileoutputformat.compress", False):
            return None
        codec = self.properties.get(f"{name}.codec", "DefaultCodec").rpartition(".")[2]
        if codec not in _CODECS:
            raise _create_unsupported_error(f"-D {name}.codec={codec}", tuple(_CODECS))
        return _CODECS[codec]


def _unescape_tabs(text: str) -> str:
    return text.replace("\\t", "\t")


def _unescape_delimiter(text: str) -> str:
    return _unescape_tabs(text).replace("\\n", "\n").replace("\\r", "\r")


def _create_unsupported_error(
    description: str, supported: tuple[str, ...] = ()
) -> InvalidArgumentError:
    alternatives = f" Supported values: {', '.join(supported)}." if supported else ""
    return InvalidArgumentError(
        f"{description} is not supported, and would change the result.{alternatives}"
    )
