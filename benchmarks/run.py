"""Compares minimr with Hadoop, PySpark and others: `uv run --group bench benchmarks/run.py`.

Needs Linux, a JDK and Debian's dict-gcide. Every output is checked against minimr's.
"""

import contextlib
import functools
import json
import shutil
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import click
import data
import others
import transfers
from timing import MINIMR, measure_median_seconds, print_row

from minimr.client import Cluster

JOB_CODE = others.BENCHMARKS / "jobs" / "work.py"


@dataclass
class Workload:
    generate_input: object
    jobs: dict  # The job keys of each minimr variant, by variant name.
    peers: dict  # The runner of each other system, by system name.


def build_counting_workload(generate_input, mapper, program):
    built_in_job = {"mapper": f"{others.EXAMPLES / mapper}:mapper", "reducer": "sum"}
    python_job = built_in_job | {
        "combiner": f"{JOB_CODE}:sum_counts",
        "reducer": f"{JOB_CODE}:sum_counts",
    }
    peers = {
        "Hadoop": others.make_hadoop_runner(program),
        "PySpark": others.make_spark_sum_runner(mapper),
    }
    return Workload(
        generate_input, {"built-in reducer": built_in_job, "Python reducer": python_job}, peers
    )


def build_job_keys(mapper, reducer, **keys):
    return {"mapper": f"{JOB_CODE}:{mapper}", "reducer": f"{JOB_CODE}:{reducer}", **keys}


STREAMING_JOBS = {
    "": {
        role: {"command": f"python3 '{script}'"}
        for role, script in zip(("mapper", "reducer"), others.SCRIPTS, strict=True)
    }
}
WORKLOADS = {
    "wordcount": build_counting_workload(data.generate_english, "wordcount/wordcount.py", "words"),
    "subpatents_per_patent": build_counting_workload(
        data.generate_citations, "subpatents_per_patent/subpatents.py", "first"
    ),
    "patents_per_subpatent": build_counting_workload(
        data.generate_citations, "patents_per_subpatent/patents.py", "second"
    ),
    "patent_count": build_counting_workload(
        data.generate_citation_lists, "patent_count/patent_count.py", "lists"
    ),
    "pipes_to_csv": Workload(
        data.generate_pipes,
        {"": {"mapper": f"{others.EXAMPLES}/pipes_to_csv/pipes.py:mapper", "reducers": 0}},
        {"Hadoop": others.make_hadoop_runner("commas"), "PySpark": others.run_spark_pipes_to_csv},
    ),
    "sort": Workload(
        data.generate_records,
        {"": {}},
        {"Hadoop": others.make_hadoop_runner("sort"), "PySpark": others.run_spark_sort},
    ),
    "join": Workload(
        data.generate_sales,
        {"": build_job_keys("parse_sale", "join_orders", group_by=1)},
        {"PySpark": others.run_spark_join},
    ),
    "inverted index": Workload(
        data.generate_documents,
        {"": build_job_keys("emit_postings", "format_postings")},
        {"PySpark": others.run_spark_inverted_index},
    ),
    "secondary sort": Workload(
        data.generate_readings,
        {"": build_job_keys("parse_reading", "find_largest_increase", group_by=1)},
        {"PySpark": others.run_spark_secondary_sort},
    ),
    "PageRank": Workload(
        data.generate_links,
        {
            "": {
                "steps": [
                    build_job_keys("parse_link", "initialize_page", reducers=2),
                    build_job_keys(
                        "distribute_rank", "update_rank", reducers=2, repeat={"times": 10}
                    ),
                    {"mapper": f"{JOB_CODE}:emit_rank"},
                ]
            }
        },
        {"PySpark": others.run_spark_pagerank},
    ),
    "streaming": Workload(
        data.generate_english, STREAMING_JOBS, {"pipeline": others.run_shell_pipeline}
    ),
    "streaming, less": Workload(
        data.generate_english_sixth,
        STREAMING_JOBS,
        {"madoop": others.run_madoop, "mrjob": others.run_mrjob},
    ),
    "1 KB": build_counting_workload(data.generate_tiny, "wordcount/wordcount.py", "words"),
}
WORKLOADS["wordcount"].jobs["batch"] = {
    "batch_mapper": f"{others.EXAMPLES}/wordcount_batch/wordcount.py:mapper",
    "reducer": "sum",
}
WORKLOADS["wordcount"].peers["DuckDB"] = others.run_duckdb_wordcount
del WORKLOADS["1 KB"].jobs["Python reducer"]


def compute_checksums(directory, in_order):
    """Return checksums of the parts in `directory`.

    Unless `in_order`, return one checksum of all lines that ignores their order and partitioning.
    """
    parts = [path.read_bytes() for path in sorted(directory.glob("part-*"))]
    if in_order:
        return list(map(zlib.crc32, parts))
    return sum(sum(map(zlib.crc32, part.splitlines())) for part in parts)


