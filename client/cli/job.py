"""`minimr job list`, `status`, `wait`, `logs`, `code`, `profile`, `kill` and `release`."""

import dataclasses
import re
import sys
import time
from pathlib import Path

import click

from minimr.client.api.job_filter import DISPLAY_STATES, filter_jobs
from minimr.client.api.status import JobStatus
from minimr.errors import InvalidArgumentError
from minimr.util.units import format_count, format_size
lazy from minimr.client.api.stages import (
    StageStatus,
    StepStatus,
    select_main_counters,
    summarize_steps,
)
lazy from minimr.client.api.submission import Submission
lazy from minimr.job.spec import JobSpec
lazy from minimr.util.platform_support import is_plain_file_name

from .common import (
    cluster_option,
    connect_to_cluster,
    json_option,
    print_json,
    print_stderr,
    print_table,
)
from .progress import describe_attempt, follow_job, format_counters, report_completion

_MAX_DISPLAYED_FILES = 20
_MAX_DISPLAYED_CHARACTERS = 300


@click.group("job")
def job_group() -> None:
    """Inspect and control running and finished jobs.

    JOB_ID is a job's id or its number: 4 is short for job_47edec_0004. Only `list` shows the jobs
    of other users, unless you are the superuser.
    """


def _format_submit_time(status: JobStatus) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(status.submitted_ms / 1000))


def _format_state(status: JobStatus) -> str:
    return f"{status.state} (queued)" if status.is_queued else status.state


@job_group.command("list")
@click.option("--user", default="", metavar="NAME", help="List only the jobs of this user.")
@click.option(
    "--state",
    type=click.Choice(DISPLAY_STATES, case_sensitive=False),
    help="List only the jobs in this state. A queued job has not yet started a task.",
)
@click.option(
    "--name", default="", metavar="TEXT", help="List only the jobs whose name or id has TEXT."
)
@json_option
@cluster_option
def list_jobs(user: str, state: str | None, name: str, as_json: bool) -> None:
    """List the jobs in the master's history, oldest first."""
    jobs = filter_jobs(connect_to_cluster().jobs(), user, state or "", name)
    if as_json:
        print_json(list(map(dataclasses.asdict, jobs)))
        return
    rows = [
        [
            *(status.id, _escape_control_characters(status.name), status.user),
            *(_format_state(status), _format_submit_time(status)),
            f"{status.seconds:.1f} s",
            *(f"{phase.done}/{phase.total}" for phase in (status.maps, status.reduces)),
        ]
        for status in jobs
    ]
    print_table([["JOB", "NAME", "USER", "STATE", "SUBMITTED", "TIME", "MAPS", "REDUCES"], *rows])


@job_group.command("status")
@click.argument("job_id")
@json_option
@cluster_option
def show_job_status(job_id: str, as_json: bool) -> None:
    """Show a job's state, progress, inputs, code, steps, rounds and counters."""
    job = connect_to_cluster().job(job_id)
    status, submission = job.status(), job.get_submission()
    stages = job.list_stages()
    steps = summarize_steps(stages)
    if as_json:
        report = dataclasses.asdict(status) | dataclasses.asdict(submission)
        report["steps"] = list(map(dataclasses.asdict, steps))
        report["stages"] = list(map(dataclasses.asdict, stages))
        print_json(report)
        return
    rows = [
        ("Job:", f"{status.id} ({_escape_control_characters(status.name)}) of {status.user}"),
        ("State:", _format_state(status)),
        ("Stage:", None if status.state == "SUCCEEDED" else status.stage),
        ("Submitted:", _format_submit_time(status)),
        ("Time:", f"{status.seconds:.1f} s"),
        *(
            (name, f"{phase.done} of {phase.total} done, {phase.running} running")
            for name, phase in (("Maps:", status.maps), ("Reduces:", status.reduces))
        ),
        ("Output:", status.output),
        ("Result:", "released" if status.is_released else status.keeps_result and "retained"),
        ("Waiting:", status.waiting_for),
        *_describe_submission(submission),
    ]
    print_table([row for row in rows if row[1]])
    if len(stages) > 1:
        _print_stages(steps, stages, job.get_spec())
    lines = filter(None, [*status.notices, status.error, *format_counters(status)])
    print(_escape_control_characters("\n".join(lines)))


