"""Terminates a child process that a job's function forked, when the child leaves that function.

Otherwise the child would run the rest of the attempt a second time and write to its parent's
output. Children that exit explicitly, such as those of `multiprocessing`, are not affected.
"""

import contextlib
import functools
import os
import sys
import traceback
from types import CodeType, FrameType

_ENGINE_PACKAGE = "minimr.engine."
_TOOL_ID = 4  # The sys.monitoring tool id. Python reserves 0, 1, 2 and 5 for its own tools.
_EVENTS = sys.monitoring.events


@functools.cache
def install_fork_guard() -> None:
    """Register the at-fork hook, before job code runs. It ignores forks outside engine calls."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_monitor_job_frame)


def _monitor_job_frame() -> None:
    job_frame = _find_job_frame(sys._getframe().f_back)
    if not job_frame:
        return

    def exit_on_result(code: CodeType, offset: int, value: object) -> None:
        if sys._getframe(1) is job_frame:
            _exit_child(
                0,
                f"Process {os.getpid()}, forked in {code.co_name}(), left that function and was "
                "ended. Only the parent's pairs are output. End a child with os._exit().\n",
            )

    def exit_on_exception(code: CodeType, offset: int, error: BaseException) -> None:
        if sys._getframe(1) is not job_frame:
            return
        if isinstance(error, SystemExit) and isinstance(error.code, int | None):
            _exit_child(error.code or 0, "")
        _exit_child(1, "".join(traceback.format_exception(error)))

    if sys.monitoring.get_tool(_TOOL_ID) is None:
        sys.monitoring.use_tool_id(_TOOL_ID, "minimr")
    sys.monitoring.register_callback(_TOOL_ID, _EVENTS.PY_RETURN, exit_on_result)
    sys.monitoring.register_callback(_TOOL_ID, _EVENTS.PY_YIELD, exit_on_result)
    sys.monitoring.register_callback(_TOOL_ID, _EVENTS.PY_UNWIND, exit_on_exception)
    events = _EVENTS.PY_RETURN | _EVENTS.PY_YIELD | _EVENTS.PY_UNWIND
    sys.monitoring.set_local_events(_TOOL_ID, job_frame.f_code, events)


def _find_job_frame(frame: FrameType | None) -> FrameType | None:
    """Return the frame called by the innermost engine frame, or None if there is none."""
    while frame and (caller := frame.f_back):
        if str(caller.f_globals.get("__name__")).startswith(_ENGINE_PACKAGE):
            return frame
        frame = caller
    return None


def _exit_child(exit_code: int, message: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, message.encode(errors="backslashreplace"))
    os._exit(exit_code & 0xFF)
