"""The `minimr` command. A subcommand's module is imported only when that subcommand runs."""

import gc
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn
lazy import runpy
lazy import signal

import click

from minimr import __version__
from minimr.errors import MinimrError
lazy from minimr.util.platform_support import get_stop_signals

from .common import cluster_option, print_stderr
lazy from .admin import admin_group
lazy from .chaos import chaos_group
lazy from .check import check_job
lazy from .diff import compare_outputs
lazy from .doctor import diagnose_machine
lazy from .down import stop_cluster
lazy from .example import copy_example
lazy from .fsck import check_store
lazy from .hadoop.aliases import print_hadoop_commands, resolve_alias
lazy from .hadoop.dfsadmin import change_quotas
lazy from .hadoop.examples_jar import run_example
lazy from .hadoop.home import write_hadoop_home
lazy from .hadoop.java import run_jar, run_java_command
lazy from .hadoop.namenode import run_namenode
lazy from .hadoop.shell import run_shell
lazy from .hadoop.streaming import run_streaming, run_streaming_jar
lazy from .hadoop.yarn import yarn_group
lazy from .init import create_cluster_files
lazy from .job import job_group
lazy from .run import run_job
lazy from .status import show_cluster_status
lazy from .submit import submit_job
lazy from .ui import serve_ui
lazy from .up import start_cluster


class _PassthroughCommand(click.Command):
    """A command whose handler parses the arguments itself and returns the exit code."""

    def __init__(self, handler: Callable[[list[str]], int]) -> None:
        super().__init__(name=None)
        self._handler = handler

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.args = args
        return args

    def invoke(self, ctx: click.Context) -> NoReturn:
        cluster_file = ctx.meta.get("cluster_file")
        cluster_arguments = ["--cluster", cluster_file] if cluster_file else []
        ctx.exit(self._handler([*cluster_arguments, *ctx.args]))


def _create_module_command(module_name: str) -> click.Command:
    """Return a command that is equivalent to `python -m MODULE_NAME`.

    The module is named by string, because the client must not import the master or the worker.
    """

    def run_module(arguments: list[str]) -> int:
        sys.argv[1:] = arguments
        runpy.run_module(module_name, run_name="__main__")
        return 0

    return _PassthroughCommand(run_module)


# The loader and the help summary of each subcommand. Calling a loader resolves its lazy import.
# A command without a summary is reached only through a Hadoop alias.
_COMMANDS: dict[str, tuple[Callable[[], click.Command], str]] = {
    "run": (lambda: run_job, "Run a job on local files, on a temporary cluster."),
    "up": (lambda: start_cluster, "Start a persistent cluster on this machine."),
    "down": (lambda: stop_cluster, "Stop the daemons that `up` started, and keep their data."),
    "status": (lambda: show_cluster_status, "Show the master and its workers."),
    "fs": (
        lambda: _PassthroughCommand(run_shell),
        "Work with the store's files, as with `hadoop fs`.",
    ),
    "submit": (lambda: submit_job, "Run a job on files in the store."),
    "streaming": (
        lambda: _PassthroughCommand(run_streaming),
        "Run programs as mapper and reducer, as Hadoop Streaming does.",
    ),
    "jar": (lambda: _PassthroughCommand(run_jar), "Run a Hadoop jar, as with `hadoop jar`."),
    "java": (lambda: _PassthroughCommand(run_java_command), ""),
    "streaming-jar": (lambda: _PassthroughCommand(run_streaming_jar), ""),
    "examples-jar": (lambda: _PassthroughCommand(run_example), ""),
    "hadoop-help": (lambda: _PassthroughCommand(print_hadoop_commands), ""),
    "namenode": (lambda: _PassthroughCommand(run_namenode), ""),
    "dfsadmin-quota": (lambda: change_quotas, ""),
    "yarn": (lambda: yarn_group, ""),
    "hadoop-home": (lambda: write_hadoop_home, "Write a directory to use as $HADOOP_HOME."),
    "check": (lambda: check_job, "Run a job on a sample, and show each stage's records."),
    "job": (lambda: job_group, "List, follow or kill jobs, and read their logs."),
    "diff": (lambda: compare_outputs, "Compare two outputs, local or stored."),
    "fsck": (lambda: check_store, "Check the store for missing and corrupt blocks."),
    "admin": (lambda: admin_group, "Manage accounts, quotas, workers and backups."),
    "ui": (lambda: serve_ui, "Serve the web page and WebHDFS, or print their address."),
    "chaos": (lambda: chaos_group, "Inject faults into the cluster."),
    "simulate": (
        lambda: _create_module_command("minimr.master.simulator"),
        "Run a large cluster in virtual time.",
    ),
    "example": (lambda: copy_example, "Copy an example job to a new directory."),
    "init": (lambda: create_cluster_files, "Write cluster.yaml and cluster.pem for a lab."),
    "doctor": (lambda: diagnose_machine, "Diagnose this machine's setup and connectivity."),
    "master": (
        lambda: _create_module_command("minimr.master"),
        "Run the master in the foreground.",
    ),
    "worker": (lambda: _create_module_command("minimr.worker"), "Run a worker in the foreground."),
}


class _LazyGroup(click.Group):
    """The group of `_COMMANDS`. Printing its help loads no subcommand."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        load_command, _ = _COMMANDS[cmd_name]
        return load_command()

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        return super().resolve_command(ctx, resolve_alias(args))

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(
                [(name, summary) for name, (_, summary) in _COMMANDS.items() if summary]
            )

    def invoke(self, ctx: click.Context) -> Any:
        # Each stop signal raises KeyboardInterrupt, so that cleanup runs as it does after Ctrl-C.
        for signal_number in get_stop_signals():
            signal.signal(signal_number, signal.default_int_handler)
        return super().invoke(ctx)


@click.group("minimr", cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="minimr")
@cluster_option
def root_group() -> None:
    """A MapReduce cluster with its own replicated file store.

    Hadoop's file and job commands work with the prefix `minimr`: `minimr hadoop fs -ls /`.
    """


def main(arguments: Sequence[str] | None = None) -> NoReturn:

    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        exit_code = root_group.main(
            arguments, "minimr", standalone_mode=False, windows_expand_args=False
        )
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        exit_code = error.exit_code
    except click.Abort, KeyboardInterrupt:
        print_stderr("minimr: Interrupted.")
        exit_code = 130
    except (
        BrokenPipeError
    ):  # As with `| head`. Redirect stdout, so that the flush at exit succeeds.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        exit_code = 1
    except (MinimrError, OSError) as error:
        print_stderr(f"minimr: {error}")
        exit_code = 1
    if "minimr.engine" not in sys.modules:  # A job's code may rely on its finalizers.
        gc.freeze()  # Otherwise the collections at exit take a sixth of a short command's time.
    sys.exit(exit_code or 0)
