"""Writes the cluster.yaml and the user.pem or worker.pem that an administrator distributes.

A new user.pem is synced to disk as a pending file before the master learns of it, and replaces the
old file only after the master has accepted it. So after a failure at any point, one of the two
files is valid, and the next `add-user` finds out which.
"""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

import yaml

from minimr.config import ClusterConfig
from minimr.errors import InvalidArgumentError, PermissionDeniedError
from minimr.rpc.certificates import generate_credential_id, issue_credentials
from minimr.rpc.credentials import parse_principal, read_credentials
from minimr.rpc.master_client import MasterClient
from minimr.rpc.pem import TlsCredentials
from minimr.rpc.principal import Principal, Role
from minimr.util import platform_support, yaml_files
from minimr.util.atomic_files import write_private_file

# The keys that are copied from the administrator's cluster.yaml, unless they have their default.
# `doctor` reads `task_isolation` and `metadata_replicas`.
_USER_KEYS = ("name", "web_port", "task_isolation", "metadata_replicas")
_WORKER_KEYS = (
    "name",
    "slots",
    "min_free_space",
    "environment_cache_size",
    "task_memory",
    "worker_timeout",
    "chaos",
    "task_isolation",
    "metadata_replicas",
)


class UserDirectory:
    """The directory with the files of the user `name`, below `output_directory`."""

    def __init__(self, config: ClusterConfig, output_directory: Path, name: str) -> None:
        self._config = config
        self._name = name
        self._path = output_directory / name
        self._cluster_file = self._path / "cluster.yaml"
        self._key_file = self._path / "user.pem"
        self._pending_file = self._path / "user.pem.pending"

    def check_replaceable(self, cluster_key: TlsCredentials) -> None:
        """Raise if the directory has a file that another cluster or another user may depend on."""
        remedy = "Move it, or choose another output directory."
        if os.path.lexists(self._key_file):
            existing = read_credentials(str(self._key_file))
            if (
                existing.authority != cluster_key.authority
                or parse_principal(existing).name != self._name
            ):
                raise InvalidArgumentError(
                    f"{self._key_file} belongs to another user, another cluster or an earlier "
                    f"cluster.pem. {remedy}"
                )
        elif self._read_settings().get("key_file") != "user.pem" and self._cluster_file.exists():
            raise InvalidArgumentError(f"{self._cluster_file} is not a user's file. {remedy}")

    def has_valid_pending_file(self) -> bool:
        """Return whether an interrupted run left a credential that the master accepts."""
        if not self._pending_file.exists():
            return False
        credentials = read_credentials(str(self._pending_file))
        with contextlib.closing(MasterClient(self._config.masters, credentials, print)) as client:
            try:
                return client.perform_handshake().user == self._name
            except PermissionDeniedError:
                return False

    def write_pending_file(self, credentials: TlsCredentials) -> None:
        _create_private_directory(self._path)
        write_private_file(self._pending_file, credentials.encode())
        platform_support.sync_directory(self._path)
        platform_support.sync_directory(self._path.parent)

    def discard_pending_file(self) -> None:
        with contextlib.suppress(OSError):
            self._pending_file.unlink(missing_ok=True)
            self._path.rmdir()  # Fails unless it is empty.

    def commit_pending_file(self) -> None:
        """Make the pending file user.pem. A cluster.yaml that fits it keeps its edits."""
        settings = self._read_settings()
        expected = self._config.normalized_master_setting, "user.pem"
        if (settings.get("master"), settings.get("key_file")) != expected:
            comment = "Keep this file and user.pem together. Whoever has user.pem acts as you."
            content = _format_cluster_file(self._config, comment, "user.pem", _USER_KEYS)
            write_private_file(self._cluster_file, content)
        platform_support.retry_on_sharing_violation(
            lambda: self._pending_file.replace(self._key_file)
        )
        platform_support.sync_directory(self._path)

    def _read_settings(self) -> dict[str, object]:
        try:
            return yaml_files.read_mapping(self._cluster_file)
        except InvalidArgumentError:
            return {}


def write_worker_files(config: ClusterConfig, directory: Path) -> None:
    """Write a cluster.yaml and a new worker.pem to `directory`. This needs no running master."""
    principal = Principal(Role.WORKER, credential_id=generate_credential_id())
    credentials = issue_credentials(read_credentials(config.key_file), principal)
    comment = "Keep this file and worker.pem together. Set `data_dir` to choose the worker's disk."
    files = {
        directory / "cluster.yaml": _format_cluster_file(
            config, comment, "worker.pem", _WORKER_KEYS
        ),
        directory / "worker.pem": credentials.encode(),
    }
    for path, content in files.items():
        if os.path.lexists(path) and path.read_bytes() != content:
            raise InvalidArgumentError(
                f"{path} exists, and a machine may depend on it. Choose another output directory."
            )
    _create_private_directory(directory)
    for path, content in files.items():
        write_private_file(path, content)


def _create_private_directory(directory: Path) -> None:
    if not directory.is_dir():
        directory.mkdir(mode=0o700, parents=True)


def _format_cluster_file(
    config: ClusterConfig, comment: str, key_file: str, copied_keys: Iterable[str]
) -> bytes:
    defaults = ClusterConfig()
    settings: dict[str, object] = {"master": config.normalized_master_setting, "key_file": key_file}
    for key in copied_keys:
        if (value := getattr(config, key)) != getattr(defaults, key):
            # YAML has no representation of Size and Duration.
            base_type = next(t for t in (bool, int, float, str) if isinstance(value, t))
            settings[key] = base_type(value)
    return f"# {comment}\n{yaml.safe_dump(settings, sort_keys=False)}".encode()
