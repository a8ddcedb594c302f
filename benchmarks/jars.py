"""Times Java jobs on minimr and in Hadoop's local mode: `uv run --group bench benchmarks/jars.py`.

The jobs are those of common lab sheets. Needs a JDK and Debian's dict-gcide.
The part files of both must be identical.
"""

import itertools
import shutil
import tempfile
import time
from pathlib import Path

import click
import data
import others
from run import assert_equal_outputs
from timing import MINIMR, measure_median_seconds

from minimr.client import Cluster

# After a job, each worker starts a spare JVM, which takes processor time from whatever runs next.
PAUSE_SECONDS = 2
BACK_TO_BACK = "1 KB, back to back"  # The one workload without that pause before each run.
SMALL_JOB_REPEAT = 5
WORKLOADS = {
    "1 KB word count": ("words", data.generate_tiny),
    BACK_TO_BACK: ("words", data.generate_tiny),
    "Word count": ("words", data.generate_english),
    "Word count, no combiner": ("spaces", data.generate_english),
    "subpatents_per_patent": ("citing", data.generate_citations),
    "patents_per_subpatent": ("cited", data.generate_citations),
    "patent_count": ("lists", data.generate_citation_lists),
    "pipes_to_csv": ("commas", data.generate_pipes),
}


def measure_workload(cluster, jar, program, source, repeat, pause_seconds=0):
    """Return the median seconds of minimr and of Hadoop."""
    cluster.fs.put(source)
    outputs = (f"output/{index}" for index in itertools.count())
    command = [MINIMR, "--cluster", cluster.launcher.cluster_file, "hadoop", "jar", jar, "Lab"]
    hadoop = others.make_hadoop_runner(program)

    def run_minimr():
        others.run_command(*command, program, source.name, next(outputs))

    def run_hadoop():
        shutil.rmtree(jar.with_name("expected"), ignore_errors=True)
        hadoop(source, jar.with_name("expected"))

    minimr_seconds = measure_median_seconds(run_minimr, repeat, lambda: time.sleep(pause_seconds))
    cluster.fs.get("output/0", actual := jar.with_name("actual"))
    time.sleep(PAUSE_SECONDS)
    hadoop_seconds = measure_median_seconds(run_hadoop, repeat)
    assert_equal_outputs(actual, jar.with_name("expected"), in_order=True)
    shutil.rmtree(actual)
    for path in (source.name, "output"):
        cluster.fs.rm(path, recursive=True)
    return minimr_seconds, hadoop_seconds


@click.command()
@click.argument("only", nargs=-1, type=click.Choice(WORKLOADS))
@click.option("--repeat", default=3, help="Runs of each system. The 1 KB jobs have at least 5.")
@click.option("--quick", is_flag=True, help="Run each large job once, on a sixth of its input.")
def main(only, repeat, quick):
    with (
        tempfile.TemporaryDirectory() as directory,
        Cluster.embedded(2, slots=1, replication=1) as cluster,
    ):
        data.DIRECTORY.mkdir(exist_ok=True)
        others.build_java_command()  # Compiles Lab.java.
        jar = Path(directory, "lab.jar")
        classes = [path.name for path in data.DIRECTORY.glob("Lab*.class")]
        others.run_command("jar", "cf", jar, *classes, cwd=data.DIRECTORY)
        # The first job compiles the adapter, and leaves a spare JVM.
        measure_workload(cluster, jar, "words", data.ensure_input_file(data.generate_tiny), 1)
        print("| Work | MB | minimr, s | Hadoop, s | Speed-up |\n|---|---|---|---|---|")
        for name in only or WORKLOADS:
            program, generate_input = WORKLOADS[name]
            source = data.ensure_input_file(generate_input, quick)
            run_count = 1 if quick else repeat
            if generate_input is data.generate_tiny:
                run_count = max(run_count, SMALL_JOB_REPEAT)
            pause_seconds = 0 if name == BACK_TO_BACK else PAUSE_SECONDS
            minimr, hadoop = measure_workload(
                cluster, jar, program, source, run_count, pause_seconds
            )
            megabytes = source.stat().st_size / 1e6
            cells = f"{megabytes:.0f} | {minimr:.2f} | {hadoop:.2f} | {hadoop / minimr:.1f}"
            print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
