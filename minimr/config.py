"""cluster.yaml: its search path, its options and their defaults."""

import functools
import ipaddress
import os
import re
import socket
import sys
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import platformdirs

from minimr.util.units import GIB, MIB, Duration, Size

from .errors import InvalidArgumentError, MinimrError
from .util import platform_support, yaml_files

DEFAULT_MASTER_PORT = 7070
DEFAULT_WORKER_PORT = 7071
MAX_BLOCK_SIZE = 256 * MIB  # A writer keeps a block in memory until its replicas are synced.
MAX_REPLICATION = 512


class ClusterConfig(msgspec.Struct, kw_only=True, dict=True):
    """The commented cluster.yaml in the project's root documents each option."""

    master_setting: str | list[str] = msgspec.field(
        default=f"127.0.0.1:{DEFAULT_MASTER_PORT}", name="master"
    )
    web_port: Annotated[int, msgspec.Meta(ge=0, le=65535)] = 9870
    name: Annotated[str, msgspec.Meta(pattern=r"^[\w-]{0,50}$")] = ""
    data_dir: str = ""
    key_file: str = ""
    workers: Annotated[int, msgspec.Meta(ge=0, le=256)] = 3
    slots: Annotated[int, msgspec.Meta(ge=1, le=1024)] | None = None
    replication: Annotated[int, msgspec.Meta(ge=1, le=MAX_REPLICATION)] = 3
    block_size: Size = Size(32 * MIB)
    min_free_space: Size = Size(GIB // 4)
    environment_cache_size: Size = Size(4 * GIB)
    task_memory: Size = Size(512 * MIB)
    worker_timeout: Duration = Duration(5)
    heal_after: Duration = Duration(30)
    max_task_time: Duration = Duration(0)
    superuser: str = ""
    require_user: bool = False
    user: str = ""
    metadata_replicas: Annotated[int, msgspec.Meta(ge=0, le=4)] = 2
    trash_interval: Duration = Duration(0)
    chaos: bool | None = None

    # These apply to personal accounts. 0 means no limit.
    task_isolation: Literal["sandbox", "none"] = "sandbox"
    user_quota: Size = Size(10 * GIB)
    user_max_files: Annotated[int, msgspec.Meta(ge=0, le=1 << 40)] = 100_000
    user_max_replication: Annotated[int, msgspec.Meta(ge=1, le=MAX_REPLICATION)] = 5
    user_scratch_space: Size = Size(5 * GIB)
    user_max_jobs: Annotated[int, msgspec.Meta(ge=0)] = 10
    user_max_job_time: Duration = Duration(3600)

    def __post_init__(self) -> None:
        if len(set(self.masters)) < len(self.masters) or len(self.masters) not in (1, 3, 5):
            raise ValueError(
                "`master` must be one address, or three or five different ones, so that a majority "
                f"can outlast a failure; got {self.master_setting}"
            )
        if len(set(map(_is_loopback_address, self.masters))) > 1:
            raise ValueError(
                "`master` mixes loopback addresses with others, which cannot reach them; got "
                f"{self.master_setting}. Use each machine's name or network address"
            )
        if not 1 <= self.block_size <= MAX_BLOCK_SIZE:
            raise ValueError(
                f"`block_size` must be between 1 byte and 256MiB, not {self.block_size:d}"
            )
        if self.task_memory < 1024:
            raise ValueError(
                f"`task_memory` must be at least 1KiB, not {self.task_memory:d}. Add a unit, as in "
                "512MiB"
            )
        if self.worker_timeout < 0.5:
            raise ValueError(
                f"`worker_timeout` must be at least 500ms, not {self.worker_timeout:g}s"
            )

    @functools.cached_property
    def masters(self) -> list[str]:
        """The address of each master, with its port."""
        setting = self.master_setting
        return list(map(_normalize_address, [setting] if isinstance(setting, str) else setting))

    @functools.cached_property
    def master(self) -> str:
        """The first of `masters`. A master's process sets it to its own address."""
        return self.masters[0]

    @property
    def normalized_master_setting(self) -> str | list[str]:
        """The value of `master` for another cluster.yaml: one address, or the list."""
        return self.masters if self.masters[1:] else self.masters[0]

    def format_masters(self) -> str:
        return ", ".join(self.masters)

    def list_local_masters(self) -> dict[str, str]:
        """Return the addresses of the masters on this machine, by the name of their directory.

        The first is called `master`, so a cluster keeps its metadata when it gains standbys.
        """
        addresses = [
            a for a in self.masters if not self.masters[1:] or is_local_host(a.rpartition(":")[0])
        ]
        return {f"master-{n}" if n > 1 else "master": a for n, a in enumerate(addresses, start=1)}

    @property
    def master_host(self) -> str:
        return self.master.rpartition(":")[0]

    @property
    def allows_chaos(self) -> bool:
        return self.is_loopback if self.chaos is None else self.chaos

    @property
    def is_loopback(self) -> bool:
        """Whether `master` is a loopback address, which confines the cluster to this machine."""
        return _is_loopback_address(self.master)


class DefaultConfig(ClusterConfig, kw_only=True):
    """The configuration that applies if no cluster.yaml is found."""


def _normalize_address(address: str) -> str:
    match = re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:]+\])(?::(\d{1,5}))?", address.strip())
    port = int(match[2] or DEFAULT_MASTER_PORT) if match else 0
    if not match or match[1].isdigit() or not 0 < port < 65536:
        raise ValueError(f"`master` must be HOST:PORT, such as lab-01:7070, not {address}")
    return f"{match[1]}:{port}"


