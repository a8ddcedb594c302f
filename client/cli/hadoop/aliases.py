"""Translates Hadoop's command names into the equivalent minimr commands."""

import re

from minimr.errors import InvalidArgumentError

lazy from .bundled_jars import identify_bundled_jar

_CLASS_NAME = re.compile(r"(\w+\.)*[A-Z][\w$]*")
_ALIASES: dict[tuple[str, ...], list[str]] = {
    ("hadoop", "fs"): ["fs"],
    ("hadoop", "dfs"): ["fs"],
    ("hdfs", "dfs"): ["fs"],
    ("hdfs", "fsck"): ["fsck"],
    ("hadoop", "fsck"): ["fsck"],
    ("hdfs", "dfsadmin", "-report"): ["admin", "report"],
    ("hadoop", "dfsadmin", "-report"): ["admin", "report"],
    **{
        (program, "dfsadmin", command): ["dfsadmin-quota", command]
        for command in ("-setSpaceQuota", "-clrSpaceQuota", "-setQuota", "-clrQuota")
        for program in ("hdfs", "hadoop")
    },
    ("hdfs", "balancer"): ["admin", "balance"],
    ("hadoop", "balancer"): ["admin", "balance"],
    ("hadoop", "streaming"): ["streaming"],
    ("mapred", "streaming"): ["streaming"],
    ("mapred", "job"): ["job"],
    ("hadoop", "job"): ["job"],
    ("hdfs", "namenode"): ["namenode"],
    ("hadoop", "namenode"): ["namenode"],
    ("yarn", "application"): ["yarn", "application"],
    ("yarn", "app"): ["yarn", "application"],
    ("yarn", "logs"): ["yarn", "logs"],
}


def resolve_alias(arguments: list[str]) -> list[str]:
    """Return `arguments` with a leading Hadoop command replaced by its minimr equivalent."""
    if arguments[0] == "jar" and arguments[1:] and (kind := identify_bundled_jar(arguments[1])):
        return [f"{kind}-jar", *arguments[2:]]
    if arguments[0] not in ("hadoop", "hdfs", "mapred", "yarn"):
        return arguments
    if arguments[1:] in (["--help"], ["-help"], ["-h"]):
        return ["hadoop-help"]
    if arguments[1:2] == ["jar"]:
        return resolve_alias(arguments[1:])
    if arguments[1:] and (
        arguments[1] in ("classpath", "version") or _CLASS_NAME.fullmatch(arguments[1])
    ):
        return ["java", *arguments[1:]]
    for alias, command in _ALIASES.items():
        if tuple(arguments[: len(alias)]) == alias:
            remaining = arguments[len(alias) :]
            if command == ["job"] and remaining:  # `-list all` is `list`, `-kill` is `kill`.
                remaining = [
                    remaining[0].lstrip("-"),
                    *(argument for argument in remaining[1:] if argument != "all"),
                ]
            return [*command, *remaining]
    if "-safemode" in arguments:
        raise InvalidArgumentError("minimr has no safe mode. Omit this step.")
    problem = "has no counterpart in minimr" if arguments[1:] else "needs a subcommand"
    raise InvalidArgumentError(
        f"`{' '.join(arguments[:2])}` {problem}. "
        f"`minimr {arguments[0]} --help` lists the supported commands."
    )


def print_hadoop_commands(arguments: list[str]) -> int:
    """Print the help of `hadoop`, `hdfs`, `mapred` and `yarn`."""
    commands = ["hadoop jar", "yarn jar", "hadoop CLASS", "hadoop classpath", "hadoop version"]
    commands += map(" ".join, _ALIASES)
    print("Usage: minimr COMMAND [ARGUMENTS...]\n\nHadoop's commands:")
    for command in sorted(commands):
        print(f"  {command}")
    return 0
