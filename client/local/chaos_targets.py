"""Finds the daemons that `minimr chaos` can act on, however and wherever they were started."""

import contextlib
import socket
from dataclasses import dataclass
from pathlib import Path

import psutil
from google.protobuf.message import DecodeError

from minimr.rpc.credentials import read_credentials
from minimr.rpc.master_client import MasterClient
from minimr.stubs.cluster_pb2 import ClusterStatus
from minimr.stubs.store_pb2 import Empty
from minimr.util import pidfile
from minimr.util.atomic_files import open_atomic
from minimr.util.fault_plan import ALL, FOLLOWER, LEADER, MASTER, RANDOM, list_master_names

from .launcher import LocalClusterLauncher

# Caches the leader's last status in `data_dir`, for use while the cluster has no leader.
_STATUS_CACHE_FILE = ".minimr-chaos-status"


@dataclass
class Target:
    """A daemon into which a fault can be injected."""

    name: str
    directory: Path | None  # None if its process and files are not accessible on this machine.
    process: psutil.Process | None = None
    address: str = ""  # The address of its `Faults` service.
    worker_id: str = ""  # Empty for a master, and for a worker that has never registered.
    is_remote_and_live: bool = False
    is_master: bool = False
    is_in_sync: bool = False  # It was the leader or an up-to-date follower in the last status.

    @property
    def is_running(self) -> bool:
        return self.process is not None or self.is_remote_and_live

    def list_processes(self) -> list[psutil.Process]:
        """Return the daemon's process followed by its descendants, or [] if it is not running."""
        with contextlib.suppress(psutil.NoSuchProcess):
            if self.process:
                return [self.process, *self.process.children(recursive=True)]
        return []

    def list_block_files(self) -> list[Path]:
        paths = self.directory.glob("blocks/*") if self.directory else ()
        return sorted(path for path in paths if path.suffix[1:].isdecimal())


@dataclass
class ClusterTargets:
    """A snapshot of the daemons, by name. One master is `master`; several are `master-1`, ..."""

    masters: dict[str, Target]
    workers: dict[str, Target]
    leader: Target | None  # None if no master has answered as the leader.

    @property
    def by_name(self) -> dict[str, Target]:
        return self.masters | self.workers

    def list_eligible(self, role: str) -> list[Target]:
        """Return the daemons that can have `role`, which is MASTER or FOLLOWER."""
        has_worker_followers = role == FOLLOWER and len(self.masters) == 1
        return list((self.workers if has_worker_followers else self.masters).values())

    def list_holders(self, role: str) -> list[Target]:
        """Return the daemons that have `role` now. Of followers, local ones are preferred."""
        if role == MASTER:
            return [self.leader] if self.leader else []
        followers = [
            target
            for target in self.list_eligible(role)
            if target.is_running and not is_paused(target.process) and target is not self.leader
        ]
        synced = [target for target in followers if target.is_in_sync]
        if len(self.masters) == 1 or self.leader:
            followers = synced
        return [target for target in followers if target.directory] or followers


def is_paused(process: psutil.Process | None) -> bool:
    try:
        return process is not None and process.status() == psutil.STATUS_STOPPED
    except psutil.NoSuchProcess:
        return False


def find_targets(launcher: LocalClusterLauncher) -> ClusterTargets:
    masters = _find_masters(launcher)
    live_status = _fetch_cluster_status(launcher, masters)
    status = live_status or _read_cached_status(launcher)
    synced_ids = {status.leader, *(f.name for f in status.followers if f.is_in_sync)}
    leader = None
    for master in masters.values():
        master.is_in_sync = master.address in synced_ids
        if live_status and master.address == status.leader:
            leader = master
    return ClusterTargets(masters, _find_workers(launcher, status, synced_ids), leader)


def _find_masters(launcher: LocalClusterLauncher) -> dict[str, Target]:
    addresses = launcher.config.masters
    names = list_master_names(len(addresses)) if addresses[1:] else [MASTER]
    local_names = {address: name for name, address in launcher.masters.items()}
    masters = {}
    for name, address in zip(names, addresses, strict=True):
        master = masters[name] = Target(name, None, address=address, is_master=True)
        if local_name := local_names.get(address):
            master.directory = launcher.get_directory(local_name)
            master.process = launcher.find_process(local_name)
        else:
            master.is_remote_and_live = True  # If it is not, a call to it reports that.
    return masters


def _find_workers(
    launcher: LocalClusterLauncher, status: ClusterStatus, synced_ids: set[str]
) -> dict[str, Target]:
    """Return the workers in `data_dir` and those in `status`, by name."""
    reserved_names = {ALL, RANDOM, MASTER, LEADER, FOLLOWER}
    reserved_names.update(list_master_names(len(launcher.config.masters)))
    targets = {
        name: Target(name, launcher.get_directory(name), launcher.find_process(name))
        for name in launcher.list_worker_names()
    }
    hostname = socket.gethostname()
    targets_by_location = {
        (hostname, launcher.get_directory(name).resolve()): target
        for name, target in targets.items()
    }
    # A directory can have several worker ids, if its address has changed. The live one is last.
    for worker in sorted(status.workers, key=lambda w: w.state != "dead"):
        registration, is_live = worker.registration, worker.state != "dead"
        directory = Path(registration.data_dir)
        location = registration.host, directory.resolve()
        if not (target := targets_by_location.get(location)):
            name = registration.peer.name
            default_location = hostname, launcher.get_directory(name).resolve()
            if location == default_location:  # The worker's directory has been deleted.
                target = Target(name, launcher.get_directory(name), launcher.find_process(name))
                if not (target.process or is_live):
                    continue
            else:
                if name in targets or name in reserved_names:
                    name = f"{name}@{registration.peer.id[:6]}"
                is_local = registration.host == hostname and (directory / "worker.json").exists()
                target = Target(name, directory if is_local else None)
                target.process = pidfile.find_daemon_process(directory) if is_local else None
            targets[name] = targets_by_location[location] = target
        target.worker_id = registration.peer.id
        target.is_in_sync |= registration.peer.id in synced_ids
        if target.process or not target.directory:
            target.address = registration.peer.address
            target.is_remote_and_live = is_live and not target.directory
    local_host = next(iter(launcher.masters.values())).rpartition(":")[0]
    for target in targets.values():
        if target.process and target.directory:  # The master may not know its latest port.
            with contextlib.suppress(OSError, ValueError):
                port = int((target.directory / "port").read_text())
                target.address = f"{local_host}:{port}"
    return targets


def _fetch_cluster_status(
    launcher: LocalClusterLauncher, masters: dict[str, Target]
) -> ClusterStatus | None:
    config = launcher.config
    addresses = [m.address for m in masters.values() if m.is_running and not is_paused(m.process)]
    if not addresses:
        return None
    with contextlib.closing(
        MasterClient(addresses, read_credentials(config.key_file), print)
    ) as client:
        status: ClusterStatus | None = client.call_once(client.cluster.Status, Empty())
    if status:
        cache_path = Path(config.data_dir, _STATUS_CACHE_FILE)
        with contextlib.suppress(OSError), open_atomic(cache_path) as file:
            Path(file.name).chmod(0o600)
            file.write(status.SerializeToString())
    return status


def _read_cached_status(launcher: LocalClusterLauncher) -> ClusterStatus:
    try:
        return ClusterStatus.FromString(
            Path(launcher.config.data_dir, _STATUS_CACHE_FILE).read_bytes()
        )
    except OSError, DecodeError:
        return ClusterStatus()
