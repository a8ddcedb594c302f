"""Hadoop's Java commands: `jar`, `classpath`, `version`, and running a class by name."""

import os
import subprocess

import click

from minimr import __version__
from minimr.client.cli.common import connect_to_cluster
from minimr.java.toolchain import describe_missing_java, find_toolchain
lazy from minimr.client.cli.progress import WarningDisplay
lazy from minimr.client.runners.java_driver import run_java_main

_DEFAULT_HADOOP_VERSION = "3.5.0"
_JAR_USAGE = "Usage: minimr hadoop jar JAR [MAIN_CLASS] [ARGUMENTS...]"


def run_jar(arguments: list[str]) -> int:
    arguments = _extract_cluster_option(arguments)
    if arguments[:1] in ([], ["--help"], ["-h"]):
        print(_JAR_USAGE)
        return 0 if arguments else 255
    return _run_class(["org.apache.hadoop.util.RunJar", *arguments], default_jar=arguments[0])


def run_java_command(arguments: list[str]) -> int:
    """Run `hadoop classpath`, `hadoop version` or `hadoop CLASS`."""
    name, *rest = _extract_cluster_option(arguments)
    if name == "classpath":
        print(find_toolchain().class_path)
    elif name == "version":
        print(f"Hadoop {get_hadoop_version()}")
        print(f"This is minimr {__version__}, with the commands and the API of that version.")
    elif name == "com.sun.tools.javac.Main":
        toolchain = find_toolchain()
        entries = [toolchain.class_path, os.environ.get("HADOOP_CLASSPATH"), "."]
        class_path = os.pathsep.join(filter(None, entries))
        return subprocess.call([toolchain.javac, "-proc:none", "-cp", class_path, *rest])
    else:
        return _run_class([name, *rest], default_jar="")
    return 0


def get_hadoop_version() -> str:
    """Return the version of Hadoop's jars. Streaming tools also ask on machines without Java."""
    return _DEFAULT_HADOOP_VERSION if describe_missing_java() else find_toolchain().hadoop_version


def _run_class(arguments: list[str], default_jar: str) -> int:
    toolchain, display = find_toolchain(), WarningDisplay()
    return run_java_main(
        connect_to_cluster(), toolchain, arguments, default_jar, display.show_warnings
    )


def _extract_cluster_option(arguments: list[str]) -> list[str]:
    """Only a leading --cluster is minimr's. Every later argument belongs to the program."""
    if arguments[:1] == ["--cluster"] and arguments[1:]:
        click.get_current_context().meta["cluster_file"] = arguments[1]
        return arguments[2:]
    return arguments
