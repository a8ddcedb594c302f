"""Faults change no byte or counter of a Java job, and a failed job leaves no JVM running.

Set MINIMR_CHAOS_SEEDS to run more seeds.
"""

import contextlib
import os
import random
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import psutil
import pytest
from account_helpers import add_user
from helpers import MINIMR, filter_alive, get_process_tree, read_parts, wait_until
from java_helpers import JAVA_MARKS, build_jar

from minimr.client import Cluster
from minimr.util.fault_plan import Fault
from minimr.worker.sandbox.support import describe_missing_sandbox

pytestmark = JAVA_MARKS

SEEDS = range(int(os.environ.get("MINIMR_CHAOS_SEEDS", "1")))
INPUTS = ["b a\nc a\n", "a d\n", "e b\nf\n"]
WORD_COUNTS = Counter("".join(INPUTS).split())
EXPECTED_PART = "".join(f"{word}\t{count}\n" for word, count in sorted(WORD_COUNTS.items()))
# `setups` sums a static field, which is 1 in every attempt unless it carries over.
EXPECTED_COUNTERS = {"setups": 3, "lines": 5, "words": 6}
TIMEOUT_SECONDS = 120


@pytest.fixture(scope="module")
def jar(tmp_path_factory):
    source = Path(__file__).with_name("sources") / "FaultJob.java"
    return build_jar(tmp_path_factory.mktemp("jar"), source)


class Driver:
    """A running `hadoop jar` command of FaultJob, and the job that it has submitted."""

    def __init__(self, cluster, jar, directory, properties, cluster_file):
        self._directory = directory
        known_ids = {status.id for status in cluster.jobs()}
        if not known_ids:
            for index, text in enumerate(INPUTS):
                cluster.fs.write_bytes(f"input/{index}", text.encode())
        properties = {
            "test.directory": directory,
            "mapreduce.map.speculative": "false",
            "mapreduce.reduce.speculative": "false",
        } | properties
        arguments = ["hadoop", "jar", "--cluster", cluster_file, jar, "FaultJob"]
        arguments += [f"-D{name}={value}" for name, value in properties.items()]
        self.process = subprocess.Popen(
            [*MINIMR, *arguments, "input", f"output-{len(known_ids)}"],
            env=os.environ | {"MINIMR_USER": cluster.user},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            process_group=None if sys.platform == "win32" else 0,
        )

        def find_new_ids():
            assert self.process.poll() is None, self.process.communicate()[0]
            return {status.id for status in cluster.jobs()} - known_ids

        self.job = cluster.job(*wait_until(find_new_ids, TIMEOUT_SECONDS))

    def wait_for_exit(self, expected_code):
        """Return the driver's output."""
        output = self.process.communicate(timeout=TIMEOUT_SECONDS)[0]
        assert self.process.returncode == expected_code, output
        return output

    def list_task_pids(self, phase="*"):
        return {int(path.suffix[1:]) for path in self._directory.glob(f"{phase}.*")}

    def wait_for_attempts(self, kind):
        """Return the running attempts of `kind`, once one has reached its barrier."""
        wait_until(lambda: self.list_task_pids(kind), TIMEOUT_SECONDS)
        return wait_until(
            lambda: [
                a for a in self.job.attempts() if (a.kind, a.state) == (kind.upper(), "RUNNING")
            ],
            TIMEOUT_SECONDS,
        )

    def assert_task_jvms_exit(self):
        pids = self.list_task_pids()
        assert pids
        wait_until(lambda: not any(map(is_running, pids)))

    def assert_expected_result(self):
        self.wait_for_exit(0)
        expected = {
            f"lines/copy-m-{index:05}": "".join(
                f"{line}\t{len(line)}\n" for line in text.splitlines()
            )
            for index, text in enumerate(sorted(INPUTS, key=len, reverse=True))
        }
        expected["part-r-00000"] = EXPECTED_PART
        assert {
            name: data.decode() for name, data in read_parts(self.job.parts()).items()
        } == expected
        assert self.job.read().decode() == "".join(expected.values())
        assert self.job.status().counters["Test"] == EXPECTED_COUNTERS
        self.assert_task_jvms_exit()


def is_running(pid):
    try:
        return bool(filter_alive([psutil.Process(pid)]))
    except psutil.NoSuchProcess:
        return False


def list_jvms(cluster):
    jvms = []
    for name in cluster.launcher.list_worker_names():
        for process in get_process_tree(cluster.launcher.find_process(name).pid):
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.cmdline()[-1:] == ["minimr.TaskMain"]:
                    jvms.append(process)
    return jvms


@pytest.fixture
def start_driver(jar, tmp_path):
    drivers = []

    def start_driver(cluster, properties=None, cluster_file=None):
        cluster_file = cluster_file or cluster.launcher.cluster_file
        drivers.append(Driver(cluster, jar, tmp_path, properties or {}, cluster_file))
        return drivers[-1]

    yield start_driver
    for driver in drivers:
        if driver.process.poll() is None:
            for process in get_process_tree(driver.process.pid):
                process.kill()
        driver.process.stdout.close()
        driver.process.wait()


