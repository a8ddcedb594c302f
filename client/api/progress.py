"""Shows a running job's progress and notices, on a terminal or in a notebook."""

import contextlib
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

lazy from tqdm import tqdm

from .status import JobStatus
lazy from .display import describe_phase, render_progress

_BLOCKED_REPORT_DELAY_SECONDS = 1.5


class NoticeReporter:
    """Reports each of a job's notices once, and why the job is blocked if that lasts."""

    def __init__(self, report: Callable[[str], None]) -> None:
        self._report = report
        self._reported_notices: set[str] = set()
        self._blocked_reason, self._blocked_since = "", 0.0

    def show_warnings(
        self,
        status: JobStatus,
        hide_bars: Callable[[], AbstractContextManager[None]] = contextlib.nullcontext,
    ) -> None:
        """Report what is new in `status`, inside the context that `hide_bars` returns."""
        messages = [n for n in dict.fromkeys(status.notices) if n not in self._reported_notices]
        self._reported_notices.update(messages)
        reason = status.waiting_for or ""
        if reason != self._blocked_reason:
            self._blocked_reason, self._blocked_since = reason, time.monotonic()
        elif reason and time.monotonic() - self._blocked_since > _BLOCKED_REPORT_DELAY_SECONDS:
            self._blocked_since = float("inf")
            messages.append(f"Waiting: {reason}")
        for message in messages:
            with hide_bars():
                self._report(message)


class ProgressBars:
    """The interface of a progress display. This base class draws nothing."""

    def draw_status(self, status: JobStatus) -> None:
        """Draw or update the bars. Draw none if the job finished before the first call."""

    def hide_temporarily(self) -> AbstractContextManager[None]:
        """Return a context in which other text can be printed."""
        return contextlib.nullcontext()

    def close(self) -> None:
        """Erase the bars."""


class TerminalBars(ProgressBars):
    def __init__(self) -> None:
        self._bars: dict[str, Any] = {}

    def draw_status(self, status: JobStatus) -> None:
        if not self._bars and status.state != "RUNNING":
            return
        for name, phase in (("map", status.maps), ("reduce", status.reduces)):
            if phase.total or name in self._bars:
                if name not in self._bars:
                    bar_format = f"{name:6} {{percentage:3.0f}}% |{{bar:30}}| {{desc}}"
                    self._bars[name] = tqdm(total=1, bar_format=bar_format, leave=False)
                self._bars[name].n = min(1, phase.progress)
                self._bars[name].set_description_str(describe_phase(phase, status.stage))

    def hide_temporarily(self) -> AbstractContextManager[None]:
        return tqdm.external_write_mode(file=sys.stderr)

    def close(self) -> None:
        for bar in reversed(self._bars.values()):
            bar.close()


class _NotebookBars(ProgressBars):
    """Updates one HTML output in place, which needs no widget extension."""

    def __init__(self, display: Callable[..., Any]) -> None:
        self._display = display
        self._handle: Any = None
        self._html = ""

    def draw_status(self, status: JobStatus) -> None:
        if status.state != "RUNNING" or (html := render_progress(status)) == self._html:
            return
        self._html = html
        bundle = {"text/html": html, "text/plain": repr(status)}
        if self._handle:
            self._handle.update(bundle, raw=True)
        else:
            self._handle = self._display(bundle, raw=True, display_id=True)

    def close(self) -> None:
        if self._handle:
            self._handle.update({"text/html": "", "text/plain": ""}, raw=True)


def create_progress_bars(is_enabled: bool) -> ProgressBars:
    """Return the display that suits this process: a notebook's, a terminal's, or none."""
    if not is_enabled:
        return ProgressBars()
    ipython = sys.modules.get("IPython")  # A kernel has imported it already.
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return _NotebookBars(sys.modules["IPython.display"].display)
    return TerminalBars() if sys.stderr and sys.stderr.isatty() else ProgressBars()