def assert_equal_outputs(actual, expected, in_order):
    assert compute_checksums(actual, in_order) == compute_checksums(expected, in_order), (
        f"The output in {actual} differs from the expected output in {expected}"
    )


class BenchmarkRunner:
    def __init__(self, scratch_directory, clusters, repeat, peer_repeat):
        self.scratch_directory, self.clusters = scratch_directory, clusters
        self.repeat, self.peer_repeat = repeat, peer_repeat

    def make_output_path(self):
        return Path(tempfile.mkdtemp(dir=self.scratch_directory)) / "out"

    def time_minimr(self, cluster, keys, source):
        """Time the `minimr submit` command. Return the seconds and a local copy of its output."""
        (job := self.scratch_directory / "job.yaml").write_text(json.dumps(keys))
        options = ["--cluster", cluster.launcher.cluster_file, "--overwrite"]
        options += [] if "reducers" in keys else ["--reducers", 2]
        command = functools.partial(
            others.run_command, MINIMR, "submit", job, source.name, "out", *options
        )
        seconds = measure_median_seconds(command, self.repeat if cluster is self.clusters[0] else 1)
        cluster.fs.get("out", copy := self.make_output_path())
        cluster.fs.rm("out", recursive=True)
        return seconds, copy

    def time_peer(self, peer, source, expected_output, is_hadoop):
        """Time the runner `peer`, and assert that its output equals `expected_output`."""
        targets = [self.make_output_path() for _ in range(self.peer_repeat)]
        unused_targets = iter(targets)
        seconds = measure_median_seconds(lambda: peer(source, next(unused_targets)), len(targets))
        in_order = is_hadoop and not list(expected_output.glob("part-m-*"))
        assert_equal_outputs(targets[0], expected_output, in_order)
        return seconds

    def measure_workload(self, name, workload, source):
        rows, expected_output = {}, None
        for cluster in self.clusters:
            cluster.fs.put(source)
            for variant, keys in workload.jobs.items():
                seconds, output = self.time_minimr(cluster, keys, source)
                rows.setdefault(variant, []).append(seconds)
                expected_output = expected_output or output
                assert_equal_outputs(output, expected_output, in_order=True)
        if name == "1 KB":
            job = {"reducers": 2} | workload.jobs["built-in reducer"]
            run_cold = functools.partial(
                others.run_command, MINIMR, "run", self.scratch_directory / "job.yaml", source
            )
            rows = {
                "submit": rows["built-in reducer"],
                "run": [measure_median_seconds(run_cold, 5)],
            }
            rows["Python API"] = [
                measure_median_seconds(lambda c=c: c.submit(job, source.name).wait(), 9)
                for c in self.clusters
            ]
        for cluster in self.clusters:
            cluster.fs.rm(source.name)
        peers = {
            peer: self.time_peer(run, source, expected_output, peer == "Hadoop")
            for peer, run in (workload.peers.items() if self.peer_repeat else ())
        }
        for variant, times in rows.items():
            title = ", ".join(filter(None, [name, variant]))
            print_row(title, source.stat().st_size, times, peers)
        for directory in self.scratch_directory.glob("tmp*"):
            shutil.rmtree(directory)


STORE_WORKLOADS = {
    "transfers": transfers.measure_transfers,
    "small files": transfers.measure_small_files,
}


@click.command()
@click.argument("only", nargs=-1, type=click.Choice([*WORKLOADS, *STORE_WORKLOADS]))
@click.option("--repeat", default=3, help="Runs of minimr.")
@click.option("--peer-repeat", default=3, help="Runs of each other system.")
@click.option("--three/--no-three", default=True, help="Also time 3 workers with 3 replicas, once.")
@click.option("--quick", is_flag=True, help="One run on a sixth of each input, without --three.")
def main(only, repeat, peer_repeat, three, quick):
    if quick:
        repeat, peer_repeat, three = 1, min(1, peer_repeat), False
    with contextlib.ExitStack() as stack:
        scratch_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        clusters = [
            stack.enter_context(Cluster.embedded(workers, slots=1, replication=replication))
            for workers, replication in [(2, 1), (3, 3)][: 1 + three]
        ]
        data.ensure_input_file(data.generate_tiny)
        if peer_repeat:  # Compiling Java and starting Spark are not timed.
            others.build_java_command()
            others.get_spark_context()
        print("| Work | MB | minimr, s | 3 workers, s | Others, s (minimr's speed-up) |")
        print("|---|---|---|---|---|")
        runner = BenchmarkRunner(scratch_directory, clusters, repeat, peer_repeat)
        for name in only or [*WORKLOADS, *STORE_WORKLOADS]:
            if name in STORE_WORKLOADS:
                STORE_WORKLOADS[name](scratch_directory, clusters, repeat, quick)
            else:
                workload = WORKLOADS[name]
                source = data.ensure_input_file(workload.generate_input, quick)
                runner.measure_workload(name, workload, source)


if __name__ == "__main__":
    main()
