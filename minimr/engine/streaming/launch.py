"""Resolves a command to an argument list, whatever its script's mode, line endings or #! path."""

import os
import re
import shutil
import sys
from pathlib import Path

from minimr.errors import TaskError
from minimr.job.spec import Command, split_command

_PYTHON = re.compile(r"(python[\d.]*|py)(\.exe)?", re.IGNORECASE)
_PLAIN_PYTHON = re.compile(r"(python3?|py)(\.exe)?", re.IGNORECASE)
_WORKER_PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"
# In a #! line these directories denote the system's Python, whatever its local path.
_SYSTEM_DIRECTORY = re.compile(r"^/?(usr/|usr/local/|opt/homebrew/)?bin/(env/)?(?=python[\d.]*$)")
_CAT = "import shutil, sys; shutil.copyfileobj(sys.stdin.buffer, sys.stdout.buffer)"
_SHEBANG = re.compile(rb"(?:\xef\xbb\xbf)?#! *(?:\S*/env +(?:-S +)?)?([^\r\n]+)")


def resolve_arguments(
    command: Command, working_directory: Path, search_path: str = ""
) -> list[str]:
    """Return the argument list for `command`. `search_path` is the PATH of its environment."""
    program, *arguments = split_command(command.command) or [command.command]
    if (script := working_directory / program).is_file():
        interpreter = _prepare_script(script, working_directory)
        if not interpreter:
            return [str(script), *arguments]
        program, arguments = interpreter[0], [*interpreter[1:], str(script), *arguments]
    if _PLAIN_PYTHON.fullmatch(program):
        return [sys.executable, *arguments]
    if executable := _find_program(program, working_directory, search_path):
        return [executable, *arguments]
    if program == _WORKER_PYTHON:
        return [sys.executable, *arguments]
    if Path(program).name == "cat" and not arguments:  # Windows has no `cat`.
        return [sys.executable, "-P", "-c", _CAT]
    if (working_directory / program).is_symlink():
        link_target = os.path.realpath(working_directory / program)
        remedy = f"It is a symlink to {link_target}: install that on every worker."
    elif _PYTHON.fullmatch(Path(program).name):
        remedy = "Install it on every worker, or name `python3` in the command or the #! line, "
        remedy += f"which is the worker's {_WORKER_PYTHON}."
    else:
        remedy = "Install it on every worker; or, if it is your own script, ship it with `files:`."
    raise TaskError(
        f"There is no program `{program}` on this worker, for the command `{command.command}`. "
        f"{remedy}"
    )


def _prepare_script(script: Path, working_directory: Path) -> list[str]:
    """Return the interpreter and options of `script`. Convert a shipped one's CRLF to LF."""
    with script.open("rb") as file:
        shebang = _SHEBANG.match(file.read(256))
    interpreter = shebang[1].decode(errors="replace").split() if shebang else []
    if not interpreter:
        return ["python"] if script.suffix == ".py" else []
    is_shipped = script.resolve().is_relative_to(working_directory.resolve())
    if is_shipped and b"\0" not in (text := script.read_bytes()):  # A zipapp has a #! line too.
        script.write_bytes(text.replace(b"\r\n", b"\n"))
    name = _SYSTEM_DIRECTORY.sub("", interpreter[0])
    if _PLAIN_PYTHON.fullmatch(name) or not os.path.isfile(interpreter[0]):
        interpreter[0] = name
    return interpreter


def _find_program(program: str, working_directory: Path, search_path: str) -> str | None:
    name = Path(program).name
    if name != program:
        executable = shutil.which(working_directory / program)
        # Do not fall back to a Python with different packages.
        if executable or _PYTHON.fullmatch(name):
            return executable
    directories = [
        str(working_directory / entry) for entry in search_path.split(os.pathsep) if entry
    ]
    return shutil.which(name, path=os.pathsep.join(directories)) or shutil.which(name)
