"""`minimr chaos wipe` and the metadata replicas of a cluster with one master."""

import pytest
from helpers import run_minimr, wait_until

from minimr.client.api.unreachable import make_unreachable_error
from minimr.client.local.chaos import TargetNotRunningError
from minimr.client.local.chaos_targets import Target
from minimr.client.local.chaos_wipe import check_own_directory
from minimr.client.local.launcher import LocalClusterLauncher
from minimr.errors import InvalidArgumentError


def list_synced_replicas(cluster):
    return [replica.name for replica in cluster.status().metadata_replicas if replica.in_sync]


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("elsewhere", "is not directly in"),
        ("workers/..", "is not directly in"),
        ("workers/keys", "holds the cluster's key"),
        ("workers/notes", "has no `pid` file"),
    ],
)
def test_wipe_refuses_a_directory_that_may_hold_other_files(tmp_path, path, cause):
    (tmp_path / "cluster.yaml").write_text("data_dir: .\nkey_file: workers/keys/cluster.pem\n")
    (tmp_path / path).mkdir(parents=True, exist_ok=True)
    launcher = LocalClusterLauncher(tmp_path / "cluster.yaml")
    with pytest.raises(InvalidArgumentError, match=cause):
        check_own_directory(launcher, Target("worker-1", tmp_path / path))


@pytest.mark.slow
@pytest.mark.minimr(workers=2, slots=1, worker_timeout="2s")
def test_a_wiped_master_is_healed_from_a_replica(minimr_cluster):
    cluster, env = minimr_cluster, {"MINIMR_CLUSTER": str(minimr_cluster.launcher.cluster_file)}
    cluster.fs.write_bytes("data", b"bytes")
    wait_until(lambda: list_synced_replicas(cluster) == ["worker-1", "worker-2"])
    assert "Metadata replicas: worker-1 (" in run_minimr("status", env=env).out
    assert "but on the master's own machine" in run_minimr("doctor", env=env).out

    assert run_minimr("chaos", "wipe", "leader", env=env).out == "wipe master\n"
    assert not list(cluster.launcher.get_directory("master").glob("metadata.db*"))
    [wiped] = cluster.wipe("follower")
    [survivor] = {"worker-1", "worker-2"} - {wiped}
    with pytest.raises(TargetNotRunningError, match="last up-to-date copy of the metadata"):
        cluster.wipe(survivor)

    cluster.kill(survivor)
    cluster.launcher.restart_daemon("master", extra_options=["--recover"])
    wait_until(lambda: "is recovering" in str(make_unreachable_error(cluster.config)))
    cluster.kill("master")
    cluster.heal()
    assert cluster.fs.read_bytes("data") == b"bytes"


@pytest.mark.slow
@pytest.mark.minimr(workers=1, metadata_replicas=0)
def test_wipe_deletes_a_last_copy_only_if_forced(minimr_cluster):
    cluster, env = minimr_cluster, {"MINIMR_CLUSTER": str(minimr_cluster.launcher.cluster_file)}
    cluster.fs.write_bytes("data", b"bytes")
    with pytest.raises(TargetNotRunningError, match="last up-to-date copy of the metadata"):
        cluster.wipe("master")
    with pytest.raises(TargetNotRunningError, match="last replica of 1 block"):
        cluster.wipe("worker-1")
    assert cluster.fs.read_bytes("data") == b"bytes"
    run_minimr("chaos", "wipe", "worker-1", "--force", env=env)
    assert not (cluster.launcher.get_directory("worker-1") / "blocks").exists()
    wait_until(lambda: cluster.status().store.missing == 1)
