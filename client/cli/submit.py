"""`minimr submit`."""

import dataclasses
from typing import Any

import click

lazy from minimr.client.api.cluster import Cluster
lazy from minimr.client.api.job import Job

from .common import cluster_option, connect_to_cluster, json_option, print_json, print_stderr
from .job_options import (
    add_job_arguments,
    load_job_with_overrides,
    output_argument,
    overwrite_option,
    profile_option,
)
from .progress import follow_job, report_completion


@click.command("submit")
@add_job_arguments
@output_argument
@overwrite_option
@profile_option
@json_option
@click.option("--detach", is_flag=True, help="Print the job's id, and do not wait.")
@cluster_option
def submit_job(overwrite: bool, as_json: bool, detach: bool, **options: Any) -> int:
    """Run a job on the cluster, with its input and output in the store.

    A job without an output prints its result. Ctrl-C kills the job.
    """
    job, _ = load_job_with_overrides(**options)
    cluster = connect_to_cluster()
    submitted_job = cluster.submit(job, overwrite=overwrite)
    exit_code = follow_submitted_job(cluster, submitted_job, as_json, detach)
    if job.spec.all_steps[-1].profile and not detach:
        print_stderr(repr(submitted_job.profile()))
    return exit_code


def follow_submitted_job(cluster: Cluster, job: Job, as_json: bool, detach: bool) -> int:
    """Wait for `job`, or only print its id if `detach` is set. Return the exit code."""
    try:
        print_stderr(f"Submitted {job.id} to the master at {cluster.connection.address}.")
        if detach:
            print_json(dataclasses.asdict(job.status())) if as_json else print(job.id)
            return 0
        status = follow_job(job)
    except KeyboardInterrupt:
        print_stderr(f"Killing {job.id}. To leave a job running, submit it with --detach.")
        job.kill()
        raise
    if status.output or status.state != "SUCCEEDED":
        return report_completion(status, None, as_json)
    try:
        return report_completion(status, job, as_json)
    finally:
        job.release()