def _print_stages(steps: list[StepStatus], stages: list[StageStatus], spec: JobSpec) -> None:
    """Print a row for each stage, and the totals of each step that has several."""
    counters = select_main_counters(stages, spec)

    def format_totals(row: StepStatus | StageStatus) -> list[str]:
        amounts = (row.counters.get(group, {}).get(name) for group, name in counters)
        return [f"{row.seconds:.2f} s", *("-" if n is None else f"{n:,}" for n in amounts)]

    rows = [
        ["STAGE", "PREFIX", "TIME", *(_escape_control_characters(name) for _, name in counters)]
    ]
    rows += (
        [stage.label or "job", stage.attempt_prefix or "-", *format_totals(stage)]
        for stage in stages
    )
    rows += (
        [f"step {step.number} in total", "", *format_totals(step)]
        for step in steps
        if sum(stage.step == step.number for stage in stages) > 1
    )
    print()
    print_table(rows)
    print()


def _describe_submission(submission: Submission) -> list[tuple[str, str]]:
    """Return rows for the status table. Only the first row of each section has a label."""
    inputs, code = submission.inputs, submission.code
    sections: dict[str, list[str]] = {}
    if inputs and inputs.file_count:
        lines = [f"{file.path} ({format_size(file.length)})" for file in inputs.files]
        sections["Input:"] = [
            f"{format_count(inputs.file_count, 'file')}, {format_size(inputs.total_bytes)}",
            *_truncate_lines(lines, inputs.file_count),
        ]
    lines = [
        f"{file.name} ({format_size(file.length)})"
        + (f" SHA-256 {file.sha256}" if file.sha256 else "")
        for file in code.files
    ]
    params = [
        f"{name} = {value!r}"[:_MAX_DISPLAYED_CHARACTERS] for name, value in code.params.items()
    ]
    sections |= {
        "Code:": _truncate_lines(lines, code.file_count or 0),
        "Functions:": code.functions,
        "Commands:": code.commands,
        "Jar:": [code.jar] if code.jar else [],
        "Requirements:": code.requirements,
        "Params:": _truncate_lines(params, len(params)),
    }
    return [
        ("" if index else label, _escape_control_characters(line))
        for label, lines in sections.items()
        for index, line in enumerate(lines)
    ]


def _truncate_lines(lines: list[str], total_count: int) -> list[str]:
    omitted_count = total_count - _MAX_DISPLAYED_FILES
    return (
        [*lines[:_MAX_DISPLAYED_FILES], f"and {omitted_count:,} more"]
        if omitted_count > 0
        else lines
    )


