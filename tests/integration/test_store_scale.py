"""Memory is independent of file size, and directories with many files remain usable."""

import hashlib
import random
import subprocess

import psutil
import pytest
from helpers import MINIMR, get_process_tree, kill_daemon

from minimr.client import Cluster

pytestmark = pytest.mark.slow


def test_three_gigabyte_put_and_cat_use_constant_memory():
    chunk, peaks = random.Random(0).randbytes(1_000_003), {}
    sent, received = hashlib.sha1(), hashlib.sha1()
    with Cluster.embedded(3) as cluster:
        shell = [*MINIMR, "fs", "--cluster", cluster.launcher.cluster_file]
        status = cluster.status()
        daemons = [p for d in (status.master, *status.workers) for p in get_process_tree(d.pid)]

        def measure_memory(command):
            for process in (psutil.Process(command.pid), *daemons):
                peaks[process] = max(peaks.get(process, 0), process.memory_info().rss)

        with subprocess.Popen([*shell, "-put", "-", "f"], stdin=subprocess.PIPE) as put:
            for _ in range(3000):
                put.stdin.write(chunk)
                sent.update(chunk)
                measure_memory(put)
        with subprocess.Popen([*shell, "-cat", "f"], stdout=subprocess.PIPE) as cat:
            while data := cat.stdout.read(len(chunk)):
                received.update(data)
                measure_memory(cat)
    print("Peak MB:", sorted(peak // 10**6 for peak in peaks.values()))
    assert received.digest() == sent.digest()
    assert max(peaks.values()) < 300e6


def test_worker_retains_no_packet_of_a_finished_write():
    content = random.Random(0).randbytes(100 << 20)
    with Cluster.embedded(1, replication=1, block_size="1MiB") as cluster:
        worker = psutil.Process(cluster.status().workers[0].pid)
        initial_bytes = worker.memory_info().rss
        for index in range(3):
            cluster.fs.write_bytes(f"f{index}", content)
            print("Growth in MB:", growth := (worker.memory_info().rss - initial_bytes) // 10**6)
            assert growth < 80


def test_a_directory_of_many_files_survives_a_restart(tmp_path):
    for number in range(2000):
        (tmp_path / f"{number:04}").write_text(str(number))
    with Cluster.embedded(3) as cluster:
        cluster.fs.put(tmp_path, "many")
        kill_daemon(cluster, "master")
        cluster.launcher.start_daemon("master")
        assert len(cluster.fs.ls("/", recursive=True)) == 2003
        assert cluster.fs.read_bytes("many/1999") == b"1999"
