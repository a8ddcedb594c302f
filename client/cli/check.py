"""`minimr check`."""

import reprlib
from typing import Any

import click

from minimr.client.runners.checker import JobChecker, Records
from minimr.client.runners.inline import InlineRunner
from minimr.client.runners.local_io import LocalJobIO
from minimr.config import ClusterConfig
from minimr.util.units import format_count

from .job_options import add_job_arguments, load_job_with_overrides
from .run import reexec_with_task_environment

_record_repr = reprlib.Repr()
_record_repr.maxstring, _record_repr.maxother, _record_repr.maxlist, _record_repr.maxdict = (
    70,
    70,
    8,
    8,
)


@click.command("check")
@add_job_arguments
@click.option(
    "--sample",
    "sample_size",
    type=click.IntRange(1),
    default=1000,
    help="Records to read.  [default: 1000]",
)
@click.option(
    "--show",
    "display_limit",
    type=click.IntRange(0),
    default=5,
    help="Records to show.  [default: 5]",
)
def check_job(sample_size: int, display_limit: int, **options: Any) -> int:
    """Run a job on a sample of its local input, and show the records at each stage.

    Exits 1 if the combiner changes the result, or if the result depends on the split.
    """
    reexec_with_task_environment()
    job, overridden_keys = load_job_with_overrides(**options)
    for step in job.spec.all_steps:
        step.output = None
    inputs = LocalJobIO(job, False, "input" in overridden_keys, False).inputs

    def print_records(title: str, records: Records) -> None:
        print(f"{title}: {format_count(len(records), 'record')}")
        for record in records[:display_limit]:
            print("   ", "  ".join(map(_record_repr.repr, record)))
        print("    ...\n" if len(records) > display_limit else "")

    with InlineRunner(job, inputs, ClusterConfig().task_memory) as runner:
        problems = JobChecker(runner, sample_size).run_checks(print_records)
    print(
        "\n".join(problems)
        or "On this sample, the answer is the same with any split, and with or without combining."
    )
    return 1 if problems else 0