def _is_loopback_address(address: str) -> bool:
    host = address.rpartition(":")[0]
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def is_local_host(host: str) -> bool:
    try:
        family, socket_type, _, _, address = socket.getaddrinfo(host.strip("[]"), 0)[0]
        with socket.socket(family, socket_type) as probe:
            probe.bind(address)
    except OSError:
        return False
    return True


def find_cluster_file(explicit_path: str | os.PathLike[str] | None = None) -> Path | None:
    """Return the first cluster file on the search path, or None if there is none."""
    if path := explicit_path or os.environ.get("MINIMR_CLUSTER"):
        return Path(path).absolute()
    directories = (
        Path.cwd(),
        platformdirs.user_config_path("minimr", appauthor=False),
        platformdirs.site_config_path("minimr", appauthor=False),
    )
    return next((file for path in directories if (file := path / "cluster.yaml").is_file()), None)


def load_config(file: Path | None) -> ClusterConfig:
    """Read a cluster file. In the result, `data_dir` and `key_file` are absolute."""
    values = yaml_files.read_mapping(file) if file else {}
    config = yaml_files.convert_to_struct(
        values, ClusterConfig if file else DefaultConfig, str(file)
    )
    directory = file.parent if file else Path.cwd()
    # Includes the host name, because labs often mount one home directory on every machine.
    directory_name = ".".join(filter(None, [socket.gethostname(), config.name]))
    data_dir = (
        config.data_dir or platformdirs.user_data_path("minimr", appauthor=False) / directory_name
    )
    config.data_dir = str(directory / os.path.expanduser(data_dir))
    key_file = config.key_file or Path(config.data_dir, "cluster.pem")
    config.key_file = str(directory / os.path.expanduser(key_file))
    return config


def load_config_or_exit(cluster_file: str | None) -> ClusterConfig:
    """Load a daemon's configuration. On an error, exit with its message and no traceback."""
    try:
        return load_config(find_cluster_file(cluster_file))
    except MinimrError as error:
        sys.exit(f"minimr: {error}")


def get_requested_user() -> str:
    return (os.environ.get("MINIMR_USER") or os.environ.get("HADOOP_USER_NAME") or "").strip()


def get_current_user(config: ClusterConfig, required: bool = False) -> str:
    """Return the name that a holder of cluster.pem acts as. It is not verified."""
    name = get_requested_user() or config.user
    if not name and required:
        raise InvalidArgumentError(
            "This cluster has `require_user` set, but MINIMR_USER is empty. Set it with "
            '`export MINIMR_USER=yourname`, or in PowerShell `$env:MINIMR_USER = "yourname"`.'
        )
    return (name or platform_support.get_login_name()).strip()


def compute_default_slot_count(task_memory: int, workers: int = 1) -> int:
    """Return the slots per worker that CPUs and memory allow, with `workers` on this machine."""
    import psutil

    memory_slot_count = psutil.virtual_memory().total * 3 // 4 // task_memory
    return max(1, -(-min(os.process_cpu_count() or 1, memory_slot_count) // workers))
