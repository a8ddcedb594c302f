"""Times a shared cluster with personal accounts: `uv run benchmarks/classroom.py`."""

import contextlib
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import others
from timing import MINIMR

from minimr.client import Cluster

from account_helpers import write_client_files  # isort: skip  (after `timing` has set the path)

TEXT = b"to be or not to be\n" * 50
MAPPER = "def mapper(line):\n    return [(word, 1) for word in line.split()]\n"


def run_forever(number):
    while True:
        yield from ()


def write_forever(number):
    while True:
        yield number, "x" * 10_000


def add_users(cluster, names):
    """Return the path of each new user's cluster.yaml."""
    directory = Path(cluster.config.data_dir, "users")
    return [
        write_client_files(cluster, directory / name, credentials)
        for name, credentials in cluster.admin.add_users(names).items()
    ]


def measure_account_cost(cluster, job_file, repeat):
    """Print the time of one small job under the cluster's key and under an account, in turns."""
    files = [cluster.launcher.cluster_file, *add_users(cluster, ["single"])]
    with Cluster.connect(files[0]) as key_holder, Cluster.connect(files[1]) as account:
        for client in (key_holder, account):
            client.fs.write_bytes("in", TEXT)
        interfaces = {
            "minimr submit": [
                lambda file=file: others.run_command(MINIMR, "--cluster", file, "submit", job_file)
                for file in files
            ],
            "Cluster.submit": [
                lambda client=client: client.submit(job_file).wait()
                for client in (key_holder, account)
            ],
        }
        for name, actions in interfaces.items():
            rounds = [list(map(measure_seconds, actions)) for _ in range(repeat + 1)][1:]
            key, personal = map(statistics.median, zip(*rounds, strict=True))
            print(f"{name}: key {key:.3f} s, account {personal:.3f} s, {personal / key - 1:+.0%}")


def measure_seconds(action):
    start_time = time.perf_counter()
    action()
    return time.perf_counter() - start_time


def measure_contention(cluster, job_file):
    """Print how long 28 small jobs wait beside an endless job and an unbounded writer."""
    with contextlib.ExitStack() as stack:
        files = add_users(cluster, [f"student{index}" for index in range(30)])
        looper, writer, *students = (stack.enter_context(Cluster.connect(f)) for f in files)
        for student in students:
            student.fs.write_bytes("in", TEXT)
        options = {"input": {"range": 16}, "split_size": 1, "reducers": 0, "timeout": 0}
        endless_job = looper.submit(options | {"mapper": run_forever})
        writer.submit(options | {"mapper": write_forever}, output="out")

        def run_small_job(student):
            """Return the seconds that the job had no running attempt, and its total seconds."""
            job = student.submit(job_file)
            seconds = job.wait().seconds
            assert job.read() == b"be\t100\nnot\t50\nor\t50\nto\t100\n"
            return seconds - sum(a.ended_ms - a.started_ms for a in job.attempts()) / 1000, seconds

        with ThreadPoolExecutor(len(students)) as executor:
            waits, totals = zip(*executor.map(run_small_job, students), strict=True)
        endless_job.kill()
        print(
            f"28 small jobs waited {statistics.median(waits):.1f} s for slots (median), and at "
            f"most {max(waits):.1f} s. The slowest took {max(totals):.1f} s."
        )


@click.command()
@click.option("--repeat", default=21, help="Runs of the single job under each credential.")
def main(repeat):
    with Cluster.embedded(2, slots=2, user_quota="1GiB") as cluster:
        job_file = Path(cluster.config.data_dir, "job", "job.yaml")
        job_file.parent.mkdir()
        job_file.with_name("job.py").write_text(MAPPER)
        job_file.write_text("input: in\nmapper: job.py:mapper\nreducer: sum\n")
        measure_account_cost(cluster, job_file, repeat)
        measure_contention(cluster, job_file)


if __name__ == "__main__":
    main()
