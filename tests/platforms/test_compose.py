"""compose.yaml without a container engine: each container is a process in a network namespace.

The commands, mounts and settings are read from the project's files. The image is not built.
"""

import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib

import pytest
import yaml
from click.testing import CliRunner
from helpers import ROOT, wait_until
from namespace_helpers import MACHINES, NamespaceLab, connect_machines

from minimr.client.cli.ui import serve_ui
from minimr.config import ClusterConfig
from minimr.java.toolchain import describe_missing_java

SERVICES = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]
DOCKERFILE = (ROOT / "Dockerfile").read_text()
WORKER_MACHINES = ["lab_pc_02", "lab-03", "lab-04"]
# Prints the status of a GET request for the URL in argv[1], with the Host header in argv[2].
GET_STATUS = """
import http.client, sys, urllib.parse
url = urllib.parse.urlsplit(sys.argv[1])
connection = http.client.HTTPConnection(url.netloc)
connection.request("GET", f"/?{url.query}", headers={"Host": sys.argv[2]})
print(connection.getresponse().status)
"""


class ComposeProject(NamespaceLab):
    """A service's file system is a directory, with a symbolic link for each of its volumes."""

    def __init__(self, root):
        super().__init__(root)
        self._container_numbers = itertools.count()
        settings = yaml.safe_load((ROOT / "docker" / "cluster.yaml").read_text())
        self.master_name = settings["master"]
        for service, definition in SERVICES.items():
            for mount in definition["volumes"]:
                source, target = mount.split(":")[:2]
                (volume := root / "volumes" / source).mkdir(parents=True, exist_ok=True)
                self.get_path(service, target).parent.mkdir(parents=True, exist_ok=True)
                self.get_path(service, target).symlink_to(volume)
            paths = {
                key: str(self.get_path(service, settings[key])) for key in ("data_dir", "key_file")
            }
            self.get_path(service, "cluster.yaml").write_text(
                json.dumps(settings | paths | {"min_free_space": "1MiB"})
            )

    def get_path(self, service, path):
        return self.root / "services" / service / path.lstrip("/")

    def start_in_container(self, service, machine, command, **options):
        """Start `command` under a new host name, at the address of `machine`."""
        host_name = f"container{next(self._container_numbers)}"
        (self.root / machine / "hosts").write_text(
            f"127.0.0.1 localhost\n10.77.0.1 {self.master_name}\n"
            f"10.77.0.{MACHINES[machine]} {host_name}\n"
        )
        search_path = [self.root / "hadoop/bin", sysconfig.get_path("scripts"), os.environ["PATH"]]
        program = [
            *("unshare", "--uts", "sh", "-c", f'hostname {host_name} && exec "$@"', "sh"),
            *("env", "-C", self.get_path(service, SERVICES[service].get("working_dir", "/"))),
            f"MINIMR_CLUSTER={self.get_path(service, 'cluster.yaml')}",
            f"PATH={os.pathsep.join(map(str, search_path))}",
        ]
        return self.start_process(machine, *command, program=program, **options)

    def start_service(self, service, machine):
        self.daemons[machine] = self.start_in_container(
            service, machine, SERVICES[service]["command"]
        )

    def run_command(self, *command, service="client", machine="laptop", check=True):
        with self.start_in_container(service, machine, command, stdout=subprocess.PIPE) as process:
            output = process.stdout.read()
        assert not (check and process.returncode), output
        return output

    def is_master_healthy(self):
        _, *command = SERVICES["master"]["healthcheck"]["test"]
        command = [self.get_path("master", word) if word[0] == "/" else word for word in command]
        return subprocess.call(command) == 0

    def start_cluster(self, worker_machines):
        self.start_service("master", "lab-01")
        wait_until(self.is_master_healthy, 60)
        for machine in worker_machines:
            self.start_service("worker", machine)

    def stop_containers(self, machines):
        for machine in machines:
            self.daemons[machine].terminate()
        assert {self.daemons.pop(machine).wait(60) for machine in machines} == {0}

    def wait_for_workers(self, count):
        """Return the state and address of every listed worker by name, once `count` are live."""

        def find_workers():
            status = json.loads(self.run_command("minimr", "status", "--json", check=False) or "{}")
            workers = status.get("workers", [])
            return sum(worker["state"] == "live" for worker in workers) == count and workers

        workers = wait_until(find_workers, 60)
        by_name = {worker["name"]: (worker["state"], worker["address"]) for worker in workers}
        assert len(by_name) == len(workers)
        return by_name


