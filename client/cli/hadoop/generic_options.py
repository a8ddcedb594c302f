"""Hadoop's generic options (`-D`, `-fs`, `-conf`), which are accepted at any position."""

import re
from dataclasses import dataclass, field
lazy from xml.etree import ElementTree

from minimr.errors import InvalidArgumentError

from .option_parser import Arity, OptionParser, split_assignment

_MAX_SUBSTITUTIONS = 20
_STORE_PROPERTY = re.compile(r"dfs\.(replication|block\.?size)")
_PARSER = OptionParser(
    dict.fromkeys(("-cluster", "fs", "conf", "additionalconfspec"), Arity.ONE)
    | {"D": Arity.PROPERTY},
    lambda name: InvalidArgumentError(f"-{name} needs a value."),
    attached_value_patterns={"-cluster": "-cluster=(.*)", "D": "D(.*)"},
    allows_interspersed_operands=True,
)


@dataclass
class GenericOptions:
    cluster_file: str | None = None
    # For `fs`, which rejects unknown properties: all of -D, and the store's properties in -conf.
    properties: dict[str, str] = field(default_factory=dict)
    job_properties: dict[str, str] = field(default_factory=dict)  # All of -D and -conf.


def extract_generic_options(arguments: list[str]) -> tuple[GenericOptions, list[str]]:
    """Return the generic options in `arguments`, and the remaining arguments."""
    parsed_options, remaining = _PARSER.parse_arguments(arguments)
    options = GenericOptions()
    file_properties: dict[str, str] = {}
    for option, argument in parsed_options:
        match option:
            case "-cluster":
                options.cluster_file = argument
            case "conf" | "additionalconfspec":
                file_properties |= _read_configuration(argument)
            case "D":
                name, value = split_assignment(argument, "-D")
                options.properties[name.strip()] = value
            case "fs":
                pass  # As in hdfs:// paths, the host comes from cluster.yaml.
    # -D takes precedence over -conf. Its entries come last, as a property may have two names.
    all_properties = file_properties | options.properties
    options.job_properties = {
        name: _expand_references(value, all_properties)
        for name, value in file_properties.items()
        if name not in options.properties
    } | options.properties
    options.properties = {
        name: value
        for name, value in options.job_properties.items()
        if name in options.properties or _STORE_PROPERTY.fullmatch(name)
    }
    return options, remaining


def _read_configuration(path: str) -> dict[str, str]:
    """Return the properties of a Hadoop configuration file."""
    expected = "<configuration><property><name>NAME</name><value>VALUE</value></property>..."
    try:
        root = ElementTree.parse(path.removeprefix("file://")).getroot()
    except OSError as error:
        raise InvalidArgumentError(f"-conf {path}: {error.strerror}.") from None
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InvalidArgumentError(
            f"-conf {path} is not valid XML: {error}. Expected {expected}"
        ) from None
    for element in (root, *root):
        if element.tag != "configuration" and (element is root or element.tag != "property"):
            raise InvalidArgumentError(
                f"-conf {path} has the element <{element.tag}>. Expected {expected}"
            )
    properties = {}
    for element in root.iter("property"):
        name, value = (element.findtext(tag, element.get(tag)) for tag in ("name", "value"))
        if name and value:
            properties[name.strip()] = value
    return properties


def _expand_references(value: str, properties: dict[str, str]) -> str:
    """Replace each `${name}` that names a property, one at a time and up to Hadoop's limit."""
    for _ in range(_MAX_SUBSTITUTIONS):
        names = (name for name in re.findall(r"\$\{([^${}]+)\}", value) if name in properties)
        if not (name := next(names, None)):
            break
        value = value.replace(f"${{{name}}}", properties[name], 1)
    return value
