"""Times transfers and jobs on rate-limited links: `uv run benchmarks/network.py`.

Needs root on Linux, iproute2 and Debian's dict-gcide. Five network namespaces share a switch: four
workers, the first of them with the master, and a client with a personal account.
"""

import contextlib
import filecmp
import json
import random
import shutil
import signal
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import click
import data
import others
import timing  # noqa: F401  (sets the path for the next two)

# isort: split
from helpers import wait_until
from namespace_helpers import MACHINES, NamespaceLab

MASTER, *OTHER_WORKERS, CLIENT = MACHINES
JOB_CODE = others.BENCHMARKS / "jobs" / "work.py"
JOBS = {
    "Word count, no combiner": {
        "mapper": f"{others.EXAMPLES}/wordcount/wordcount.py:mapper",
        "reducer": f"{JOB_CODE}:sum_counts",
    },
    "Sort of lines": {},
}


class RateLimitedLab(NamespaceLab):
    def start_cluster(self):
        directory = self.root / MASTER
        self.run("init", ".", "--master", MASTER, machine=MASTER)
        self.daemons["master"] = self.start_process(MASTER, "master", stderr=subprocess.DEVNULL)
        wait_until(lambda: self.run("status", "--json", machine=MASTER, expect=None))
        self.run("admin", "add-worker", "--output", "worker", machine=MASTER)
        self.run("admin", "add-user", "ann", "--output", "users", machine=MASTER)
        shutil.copytree(directory / "users" / "ann", self.root / CLIENT, dirs_exist_ok=True)
        for machine in OTHER_WORKERS:
            shutil.copytree(directory / "worker", self.root / machine, dirs_exist_ok=True)
        for machine in (MASTER, *OTHER_WORKERS):
            self.start_worker(machine, stderr=subprocess.DEVNULL)
        wait_until(lambda: len(self.get_live_workers()) == 1 + len(OTHER_WORKERS))

    def set_rate(self, megabits):
        """Limit both directions of every machine's link."""
        for machine, number in MACHINES.items():
            for namespace, device in ((machine, "eth0"), ("switch", f"port{number}")):
                options = f"root tbf rate {megabits}mbit burst 256kb latency 50ms"
                command = f"tc -n {self.get_namespace(namespace)} qdisc replace dev {device}"
                others.run_command(*command.split(), *options.split())

    def count_sent_bytes(self):
        """Return the bytes that all machines have sent, with the headers of their packets."""
        command = ["ip", "-n", self.get_namespace("switch"), "-json", "-stats", "link"]
        links = json.loads(subprocess.check_output(command))
        return sum(each["stats64"]["rx"]["bytes"] for each in links if "port" in each["ifname"])

    def measure_command(self, repeat, *arguments, stored_output=None):
        """Return the median seconds and sent bytes of a command on the client's machine."""
        results = []
        for _ in range(repeat):
            if stored_output:
                self.run("fs", "-rm", "-r", "-f", "-skipTrash", stored_output)
            start_bytes, start_time = self.count_sent_bytes(), time.perf_counter()
            self.run(*arguments, stderr=subprocess.DEVNULL)
            results.append(
                (time.perf_counter() - start_time, self.count_sent_bytes() - start_bytes)
            )
        return map(statistics.median, zip(*results, strict=True))


def measure_transfers(lab, megabits, name, source, repeat):
    size, copy = source.stat().st_size, lab.root / "copy"
    results = {
        "-put": lab.measure_command(repeat, "fs", "-put", source, stored_output=source.name),
        "-get": lab.measure_command(repeat, "fs", "-get", "-f", source.name, copy),
    }
    for option, (seconds, sent_bytes) in results.items():
        ratio = size * 8 / (megabits * 1e6) / seconds
        print_row(f"`{option}` of {name}", megabits, size, seconds, sent_bytes, f"{ratio:.2f}")
    assert filecmp.cmp(source, copy, shallow=False)


def measure_job(lab, megabits, name, source, repeat):
    (job := lab.root / "job.yaml").write_text(json.dumps(JOBS[name] | {"reducers": 4}))
    arguments = ("submit", job, source.name, "out")
    seconds, sent_bytes = lab.measure_command(repeat, *arguments, stored_output="out")
    print_row(name, megabits, source.stat().st_size, seconds, sent_bytes, "")


def print_row(name, megabits, size, seconds, sent_bytes, ratio):
    cells = f"{size / 1e6:.0f} | {seconds:.2f} | {ratio} | {sent_bytes / size:.2f}"
    print(f"| {name} | {megabits:,} | {cells} |", flush=True)


def measure_network(text, rates, repeat, includes_jobs):
    with contextlib.ExitStack() as stack:
        lab = RateLimitedLab(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        stack.callback(lab.tear_down)
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # Deletes the namespaces too.
        lab.create_network()
        lab.start_cluster()
        (noise := lab.root / "noise").write_bytes(random.Random(1).randbytes(text.stat().st_size))
        print("| Work | Mbit/s | MB | s | Against one copy at line rate | Bytes sent for each |")
        print("|---|---|---|---|---|---|")
        for megabits in rates:
            lab.set_rate(megabits)
            measure_transfers(lab, megabits, "text", text, repeat)
            measure_transfers(lab, megabits, "random bytes", noise, repeat)
            for name in JOBS if includes_jobs else ():
                measure_job(lab, megabits, name, text, repeat)


@click.command()
@click.option("--rate", "rates", type=int, multiple=True, default=(100, 1000), help="In Mbit/s.")
@click.option("--repeat", default=3)
@click.option("--jobs/--no-jobs", default=True)
@click.option("--large", is_flag=True, help="Use 240 MB in place of 40 MB.")
def main(rates, repeat, jobs, large):
    text = data.ensure_input_file(data.generate_english if large else data.generate_english_sixth)
    measure_network(text, rates, repeat, jobs)


if __name__ == "__main__":
    main()
