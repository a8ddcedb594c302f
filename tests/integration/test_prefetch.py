"""Map outputs are copied while a map still runs, and no job depends on those copies."""

import subprocess
from collections import Counter

import pytest
from account_helpers import connect_as_new_user
from helpers import MINIMR, flip_byte, wait_until, write_job

from minimr.job import frames
from minimr.job.counters import FRAMEWORK, SHUFFLE_BYTES

pytestmark = pytest.mark.slow
SETTINGS = {"workers": 2, "slots": 1, "superuser": "admin"}
# Each of 4 maps writes 6 MB, in several frames, to each of 3 partitions. The last map blocks.
CODE = """
import os, time
def mapper(number):
    while number == 3 and not os.path.exists({path!r}):  # The sandbox forbids a Barrier's writes.
        time.sleep(0.01)
    for index in range(180):
        yield index % 3, f"{{number}}{{index:03}}" * 25_000
def partitioner(key, count):
    return key
def reducer(key, values):
    yield key, " ".join(value[:4] for value in values)
"""
VALUES = [f"{number}{index:03}" for number in range(4) for index in range(180)]
EXPECTED_OUTPUT = "".join(f"{key}\t{' '.join(VALUES[key::3])}\n" for key in range(3)).encode()


@pytest.fixture
def remote_directory(minimr_cluster, tmp_path_factory):
    """The data directory of a third worker, whose address names another host than the others'."""
    directory = tmp_path_factory.mktemp("remote")
    options = ["--name", "pc", "--slots", "1", "--advertise", "localhost", "--data-dir", directory]
    cluster_file = minimr_cluster.launcher.cluster_file
    with subprocess.Popen([*MINIMR, "worker", *options, "--cluster", cluster_file]) as process:
        try:
            wait_until(lambda: [w.state for w in minimr_cluster.status().workers] == ["live"] * 3)
            yield directory
        finally:
            process.terminate()


def submit_and_wait_for_copies(client, job_directory, remote_directory):
    """Return the job, and the remote worker's copies of the outputs of the two other workers."""
    code = CODE.format(path=str(job_directory / "continue"))
    job_file = write_job(job_directory, code, input={"range": 4})
    job = client.submit(job_file, reducers=3, split_size=1, speculation=False)
    pattern = "jobs/*/prefetched/0/*/[!.]*"
    return job, wait_until(lambda: len(paths := [*remote_directory.glob(pattern)]) == 2 and paths)


@pytest.mark.minimr(**SETTINGS)
def test_a_reduce_reads_an_intact_copy_and_fetches_the_rest_of_a_corrupt_one(
    minimr_cluster, remote_directory, tmp_path
):
    with connect_as_new_user(minimr_cluster, "ann") as ann:  # Her tasks run in the sandbox.
        job, (intact, corrupt) = submit_and_wait_for_copies(ann, tmp_path, remote_directory)
        flip_byte(corrupt, corrupt.stat().st_size - 1000)
        # Fetching this partition again would fail, and rerun its map.
        workers_directory = minimr_cluster.launcher.get_directory("worker-1").parent
        (original,) = workers_directory.glob(f"*/jobs/*/{intact.name}.out")
        chunks = list(frames.read_partition(original, int(intact.parent.name)))
        flip_byte(original, original.read_bytes().index(chunks[0]) + 1000)
        (tmp_path / "continue").touch()
        job.wait(timeout=60)
        assert job.read() == EXPECTED_OUTPUT
        assert Counter(attempt.state for attempt in job.attempts()) == {"SUCCEEDED": 7}
        matrix = job.sum_shuffle()  # A copy counts once, for the worker that ran its map.
        assert matrix.byte_counts.total() == job.status().counters[FRAMEWORK][SHUFFLE_BYTES[1]]
        assert {sender for sender, to in matrix.byte_counts if to == "pc"} == {
            "worker-1",
            "worker-2",
            "pc",
        }
    wait_until(lambda: not list(remote_directory.glob("jobs/*")))


@pytest.mark.minimr(**SETTINGS)
def test_a_job_survives_the_loss_of_a_worker_whose_output_was_copied(
    minimr_cluster, remote_directory, tmp_path
):
    job, _ = submit_and_wait_for_copies(minimr_cluster, tmp_path, remote_directory)
    minimr_cluster.kill("worker-1")
    (tmp_path / "continue").touch()
    job.wait(timeout=60)
    assert job.read() == EXPECTED_OUTPUT
    assert Counter(attempt.state for attempt in job.attempts())["SUPERSEDED"] == 1