class TestOneSlot:
    """With one slot, all attempts of a job share a JVM, and jobs run one after the other."""

    @pytest.fixture(scope="class")
    @classmethod
    def cluster(cls):
        with Cluster.embedded(1, slots=1, replication=1, task_memory="192MiB") as cluster:
            yield cluster

    def test_static_state_is_reset_between_attempts_and_jobs(self, cluster, start_driver):
        first = start_driver(cluster, {"test.action": "define"})
        first.assert_expected_result()
        assert len(first.list_task_pids()) == 1
        start_driver(cluster).assert_expected_result()

    @pytest.mark.parametrize(
        ("action", "expected_messages"),
        [
            ("throw", ["IllegalStateException: invalid record", "WordMapper.setup(FaultJob.java:"]),
            ("exit", ["exited with status 7", "not call System.exit"]),
            ("allocate", ["java.lang.OutOfMemoryError", "`task_memory`"]),
            ("loop", ["call context.progress()"]),
        ],
    )
    def test_a_failure_shows_its_cause(self, cluster, start_driver, action, expected_messages):
        properties = {"test.action": action}
        properties |= {f"mapreduce.{kind}.maxattempts": 1 for kind in ("map", "reduce")}
        if action == "loop":
            properties["mapreduce.task.timeout"] = 10_000
        driver = start_driver(cluster, properties)
        output, status = driver.wait_for_exit(1), driver.job.status()
        assert status.state == "FAILED"
        for message in expected_messages:
            assert message in status.error
            assert message in output
        driver.assert_task_jvms_exit()

    def test_killing_the_job_ends_its_driver_and_jvm(self, cluster, start_driver, tmp_path):
        (tmp_path / "map").touch()
        driver = start_driver(cluster)
        driver.wait_for_attempts("map")
        driver.job.kill()
        assert "Killed by" in driver.wait_for_exit(1)
        driver.assert_task_jvms_exit()

    @pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX process groups")
    def test_ctrl_c_kills_the_job(self, cluster, start_driver, tmp_path):
        (tmp_path / "map").touch()
        driver = start_driver(cluster)
        driver.wait_for_attempts("map")
        processes = get_process_tree(driver.process.pid)
        os.killpg(driver.process.pid, signal.SIGINT)
        driver.wait_for_exit(130)
        assert driver.job.status().state == "KILLED"
        wait_until(lambda: not filter_alive(processes))
        driver.assert_task_jvms_exit()


@pytest.mark.parametrize("seed", SEEDS)
def test_random_faults_change_no_output_or_counter(start_driver, tmp_path, seed):
    """Each run kills a worker, pauses one and kills the master, in random phases and order."""
    rng = random.Random(seed)
    plan = [("kill", False), ("pause", False), ("kill", True)]
    plan.append((rng.choice(["restart", "isolate"]), False))
    rng.shuffle(plan)
    split_index = rng.randrange(1, len(plan))
    with Cluster.embedded(2, slots=1, replication=2, worker_timeout="3s") as cluster:
        for phase in ("map", "reduce"):
            (tmp_path / phase).touch()
        driver = start_driver(cluster)
        for phase, faults in (("map", plan[:split_index]), ("reduce", plan[split_index:])):
            for action, targets_master in faults:
                victim = rng.choice(driver.wait_for_attempts(phase))
                target = "master" if targets_master else victim.worker
                cluster.inject_fault(Fault(action=action, target=target))
                if not targets_master:
                    wait_for_attempt_end(driver.job, victim.id)
                cluster.heal(target)
            (tmp_path / phase).unlink()
        driver.assert_expected_result()
        assert any(attempt.state == "LOST" for attempt in driver.job.attempts())
        spare_jvms = wait_until(lambda: list_jvms(cluster))
        assert len(spare_jvms) <= 2
    assert not filter_alive(spare_jvms)


@pytest.mark.skipif(bool(describe_missing_sandbox()), reason=describe_missing_sandbox())
def test_job_of_an_account_survives_two_failovers(start_driver):
    with Cluster.embedded(2, slots=1, masters=5, superuser="admin") as cluster:
        cluster_file = add_user(cluster, "ann")
        with Cluster.connect(cluster_file) as ann:
            # A sandboxed task can write only to its working directory.
            driver = start_driver(ann, {"test.directory": "."}, cluster_file)
            wait_until(driver.job.attempts, TIMEOUT_SECONDS)
            cluster.wipe("leader")
            wait_until(lambda: driver.job.status().maps.done, TIMEOUT_SECONDS)
            cluster.kill("leader")
            driver.wait_for_exit(0)
            assert ann.fs.read_bytes("output-0/part-r-00000").decode() == EXPECTED_PART
            assert driver.job.status().counters["Test"] == EXPECTED_COUNTERS


def wait_for_attempt_end(job, attempt_id):
    wait_until(lambda: all(a.state != "RUNNING" for a in job.attempts() if a.id == attempt_id))
