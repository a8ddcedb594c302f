import functools
import itertools
import os
import types

import hypothesis
import pytest
from helpers import Barrier, run_minimr

from minimr.client import Cluster
from minimr.client.local.gateway import find_gateway_address, get_gateway_directory
from minimr.client.web.tokens import TokenSigner
from minimr.rpc import master_client
from minimr.util import platform_support

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

# Without bytecode caching, each of the suite's thousands of subprocesses would compile minimr.
for name in ("MINIMR_CLUSTER", "MINIMR_USER", "HADOOP_USER_NAME", "PYTHONDONTWRITEBYTECODE"):
    os.environ.pop(name, None)

master_client.RETRY_TIMEOUT_SECONDS = (
    20  # A short retry timeout makes a test fail quickly if the master crashes.
)
os.environ["NO_PROXY"] = os.environ["no_proxy"] = "127.0.0.1,localhost"
# Daemons, tasks and commands run in subprocesses, which pytest's `filterwarnings` does not reach.
os.environ["PYTHONWARNINGS"] = "error::DeprecationWarning:/(minimr|__main__)/"
_user_numbers = itertools.count()


@pytest.fixture(scope="session")
def shared_cluster():
    with Cluster.embedded(workers=3, slots=2, superuser="admin", web_port=0) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def kill_remaining_jobs(request):
    """Kill the jobs that a test leaves on the shared cluster, so that they hold no slots."""
    if "shared_cluster" not in request.fixturenames:
        yield
        return
    cluster_file = request.getfixturevalue("shared_cluster").launcher.cluster_file
    yield
    with Cluster.connect(cluster_file, user="admin") as admin:
        for status in admin.jobs():
            if status.state == "RUNNING":
                admin.job(status.id).kill()


@pytest.fixture
def cluster(shared_cluster):
    """A client of the shared three-worker cluster, with a user name unique to the test."""
    file = shared_cluster.launcher.cluster_file
    with Cluster.connect(file, user=f"user{next(_user_numbers)}") as client:
        client.launcher = shared_cluster.launcher
        yield client


@pytest.fixture
def command(cluster, tmp_path):
    """Runs the `minimr` command as the test's user on the shared cluster."""
    env = {"MINIMR_CLUSTER": str(cluster.launcher.cluster_file), "MINIMR_USER": cluster.user}
    return functools.partial(run_minimr, env=env, cwd=tmp_path)


@pytest.fixture
def barrier(tmp_path):
    return Barrier(tmp_path)


@pytest.fixture
def persistent_cluster(tmp_path):
    """Runs the `minimr` command in a directory with a cluster.yaml. The test must run `up`."""
    directory = tmp_path / "Lab User é"
    directory.mkdir()
    with platform_support.reserve_port() as port:
        (directory / "cluster.yaml").write_text(
            f"master: 127.0.0.1:{port}\ndata_dir: data\nworkers: 2\nreplication: 2\n"
            "min_free_space: 1MiB\nweb_port: 0\n"
        )
        run = functools.partial(run_minimr, cwd=directory)
        run.directory = directory
        yield run
        run("down")


@pytest.fixture(scope="session")
def gateway_address(shared_cluster):
    shared_cluster.launcher.restart_daemon("ui")
    return find_gateway_address(shared_cluster.config)


@pytest.fixture
def gateway(gateway_address, cluster):
    """The shared cluster's gateway, with a token for the test's user."""
    token = TokenSigner(get_gateway_directory(cluster.config)).issue_token(cluster.user)
    return types.SimpleNamespace(
        address=gateway_address, url=f"http://{gateway_address}", token=token
    )
