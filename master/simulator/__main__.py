"""`minimr simulate`, or `python -m minimr.master.simulator`."""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any, Literal

import click

from minimr.errors import MinimrError
from minimr.job import timeline
from minimr.stubs.jobs_pb2 import Attempt, JobStatus
from minimr.util import yaml_files
from minimr.util.units import format_count, format_size

from .fuzz import run_random_scenario
from .scenario import Scenario
from .simulation import JobReport, Simulation


@click.command()
@click.argument("file", metavar="[SCENARIO.YAML]", required=False, type=click.Path(path_type=Path))
@click.option("--workers", type=int, help="[default: 10]")
@click.option(
    "--masters",
    type=click.Choice([1, 3, 5]),
    help="With --trials, test metadata replication instead of jobs.  [default: 1]",
)
@click.option("--input", metavar="SIZE", help="[default: 10GiB]")
@click.option("--reducers", type=int, help="[default: one for each worker]")
@click.option("--seed", type=int, help="One seed gives one result.  [default: 0]")
@click.option(
    "--timeline", "svg", type=click.Path(path_type=Path), help="Write the timeline to an SVG file."
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option(
    "--trials",
    type=click.IntRange(1),
    help="Instead, test the master in this many random scenarios, from --seed on.",
)
@click.option("--upkeep", is_flag=True, help="With --trials, test balancing and forgetting.")
def main(
    file: Path | None,
    svg: Path | None,
    as_json: bool,
    trials: int | None,
    upkeep: bool,
    **options: Any,
) -> None:
    """Run the master's real state machines in virtual time, with modelled workers."""
    if upkeep and (options["masters"] or not trials):
        raise click.UsageError("--upkeep requires --trials, and chooses the masters itself.")
    if trials:
        _run_trials(
            range(options["seed"] or 0, (options["seed"] or 0) + trials), options["masters"], upkeep
        )
        return
    if svg and not svg.parent.is_dir():
        raise click.BadParameter(
            f"The directory {svg.parent} does not exist.", param_hint="--timeline"
        )
    try:
        values = yaml_files.read_mapping(file) if file else {}
        values |= {key: value for key, value in options.items() if value is not None}
        scenario = yaml_files.convert_to_struct(values, Scenario, str(file or "simulate"))
        reports = Simulation(scenario).run()
    except MinimrError as error:
        sys.exit(f"minimr: {error}")
    if as_json:
        print(json.dumps(list(map(_summarize_report, reports)), indent=2))
    else:
        workers = format_count(scenario.workers, "worker")
        print(f"{workers}, {format_size(scenario.input)} of input, seed {scenario.seed}")
        for report in reports:
            _print_report(report)
    if svg and reports:
        attempts = [attempt for report in reports for attempt in report.attempts]
        start, end = reports[0].status.submitted_ms, max(report.ended_ms for report in reports)
        svg.write_text(timeline.draw_timeline(attempts, start, end), "utf-8")
    sys.exit(any(report.status.state != JobStatus.SUCCEEDED for report in reports))


def _summarize_report(report: JobReport) -> dict[str, Any]:
    states = Counter(Attempt.State.Name(attempt.state).lower() for attempt in report.attempts)
    return {
        "state": JobStatus.State.Name(report.status.state),
        "seconds": report.seconds,
        "stages": report.stage_count,
        "maps": report.status.maps.total,
        "reduces": report.status.reduces.total,
        "locality": report.locality,
        "wasted_work": report.wasted_fraction,
        "attempts": dict(states),
        "backups": sum(attempt.is_speculative for attempt in report.attempts),
    }


def _print_report(report: JobReport) -> None:
    summary, status = _summarize_report(report), report.status
    attempts = ", ".join(f"{count} {state}" for state, count in summary["attempts"].items())
    tasks = (
        f"{format_count(summary['maps'], 'map')} and {format_count(summary['reduces'], 'reduce')}"
    )
    print(
        f"\n{status.id}, {tasks}: {summary['state']} {status.error or status.waiting_for}".rstrip()
    )
    if report.stage_count > 1:
        print(f"Stages:       {report.stage_count}; the task counts above are those of the last")
    print(f"Job time:     {report.seconds:.1f} s")
    print(f"Locality:     {report.locality:.1%} of map attempts")
    print(f"Wasted work:  {report.wasted_fraction:.1%} of slot time")
    print(f"Attempts:     {attempts}; {summary['backups']} speculative")


def _run_trials(seeds: range, masters: Literal[1, 3, 5] | None, upkeep: bool) -> None:
    counts = Counter[str]()
    for seed in seeds:
        try:
            counts += run_random_scenario(seed, masters, upkeep)
        except Exception as error:
            option = f" --masters {masters}" if masters else " --upkeep" if upkeep else ""
            error.add_note(f"To reproduce: minimr simulate --trials 1 --seed {seed}{option}")
            raise
    print(f"{format_count(len(seeds), 'scenario')} passed.")
    if masters or upkeep:
        for name, count in sorted(counts.items()):
            print(f"{count:>10,}  {name}")


if __name__ == "__main__":
    main(prog_name="minimr simulate")
