"""Measures the cost of faults, in about twenty minutes: `uv run benchmarks/recovery.py`.

It repeats sections 5.4 and 5.5 of the MapReduce paper (Dean and Ghemawat, 2004), on real processes
and in the simulator, and measures how soon the tasks of a failed worker are rescheduled.
"""

import contextlib
import os
import statistics
import tempfile
import threading
import time
from pathlib import Path

from minimr.client import Cluster
from minimr.master.simulator.scenario import Scenario
from minimr.master.simulator.simulation import Simulation
from minimr.master.state.state_machine import MasterStateMachine
from minimr.util import yaml_files

# Tasks sleep in short intervals instead of computing, so 16 workers can run on a few cores.
TASK_CODE = """
import time

def mapper(line):
    time.sleep(0.005)
    yield int(line), 1

def reducer(key, values):
    if key // 64 % 5 == 0:
        time.sleep(0.005)
    yield key, sum(values)

def burn_cpu(line):
    sum(range(200_000))
"""


def print_report(title, seconds):
    print(f"\n{title}")
    for name, value in seconds.items():
        print(f"  {name:42} {value:7.1f} s  {value / seconds['healthy'] - 1:+7.1%}", flush=True)


def measure_real_cluster():
    """Print median times of 320 maps and 64 reduces of about 1 s, on 16 single-slot workers."""
    spec = {"mapper": "tasks.py:mapper", "reducer": "tasks.py:reducer", "reducers": 64}
    faulty_workers = ("worker-3", "worker-11")
    with Cluster.embedded(16, slots=1) as cluster:
        cluster.fs.write_bytes("in", b"".join(b"%05d\n" % n for n in range(64_000)))
        outputs = set()

        def time_job(inject_fault=lambda job: None, **keys):
            job = cluster.submit(spec, "in", split_size=1200, **keys)
            inject_fault(job)
            seconds = job.wait().seconds
            outputs.add(job.read())
            cluster.heal()
            return seconds

        def kill_workers(job):
            while job.status().maps.progress < 0.3:
                time.sleep(0.05)
            for name in faulty_workers:
                cluster.kill(name)
            cluster.launcher.start_cluster()

        def slow_workers(_):
            for name in faulty_workers:
                cluster.slow(name, 10)

        rounds = [  # The cases are interleaved, because the machine's speed may drift.
            {
                "healthy": time_job(),
                "2 of 16 workers killed and restarted": time_job(kill_workers),
                "2 of 16 ten times slower": time_job(slow_workers),
                "the same without backups": time_job(slow_workers, speculation=False),
            }
            for _ in range(3)
        ]
    assert len(outputs) == 1
    medians = {case: statistics.median(times[case] for times in rounds) for case in rounds[0]}
    print_report("Real processes", medians)


def simulate_job(**keys):
    (job,) = Simulation(yaml_files.convert_to_struct(keys, Scenario, "benchmark")).run()
    assert job.status.state == job.status.SUCCEEDED
    return job


def measure_simulated_cluster():
    """Simulate the paper's sort at about its throughput: 1 TB in 64 MB splits, 4,000 reduces."""
    scenario = {
        "workers": 1746,
        "slots": 1,
        "input": "1TB",
        "block_size": "64MiB",
        "reducers": 4000,
    }
    scenario |= {"replication": 2, "shuffle_ratio": 1, "task_rate": "2MiB", "network_rate": "12MiB"}
    scenario |= {"disk_rate": "40MiB", "worker_timeout": "20s", "heal_after": "10min"}
    kills = [{"at": "200s", "do": "kill", "count": 200, "for": "5s"}]
    slow_workers = [{"do": "slow", "count": 218, "factor": 10}]
    seconds = {
        "healthy": simulate_job(**scenario).seconds,
        "200 of 1,746 workers killed and restarted": simulate_job(**scenario, faults=kills).seconds,
        "218 of 1,746 ten times slower": simulate_job(**scenario, faults=slow_workers).seconds,
        "the same without backups": simulate_job(
            **scenario, faults=slow_workers, speculation=False
        ).seconds,
    }
    print_report("Simulator", seconds)


def measure_rescheduling_latency():
    print("\nFrom a fault until its attempt starts elsewhere (worker_timeout is 5 s)")
    with Cluster.embedded(3, slots=1) as cluster:
        cluster.fs.write_bytes("in", b"1\n" * 10_000)
        for action in ("kill", "pause"):
            job = cluster.submit({"mapper": "tasks.py:mapper"}, "in")
            while not job.status().maps.progress:
                time.sleep(0.01)
            fault_time = time.time()
            getattr(cluster, action)(job.attempts()[0].worker)
            while len(attempts := job.attempts()) < 2:
                time.sleep(0.01)
            print(f"  {action:6} {attempts[1].started_ms / 1000 - fault_time:.2f} s")
            job.kill()
            cluster.heal()


def measure_saturation():
    with Cluster.embedded(3, slots=4 * os.cpu_count()) as cluster:
        cluster.fs.write_bytes("in", b"1\n" * 1_000_000)
        job = cluster.submit({"mapper": "tasks.py:burn_cpu"}, "in", split_size=20_000)
        deadline, data = time.monotonic() + 30, os.urandom(100 << 20)

        def transfer_until_deadline(path):
            while time.monotonic() < deadline:
                cluster.fs.write_bytes(path, data)
                cluster.fs.read_bytes(path)

        threads = [threading.Thread(target=transfer_until_deadline, args=(name,)) for name in "abc"]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        lost_attempt_count = sum(attempt.state == "LOST" for attempt in job.attempts())
        disconnect_count = (
            (cluster.launcher.get_directory("master") / "daemon.log")
            .read_text()
            .count(" disconnected: ")
        )
    print(
        f"\n30 s of saturated cores and disk: {disconnect_count} workers declared dead, "
        f"{lost_attempt_count} attempts lost"
    )


def measure_scheduling_cost():
    print("\nThe master's own time for each task, with 100 workers")
    elapsed_seconds = [0.0]

    def add_timing(method):
        def call_method(*arguments):
            start_time = time.perf_counter()
            result = method(*arguments)
            elapsed_seconds[0] += time.perf_counter() - start_time
            return result

        return call_method

    for name in ("handle_message", "take_effects", "handle_tick", "submit_job"):
        setattr(MasterStateMachine, name, add_timing(getattr(MasterStateMachine, name)))
    for task_count in (1000, 10_000, 100_000):
        elapsed_seconds[0] = 0
        simulate_job(workers=100, input=f"{task_count * 32}MiB", reducers=100, shuffle_ratio=0.01)
        print(f"  {task_count:7,} maps  {elapsed_seconds[0] / task_count * 1e6:4.0f} microseconds")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        Path("tasks.py").write_text(TASK_CODE)
        for measure in (
            measure_real_cluster,
            measure_simulated_cluster,
            measure_rescheduling_latency,
            measure_saturation,
            measure_scheduling_cost,
        ):
            measure()
