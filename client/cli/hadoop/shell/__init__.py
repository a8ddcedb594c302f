"""`minimr fs`: Hadoop's file shell, with its flags, columns, error formats and exit codes."""

import contextlib

from minimr.client.cli.hadoop.generic_options import extract_generic_options
from minimr.client.cli.hadoop.option_parser import describe_unicode_dash
from minimr.errors import MinimrError

from . import attribute_commands, copy_commands, list_commands, namespace_commands, read_commands
from .dispatcher import COMMANDS, ShellContext, UsageError, register_command

__all__ = [
    "attribute_commands",
    "copy_commands",
    "list_commands",
    "namespace_commands",
    "read_commands",
    "run_shell",
]

_EXIT_USAGE_ERROR = 255


def run_shell(arguments: list[str]) -> int:
    """Run one file shell command, and return its exit code."""
    shell = ShellContext()
    try:
        with contextlib.closing(shell):
            shell.generic_options, arguments = extract_generic_options(arguments)
            _dispatch_command(shell, arguments)
    except UsageError as error:
        shell.print_stderr(f"-{shell.name}: {error}" if shell.name else str(error))
        shell.print_stderr(COMMANDS[shell.name].usage if shell.name else "Try `minimr fs -help`.")
        return _EXIT_USAGE_ERROR
    except MinimrError as error:
        shell.report_error(error)
    except KeyboardInterrupt:
        shell.print_stderr(f"{shell.name}: Interrupted")
        return 130
    return shell.exit_code


def _dispatch_command(shell: ShellContext, arguments: list[str]) -> None:
    if arguments in ([], ["--help"], ["-h"]):
        shell.exit_code, arguments = 0 if arguments else _EXIT_USAGE_ERROR, ["-help"]
    for argument in arguments:
        # Only letters may follow the dash, so that a path such as a date range is accepted.
        if (
            argument[1:].isascii()
            and argument[1:].isalpha()
            and (message := describe_unicode_dash(argument))
        ):
            raise UsageError(message)
    command_name = arguments[0]
    if command_name[:1] != "-" or command_name[1:] not in COMMANDS:
        hint = f"\nDid you mean -{command_name}?  This command begins with a dash."
        raise UsageError(
            f"{command_name}: Unknown command" + (hint if command_name in COMMANDS else "")
        )
    shell.name = command_name[1:]
    COMMANDS[shell.name].run_handler(shell, arguments[1:])


@register_command("help usage", "[command ...]")
def show_help(shell: ShellContext, names: list[str]) -> None:
    """Print the help of the given commands, or of all commands."""
    for name in [name.lstrip("-") for name in names] or sorted(COMMANDS):
        if name not in COMMANDS:
            raise UsageError(f"-{name} is not a command")
        print(COMMANDS[name].synopsis)
        if shell.name == "help":
            print("\n".join(f"    {line}".rstrip() for line in COMMANDS[name].help.splitlines()))
    if not names:
        print("\nRelative paths start at /user/NAME. Quote globs, so that the store expands them.")
        print("At any position: --cluster FILE, -D dfs.replication=N, -D dfs.blocksize=SIZE")
