"""`run` and `check` read their input from the local disk."""

import os

import pytest
from helpers import run_minimr, write_job

from minimr.client import Cluster
from minimr.client.jobfile.loader import load_job
from minimr.client.runners.local_io import LocalJobIO
from minimr.errors import InvalidArgumentError


@pytest.mark.parametrize("path", ["/user/ann/input", "hdfs:///user/ann/input"])
def test_check_on_a_store_path_names_the_cause(tmp_path, path):
    error = run_minimr("check", write_job(tmp_path), path, expect=1).err
    assert "not the store" in error and path in error


def test_an_input_that_is_truncated_before_its_upload_fails_the_run(shared_cluster, tmp_path):
    local_job = LocalJobIO(load_job(write_job(tmp_path, inputs="a\nb\n")), False, False, False)
    os.truncate(tmp_path / "input" / "a.txt", 2)
    with (
        Cluster.connect(shared_cluster.launcher.cluster_file, user="admin") as cluster,
        pytest.raises(InvalidArgumentError, match="truncated from 4 to 2 bytes"),
    ):
        local_job.submit_to(cluster)
