"""Three masters on three machines, each a network namespace, and a partition between them."""

import json
import shutil
import subprocess
import sys

import pytest
from helpers import wait_until
from namespace_helpers import MACHINES, NamespaceLab, connect_machines

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

MASTERS = {f"10.77.0.{MACHINES[name]}:7070": name for name in ("lab-01", "lab_pc_02", "lab-03")}

# For each line of stdin, calls one master without retries, and prints whether it acknowledged.
DIRECT_CLIENT = """
import sys
import grpc
from minimr.client.fs.store import StoreFileSystem
from minimr.rpc.credentials import read_credentials
from minimr.rpc.master_client import MasterClient

client = MasterClient(sys.argv[1], read_credentials("cluster.pem"), lambda message: None)
fs = StoreFileSystem(client, client.perform_handshake(30), "admin")
client.call_unary = lambda method, request: method(request, timeout=1.5)
client.call_streaming = lambda method, request: list(method(request, timeout=1.5))
for line in sys.stdin:
    operation, path = line.split()
    try:
        getattr(fs, operation)(path)
        print("acknowledged", flush=True)
    except grpc.RpcError:
        print("no answer", flush=True)
"""


def get_status(lab):
    return json.loads(lab.run("status", "--json", expect=None) or "{}")


def wait_until_synced(lab):
    wait_until(lambda: [m["in_sync"] for m in get_status(lab).get("masters", [])] == [True] * 3)


@pytest.fixture
def lab(tmp_path):
    with connect_machines(NamespaceLab(tmp_path)) as lab:
        lab.run("init", ".", *(f"--master={address}" for address in MASTERS))
        lab.run("admin", "add-worker", "--output", tmp_path / "lab-04")
        lab.start_worker("lab-04")
        try:
            for machine in MASTERS.values():
                for name in ("cluster.yaml", "cluster.pem"):
                    shutil.copy(tmp_path / "laptop" / name, tmp_path / machine)
            assert "has no leader yet" in lab.run("up", "--workers", "0", machine="lab-01")
            for machine in ("lab_pc_02", "lab-03"):
                lab.daemons[machine] = lab.start_process(machine, "master")
            wait_until_synced(lab)
            wait_until(lab.get_live_workers)
            yield lab
        finally:
            lab.run("down", machine="lab-01")


def test_a_leader_in_a_minority_acknowledges_nothing(lab):
    address = get_status(lab)["master"]["address"]
    leader = MASTERS[address]
    with lab.start_process(
        leader,
        address,
        program=[sys.executable, "-P", "-c", DIRECT_CLIENT],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as client:

        def call_old_leader(request):
            print(request, file=client.stdin, flush=True)
            return client.stdout.readline().strip()

        wait_until(lambda: call_old_leader("mkdir /before") == "acknowledged")
        wait_until(lambda: call_old_leader("stat /before") == "acknowledged")
        lab.drop_packets(leader, "iifname eth0")
        for machine in MACHINES.keys() - {leader}:
            lab.drop_packets(machine, f"ip saddr 10.77.0.{MACHINES[leader]}")

        # These arrive before it gives up the leadership, which takes `worker_timeout`.
        assert call_old_leader("mkdir /minority") == "no answer"
        assert call_old_leader("stat /before") == "no answer"

        wait_until(lambda: get_status(lab).get("master", {}).get("address", address) != address)
        (lab.root / "laptop" / "data.txt").write_text("majority\n")
        lab.run("fs", "-put", "data.txt", "/majority")
        assert call_old_leader("stat /before") == "no answer"
    assert "no majority of its 3 masters" in lab.run("doctor", machine=leader, expect=1)

    for machine in MACHINES:
        lab.drop_packets(machine)
    wait_until_synced(lab)
    assert lab.run("fs", "-cat", "/majority", machine=leader) == "majority\n"
    lab.run("fs", "-test", "-e", "/before")
    lab.run("fs", "-test", "-e", "/minority", expect=1)
