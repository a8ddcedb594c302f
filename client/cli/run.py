"""`minimr run`."""

import contextlib
import dataclasses
import os
import sys
from typing import Any

import click

from minimr import config
from minimr.client.api.status import JobStatus
from minimr.client.jobfile.loader import JobBundle
from minimr.client.runners.local_io import LocalJobIO
from minimr.job import TASK_ENVIRONMENT
from minimr.util import platform_support
lazy from minimr.client.api.cluster import Cluster
lazy from minimr.client.api.job import Job
lazy from minimr.client.runners.base import JobRunner
lazy from minimr.client.runners.inline import InlineRunner
lazy from minimr.client.runners.spark.runner import SparkRunner
lazy from minimr.client.runners.spark.session import require_spark

from .common import cluster_option, get_cluster_file, json_option, print_stderr
from .job_options import (
    add_job_arguments,
    load_job_with_overrides,
    output_argument,
    overwrite_option,
    profile_option,
)
from .progress import describe_attempt, follow_job, report_completion


def reexec_with_task_environment() -> None:
    """Re-execute this command with `TASK_ENVIRONMENT`, so that it can run job code.

    Python reads the hash seed only at startup. Under a debugger, the process is not replaced.
    """
    in_debugger = sys.modules.keys() & {"pdb", "pydevd"}
    if not (in_debugger or TASK_ENVIRONMENT.items() <= os.environ.items()):
        command = [*platform_support.build_python_command("minimr"), *sys.argv[1:]]
        platform_support.exec_process(command, os.environ | TASK_ENVIRONMENT)


@click.command("run")
@add_job_arguments
@output_argument
@overwrite_option
@profile_option
@json_option
@click.option(
    "--engine",
    type=click.Choice(["cluster", "inline", "spark"]),
    default="cluster",
    help="`inline` runs every task in this process, for a debugger.",
)
@click.option("--spark-master", metavar="URL", help="[default: Spark's setting, or local[*]]")
@click.option(
    "--workers",
    type=click.IntRange(1, 256),
    help="Worker count. The cores are divided between them.  [default: 2]",
)
@cluster_option
def run_job(
    overwrite: bool,
    as_json: bool,
    engine: str,
    workers: int | None,
    spark_master: str | None,
    **options: Any,
) -> int:
    """Run a job on local files, on a temporary master and workers.

    A job without an output prints its result.
    """
    if engine == "inline":
        reexec_with_task_environment()
    job, overridden_keys = load_job_with_overrides(**options)
    # No other setting of cluster.yaml applies to a temporary cluster.
    task_memory = config.load_config(get_cluster_file()).task_memory
    if engine == "spark":
        return _run_on_spark(
            job, overridden_keys, overwrite, spark_master, int(task_memory), as_json
        )
    if spark_master:
        raise click.UsageError("--spark-master needs --engine spark.")
    local_job = LocalJobIO(job, overwrite, "input" in overridden_keys, "output" in overridden_keys)

    def deliver_result(status: JobStatus, result: Job | JobRunner) -> int:
        if status.state == "SUCCEEDED":
            local_job.commit_outputs(result.list_files())
        _print_profile(job, result)
        if not local_job.output:
            return report_completion(status, result, as_json)
        return report_completion(
            dataclasses.replace(status, output=str(local_job.output)), None, as_json
        )

    if engine == "inline":
        with InlineRunner(job, local_job.inputs, task_memory) as runner:
            with contextlib.redirect_stdout(sys.stderr):
                status = runner.run_job()
            for warning in status.notices:
                print_stderr(warning)
            return deliver_result(status, runner)
    workers = workers or min(2, platform_support.get_cpu_count())
    with Cluster.embedded(
        workers, print_stderr, replication=1, metadata_replicas=0, task_memory=int(task_memory)
    ) as cluster:
        submitted_job = local_job.submit_to(cluster)
        status = follow_job(submitted_job)
        _print_logs(submitted_job, status)
        return deliver_result(status, submitted_job)


def _run_on_spark(
    job: JobBundle,
    overridden_keys: set[str],
    overwrite: bool,
    master: str | None,
    task_memory: int,
    as_json: bool,
) -> int:
    require_spark()  # Before the first use of `SparkRunner`, which imports pyspark.
    with SparkRunner(job, overridden_keys, overwrite, master, task_memory) as runner:
        status = dataclasses.replace(runner.run_job(), output=runner.output)
        for warning in status.notices:
            print_stderr(warning)
        if status.state == "SUCCEEDED":
            runner.commit_outputs()
        _print_profile(job, runner)
        return report_completion(status, None if runner.output else runner, as_json)


def _print_profile(job: JobBundle, result: Job | JobRunner) -> None:
    if job.spec.all_steps[-1].profile:
        print_stderr(repr(result.profile()))


def _print_logs(job: Job, status: JobStatus) -> None:
    """Print the attempts' logs, which are deleted with the temporary cluster."""
    attempts = job.attempts(logs=True)
    failed = [attempt for attempt in attempts if attempt.state == "FAILED"]
    selected = [attempt for attempt in attempts if attempt.state == "SUCCEEDED"]
    if failed and status.state != "SUCCEEDED":
        selected = [max(failed, key=lambda attempt: attempt.ended_ms or 0)]
    for attempt in selected:
        if attempt.log:
            # The job's error message already includes `reason`.
            print_stderr(describe_attempt(dataclasses.replace(attempt, reason="")))
