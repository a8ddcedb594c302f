"""Five machines on one switch, each a network namespace."""

import contextlib
import json
import os
import shutil
import subprocess
import sys

import pytest
from helpers import MINIMR

MACHINES = {"lab-01": 1, "lab_pc_02": 2, "lab-03": 3, "lab-04": 4, "laptop": 5}


def run_ip(line):
    subprocess.run(["ip", *line.split()], check=True, capture_output=True)


class NamespaceLab:
    def __init__(self, root):
        self.root, self.daemons = root, {}

    def get_namespace(self, machine):
        return f"minimr-{os.getpid()}-{machine}"

    def create_network(self):
        switch = self.get_namespace("switch")
        run_ip(f"netns add {switch}")
        run_ip(f"-n {switch} link add hub up type bridge")
        for machine, number in MACHINES.items():
            namespace = self.get_namespace(machine)
            run_ip(f"netns add {namespace}")
            run_ip(f"-n {switch} link add port{number} type veth peer name eth0 netns {namespace}")
            run_ip(f"-n {switch} link set port{number} master hub up")
            run_ip(f"-n {namespace} addr add 10.77.0.{number}/24 dev eth0")
            run_ip(f"-n {namespace} link set eth0 up")
            run_ip(f"-n {namespace} link set lo up")
            # As on Debian, the master's own machine resolves its name to loopback.
            (self.root / machine).mkdir()
            master = "127.0.1.1" if number == 1 else "10.77.0.1"
            (self.root / machine / "hosts").write_text(f"127.0.0.1 localhost\n{master} lab-01\n")

    def start_process(self, machine, *arguments, program=MINIMR, **options):
        directory = self.root / machine
        env = os.environ | {"XDG_DATA_HOME": str(directory / "data")}
        with_hosts = ["sh", "-c", 'mount --bind hosts /etc/hosts && exec "$@"', "sh"]
        line = [
            "ip",
            "netns",
            "exec",
            self.get_namespace(machine),
            *with_hosts,
            *program,
            *arguments,
        ]
        return subprocess.Popen(line, cwd=directory, env=env, text=True, **options)

    def run(self, *arguments, machine="laptop", expect=0, **options):
        with self.start_process(machine, *arguments, stdout=subprocess.PIPE, **options) as process:
            out = process.stdout.read()
        assert expect in (None, process.returncode), out
        return out

    def start_worker(self, machine, **options):
        self.daemons[machine] = self.start_process(
            machine, "worker", "--name", machine, "--slots", "1", **options
        )

    def get_live_workers(self):
        listed = json.loads(self.run("status", "--json", expect=None) or "{}").get("workers", [])
        return {worker["name"]: worker for worker in listed if worker["state"] == "live"}

    def drop_packets(self, machine, *conditions):
        rules = "".join(f"{condition} drop; " for condition in conditions)
        chain = f"chain in {{ type filter hook input priority 0; {rules}}}"
        script = f"flush ruleset\ntable inet lab {{ {chain}; }}\n"
        line = ["ip", "netns", "exec", self.get_namespace(machine), "nft", "-f", "-"]
        subprocess.run(line, input=script, text=True, check=True)

    def tear_down(self):
        for daemon in self.daemons.values():
            daemon.terminate()
            daemon.wait()
        for machine in ("switch", *MACHINES):
            subprocess.run(["ip", "netns", "del", self.get_namespace(machine)], capture_output=True)


@contextlib.contextmanager
def connect_machines(lab):
    """Create the network of `lab`, or skip the test. On exit, stop its daemons and delete it."""
    if sys.platform != "linux" or not (shutil.which("ip") and shutil.which("nft")):
        pytest.skip("needs Linux with iproute2 and nftables")
    try:
        try:
            lab.create_network()
            lab.drop_packets("laptop")
        except subprocess.CalledProcessError as error:
            pytest.skip(f"needs the right to make network namespaces and firewall rules: {error}")
        yield lab
    finally:
        lab.tear_down()
