"""The error for an unreachable master suggests a remedy that matches how it was started."""

import json
import subprocess

import pytest
from helpers import MINIMR, run_minimr, wait_until

from minimr import config
from minimr.client import Cluster
from minimr.client.api.unreachable import make_unreachable_error
from minimr.errors import InvalidArgumentError, MasterUnreachableError
from minimr.rpc import master_client
from minimr.util import platform_support


@pytest.fixture
def address(monkeypatch):
    monkeypatch.setattr(master_client.MasterClient.perform_handshake, "__defaults__", (0.1,))
    with platform_support.reserve_port() as port:
        yield f"127.0.0.1:{port}"


def write_cluster_file(directory, address):
    file = directory / "cluster.yaml"
    file.write_text(json.dumps({"master": address, "data_dir": "data"}))
    return file


def test_a_cluster_from_init_is_not_to_be_started_with_up(tmp_path, address):
    run_minimr("init", tmp_path, "--master", address)
    with (tmp_path / "cluster.yaml").open("a") as file:
        file.write("data_dir: data\n")
    with pytest.raises(MasterUnreachableError, match=r"is down.*`minimr master`") as caught:
        Cluster.connect(tmp_path / "cluster.yaml")
    assert "minimr up" not in str(caught.value)
    (tmp_path / "cluster.pem").unlink()
    with pytest.raises(
        InvalidArgumentError, match=r"Cannot read the cluster's key.*Get cluster.pem"
    ):
        Cluster.connect(tmp_path / "cluster.yaml")


def test_a_master_started_by_hand_is_not_to_be_started_with_up(tmp_path, address):
    file = write_cluster_file(tmp_path, address)
    with subprocess.Popen([*MINIMR, "master", "--cluster", file]) as master:
        try:
            wait_until((tmp_path / "data" / "master" / "port").exists)
        finally:
            master.terminate()
    with pytest.raises(MasterUnreachableError, match=r"is down.*`minimr master`") as caught:
        Cluster.connect(file)
    assert "minimr up" not in str(caught.value)


def test_a_missing_key_is_named_if_the_master_is_running(tmp_path, shared_cluster):
    with pytest.raises(InvalidArgumentError, match="Cannot read the cluster's key"):
        Cluster.connect(write_cluster_file(tmp_path, shared_cluster.config.master))


def test_a_missing_cluster_file_is_named(tmp_path):
    defaults = config.load_config(None)
    defaults.data_dir, defaults.key_file = str(tmp_path), str(tmp_path / "cluster.pem")
    assert str(make_unreachable_error(defaults)).startswith("No cluster.yaml was found")
