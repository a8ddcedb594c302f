"""Steps, rounds, the shuffle matrix and the queued state, in the API and on the command line."""

import json
import shutil

import pytest
import requests
from helpers import EXAMPLES, ROOT, wait_until, write_job

from minimr.client import Cluster
from minimr.client.web.address import build_page_url
from minimr.job.counters import SHUFFLE_BYTES

pytestmark = pytest.mark.slow


def get_shuffle_bytes(status):
    return status.counters.get(SHUFFLE_BYTES[0], {}).get(SHUFFLE_BYTES[1], 0)


def test_api_and_commands_show_each_step_and_round(cluster, command):
    cluster.fs.put(EXAMPLES / "pagerank" / "input", "links")
    job_file = EXAMPLES / "pagerank" / "job.yaml"
    job = cluster.submit(job_file, "links", params={"damping": 0.85, "tolerance": 0.05})
    status, stages, steps = job.wait(), job.list_stages(), job.list_steps()
    rounds = [*range(1, len(stages) - 1)]
    assert len(rounds) > 1
    assert [(s.step, s.round) for s in stages] == [(1, None), *((2, n) for n in rounds), (3, None)]
    boundaries = [status.submitted_ms, *(stage.ended_ms for stage in stages)]
    assert [stage.started_ms for stage in stages] + [status.ended_ms] == boundaries
    moved = [stage.counters["User"]["moved"] for stage in stages[1:-1]]
    assert all(moved[:-1]) and moved[-1] == 0
    assert steps[1].counters["User"]["moved"] == status.counters["User"]["moved"] == sum(moved)
    assert [step.round_count for step in steps] == [0, len(rounds), 0]
    assert sum(step.seconds for step in steps) == pytest.approx(status.seconds)
    for attempt in job.attempts():
        assert attempt.stage_label == stages[attempt.stage].label
        assert attempt.name.startswith(stages[attempt.stage].attempt_prefix)
    assert job.sum_shuffle().byte_counts.total() == get_shuffle_bytes(status) > 0
    assert job.sum_shuffle(stage=1).byte_counts.total() == get_shuffle_bytes(stages[1])

    report = json.loads(command("job", "status", job.id, "--json").out)
    assert [stage["seconds"] for stage in report["stages"]] == [s.seconds for s in stages]
    assert report["steps"][1]["counters"] == steps[1].counters
    lines = [" ".join(line.split()) for line in command("job", "status", job.id).out.splitlines()]
    (line,) = (line for line in lines if line.startswith("step 2 of 3, round 1 s2_ "))
    assert f"{stages[1].seconds:.2f} s" in line and f" s 5 {moved[0]} " in line
    assert "(step 2 of 3, round 1) on" in command("job", "logs", job.id, "s2_m").out


def test_stages_of_an_earlier_release_are_derived_from_attempts(persistent_cluster):
    directory = persistent_cluster.directory
    shutil.copytree(ROOT / "tests" / "fixtures" / "data-v1-stages", directory / "data")
    persistent_cluster("up")
    with Cluster.connect(directory / "cluster.yaml", user="ada") as cluster:
        retained, failed, running = (cluster.job(status.id) for status in cluster.jobs())
        assert (failed.list_stages()[-1].state, failed.list_steps()) == ("FAILED", [])
        assert b"".join(retained.get_result().iterate_output()) == retained.read()
        running.wait(timeout=60)
        stages = running.list_stages()
        assert [stage.number for stage in stages] == [*range(len(stages))]
        assert (stages[0].label, stages[0].step, stages[-1].step) == ("stage 1", None, 2)
        assert stages[0].maps.done == stages[0].maps.total > 0
        assert all(stage.started_ms <= stage.ended_ms for stage in stages)
        assert "stage 1" in running.draw_timeline()
        for job in (retained, failed, running):
            response = requests.get(
                build_page_url(cluster.config, "ada").replace("/?", f"/jobs/{job.id}?")
            )
            assert response.status_code == 200 and "m_000000_0" in response.text
    assert (
        "stage 1 "
        in persistent_cluster("job", "status", running.id, env={"MINIMR_USER": "ada"}).out
    )


@pytest.mark.minimr(workers=2, slots=1)
def test_shuffle_matrix_has_the_direction_of_each_transfer(minimr_cluster, tmp_path, barrier):
    """Both maps run at once, so on different workers. The first attempt of the reduce fails."""
    code = f"""
    import os
    def mapper(number):
        {barrier.code}
        yield 0, "x" * (50_000 if number else 1000)
    def reducer(key, values):
        if not os.path.exists(marker := {str(tmp_path / "failed")!r}):
            open(marker, "w").close()
            raise ValueError("first attempt")
        yield key, len(list(values))
    """
    job_file = write_job(tmp_path, code, input={"range": 2}, split_size=1, speculation=False)
    job = minimr_cluster.submit(job_file, reducers=1)
    wait_until(lambda: job.status().maps.running == 2)
    barrier.open()
    job.wait()
    small, large, receiver = (a.worker for a in job.attempts() if a.state == "SUCCEEDED")
    byte_counts = job.sum_shuffle().byte_counts
    assert set(byte_counts) == {(small, receiver), (large, receiver)}
    assert (
        1000 < byte_counts[small, receiver] < 3000 < 50_000 < byte_counts[large, receiver] < 52_000
    )


def test_stages_of_the_fourth_version_open(persistent_cluster):
    directory = persistent_cluster.directory
    shutil.copytree(ROOT / "tests" / "fixtures" / "data-v4", directory / "data")
    persistent_cluster("up")
    with Cluster.connect(directory / "cluster.yaml", user="ada") as cluster:
        job = cluster.job(1)
        assert [(s.step, s.round) for s in job.list_stages()] == [(1, None), (2, 1), (2, 2)]
        assert job.sum_shuffle().byte_counts == {("worker-1", "worker-1"): 1440}
        assert b"".join(job.get_result().iterate_output()) == b"be\t8\nnot\t4\nor\t4\nto\t8\n"
