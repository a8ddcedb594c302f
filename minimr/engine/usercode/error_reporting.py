"""Formats exceptions from a job's code, with a remedy for common causes."""

import contextlib
import itertools
import os
import re
import reprlib
import sys
import traceback
from pathlib import Path

from minimr.engine.context import AttemptContext
from minimr.errors import MinimrError, NonRetryableJobError, TaskError

from .python2 import is_python2_error

_ENGINE_DIRECTORY = str(Path(__file__).parent.parent)
short_repr = reprlib.Repr(maxstring=200, maxother=200)


def convert_error(error: BaseException, context: AttemptContext, heading: str) -> MinimrError:
    frames = list(traceback.walk_tb(error.__traceback__))
    for (caller, line_number), (callee, _) in itertools.pairwise(frames):
        if callee.f_globals.get("__name__") in ("bdb", "pdb"):
            return NonRetryableJobError(
                f"{heading}\nThe debugger stopped at the breakpoint() in "
                f"{Path(caller.f_code.co_filename).name}, line {line_number}, and was quit or had "
                "no terminal. Only `minimr run --engine inline` attaches a terminal to a task: "
                "debug with that, or remove the breakpoint."
            )
    return TaskError(format_traceback(error, context, heading))


def format_traceback(error: BaseException, context: AttemptContext, heading: str) -> str:
    """Format the traceback of `error` without engine frames, and with relative job paths."""
    report = traceback.TracebackException.from_exception(error)
    chained_report: traceback.TracebackException | None = report
    while chained_report:
        chained_report.stack[:] = [
            frame
            for frame in chained_report.stack
            if not frame.filename.startswith((_ENGINE_DIRECTORY, "<frozen ", contextlib.__file__))
        ]
        chained_report = chained_report.__cause__ or chained_report.__context__
    text = "".join(report.format()).replace(f"{context.code}{os.sep}", "")
    return f"{heading}\n{text}{_suggest_remedy(error, text)}".rstrip()


def _suggest_remedy(error: BaseException, traceback_text: str) -> str:
    if is_python2_error(traceback_text):
        return "This looks like Python 2 code. A job's functions run on Python 3: convert them."
    if isinstance(error, ModuleNotFoundError):
        return (
            f"Add the package that provides `{error.name}` to the job's `requirements`, or install "
            f"it on every worker (this one runs {sys.executable}). "
            "Only the .py files in the job's directory, and the packages there that it imports, "
            "are shipped. List other modules under `files:`."
        )
    if isinstance(error, FileNotFoundError):
        return "A file that the job's code reads must be listed under `files:` in the job."
    if isinstance(error, SystemExit):
        return "A job's code must not exit. To skip a record, return."
    if isinstance(error, TypeError | AttributeError) and re.search("['\"]Values['\"]", str(error)):
        return (
            "A reducer takes (key, values), not two values, and `values` is an iterator. For a "
            "list, write `values = list(values)`."
        )
    return ""
