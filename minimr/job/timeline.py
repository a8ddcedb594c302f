"""Draws a job's attempts as an SVG Gantt chart, with one lane for each slot of each worker.

The plot has horizontal coordinates in percent. A page can therefore stretch and scroll it beside
the workers' names, and its text keeps its size.
"""

import html
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from minimr.stubs.jobs_pb2 import MAP, Attempt, StageStatus

_WIDTH, _NAMES_WIDTH, _RIGHT_MARGIN, _LEGEND_HEIGHT = 900, 124, 16, 28
_MIN_PLOT_WIDTH = 460  # At zoom 1, on half a laptop's screen. It decides which labels fit.
_ROW_HEIGHT, _CHARACTER_WIDTH, _MAX_NAME_LENGTH = 16, 7, 16
_COLOURS = {
    "map": "#3b82c4",
    "shuffle": "#a5d6c4",
    "reduce": "#2a9d76",
    "failed": "#d1342f",
    "lost": "#f09a1a",
    "killed": "#9aa3ad",
    "superseded": "#c9b8e8",
}
_CATEGORY_BY_STATE = {
    Attempt.FAILED: "failed",
    Attempt.LOST: "lost",
    Attempt.KILLED: "killed",
    Attempt.SUPERSEDED: "superseded",
}
_SPECULATIVE_STYLE = ' stroke="currentColor" stroke-dasharray="3 2"'
_GRID_STYLE = 'stroke="currentColor" stroke-opacity="0.18"'
_FONT_STYLE = 'font-family="system-ui, sans-serif" font-size="12"'


def format_stage_prefix(stage_number: int) -> str:
    return f"s{stage_number + 1}_" if stage_number else ""


def format_attempt_name(attempt: Attempt) -> str:
    """Return a name such as m_000003_0, with a prefix such as s2_ after the first stage."""
    kind = "m" if attempt.kind == MAP else "r"
    return f"{format_stage_prefix(attempt.stage)}{kind}_{attempt.index:06}_{attempt.number}"


def draw_timeline(attempts: Iterable[Attempt], start_ms: int, end_ms: int) -> str:
    return Timeline(attempts, start_ms, end_ms).draw_document()


