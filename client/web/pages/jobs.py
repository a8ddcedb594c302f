"""The pages and actions for jobs and their attempts."""

from typing import Any

import msgspec
import yaml
from flask import g, render_template, request

from minimr import errors
from minimr.client.api.job_filter import DISPLAY_STATES, filter_jobs
from minimr.client.api.report import JobReport
from minimr.client.api.stages import StageStatus, summarize_steps
from minimr.client.api.status import AttemptStatus, JobStatus
from minimr.job.failures import summarize_failure
from minimr.job.params import describe_params
from minimr.job.spec import JobSpec
from minimr.stubs.jobs_pb2 import Attempt

from . import job_results, job_sections
from .base import blueprint, paginate_rows

_ZOOMS = (1, 4, 16, 64)

blueprint.add_app_template_filter(summarize_failure, "failure_summary")


@blueprint.get("/jobs")
def list_jobs() -> str:
    jobs = g.cluster.jobs()[::-1]
    user, state, search_text = (request.args.get(name, "") for name in ("user", "state", "name"))
    matches = filter_jobs(jobs, user, state, search_text)
    return render_template(
        "jobs.html",
        users=sorted({job.user for job in jobs}.union([user]) - {""}),
        states=DISPLAY_STATES,
        job_count=len(jobs),
        match_count=len(matches),
        **paginate_rows(matches),
    )


@blueprint.get("/jobs/<job_id>")
def show_job(job_id: str) -> str:
    handle = g.cluster.job(job_id)
    try:
        report = handle.fetch_report()
    except errors.PermissionDeniedError:
        summary = next((listed for listed in g.cluster.jobs() if listed.id == handle.id), None)
        if not summary:
            raise
        return render_template("restricted_job.html", job=summary)
    job, spec = JobStatus.from_message(report.status), JobSpec.decode(report.status.spec)
    stages = list(map(StageStatus.from_message, report.stages))
    steps = summarize_steps(stages)
    selection, counters = "", job.counters
    if stage := next((s for s in stages if s.number == request.args.get("stage", type=int)), None):
        report = report.select_stages([stage.number])
        selection, counters = stage.label or "stage 1", stage.counters
    elif step := next((s for s in steps if s.number == request.args.get("step", type=int)), None):
        report = report.select_stages({s.number for s in stages if s.step == step.number})
        selection, counters = f"step {step.number}", step.counters
    zoom = max((z for z in _ZOOMS if z <= request.args.get("zoom", 1, type=int)), default=1)
    return render_template(
        "job.html",
        job=job,
        step_outputs=sorted(report.status.step_outputs.items()),
        result=job_results.describe_result(job) if job.state == "SUCCEEDED" else None,
        stages=stages,
        stage_table=job_sections.build_stage_table(steps, stages, spec),
        selection=selection,
        counters=counters,
        timeline=report.build_timeline(zoom),
        zoom=zoom,
        zooms=_ZOOMS,
        partitions=job_sections.build_partition_chart(report),
        shuffle=job_sections.build_shuffle_table(report.sum_shuffle()),
        spec=_format_spec(report.status.spec),
        attempts=_paginate_attempts(report),
    )


def _format_spec(encoded_spec: bytes) -> str:
    spec = JobSpec.decode(encoded_spec)
    for step in spec.all_steps:
        step.params = describe_params(step.params)
    fields = msgspec.msgpack.decode(spec.encode())
    return yaml.safe_dump(fields, sort_keys=False, allow_unicode=True)


def _paginate_attempts(report: JobReport) -> dict[str, Any]:
    """Return one page of attempts, failures first. Converting all would take far longer."""
    table = paginate_rows(
        sorted(
            report.attempts, key=lambda a: (a.state == Attempt.SUCCEEDED, a.state != Attempt.FAILED)
        )
    )
    return table | {"rows": list(map(AttemptStatus.from_message, table["rows"]))}


@blueprint.get("/jobs/<job_id>/attempts/<name>")
def show_attempt(job_id: str, name: str) -> str:
    for attempt in g.cluster.job(job_id).attempts(logs=True):
        if attempt.name == name:
            return render_template("attempt.html", attempt=attempt)
    raise errors.InvalidArgumentError(f"{job_id} has no attempt {name}.")


@blueprint.post("/jobs/<job_id>/kill")
def kill_job(job_id: str) -> tuple[str, int]:
    g.cluster.job(job_id).kill()
    return "", 204