def _escape_control_characters(text: str) -> str:
    """Keep another user's text from moving the cursor, which could hide part of it."""
    return re.sub(r"[\0-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


@job_group.command("code")
@click.argument("job_id")
@click.option(
    "--output",
    "output_directory",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write the files to this new or empty directory, instead of printing them.",
)
@cluster_option
def show_job_code(job_id: str, output_directory: Path | None) -> None:
    """Print or save the source files that a job was submitted with."""
    job = connect_to_cluster().job(job_id)
    sources, code = job.read_code(), job.get_submission().code
    if output_directory:
        _write_sources(sources, output_directory)
        print(f"Wrote {format_count(len(sources), 'file')} to {output_directory}")
    else:
        for name, content in sources.items():
            is_binary = b"\0" in content
            text = (
                "(Binary. Use --output.)"
                if is_binary
                else content.decode(errors="backslashreplace")
            )
            text = f"==> {name} <==\n{text}".replace("\r\n", "\n")
            print(_escape_control_characters(text))
    sys.stdout.flush()
    if omitted_count := (code.file_count or 0) - len(sources):
        names = [file.name for file in code.files if not file.is_retained]
        listing = _escape_control_characters(", ".join(_truncate_lines(names, omitted_count)))
        print_stderr(f"The master has not retained these files: {listing}")
    elif not sources:
        print_stderr(f"{job.id} has no code files. `minimr job status` shows its commands.")


def _write_sources(sources: dict[str, bytes], directory: Path) -> None:
    """The job's owner chose the names, so none may leave `directory` or replace a file."""
    if directory.exists() and any(directory.iterdir()):
        raise InvalidArgumentError(f"{directory} is not empty. Choose another --output.")
    for name in sources:
        if not all(
            part not in ("", ".", "..") and is_plain_file_name(part) for part in name.split("/")
        ):
            raise InvalidArgumentError(
                f"{name!r} cannot be a file's name on this system. Omit --output to print the code."
            )
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in sources.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        with (directory / name).open("xb") as file:
            file.write(content)


@job_group.command("release")
@click.argument("job_id", required=False)
@click.option("--all", "releases_all", is_flag=True, help="Release the results of all your jobs.")
@cluster_option
def release_results(job_id: str | None, releases_all: bool) -> None:
    """Delete the retained result of a job that has no output directory, to free its quota."""
    if bool(job_id) == releases_all:
        raise click.UsageError("Specify either JOB_ID or --all.")
    cluster = connect_to_cluster()
    job_ids = (
        [job_id]
        if job_id
        else [
            status.id
            for status in cluster.jobs()
            if status.user == cluster.user and status.state == "SUCCEEDED"
        ]
    )
    released_count = 0
    for job in map(cluster.job, job_ids):
        status = job.status()
        if status.state == "RUNNING":
            raise InvalidArgumentError(f"{job.id} is still running. Wait for it, or kill it.")
        if status.keeps_result:
            job.release()
            released_count += 1
    print(f"Released the results of {format_count(released_count, 'job')}.")


@job_group.command("wait")
@click.argument("job_id")
@json_option
@cluster_option
def wait_for_job(job_id: str, as_json: bool) -> int:
    """Wait for a job to finish. Ctrl-C leaves it running. Exits 0 only if it succeeds."""
    job = connect_to_cluster().job(job_id)
    status = follow_job(job)
    return report_completion(status, job if status.keeps_result else None, as_json)


@job_group.command("logs")
@click.argument("job_id")
@click.argument("attempt", required=False)
@cluster_option
def print_logs(job_id: str, attempt: str | None) -> None:
    """Print the logs of a job's attempts, and the reason for each unsuccessful attempt.

    ATTEMPT is a name such as m_000003_0, or a prefix of one.
    """
    job = connect_to_cluster().job(job_id)
    attempts = job.attempts(logs=True)
    if attempt:
        attempts = [a for a in attempts if a.name.startswith(attempt)]
        if not attempts:
            raise InvalidArgumentError(
                f"{job.id} has no attempt {attempt}. Attempt names have the form m_000003_0."
            )
    else:
        attempts = [a for a in attempts if a.log or a.state != "SUCCEEDED"]
    for attempt_status in attempts:
        print(describe_attempt(attempt_status))
        if attempt_status.is_log_lost:
            print(f"Its log is lost: {attempt_status.worker} has not delivered it.")
    if not attempts:
        print_stderr(f"No attempt of {job.id} has printed anything.")


@job_group.command("profile")
@click.argument("job_id")
@cluster_option
def print_profile(job_id: str) -> None:
    """Show where a job that was submitted with --profile spent its time."""
    print(connect_to_cluster().job(job_id).profile())


@job_group.command("kill")
@click.argument("job_id")
@cluster_option
def kill_job(job_id: str) -> None:
    """Kill a job and all its processes. No output is committed."""
    status = connect_to_cluster().job(job_id).kill()
    if status.state != "KILLED":
        raise InvalidArgumentError(
            f"Could not kill {status.id}, as it has already {status.state.lower()}."
        )
    print(f"Killed job {status.id}")