@pytest.fixture
def project(tmp_path):
    with connect_machines(ComposeProject(tmp_path)) as project:
        yield project


def test_image_has_the_sources_and_no_other_files():
    setuptools = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    required = {*setuptools["package-dir"].values(), "pyproject.toml", "README.md"}
    copy_arguments = re.findall(r"^COPY (?:--\S+ )*(.+) \S+$", DOCKERFILE, re.MULTILINE)
    copied = set(" ".join(copy_arguments).split())
    assert copied == required | {"docker/cluster.yaml"}
    patterns = (ROOT / ".dockerignore").read_text().splitlines()
    assert {pattern[1:] for pattern in patterns if pattern.startswith("!")} == copied
    assert "*" in patterns and patterns[-1] == "**/*.pem"  # The last match decides.


def test_only_the_web_page_is_published_and_only_on_loopback():
    (mapping,) = (port for service in SERVICES.values() for port in service.get("ports", []))
    assert mapping.startswith("127.0.0.1:") and mapping.endswith(f":{ClusterConfig().web_port}")


@pytest.mark.slow
@pytest.mark.skipif(bool(describe_missing_java()), reason="needs a JDK and Hadoop's jars")
def test_result_of_a_java_job_survives_scaling_and_new_containers(project):
    project.start_cluster(WORKER_MACHINES)
    assert project.wait_for_workers(3).keys() == {"worker-1", "worker-2", "worker-3"}

    assert "RUN minimr hadoop-home ${HADOOP_HOME}" in DOCKERFILE
    project.run_command("minimr", "hadoop-home", project.root / "hadoop")
    shutil.copy(
        ROOT / "tests/java/lab_sheets/TokenCount.java", project.get_path("client", "my-data")
    )
    script = """
        hadoop com.sun.tools.javac.Main TokenCount.java
        jar cf count.jar TokenCount*.class
        echo to be or not to be | hadoop fs -put - /in
        hadoop jar count.jar TokenCount /in /out
    """
    project.run_command("sh", "-ec", script)

    # With the lowest number, this worker would be the first to return if names were taken in order.
    workers = project.wait_for_workers(3)
    machines = {f"10.77.0.{MACHINES[machine]}:7071": machine for machine in WORKER_MACHINES}
    project.stop_containers([machines[workers["worker-1"][1]]])
    project.wait_for_workers(2)
    project.run_command("hadoop", "fs", "-cp", "/out/part-r-00000", "/copy")
    project.stop_containers([machine for machine in WORKER_MACHINES if machine in project.daemons])
    project.stop_containers(["lab-01"])

    project.start_cluster(WORKER_MACHINES[:2])
    states = {name: state for name, (state, _) in project.wait_for_workers(2).items()}
    assert states == {"worker-1": "dead", "worker-2": "live", "worker-3": "live"}
    assert project.run_command("hdfs", "dfs", "-cat", "/copy") == "be\t2\nnot\t1\nor\t1\nto\t2\n"

    project.start_service("worker", WORKER_MACHINES[2])
    assert project.wait_for_workers(3).keys() == workers.keys()


@pytest.mark.slow
def test_page_is_served_outside_its_container_with_a_token_and_a_loopback_name(project):
    project.start_cluster([])
    project.start_service("ui", "laptop")
    url = wait_until(
        lambda: project.run_command("minimr", "ui", "--url", service="ui", check=False), 60
    )
    url = url.strip().replace("127.0.0.1", f"10.77.0.{MACHINES['laptop']}")

    def get_status(url, host):
        return int(
            project.run_command(sys.executable, "-c", GET_STATUS, url, host, machine="lab-04")
        )

    wait_until(lambda: get_status(url, "127.0.0.1:9871") == 200, 60)
    assert get_status(url, "ui:9870") == 401
    assert get_status(url.partition("?")[0], "127.0.0.1:9870") == 401
    project.stop_containers(["laptop"])


def test_all_interfaces_is_refused_where_it_would_have_no_effect():
    result = CliRunner().invoke(serve_ui, ["--all-interfaces", "--url"])
    assert result.exit_code == 2 and "excludes --url" in result.output
