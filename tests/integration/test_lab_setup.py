"""`init`, `doctor`, `example`, and daemons in the foreground."""

import json
import signal
import subprocess
import sys

import pytest
from helpers import MINIMR, filter_alive, get_process_tree, run_minimr, wait_until

from minimr import config
from minimr.client import Cluster
from minimr.client.local import diagnostics
from minimr.errors import InvalidArgumentError
from minimr.rpc import PROTOCOL, health
from minimr.rpc.credentials import read_credentials
from minimr.rpc.errors import VERSION_INFO
from minimr.stubs.cluster_pb2 import VersionInfo
from minimr.util import platform_support


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_daemons_start_in_any_order_answer_health_checks_and_stop_cleanly(tmp_path, number):
    with platform_support.reserve_port() as port:
        run_minimr("init", tmp_path, "--master", f"127.0.0.1:{port}")
        assert "exists" in run_minimr("init", tmp_path, "--master", "other", expect=1).err
        with (tmp_path / "cluster.yaml").open("a") as file:
            file.write("data_dir: data\n")
        assert "`minimr master`" in run_minimr("doctor", cwd=tmp_path, expect=1).out
        daemons = [subprocess.Popen([*MINIMR, "worker", "--name", "lab_pc_02"], cwd=tmp_path)]
        try:
            log = tmp_path / "data" / "workers" / "lab_pc_02" / "daemon.log"
            wait_until(lambda: log.exists() and "does not answer" in log.read_text())
            daemons.append(subprocess.Popen([*MINIMR, "master"], cwd=tmp_path))
            wait_until(lambda: "Joined" in log.read_text())
            assert "no accounts" in run_minimr("admin", "list-users", cwd=tmp_path).out
            status = json.loads(run_minimr("status", "--json", cwd=tmp_path).out)
            addresses = [status["master"]["address"], status["workers"][0]["address"]]
            assert not health.find_unresponsive_addresses(
                addresses, read_credentials(str(tmp_path / "cluster.pem")), server_name="minimr"
            )
            processes = [process for daemon in daemons for process in get_process_tree(daemon.pid)]
        finally:
            for daemon in daemons:
                daemon.send_signal(number)
        assert [daemon.wait(30) for daemon in daemons] == [0, 0]
    assert log.read_text().endswith("Stopped.\n") and not filter_alive(processes)


def test_doctor_names_cause_and_remedy(minimr_cluster, tmp_path, monkeypatch):
    file = minimr_cluster.launcher.cluster_file
    assert "PROBLEM" not in run_minimr("doctor", "--cluster", file).out
    minimr_cluster.isolate("worker-2", peers_only=True)
    minimr_cluster.fill_disk("worker-3")
    wait_until(lambda: not minimr_cluster.status().workers[2].available_bytes)
    monkeypatch.setattr(diagnostics, "VERSION_INFO", VersionInfo(version="9.0", python="4.0"))
    report = "\n".join(
        f.text for f in diagnostics.run_diagnostics(minimr_cluster.config) if not f.is_ok
    )
    for message in (
        "from this machine, worker-1, worker-3. Open that TCP port",
        "worker-3 is low on disk",
        "Versions of minimr differ: 9.0 on this machine",
        "Versions of Python differ: 4.0 on this machine",
    ):
        assert message in report
    run_minimr("init", tmp_path, "--master", minimr_cluster.config.master)
    assert "another key" in run_minimr("doctor", cwd=tmp_path, expect=1).out


def test_another_protocol_is_refused_with_both_versions(cluster, monkeypatch):
    file, version = cluster.launcher.cluster_file, VERSION_INFO.version
    code = (
        "from minimr.rpc import errors as e; v = e.VERSION_INFO; v.protocol, v.version = 99, '9.0'"
    )
    code += "; from minimr.client.cli.main import main; main()"
    arguments = [sys.executable, "-P", "-c", code, "worker", "--cluster", file, "--name", "future"]
    arguments += ["--data-dir", file.parent / "future"]
    stderr = subprocess.run(arguments, capture_output=True, text=True, timeout=60).stderr
    assert f"minimr {version} (protocol {PROTOCOL})" in stderr and "9.0 (protocol 99)" in stderr
    monkeypatch.setattr(
        "minimr.rpc.master_client.VERSION_INFO", VersionInfo(protocol=99, version="9.0")
    )
    with pytest.raises(InvalidArgumentError, match=f"protocol {PROTOCOL}.*protocol 99"):
        Cluster.connect(file)


@pytest.mark.minimr(workers=1, worker_timeout="500ms")
def test_a_cloned_disk_is_refused_with_the_remedy(minimr_cluster, tmp_path):
    identity = minimr_cluster.launcher.get_directory("worker-1") / "worker.json"
    (tmp_path / "worker.json").write_bytes(identity.read_bytes())
    arguments = "worker", "--cluster", minimr_cluster.launcher.cluster_file, "--data-dir", tmp_path
    assert f"delete {tmp_path} here" in run_minimr(*arguments, expect=1).err


@pytest.mark.slow
def test_an_example_runs_in_a_directory_with_spaces_and_accents(tmp_path):
    home = tmp_path / "Lab User é"
    env = dict.fromkeys(("HOME", "TMPDIR", "TEMP"), str(home))
    assert "pagerank" in run_minimr("example").out
    run_minimr("example", "streaming_wordcount", home)
    assert "exists already" in run_minimr("example", "grep", home, expect=1).err
    assert "heron\t2\n" in run_minimr("run", "job.yaml", cwd=home, env=env).out


def test_input_path_below_a_file_is_refused(cluster, command):
    cluster.fs.write_bytes("lab", b"x")
    with pytest.raises(Exception, match=f"/user/{cluster.user}/lab is a file"):
        cluster.submit({}, "lab/f")


def test_init_uses_a_different_data_directory_than_the_default_cluster(tmp_path):
    run_minimr("init", tmp_path, "--master", "lab-01")
    lab, plain = (config.load_config(file).data_dir for file in (tmp_path / "cluster.yaml", None))
    assert lab == f"{plain}.lab"
