"""The overview page: workers, store health, metadata replicas and running jobs."""

from flask import g, render_template

from .base import blueprint


@blueprint.get("/")
@blueprint.get("/dfshealth.html")
def show_overview() -> str:
    status = g.cluster.status()
    running = (
        [job for job in g.cluster.jobs() if job.state == "RUNNING"] if status.running_jobs else []
    )
    return render_template(
        "overview.html", status=status, usable_workers=status.usable_workers, jobs=running
    )
