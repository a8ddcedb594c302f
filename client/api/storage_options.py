"""Selects the cluster and the user of a `minimr://` file system, and shares its connections."""

import os
import threading
from typing import Any

import msgspec

from minimr import config as configuration
from minimr.client.fs.store import StoreFileSystem
from minimr.config import ClusterConfig
from minimr.errors import InvalidArgumentError

from .cluster import Cluster, open_embedded_clusters

# The path of a cluster.yaml, the `_ENDPOINT_KEYS` of a `Cluster`, or None for the default settings.
type ClusterReference = str | dict[str, Any] | None

_ENDPOINT_KEYS = ("master", "key_file", "data_dir")

# fsspec creates a file system for each thread, and never closes one.
_clusters: dict[tuple[str, str, str | None], Cluster] = {}
_clusters_lock = threading.Lock()


def resolve_options(cluster: object, user: str | None) -> dict[str, Any]:
    """Return `cluster` and `user` as plain values that select the same cluster in any process."""
    if cluster is None and (embedded_clusters := open_embedded_clusters[-1:]):
        cluster = embedded_clusters[0]
    if isinstance(cluster, Cluster):
        return {"cluster": _get_endpoint(cluster), "user": user or cluster.user}
    if cluster is None or isinstance(cluster, str | os.PathLike):
        cluster_file = configuration.find_cluster_file(cluster)
        cluster = str(cluster_file) if cluster_file else None
    elif not (isinstance(cluster, dict) and cluster.keys() == set(_ENDPOINT_KEYS)):
        raise InvalidArgumentError(
            f"The storage option `cluster` is {cluster!r}. Pass a Cluster or the path of a "
            "cluster.yaml."
        )
    return {"cluster": cluster, "user": user or configuration.get_requested_user() or None}


def connect_store(reference: ClusterReference, user: str | None) -> StoreFileSystem:
    """Return the store for the values that `resolve_options` returned."""
    for cluster in list(open_embedded_clusters):
        # With the cluster's own connection, an RPC after `close` fails instead of being retried.
        if _get_endpoint(cluster) == reference:
            return StoreFileSystem(cluster.connection, cluster.settings, user or cluster.user)
    if isinstance(reference, dict):
        config = msgspec.convert(reference, ClusterConfig)
    else:
        config = configuration.load_config(configuration.find_cluster_file(reference))
    with _clusters_lock:
        key = (config.format_masters(), config.key_file, user)
        if key not in _clusters:
            # As on the command line, a user.pem overrides a name from the environment.
            is_from_environment = user == configuration.get_requested_user()
            _clusters[key] = Cluster(config, None if is_from_environment else user, None)
        return _clusters[key].fs


def _get_endpoint(cluster: Cluster) -> dict[str, Any]:
    config = cluster.config
    values = config.normalized_master_setting, config.key_file, config.data_dir
    return dict(zip(_ENDPOINT_KEYS, values, strict=True))
