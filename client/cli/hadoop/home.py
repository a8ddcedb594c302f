"""`minimr hadoop-home`, which writes a directory with the layout of a Hadoop installation."""

import os
import shlex
import shutil
import sys
from pathlib import Path

import click

from minimr.client.cli.common import cluster_option, get_cluster_file, print_stderr
from minimr.errors import InvalidArgumentError
from minimr.java.toolchain import describe_missing_java, find_toolchain

from .bundled_jars import EXAMPLES_MAIN_CLASS, STREAMING_MAIN_CLASS, build_empty_jar
from .java import get_hadoop_version

_INDEX_NAME = ".minimr-hadoop-home"  # Lists the generated files, which a later run may replace.
_PROGRAMS = ("hadoop", "hdfs", "mapred", "yarn")
_DAEMON_SCRIPTS = {
    **dict.fromkeys(("start-all", "start-dfs", "start-yarn"), "up"),
    **dict.fromkeys(("stop-all", "stop-dfs"), "down"),
}
# In Hadoop, the file system stays usable after stop-yarn.
_STOP_YARN_MESSAGE = "The same daemons run jobs and store files. Stop them with stop-dfs."


@click.command("hadoop-home")
@click.argument("directory", metavar="DIR", type=click.Path(path_type=Path))
@cluster_option
def write_hadoop_home(directory: Path) -> None:
    """Write a directory to use as $HADOOP_HOME, with Hadoop's commands and jars.

    DIR must be new, empty, or written by this command. The current cluster.yaml becomes the
    default of its commands. Run this again after moving or upgrading minimr.
    """
    directory, cluster_file = directory.absolute(), get_cluster_file()
    if cluster_file and not cluster_file.is_file():
        raise InvalidArgumentError(f"There is no cluster file {cluster_file}. Check the path.")
    files = _build_scripts(cluster_file) | _build_jars()
    _replace_files(directory, files)
    print(f"Wrote {directory}. To use its commands:")
    if sys.platform == "win32":
        print(f'  set "HADOOP_HOME={directory}"')
        print(r'  set "PATH=%HADOOP_HOME%\bin;%HADOOP_HOME%\sbin;%PATH%"')
    else:
        print(f"  export HADOOP_HOME={shlex.quote(str(directory))}")
        print('  export PATH="$HADOOP_HOME/bin:$HADOOP_HOME/sbin:$PATH"')
    if cluster_file:
        print(f"Without MINIMR_CLUSTER or ./cluster.yaml, they use {cluster_file}.")
    if remedy := describe_missing_java():
        print_stderr(f"It has no jars to compile against. {remedy} Then run this command again.")


def _build_scripts(cluster_file: Path | None) -> dict[str, bytes | Path]:
    """Return the content of each script by its relative path."""
    commands = [(f"bin/{name}", "", name) for name in _PROGRAMS]
    commands += [(f"sbin/{name}", ".sh", command) for name, command in _DAEMON_SCRIPTS.items()]
    scripts: dict[str, bytes | Path] = {
        "sbin/stop-yarn.sh": f"#!/bin/sh\necho {_STOP_YARN_MESSAGE}\n".encode(),
        "sbin/stop-yarn.cmd": f"@echo {_STOP_YARN_MESSAGE}\r\n".encode(),
    }
    for stem, suffix, command in commands:
        scripts[stem + suffix] = _build_posix_script(command, cluster_file)
        scripts[f"{stem}.cmd"] = _build_windows_script(command, cluster_file)
    return scripts


def _build_posix_script(command: str, cluster_file: Path | None) -> bytes:
    lines = ["#!/bin/sh"]
    if cluster_file:
        lines.append(
            '[ -n "$MINIMR_CLUSTER" ] || [ -f cluster.yaml ] || '
            f"export MINIMR_CLUSTER={shlex.quote(str(cluster_file))}"
        )
    lines.append(f'exec {shlex.quote(sys.executable)} -P -m minimr {command} "$@"')
    return os.fsencode("\n".join(lines) + "\n")


def _build_windows_script(command: str, cluster_file: Path | None) -> bytes:
    lines = ["@echo off", "setlocal DisableDelayedExpansion"]
    if cluster_file:
        lines.append(
            "if not defined MINIMR_CLUSTER if not exist cluster.yaml "
            f'set "MINIMR_CLUSTER={str(cluster_file).replace("%", "%%")}"'
        )
    lines += [f'"{sys.executable.replace("%", "%%")}" -P -m minimr {command} %*']
    text = "\r\n".join([*lines, "exit /b %errorlevel%", ""])
    try:  # cmd.exe decodes a script with the OEM code page.
        return text.encode("oem") if sys.platform == "win32" else os.fsencode(text)
    except UnicodeEncodeError:
        return f"@chcp 65001 >nul\r\n{text}".encode()


def _build_jars() -> dict[str, bytes | Path]:
    """Return the content, or the file to copy, of each jar by its relative path."""
    version = get_hadoop_version()
    jars: dict[str, bytes | Path] = {
        f"tools/lib/hadoop-streaming-{version}.jar": build_empty_jar(STREAMING_MAIN_CLASS),
        f"mapreduce/hadoop-mapreduce-examples-{version}.jar": build_empty_jar(EXAMPLES_MAIN_CLASS),
    }
    if not describe_missing_java():
        # The client API jar has the classes of all modules. Every program needs hadoop-common,
        # so that gets them, and the other modules' jars only have to exist.
        client_api, *libraries = find_toolchain().jars
        jars[f"common/hadoop-common-{version}.jar"] = client_api
        jars |= {f"common/lib/{jar.name}": jar for jar in libraries}
        modules = ["hdfs/hadoop-hdfs", "hdfs/hadoop-hdfs-client"]
        modules += [
            f"mapreduce/hadoop-mapreduce-client-{name}" for name in ("common", "core", "jobclient")
        ]
        jars |= {f"{module}-{version}.jar": build_empty_jar() for module in modules}
    return {f"share/hadoop/{name}": content for name, content in jars.items()}


def _replace_files(directory: Path, files: dict[str, bytes | Path]) -> None:
    """Write `files` below `directory`, and delete only the files that an earlier run wrote."""
    index_file = directory / _INDEX_NAME
    if index_file.is_file():
        previous_names = set(index_file.read_text("utf-8").splitlines())
    elif directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InvalidArgumentError(
            f"{directory} exists, and `minimr hadoop-home` did not write it. "
            "Specify a new or empty directory."
        )
    else:
        previous_names = set()
    for name in sorted(files.keys() - previous_names):
        if os.path.lexists(directory / name):
            raise InvalidArgumentError(
                f"`minimr hadoop-home` did not write {directory / name}, and will not replace it. "
                "Move it, or specify another directory."
            )
    for path in list(directory.rglob("*")):
        if path.relative_to(directory).as_posix() in previous_names:
            path.unlink()
    # The index comes first, so that an interrupted run can be repeated.
    directory.mkdir(parents=True, exist_ok=True)
    index_file.write_text("".join(f"{name}\n" for name in files), "utf-8")
    for name, content in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            shutil.copyfile(content, path)
        else:
            path.write_bytes(content)
        if path.suffix != ".jar":
            path.chmod(0o755)
