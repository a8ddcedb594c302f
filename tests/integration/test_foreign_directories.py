"""Data directories that contain other programs' files, have long paths, or were deleted."""

import sys

import pytest
from helpers import run_minimr, wait_until, write_job

from minimr.errors import StorageUnavailableError


def test_a_worker_refuses_a_directory_with_foreign_jobs(tmp_path):
    (tmp_path / "jobs" / "job_nightly").mkdir(parents=True)
    assert (
        "job_nightly is not minimr's" in run_minimr("worker", "--data-dir", tmp_path, expect=2).err
    )
    assert [path.name for path in tmp_path.rglob("*")] == ["jobs", "job_nightly"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs Unix sockets")
def test_a_unix_socket_fits_in_the_temporary_directory(cluster, tmp_path):
    code = """
    import socket, tempfile
    def mapper(i):
        with tempfile.TemporaryDirectory() as directory, socket.socket(socket.AF_UNIX) as server:
            server.bind(f"{directory}/{'s' * 40}")
        yield i, None
    """
    job = cluster.submit(write_job(tmp_path, code, input={"range": 1}))
    job.wait()
    assert job.read() == b"0\n"


@pytest.mark.slow
@pytest.mark.minimr(workers=1)
def test_an_unhealthy_worker_with_the_only_replica_is_not_drained(minimr_cluster, tmp_path):
    cluster = minimr_cluster
    cluster.fs.write_bytes("f", b"x")
    cluster.launcher.start_cluster(2)
    cluster.launcher.get_directory("worker-1").rename(
        cluster.launcher.get_directory("master").with_name("away")
    )
    wait_until(lambda: cluster.status().workers[0].state == "unhealthy")
    with pytest.raises(StorageUnavailableError, match="only replica"):
        cluster.admin.decommission("worker-1")
