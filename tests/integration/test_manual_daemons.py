"""`down` and `chaos` with manually started daemons, and the scope of `isolate`."""

import subprocess

import pytest
from helpers import MINIMR, wait_until, write_job

from minimr.client.local.chaos import TargetNotRunningError
from minimr.client.local.launcher import LocalClusterLauncher
from minimr.errors import InvalidArgumentError
from minimr.util import pidfile


def list_workers(cluster, state="live"):
    return [worker for worker in cluster.status().workers if worker.state == state]


@pytest.mark.slow
def test_down_stops_only_managed_daemons_even_after_restarts(persistent_cluster):
    daemons = LocalClusterLauncher(persistent_cluster.directory / "cluster.yaml")
    with subprocess.Popen([*MINIMR, "master"], cwd=persistent_cluster.directory) as master:
        try:
            wait_until((daemons.get_directory("master") / "port").exists)
            assert (
                f"did not start them: master (pid {master.pid})" in persistent_cluster("down").out
            )
            persistent_cluster("up", "--workers", 1)
            persistent_cluster("chaos", "restart", "master")
            persistent_cluster("chaos", "kill", "worker-1")
            persistent_cluster("chaos", "heal")
            assert "Stopped worker-1, ui." in persistent_cluster("down").out
            assert daemons.find_process("master") and not daemons.find_process("worker-1")
        finally:
            daemons.stop_daemons(["master"])


@pytest.mark.slow
@pytest.mark.minimr(workers=0)
def test_every_verb_reaches_a_worker_with_its_own_data_directory(minimr_cluster, tmp_path):
    cluster = minimr_cluster
    command = [*MINIMR, "worker", "--name", "pc", "--slots", "5", "--data-dir", tmp_path]
    with subprocess.Popen([*command, "--cluster", cluster.launcher.cluster_file]) as process:
        try:
            wait_until(lambda: list_workers(cluster))
            assert cluster.fill_disk("all") == ["pc"]
            wait_until(lambda: list_workers(cluster)[0].available_bytes == 0)
            assert cluster.slow("random") == cluster.heal("pc") == ["pc"]
            wait_until(lambda: list_workers(cluster)[0].available_bytes > 0)
            with pytest.raises(TargetNotRunningError, match="pc has no map output"):
                cluster.corrupt("all")
            assert cluster.pause("all") == cluster.resume("all") == ["master", "pc"]
            assert cluster.kill("all") == ["master", "pc"]
            assert process.wait(30) != 0
            cluster.heal()
            (worker,) = wait_until(lambda: list_workers(cluster))
            assert (worker.slots, worker.data_dir) == (5, str(tmp_path))
        finally:
            process.kill()
            if restarted := pidfile.find_daemon_process(tmp_path):
                restarted.kill()


@pytest.mark.minimr(workers=0)
def test_fault_without_a_target_fails(minimr_cluster):
    for inject_fault in (minimr_cluster.fill_disk, minimr_cluster.slow, minimr_cluster.corrupt):
        with pytest.raises(TargetNotRunningError, match="no running target"):
            inject_fault("all")
    with pytest.raises(TargetNotRunningError, match="no running worker"):
        minimr_cluster.isolate("master")
    with pytest.raises(InvalidArgumentError, match="no peers"):
        minimr_cluster.isolate("master", peers_only=True)
    with pytest.raises(TargetNotRunningError, match="caused no fault"):
        minimr_cluster.run_plan({"faults": [{"do": "isolate", "target": "master"}]})


@pytest.mark.slow
@pytest.mark.minimr(workers=2, slots=1, replication=2)
def test_isolate_blocks_the_rpcs_of_a_running_task(minimr_cluster, tmp_path, barrier):
    cluster = minimr_cluster
    cluster.fs.write_bytes("in", b"a\n")
    code = f"def mapper(line): {barrier.code}; yield line, 1"
    job = cluster.submit(write_job(tmp_path, code, reducers=0), "in", "out")
    barrier.wait_for(1)
    (attempt,) = job.attempts()
    cluster.isolate(attempt.worker, peers_only=True)
    barrier.open()
    job.wait(timeout=60)
    assert [a.state for a in job.attempts()] == ["SUCCEEDED"]
    (block,) = cluster.fs.get_block_status("out/part-m-00000")[0].blocks
    assert [replica.name for replica in block.replica_locations] == [attempt.worker]
