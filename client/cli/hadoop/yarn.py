"""`yarn application` and `yarn logs`. Each job is an application."""

import re

import click

from minimr.client.api.status import JobStatus
from minimr.client.cli.common import cluster_option, connect_to_cluster, print_table
from minimr.client.cli.job import print_logs

_STATES = ("NEW", "NEW_SAVING", "SUBMITTED", "ACCEPTED", "RUNNING", "FINISHED", "FAILED", "KILLED")


@click.group("yarn")
def yarn_group() -> None:
    """Hadoop's `yarn` commands. The id of job_47edec_0004 is application_47edec_0004."""


@yarn_group.command("application")
@click.option("-list", "lists_applications", is_flag=True, help="List the running applications.")
@click.option("-appStates", "states", metavar="STATES", help="With -list: ALL, or A,B.")
@click.option("-status", "status_id", metavar="ID", help="Print an application's report.")
@click.option("-kill", "kill_id", metavar="ID...", help="Kill applications.")
@click.argument("other_ids", nargs=-1, metavar="")
@cluster_option
def control_applications(
    lists_applications: bool,
    states: str | None,
    status_id: str | None,
    kill_id: str | None,
    other_ids: tuple[str, ...],
) -> None:
    """List, inspect or kill applications."""
    if sum(map(bool, (lists_applications, status_id, kill_id))) != 1 or (other_ids and not kill_id):
        raise click.UsageError("Specify one of -list, -status ID and -kill ID.")
    if kill_id:
        for application_id in (kill_id, *other_ids):
            _kill_application(application_id)
    elif status_id:
        status = connect_to_cluster().job(_to_job_id(status_id)).status()
        report = _build_report(status) | {
            "Start-Time": status.submitted_ms,
            "Finish-Time": status.ended_ms or 0,
            "Diagnostics": status.error or status.waiting_for or "",
        }
        print("Application Report : ")
        for name, value in report.items():
            print(f"\t{name} : {value}")
    else:
        _list_applications(_parse_states(states or "SUBMITTED,ACCEPTED,RUNNING"))


@yarn_group.command("logs")
@click.option("-applicationId", "application_id", metavar="ID", required=True)
@cluster_option
@click.pass_context
def print_application_logs(context: click.Context, application_id: str) -> None:
    """Print the logs of an application's attempts."""
    context.invoke(print_logs, job_id=_to_job_id(application_id), attempt=None)


def _to_job_id(application_id: str) -> str:
    return re.sub("^application_", "job_", application_id)


def _parse_states(text: str) -> list[str]:
    states = [state.strip() for state in text.upper().split(",")]
    for state in states:
        if state not in (*_STATES, "ALL"):
            raise click.UsageError(f"-appStates takes ALL, {', '.join(_STATES)}; got {state!r}.")
    return list(_STATES) if "ALL" in states else states


def _list_applications(states: list[str]) -> None:
    all_reports = map(_build_report, connect_to_cluster().jobs())
    reports = [report for report in all_reports if report["State"] in states]
    print(f"Total number of applications (states: [{', '.join(states)}]):{len(reports)}")
    if reports:
        print_table([list(reports[0]), *(list(report.values()) for report in reports)])


def _kill_application(application_id: str) -> None:
    job = connect_to_cluster().job(_to_job_id(application_id))
    if job.status().state == "RUNNING" and job.kill().state == "KILLED":
        print(f"Killed application {application_id}")
    else:
        print(f"Application {application_id} has already finished")


def _build_report(status: JobStatus) -> dict[str, object]:
    is_running = status.state == "RUNNING"
    phases = [status.maps, status.reduces] if status.reduces.total else [status.maps]
    progress = sum(phase.progress for phase in phases) / len(phases) if is_running else 1
    return {
        "Application-Id": re.sub("^job_", "application_", status.id),
        "Application-Name": status.name,
        "Application-Type": "MAPREDUCE",
        "User": status.user,
        "Queue": "default",
        # As in YARN, the application of a failed job has finished, with the final state FAILED.
        "State": status.state if status.state in ("RUNNING", "KILLED") else "FINISHED",
        "Final-State": "UNDEFINED" if is_running else status.state,
        "Progress": f"{int(progress * 100)}%",
    }
