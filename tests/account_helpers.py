"""Creates personal accounts on a test's cluster, and connects as them."""

import json
from pathlib import Path

from minimr.client import Cluster


def write_client_files(cluster, directory, credentials):
    """Write a cluster.yaml and the PEM `credentials` to `directory`. Return the former's path."""
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "user.pem").write_bytes(credentials)
    options = {"master": cluster.config.masters, "key_file": "user.pem", "data_dir": "data"}
    (directory / "cluster.yaml").write_text(json.dumps(options | {"web_port": 0}))
    return directory / "cluster.yaml"


def add_user(cluster, name):
    """Create the account `name`, and return the path of its cluster.yaml."""
    with connect_as_superuser(cluster) as administrator:
        credentials = administrator.admin.add_users([name])[name]
    return write_client_files(cluster, Path(cluster.config.data_dir, "users", name), credentials)


def connect_as_new_user(cluster, name):
    return Cluster.connect(add_user(cluster, name))


def connect_as_superuser(cluster):
    """`cluster` must have been started with `superuser="admin"`."""
    return Cluster.connect(cluster.launcher.cluster_file, user="admin")