class Timeline:
    """Running attempts extend to `end_ms`, and `zoom` multiplies the width."""

    def __init__(
        self,
        attempts: Iterable[Attempt],
        start_ms: int,
        end_ms: int,
        zoom: int = 1,
        stages: Sequence[StageStatus] = (),
    ) -> None:
        self._start_ms, self._end_ms, self._span_ms = start_ms, end_ms, max(end_ms - start_ms, 1)
        self._zoom = zoom
        self._stages = stages if len(stages) > 1 else ()
        self._has_steps = len({stage.step for stage in self._stages}) > 1
        self._has_rounds = any(stage.round for stage in self._stages)
        self._top = _ROW_HEIGHT * (1 + self._has_steps + self._has_rounds) + 4
        lanes_by_worker = _assign_lanes(attempts, end_ms)
        lane_count = sum(map(len, lanes_by_worker.values())) or 1
        self._lane_height = max(1.0, min(20.0, 900 / lane_count))
        self._rows: list[tuple[str, float, list[list[Attempt]]]] = []  # (name, y, lanes)
        self._height = float(self._top)
        for (name, _), lanes in lanes_by_worker.items():
            self._rows.append((name, self._height, lanes))
            self._height += max(self._lane_height * len(lanes), _ROW_HEIGHT - 2)

    def draw_document(self, is_inline: bool = False) -> str:
        """Return a complete image. If `is_inline`, it has the colours of the page around it."""
        width, height = _WIDTH * self._zoom, _LEGEND_HEIGHT + self._height + 12
        plot_width = width - _NAMES_WIDTH - _RIGHT_MARGIN
        legend = "".join(
            f'<g transform="translate({_NAMES_WIDTH + 88 * index} 8)">{swatch}'
            f"{_draw_text('19', 10, name)}</g>"
            for index, (name, swatch) in enumerate(_iterate_swatches())
        )
        # An image cannot keep the names in view as it scrolls, so it repeats them.
        repeated_names = "".join(
            f'<g transform="translate({left})" pointer-events="none" opacity="0.7">'
            f"{self.draw_names()}</g>"
            for left in range(_WIDTH, width, _WIDTH)
        )
        content = (
            f'{legend}<g transform="translate(0 {_LEGEND_HEIGHT})">{self.draw_names()}'
            f'<svg x="{_NAMES_WIDTH}" width="{plot_width}" overflow="visible">'
            f"{self._draw_plot_content()}</svg>{repeated_names}</g>"
        )
        if not is_inline:
            content = f'<rect width="100%" height="100%" fill="#fff"/><g color="#444">{content}</g>'
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height:.0f}" '
            f'{_FONT_STYLE} role="img" aria-label="Timeline">{content}</svg>'
        )

    def draw_legend(self) -> str:
        """Return the legend as HTML, which can wrap."""
        return " ".join(
            f'<span><svg width="14" height="12" overflow="visible">{swatch}</svg> {name}</span>'
            for name, swatch in _iterate_swatches()
        )

    def draw_names(self) -> str:
        """Return an SVG element with the workers' names, to put on the left of `draw_plot`."""
        x, shapes = str(_NAMES_WIDTH - 8), []
        if self._has_steps:
            shapes.append(_draw_text(x, 2 * _ROW_HEIGHT - 3, "step", "end"))
        if self._has_rounds:
            shapes.append(_draw_text(x, self._top - 8, "round", "end"))
        for name, y, _ in self._rows:
            half = _MAX_NAME_LENGTH // 2
            text = name if len(name) <= _MAX_NAME_LENGTH else f"{name[: half - 1]}…{name[-half:]}"
            shapes += [
                f'<path d="M0 {y:.1f}H{_NAMES_WIDTH}" {_GRID_STYLE}/>',
                f"<g><title>{_escape_text(name)}</title>",
                f"{_draw_text(x, y + max(11, self._lane_height * 0.7), text, 'end')}</g>",
            ]
        size = f'width="{_NAMES_WIDTH}" height="{self._height + 4:.0f}"'
        return f"<svg {size} {_FONT_STYLE}>{''.join(shapes)}</svg>"

    def draw_plot(self) -> str:
        """Return an SVG element with the axis and the bars. A style sheet must set its width."""
        return (
            f'<svg height="{self._height + 4:.0f}" {_FONT_STYLE} role="img" aria-label="Timeline">'
            f"{self._draw_plot_content()}</svg>"
        )

    def _draw_plot_content(self) -> str:
        return "".join([*self._draw_stages(), *self._draw_axis(), *self._draw_attempts()])

    def _scale_time(self, time_ms: float) -> float:
        """Return the position of `time_ms` in percent."""
        return 100 * min(max(time_ms - self._start_ms, 0), self._span_ms) / self._span_ms

    def _measure_text(self, text: str) -> float:
        """Return the most that `text` and a gap may take of the plot's width, in percent."""
        return 100 * _CHARACTER_WIDTH * (len(text) + 1) / (_MIN_PLOT_WIDTH * self._zoom)

    def _draw_axis(self) -> Iterator[str]:
        for offset_ms in _compute_ticks(self._span_ms, self._zoom):
            x, text = self._scale_time(self._start_ms + offset_ms), f"{offset_ms / 1000:g} s"
            # Grid lines would look like boundaries of stages.
            bottom = _ROW_HEIGHT - 2 if self._stages else self._height
            yield _draw_vertical_line(x, 2, bottom, _GRID_STYLE)
            if x + self._measure_text(text) <= 100:
                yield _draw_text(f"{x:.4f}%", 12, text, offset=3)
        for _, y, _ in self._rows:
            yield f'<line x2="100%" y1="{y:.1f}" y2="{y:.1f}" {_GRID_STYLE}/>'

    def _draw_stages(self) -> Iterator[str]:
        """Shade every other stage, and label as many rounds and steps as fit."""
        top, free_x = self._top - 4 - _ROW_HEIGHT * self._has_rounds, 0.0
        for stage in self._stages:
            end_ms = stage.ended_ms or self._end_ms
            left, right = self._scale_time(stage.started_ms), self._scale_time(end_ms)
            title = f"{stage.label or 'the job'}: {(end_ms - stage.started_ms) / 1000:.2f} s"
            yield (
                f'<rect class="stage" x="{left:.4f}%" width="{max(right - left, 0):.4f}%" '
                f'y="{top}" height="{self._height - top:.1f}" fill="currentColor" '
                f'fill-opacity="{0.09 * (stage.number % 2)}">'
                f"<title>{_escape_text(title)}</title></rect>"
            )
            text_width = self._measure_text(str(stage.round))
            if stage.round and free_x <= left <= 100 - text_width:
                free_x = left + text_width
                yield _draw_text(f"{left:.4f}%", self._top - 8, str(stage.round), offset=2)
        yield from self._draw_steps() if self._has_steps else ()

    def _draw_steps(self) -> Iterator[str]:
        for step, group in itertools.groupby(self._stages, key=lambda stage: stage.step):
            stages = list(group)
            left = self._scale_time(stages[0].started_ms)
            width = self._scale_time(stages[-1].ended_ms or self._end_ms) - left
            style = 'class="step" stroke="currentColor" stroke-opacity="0.7"'
            yield _draw_vertical_line(left, _ROW_HEIGHT + 2, self._height, style)
            if step >= 0 and self._measure_text(str(step + 1)) <= 1.5 * width:  # Without the gap.
                yield _draw_text(f"{left:.4f}%", 2 * _ROW_HEIGHT - 3, str(step + 1), offset=3)

    def _draw_attempts(self) -> Iterator[str]:
        height, pixel = self._lane_height, 100 / (_WIDTH * self._zoom)
        for _, top, lanes in self._rows:
            for index, lane in enumerate(lanes):
                position = f'y="{top + height * (index + 0.1):.1f}" height="{height * 0.8:.1f}"'
                for attempt in lane:
                    title = _escape_text(_describe_attempt(attempt, self._end_ms))
                    style = _SPECULATIVE_STYLE if attempt.is_speculative else ""
                    for category, start_ms, end_ms in _iterate_bars(attempt, self._end_ms):
                        left = self._scale_time(start_ms)
                        width = max(self._scale_time(end_ms) - left - 0.5 * pixel, pixel)
                        yield (
                            f'<rect class="{category}" x="{left:.4f}%" width="{width:.4f}%" '
                            f'{position} fill="{_COLOURS[category]}"{style}>'
                            f"<title>{title}</title></rect>"
                        )


