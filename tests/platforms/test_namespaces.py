"""A lab of five machines, each a network namespace, configured as in the lab guide."""

import json
import shutil
import subprocess
from collections import Counter

import pytest
from helpers import Barrier, wait_until, write_job
from namespace_helpers import MACHINES, NamespaceLab, connect_machines, run_ip

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

WORKERS = ("lab_pc_02", "lab-03", "lab-04")
LINES = [f"{n % 11} {n % 5}" for n in range(600)]


class SandboxBarrier(Barrier):
    """A sandboxed task can test whether any path exists, but writes only in its own directory."""

    def __init__(self, job_directory, lab_directory):
        super().__init__(job_directory)
        self._lab_directory, self._marker = lab_directory, f"arrived-{job_directory.name}"
        (job_directory / "barrier.py").write_text(
            "import os, tempfile, time\n"
            "def wait(path):\n"
            f"    open(os.path.join(tempfile.gettempdir(), {self._marker!r}), 'w').close()\n"
            "    while not os.path.exists(path):\n"
            "        time.sleep(0.01)\n"
        )

    def list_arrivals(self):
        return list(self._lab_directory.rglob(self._marker))


class Lab(NamespaceLab):
    jobs = 0

    def assert_job_survives(self, fault):
        """Inject `fault` when every worker has finished a map and is running another."""
        self.jobs += 1
        barrier = SandboxBarrier(directory := self.root / f"job-{self.jobs}", self.root)
        code = f"""
        import time
        def mapper(line):
            number, *words = line.split()
            time.sleep(0.003)
            int(number) > 400 and {barrier.code}
            return [(word, 1) for word in words]
        """
        job = write_job(
            directory, code, reducer="sum", reducers=3, split_size=200, speculation=False
        )
        out = f"out-{self.jobs}"
        with self.start_process(
            "laptop", "submit", job, "in", out, "--json", stdout=subprocess.PIPE
        ) as submit:
            try:
                barrier.wait_for(3)
                fault()
            finally:
                barrier.open()
            report = json.loads(submit.stdout.read())
        counts = Counter(" ".join(LINES).split())
        result = self.run("fs", "-cat", f"{out}/part-*").splitlines()
        assert sorted(result) == sorted(f"{word}\t{count}" for word, count in counts.items())
        return report


@pytest.fixture(scope="module")
def built_lab(tmp_path_factory):
    with connect_machines(Lab(tmp_path_factory.mktemp("lab"))) as lab:
        master_directory = lab.root / "lab-01"
        lab.run("init", ".", "--master", "lab-01", machine="lab-01")
        for machine in WORKERS:
            lab.run("admin", "add-worker", "--output", lab.root / machine, machine="lab-01")
            lab.start_worker(machine)
        lab.daemons["lab-01"] = lab.start_process("lab-01", "master")
        wait_until(lambda: lab.run("status", machine="lab-01", expect=None))
        (master_directory / "class.csv").write_text("Name,Username\nAnn Lee,ann\n")
        lab.run(
            "admin", "add-user", "--roster", "class.csv", "--output", "students", machine="lab-01"
        )
        shutil.copytree(
            master_directory / "students" / "ann", lab.root / "laptop", dirs_exist_ok=True
        )
        wait_until(lambda: len(lab.get_live_workers()) == 3)
        (lab.root / "laptop" / "in").write_text("".join(f"{n} {x}\n" for n, x in enumerate(LINES)))
        lab.run("fs", "-put", "in")
        yield lab


@pytest.fixture
def lab(built_lab):
    wait_until(lambda: len(built_lab.get_live_workers()) == 3)
    yield built_lab
    for machine in MACHINES:
        built_lab.drop_packets(machine)


def test_worker_address_defaults_to_its_source_address(lab):
    assert lab.get_live_workers()["lab_pc_02"]["address"] == "10.77.0.2:7071"
    assert "PROBLEM" not in lab.run("doctor")
    assert lab.run("up", expect=1) == ""  # A student starts no daemons.


def test_only_the_master_has_the_cluster_key(lab):
    assert list(lab.root.rglob("cluster.pem")) == [lab.root / "lab-01" / "cluster.pem"]
    assert lab.run("fs", "-stat", "%u %a", "in") == "ann 600\n"
    assert lab.run("admin", "list-users", expect=1) == ""


def test_a_partition_between_two_workers(lab):
    def partition_network():
        lab.drop_packets("lab_pc_02", "ip saddr 10.77.0.3")
        lab.drop_packets("lab-03", "ip saddr 10.77.0.2")

    assert "Cannot fetch" in "".join(lab.assert_job_survives(partition_network)["notices"])
    assert "10.77.0.2:7071 from lab-03" in lab.run("doctor", machine="lab-01", expect=1)


def test_a_partition_from_the_master(lab):
    def partition_network():
        lab.drop_packets("lab-01", "ip saddr 10.77.0.4")
        lab.drop_packets("lab-04", "ip saddr 10.77.0.1")

    assert "lab-04 disconnected" in "".join(lab.assert_job_survives(partition_network)["notices"])
    assert "open TCP port 7070" in lab.run("doctor", machine="lab-04", expect=1)


def test_five_percent_packet_loss(lab):
    lab.assert_job_survives(
        lambda: [lab.drop_packets(m, "numgen random mod 100 < 5 counter") for m in MACHINES]
    )
    line = ["ip", "netns", "exec", lab.get_namespace("lab-01"), "nft", "list", "ruleset"]
    assert "counter packets 0 " not in subprocess.check_output(line, text=True)


def test_a_worker_returns_under_a_new_address_with_its_blocks(lab):
    def reboot_worker():
        lab.daemons["lab-04"].kill()
        lab.daemons["lab-04"].wait()
        run_ip(f"-n {lab.get_namespace('lab-04')} addr flush dev eth0")
        run_ip(f"-n {lab.get_namespace('lab-04')} addr add 10.77.0.44/24 dev eth0")
        lab.start_worker("lab-04")
        wait_until(
            lambda: lab.get_live_workers().get("lab-04", {}).get("address") == "10.77.0.44:7071"
        )

    report = lab.assert_job_survives(reboot_worker)
    assert report["counters"]["Job Counters"]["Lost map tasks"] == 1
    assert "lab-04 at 10.77.0.44:7071" in lab.run("fsck", "in", "-locations")


def test_two_workers_that_cannot_reach_each_other_both_get_a_replica(lab):
    lab.drop_packets("lab_pc_02", "ip saddr 10.77.0.3")
    lab.drop_packets("lab-03", "ip saddr 10.77.0.2")
    (lab.root / "laptop" / "large").write_text(text := "to be or not to be\n" * 200_000)
    # Of three workers in any order, these two are adjacent in two of three chains.
    for name in ("first", "second", "third"):
        assert "Warning" not in lab.run("fs", "-put", "large", name, stderr=subprocess.STDOUT)
        locations = lab.run("fsck", name, "-locations")
        assert all(f"{worker} at " in locations for worker in WORKERS)
    assert lab.run("fs", "-cat", "third") == text


def test_worker_on_the_master_host_advertises_the_host_name(lab):
    lab.daemons["beside"] = lab.start_process("lab-01", "worker", "--name", "beside")
    assert wait_until(lambda: lab.get_live_workers().get("beside"))["address"] == "lab-01:7071"
    assert "PROBLEM" not in lab.run("doctor")
    lab.daemons["beside"].terminate()
