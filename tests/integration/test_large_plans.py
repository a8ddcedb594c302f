"""A job with more inputs than the master plans in one event."""

import pytest
from helpers import write_job

from minimr.master.state.operations import MAX_STEP_SIZE


@pytest.mark.slow
def test_every_stage_of_a_job_with_many_inputs_is_planned(cluster, tmp_path):
    file_count = MAX_STEP_SIZE + 1
    inputs = {f"{number}.txt": "ab"[number % 2] for number in range(file_count)}
    job_file = write_job(tmp_path, inputs=inputs, reducer="sum", reducers=2, partitioner="range")
    cluster.fs.put(tmp_path / "input", "many")
    job = cluster.submit(job_file, "many")
    job.wait(timeout=120)
    assert job.read() == f"a\t{file_count // 2 + 1}\nb\t{file_count // 2}\n".encode()
