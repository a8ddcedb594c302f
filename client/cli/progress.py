"""Prints a job's progress and final status on stderr, and its result on stdout."""

import dataclasses
import sys
import time
lazy import base64

from minimr.client.api.progress import NoticeReporter, TerminalBars
from minimr.client.api.status import AttemptStatus, JobStatus
from minimr.job.counters import MAP_INPUT, MAP_OUTPUT
from minimr.job.outputs import list_named_outputs
lazy from minimr.client.api.job import Job
lazy from minimr.client.runners.base import JobRunner

from .common import can_draw_progress_bars, print_json, print_stderr

_LINE_INTERVAL_SECONDS = 1.0  # The minimum, when stderr is not a terminal.


class WarningDisplay(NoticeReporter):
    """Prints a job's notices on stderr."""

    def __init__(self) -> None:
        super().__init__(print_stderr)


class _ProgressDisplay:
    """Draws progress bars on a terminal. Otherwise prints a line when a percentage changes."""

    def __init__(self) -> None:
        self._bars = TerminalBars()
        self._warnings = WarningDisplay()
        self._last_line, self._last_line_at = "", 0.0

    def show_status(self, status: JobStatus) -> None:
        self._warnings.show_warnings(status)
        if can_draw_progress_bars():
            self._bars.draw_status(status)
            return
        line = f"map {int(status.maps.progress * 100)}%"
        if status.reduces.total:
            line += f" reduce {int(status.reduces.progress * 100)}%"
        line = f"{status.stage}: {line}" if status.stage else line
        is_due = (
            status.state == "SUCCEEDED"
            or time.monotonic() - self._last_line_at > _LINE_INTERVAL_SECONDS
        )
        if line != self._last_line and is_due:
            self._last_line, self._last_line_at = line, time.monotonic()
            print_stderr(line)

    def close(self) -> None:
        self._bars.close()


def follow_job(job: Job) -> JobStatus:
    """Display the progress of `job` until it finishes, and return its final status."""
    progress = _ProgressDisplay()
    try:
        return job.wait(on_progress=progress.show_status, check=False)
    finally:
        progress.close()


def format_counters(status: JobStatus) -> list[str]:
    lines = [f"Counters: {sum(map(len, status.counters.values()))}"]
    for group, counters in status.counters.items():
        lines += [f"\t{group}", *(f"\t\t{name}={value}" for name, value in counters.items())]
    return lines


def describe_attempt(attempt: AttemptStatus) -> str:
    state = attempt.state.lower()
    stage = f" ({attempt.stage_label})" if attempt.stage_label else ""
    heading = f"== {attempt.name}{stage} on {attempt.worker}: {state} =="
    return "\n".join(filter(None, [heading, attempt.log.rstrip("\n"), attempt.reason]))


def report_completion(status: JobStatus, result: Job | JobRunner | None, as_json: bool) -> int:
    """Print the final `status` and the data of `result`, if any. Return the exit code."""
    succeeded = status.state == "SUCCEEDED"
    if succeeded:
        print_stderr("\n".join(format_counters(status)))
        counters = {
            (group, name): value
            for group, values in status.counters.items()
            for name, value in values.items()
        }
        if counters.get(MAP_INPUT) and not counters.get(MAP_OUTPUT):
            print_stderr(
                "The mapper emitted no pairs. It must yield them: printed text is only logged."
            )
        if result and (names := list_named_outputs(result.list_files())):
            print_stderr(
                f"Only the main result is printed. To keep the named outputs ({', '.join(names)}), "
                "give the job an output directory."
            )
        output_note = f" Its output is in {status.output}." if status.output else ""
        print_stderr(f"{status.id} succeeded in {status.seconds:.1f} s.{output_note}")
    else:
        print_stderr(f"{status.id} {status.state.lower()}. {status.error}")
    data = result.iterate_result() if result and succeeded else ()
    if as_json:
        report = dataclasses.asdict(status)
        if succeeded and result is not None:
            content = b"".join(data)
            try:
                report["result"] = content.decode()
            except UnicodeDecodeError:  # Parquet, or compressed text.
                report |= {"result": None, "result_base64": base64.b64encode(content).decode()}
        print_json(report)
    else:
        sys.stdout.buffer.writelines(data)
        sys.stdout.buffer.flush()
    return 0 if succeeded else 1