def _assign_lanes(
    attempts: Iterable[Attempt], end_ms: int
) -> dict[tuple[str, str], list[list[Attempt]]]:
    """Return lanes of non-overlapping `attempts` by (worker name, worker id)."""
    lanes_by_worker: dict[tuple[str, str], list[list[Attempt]]] = defaultdict(list)
    for attempt in sorted(attempts, key=lambda a: (a.started_ms, a.ended_ms or end_ms)):
        lanes = lanes_by_worker[attempt.worker.name, attempt.worker.id]
        free_lanes = (lane for lane in lanes if (lane[-1].ended_ms or end_ms) <= attempt.started_ms)
        if lane := next(free_lanes, None):
            lane.append(attempt)
        else:
            lanes.append([attempt])
    return dict(sorted(lanes_by_worker.items(), key=lambda item: (len(item[0][0]), item[0])))


def _iterate_bars(attempt: Attempt, end_ms: int) -> Iterator[tuple[str, int, int]]:
    """Yield (category, start_ms, end_ms) for each bar that represents `attempt`."""
    bar_start_ms, bar_end_ms = attempt.started_ms, attempt.ended_ms or end_ms
    if attempt.state in _CATEGORY_BY_STATE or attempt.kind == MAP:
        yield _CATEGORY_BY_STATE.get(attempt.state, "map"), bar_start_ms, bar_end_ms
        return
    shuffle_end_ms = min(bar_start_ms + attempt.result.shuffle_ms, bar_end_ms)
    if shuffle_end_ms > bar_start_ms:
        yield "shuffle", bar_start_ms, shuffle_end_ms
    yield "reduce", shuffle_end_ms, bar_end_ms


def _describe_attempt(attempt: Attempt, end_ms: int) -> str:
    seconds = ((attempt.ended_ms or end_ms) - attempt.started_ms) / 1000
    state = Attempt.State.Name(attempt.state).lower() + ", speculative" * attempt.is_speculative
    reason = attempt.reason.partition("\n")[0][:120]
    name = format_attempt_name(attempt)
    stage = f" ({attempt.stage_label})" if attempt.stage_label else ""
    return f"{name}{stage} on {attempt.worker.name}, {seconds:.2f} s: {state}. {reason}"


def _compute_ticks(span_ms: int, zoom: int) -> range:
    """Return the offsets of the time axis ticks, in steps of 1, 2 or 5 times a power of ten."""
    visible_ms = span_ms // zoom
    power = 10 ** max(0, len(str(visible_ms)) - 2)
    step = next(power * n for n in (1, 2, 5, 10, 20) if visible_ms <= power * n * 8)
    return range(0, span_ms + 1, step)


def _iterate_swatches() -> Iterator[tuple[str, str]]:
    """Yield the name and the shape of each entry of the legend."""
    styles = {name: f'fill="{colour}"' for name, colour in _COLOURS.items()}
    styles["speculative"] = f'fill="none"{_SPECULATIVE_STYLE}'
    for name, style in styles.items():
        yield name, f'<rect width="14" height="12" {style}/>'


def _draw_vertical_line(x_percent: float, top: float, bottom: float, style: str) -> str:
    return (
        f'<line x1="{x_percent:.4f}%" x2="{x_percent:.4f}%" y1="{top}" y2="{bottom:.1f}" {style}/>'
    )


def _draw_text(x: str, y: float, text: str, anchor: str = "start", offset: int = 0) -> str:
    attributes = f'x="{x}" dx="{offset}" y="{y:.1f}" text-anchor="{anchor}" fill="currentColor"'
    return f"<text {attributes}>{_escape_text(text)}</text>"


def _escape_text(text: str) -> str:
    return html.escape(text if text.isprintable() else "".join(filter(str.isprintable, text)))
