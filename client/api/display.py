"""Renders a job's status as HTML for Jupyter.

Styles are inline and text inherits its colour, so the result suits any theme. All text that comes
from a job is escaped.
"""

from collections.abc import Iterable
from html import escape
from typing import TYPE_CHECKING

from minimr.job.counters import BUILT_IN_GROUPS, MAP_INPUT, MAP_OUTPUT, REDUCE_OUTPUT

if TYPE_CHECKING:
    from .status import JobStatus, Phase

_STATE_COLOURS = {"RUNNING": "#2b6cb0", "SUCCEEDED": "#1d7a5a", "FAILED": "#c22f2a"}
_MAX_SUMMARY_COUNTERS = 8  # The others are in a collapsed section.


def describe_phase(phase: Phase, stage: str | None) -> str:
    running = f", {phase.running} running" if phase.running else ""
    return f"{phase.done}/{phase.total} done{running}" + (f" ({stage})" if stage else "")


def render_progress(status: JobStatus) -> str:
    """Return a progress bar for the maps, and one for the reduces if there are any."""
    return "".join(
        f'<div><span style="display:inline-block;width:4.5em">{name}</span>'
        '<span role="progressbar" style="display:inline-block;width:16em;height:.7em;'
        f'background:linear-gradient(90deg,#3b82c4 {phase.progress:.0%},#8884 0)">'
        f"</span> {escape(describe_phase(phase, status.stage))}</div>"
        for name, phase in (("map", status.maps), ("reduce", status.reduces))
        if phase.total
    )


def render_summary(status: JobStatus, timeline_svg: str = "", note: str = "") -> str:
    """Return the state, the main counters, any error and notices, `timeline_svg` and `note`."""
    colour = _STATE_COLOURS.get(status.state, "#636b74")
    sections = [
        f"<div><b>{escape(status.name)}</b> {escape(status.id)} "
        f'<span style="background:{colour};color:#fff;border-radius:.8em;padding:.1em .7em">'
        f"{status.describe_state()}</span></div>",
        render_progress(status) if status.state == "RUNNING" else "",
        _render_fields(_list_main_fields(status)),
        _render_text(status.error or status.waiting_for or ""),
        _render_details("Notices", status.notices),
        _render_details(
            "Counters",
            [
                f"{group}: {name} = {amount:,}"
                for group, amounts in status.counters.items()
                for name, amount in amounts.items()
            ],
        ),
        timeline_svg,
        f"<div><i>{escape(note)}</i></div>" if note else "",
    ]
    # The classes stop MathJax from typesetting the text between two dollar signs.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="max-width:900px;line-height:1.7">'
        f"{''.join(sections)}</div>"
    )


def _list_main_fields(status: JobStatus) -> list[tuple[str, str]]:
    amounts = [
        (name, status.counters[group][name])
        for group, name in (MAP_INPUT, MAP_OUTPUT, REDUCE_OUTPUT)
        if name in status.counters.get(group, {})
    ]
    for group, counters in status.counters.items():
        if group not in BUILT_IN_GROUPS:
            amounts += counters.items()
    fields = [(name, f"{amount:,}") for name, amount in amounts[:_MAX_SUMMARY_COUNTERS]]
    return [("Output", status.output), *fields] if status.output else fields


def _render_fields(fields: Iterable[tuple[str, str]]) -> str:
    items = (f"<span>{escape(name)} <b>{escape(value)}</b></span>" for name, value in fields)
    return f'<div style="display:flex;flex-wrap:wrap;column-gap:1.6em">{" ".join(items)}</div>'


def _render_text(text: str) -> str:
    style = "white-space:pre-wrap;margin:.3em 1em;max-height:24em;overflow:auto;line-height:1.4"
    return f'<pre style="{style}">{escape(text)}</pre>' if text else ""


def _render_details(title: str, lines: list[str]) -> str:
    if not lines:
        return ""
    summary = f'<summary style="cursor:pointer">{title} ({len(lines)})</summary>'
    return f"<details>{summary}{_render_text('\n'.join(lines))}</details>"
