"""Start-up and shutdown leave no processes or files, and daemons require credentials."""

import json
import signal
import subprocess
import sys

import grpc
import psutil
import pytest
from helpers import (
    EXAMPLES,
    MINIMR,
    filter_alive,
    get_process_tree,
    run_minimr,
    wait_until,
    write_job,
)

from minimr.rpc import MASTER_SERVER_NAME
from minimr.rpc.credentials import ensure_credentials, read_credentials
from minimr.stubs.cluster_pb2_grpc import ClusterStub
from minimr.stubs.jobs_pb2 import LogRequest
from minimr.stubs.jobs_pb2_grpc import TasksStub
from minimr.stubs.store_pb2 import Empty

needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")


@pytest.mark.slow
def test_up_starts_missing_daemons_and_down_leaves_no_process(persistent_cluster):
    assert "Started master, worker-1, worker-2" in persistent_cluster("up").out
    persistent_cluster("fs", "-put", EXAMPLES / "wordcount" / "input")
    status = json.loads(persistent_cluster("status", "--json").out)
    assert [worker["state"] for worker in status["workers"]] == ["live", "live"]
    first = get_process_tree(status["workers"][0]["pid"])
    first[0].kill()
    wait_until(lambda: not filter_alive(first))
    assert "Started worker-1." in persistent_cluster("up").out

    status = json.loads(persistent_cluster("status", "--json").out)
    processes = [
        p for d in (status["master"], *status["workers"]) for p in get_process_tree(d["pid"])
    ]
    persistent_cluster("down")
    assert not filter_alive(processes)
    persistent_cluster("up")
    assert "river.txt" in persistent_cluster("fs", "-ls", "input").out


@pytest.mark.parametrize(
    "arguments", ["status", "fs -ls /", "job list", f"submit {EXAMPLES}/wordcount"]
)
def test_command_without_a_cluster_reports_how_to_start_one(persistent_cluster, arguments):
    assert (
        "minimr up"
        in persistent_cluster(
            *arguments.split(maxsplit=1 if "submit" in arguments else -1), expect=1
        ).err
    )


@pytest.mark.slow
def test_stopped_cluster_is_reported(persistent_cluster):
    persistent_cluster("up", "--workers", 0)
    persistent_cluster("down")
    assert "minimr up" in persistent_cluster("status", expect=1).err


def test_run_prints_its_result_and_leaves_no_directory(tmp_path):
    temp = {name: str(tmp_path) for name in ("TMPDIR", "TEMP", "TMP")}
    assert "\t" in run_minimr("run", EXAMPLES / "wordcount" / "job.yaml", env=temp).out
    assert not list(tmp_path.iterdir())


@needs_signals
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL", None])
@pytest.mark.slow
def test_run_leaves_no_process_after_any_signal(tmp_path, barrier, name, monkeypatch):
    job = write_job(tmp_path, f"def mapper(line): {barrier.code}", "a\n")
    (temp := tmp_path / "temp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temp))
    with subprocess.Popen([*MINIMR, "run", job], stderr=subprocess.DEVNULL) as run:
        barrier.wait_for(1)
        processes = get_process_tree(run.pid)
        assert len(processes) >= 4
        run.send_signal(getattr(signal, name)) if name else barrier.open()
    if name == "SIGKILL":
        wait_until(lambda: not filter_alive(processes))
    else:
        assert (run.returncode, filter_alive(processes)) == (130 if name else 0, [])
        assert not list(temp.iterdir())


@pytest.mark.parametrize("target", ["master", "worker"])
@pytest.mark.parametrize(
    "credential_case", ["plaintext", "no certificate", "another key", "the right key"]
)
def test_only_the_cluster_credentials_are_accepted(cluster, tmp_path, target, credential_case):
    cluster_credentials = read_credentials(cluster.config.key_file)
    ensure_credentials(str(tmp_path / "other.pem"))
    presented_credentials = (
        cluster_credentials
        if credential_case == "the right key"
        else read_credentials(str(tmp_path / "other.pem"))
    )
    address = (
        cluster.status().workers[0] if target == "worker" else cluster.status().master
    ).address
    options = [("grpc.ssl_target_name_override", MASTER_SERVER_NAME), ("grpc.enable_http_proxy", 0)]
    credentials = grpc.ssl_channel_credentials(
        cluster_credentials.certificate,
        *(() if credential_case == "no certificate" else presented_credentials[:2]),
    )
    if credential_case == "plaintext":
        channel = grpc.insecure_channel(address, options)
    else:
        channel = grpc.secure_channel(address, credentials, options)

    def call_daemon():
        if target == "master":
            return ClusterStub(channel).Status(Empty(), timeout=10)
        return TasksStub(channel).ReadLog(LogRequest(job_id="j", attempt_id="a"), timeout=10)

    with channel:
        if credential_case == "the right key":
            assert call_daemon() is not None
        else:
            with pytest.raises(grpc.RpcError) as result:
                call_daemon()
            assert result.value.code() == grpc.StatusCode.UNAVAILABLE


def test_wrong_key_file_is_reported_to_clients_and_workers(cluster, tmp_path):
    ensure_credentials(str(tmp_path / "cluster.pem"))
    (tmp_path / "cluster.yaml").write_text(f"master: {cluster.config.master}\ndata_dir: .\n")
    assert "another key" in run_minimr("status", cwd=tmp_path, expect=1).err
    assert "another key" in run_minimr("worker", cwd=tmp_path, expect=1).err


def test_a_second_daemon_on_a_directory_or_port_is_refused(cluster, tmp_path):
    file = cluster.launcher.cluster_file
    assert "in use by another daemon" in run_minimr("master", "--cluster", file, expect=1).err
    result = run_minimr("worker", "--cluster", file, "--name", "worker-1", expect=1)
    assert "in use by another daemon" in result.err
    (tmp_path / "cluster.yaml").write_text(f"master: {cluster.config.master}\ndata_dir: .\n")
    assert "the port is in use" in run_minimr("master", cwd=tmp_path, expect=1).err


@pytest.mark.skipif(sys.platform != "linux", reason="needs a zombie main thread")
@pytest.mark.minimr(workers=1)
def test_up_restarts_a_killed_daemon_whose_threads_are_still_exiting(minimr_cluster):
    launcher = minimr_cluster.launcher
    minimr_cluster.kill("worker-1")
    code = (
        "import ctypes, threading, time; threading.Thread(target=time.sleep, args=[1]).start(); "
        "ctypes.CDLL(None).pthread_exit(0)"
    )
    launcher._children["worker-1"] = child = subprocess.Popen([sys.executable, "-c", code])
    wait_until(lambda: not filter_alive([psutil.Process(child.pid)]))
    assert launcher.start_cluster() == ["worker-1"]
