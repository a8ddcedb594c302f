"""Operating three masters: `up`, `down`, `status`, `doctor`, `chaos` and the generated files."""

import contextlib
import json
import shutil

import fsspec
import pytest
import yaml
from helpers import run_minimr, wait_until, write_job

from minimr.client import Cluster
from minimr.client.api.unreachable import make_unreachable_error
from minimr.client.local.chaos import TargetNotRunningError
from minimr.client.local.launcher import LocalClusterLauncher
from minimr.config import load_config
from minimr.errors import InvalidArgumentError
from minimr.util import platform_support


def list_states(cluster):
    return {master.name: master.state for master in cluster.status().masters}


def wait_until_synced(cluster):
    wait_until(lambda: list(list_states(cluster).values()) == ["in sync"] * 3)


def test_invalid_master_lists_are_rejected(tmp_path):
    with pytest.raises(InvalidArgumentError, match="`masters` must be 1, 3 or 5"):
        Cluster.embedded(masters=2)
    (tmp_path / "cluster.yaml").write_text("master: [localhost, lab-02, lab-03]")
    with pytest.raises(InvalidArgumentError, match="mixes loopback addresses with others"):
        load_config(tmp_path / "cluster.yaml")


@pytest.mark.slow
def test_one_master_becomes_three_and_then_one_again(tmp_path):
    file, job_ids = tmp_path / "cluster.yaml", []
    job_file = write_job(tmp_path / "job", reducer="sum")

    def run_cluster(master):
        """Check all earlier data, add a job, and return the output of `down`."""
        file.write_text(
            json.dumps(
                {
                    "master": master,
                    "data_dir": "data",
                    "workers": 1,
                    "replication": 1,
                    "web_port": 0,
                }
            )
        )
        run_minimr("up", "--cluster", file)
        with Cluster.connect(file) as cluster:
            assert [job.id for job in cluster.jobs()] == job_ids
            for number, job_id in enumerate(job_ids):
                assert cluster.job(job_id).read() == f"word{number}\t2\n".encode()
            number = len(job_ids)
            cluster.fs.write_bytes(f"in{number}", f"word{number} word{number}".encode())
            job_ids.append(cluster.submit(job_file, f"in{number}", f"out{number}").wait().id)
            if isinstance(master, list):  # Make a master that began empty the last leader.
                while cluster.status().master.address == master[0]:
                    run_minimr("chaos", "kill", "leader", "--cluster", file)
                assert cluster.status().metadata_replicas == []
        return run_minimr("down", "--cluster", file).out

    with contextlib.ExitStack() as stack:
        addresses = [
            f"127.0.0.1:{stack.enter_context(platform_support.reserve_port())}" for _ in range(3)
        ]
        stack.callback(lambda: LocalClusterLauncher(file).stop_cluster())
        assert run_cluster(addresses[0]) == "Stopped master, worker-1, ui.\n"
        stopped, leader_line = run_cluster(addresses).splitlines()
        name = leader_line.removesuffix(".").rpartition("data")[2][1:]
        assert name in ("master-2", "master-3")
        assert stopped.endswith(f"{name}, worker-1, ui.")
        for other in {"master", "master-2", "master-3"} - {name}:
            shutil.rmtree(tmp_path / "data" / other)
        (tmp_path / "data" / name).rename(tmp_path / "data" / "master")
        run_cluster(addresses[0])


@pytest.mark.slow
@pytest.mark.minimr(masters=3, workers=1, worker_timeout="2s")
def test_commands_report_and_follow_the_masters(minimr_cluster, tmp_path):
    cluster, addresses = minimr_cluster, minimr_cluster.config.masters
    env = {"MINIMR_CLUSTER": str(cluster.launcher.cluster_file)}
    cluster.fs.write_bytes("/data", b"bytes")
    run_minimr("admin", "add-user", "ann", "--output", tmp_path, env=env)
    run_minimr("admin", "add-worker", "--output", tmp_path / "worker", env=env)
    for name in ("ann", "worker"):
        assert yaml.safe_load((tmp_path / name / "cluster.yaml").read_text())["master"] == addresses
    file_system = fsspec.filesystem("minimr", cluster=cluster)
    assert file_system.storage_options["cluster"]["master"] == addresses

    assert run_minimr("chaos", "kill", "master-1", env=env).out == "kill master-1\n"
    wait_until(lambda: list_states(cluster)[addresses[0]] == "down")
    assert file_system.cat_file("/data") == b"bytes"
    user_env = {"MINIMR_CLUSTER": str(tmp_path / "ann" / "cluster.yaml")}
    status = json.loads(run_minimr("status", "--json", env=user_env).out)
    assert sorted(master["name"] for master in status["masters"]) == sorted(addresses)
    assert [master["role"] for master in status["masters"]] == ["leader", "standby", "standby"]
    assert status["masters"][0]["name"] == status["master"]["address"] != addresses[0]
    assert f"{addresses[0]}  standby  down" in run_minimr("status", env=env).out
    assert f"standby {addresses[0]} does not" in run_minimr("doctor", env=env, expect=1).out

    cluster.kill("master-2")
    wait_until(lambda: "no majority" in str(make_unreachable_error(cluster.config)))
    assert f"Running: {addresses[2]}. Not responding: {addresses[0]}, {addresses[1]}." in str(
        make_unreachable_error(cluster.config)
    )
    with pytest.raises(TargetNotRunningError, match="has no leader"):
        cluster.pause("leader")
    assert cluster.wipe("master-1") == ["master-1"]
    with pytest.raises(TargetNotRunningError, match="last up-to-date copy of the metadata"):
        cluster.wipe("master-2")
    assert cluster.restart("master") == ["master-1", "master-2"]
    wait_until_synced(cluster)
    assert cluster.fs.read_bytes("/data") == b"bytes"

    term = cluster.status().term
    cluster.run_plan({"faults": [{"do": "kill", "target": "leader", "for": "100ms"}]})
    wait_until_synced(cluster)
    assert cluster.status().term > term
