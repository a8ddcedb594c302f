"""Access control for jobs, look-up by number, and the size limit of a submit request."""

import json

import pytest
from helpers import run_minimr, write_job

from minimr.client import Cluster
from minimr.client.jobfile.loader import load_job
from minimr.errors import InvalidArgumentError, PermissionDeniedError
from minimr.job.limits import MAX_INPUT_FILES
from minimr.stubs.jobs_pb2 import InputFile, JobRequest

PRINTING_MAPPER = "def mapper(line):\n print('secret')\n yield line, 1"


@pytest.fixture
def finished_job(cluster, tmp_path):
    cluster.fs.write_bytes("in", b"secret\n")
    job = cluster.submit(write_job(tmp_path, PRINTING_MAPPER), "in")
    job.wait()
    return job


def connect_as(cluster, user):
    return Cluster.connect(cluster.launcher.cluster_file, user)


def test_only_the_owner_and_the_superuser_read_a_job(cluster, finished_job):
    request = JobRequest(job_id=finished_job.id)
    part = cluster.connection.call_unary(cluster.connection.jobs.Get, request).result[0]
    with connect_as(cluster, "bob") as bob:
        job = bob.job(finished_job.id)
        for read in (
            job.status,
            job.wait,
            job.get_spec,
            job.read,
            job.attempts,
            job.kill,
            job.release,
        ):
            with pytest.raises(PermissionDeniedError, match=f"belongs to {cluster.user}"):
                read()
        with pytest.raises(PermissionDeniedError):
            bob.fs.blocks.open_file(part.id, part.length, "result").read()
    with connect_as(cluster, "admin") as admin:
        assert admin.job(finished_job.id).read() == finished_job.read() == b"secret\t1\n"
    env = {"MINIMR_CLUSTER": str(cluster.launcher.cluster_file), "MINIMR_USER": "bob"}
    refused = run_minimr("job", "logs", finished_job.id, env=env, expect=1)
    assert "Permission denied" in refused.err and "secret" not in refused.out


def test_a_file_id_does_not_bypass_the_mode_of_a_file(cluster):
    cluster.fs.write_bytes("private/file", b"secret")
    entry = cluster.fs.stat("private/file")
    with connect_as(cluster, "bob") as bob:
        assert bob.fs.blocks.open_file(entry.id, entry.length, "file").read() == b"secret"
        cluster.fs.set_attributes("private", mode=0o700)
        with pytest.raises(PermissionDeniedError):
            bob.fs.blocks.open_file(entry.id, entry.length, "file").read()


def test_a_listing_shows_the_job_of_another_user_without_its_text(cluster, tmp_path):
    cluster.fs.write_bytes("in", b"secret\n")
    job_file = write_job(tmp_path, "def mapper(line): raise ValueError(line)", max_attempts=2)
    job = cluster.submit(job_file, "in", "secret-output")
    job.wait(check=False)
    own_job = cluster.jobs()[-1]
    assert "secret" in own_job.error and "secret" in own_job.notices[0]
    with connect_as(cluster, "bob") as bob:
        listed = bob.jobs()[-1]
    assert (listed.id, listed.user, listed.state) == (job.id, cluster.user, "FAILED")
    assert "secret" not in repr(listed)


def test_a_job_is_found_by_its_number(cluster, command, finished_job):
    number = int(finished_job.id.rpartition("_")[2])
    assert cluster.job(number).id == cluster.job(f"{number:04}").id == finished_job.id
    assert "secret" in command("job", "logs", number).out
    assert json.loads(command("job", "status", number, "--json").out)["id"] == finished_job.id
    with pytest.raises(InvalidArgumentError, match=f"Could not find job {number + 1}"):
        cluster.job(number + 1)


@pytest.mark.slow
def test_the_maximum_number_of_inputs_with_long_paths_is_submitted(tmp_path):
    path = "/" + "p" * 99
    inputs = [InputFile(path=path, label=path, name=path, uri=path)] * MAX_INPUT_FILES
    with Cluster.embedded(1) as cluster:
        cluster.fs.touch(path)
        loaded = load_job(write_job(tmp_path, input=path, split_size="1TiB"))
        job = cluster.start_job(loaded, inputs, output="", overwrite=False)
        assert job.wait().state == "SUCCEEDED"
        assert len(job.attempts()) == 2
