"""Starts and stops the daemons on this machine: for `up`, `down` and embedded clusters."""

import contextlib
import json
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from minimr import config as configuration
from minimr.client.api.master_probe import probe_masters
from minimr.errors import ClusterMismatchError, InvalidArgumentError, MinimrError
from minimr.rpc.credentials import ensure_credentials, read_credentials, require_role
from minimr.rpc.master_client import MasterClient
from minimr.rpc.retry import RetryPolicy
from minimr.stubs.store_pb2 import Empty
from minimr.util import pidfile, platform_support, yaml_files
from minimr.util.temporary_directories import TemporaryDirectory, remove_abandoned_directories

from .gateway import GATEWAY_NAME, find_gateway_address

_START_POLICY = RetryPolicy(timeout_seconds=60, initial_delay_seconds=0.015)
_STOP_POLICY = RetryPolicy(timeout_seconds=10, initial_delay_seconds=0.005)  # Then SIGKILL.
_ELECTION_POLICY = RetryPolicy(timeout_seconds=10, initial_delay_seconds=0.1)


class LocalClusterLauncher:
    """Controls the daemons whose directories are in a cluster's `data_dir`.

    A daemon is managed if this class started it, except as the restart of a manually started one.
    Each daemon has the name of its directory.
    """

    def __init__(self, cluster_file: Path | None, is_persistent: bool = True) -> None:
        """Unless `is_persistent`, the daemons exit when this process does."""
        self.cluster_file = cluster_file
        self.config = configuration.load_config(cluster_file)
        self._is_persistent = is_persistent
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        self._directories: dict[str, Path] = {}  # The directory of each child process.
        self._worker_count = self.config.workers
        self.last_leader: str | None = None  # Of several masters, when `stop_cluster` began.
        require_role(self.config.key_file, (), "Controlling the cluster's daemons")
        self.masters = self.config.list_local_masters()  # Their addresses, by name.
        hosts = [address.rpartition(":")[0] for address in self.masters.values()]
        if not any(map(configuration.is_local_host, hosts)):
            location = "other machines" if self.config.masters[1:] else "another machine"
            raise InvalidArgumentError(
                f"The master in {cluster_file} is {self.config.format_masters()}, on {location}. "
                "`up` and `down` control only a local cluster; here, run `minimr worker`."
            )
        self.remote_masters = [a for a in self.config.masters if a not in self.masters.values()]

    def get_directory(self, name: str) -> Path:
        data_dir = Path(self.config.data_dir)
        return data_dir / "workers" / name if self._is_worker(name) else data_dir / name

    def _is_worker(self, name: str) -> bool:
        return name not in self.masters and name != GATEWAY_NAME

    def find_leader(self) -> str | None:
        """Return the address of the master that is serving clients, or None."""
        # A request must not go to an unrelated process on the port of a stopped master.
        addresses = [self.masters[name] for name in self._find_processes(self.masters)]
        roles = probe_masters(
            [*addresses, *self.remote_masters], read_credentials(self.config.key_file)
        )
        return next((address for address, role in roles.items() if role == "leader"), None)

    def list_worker_names(self) -> list[str]:
        return sorted(path.name for path in Path(self.config.data_dir).glob("workers/*"))

    def find_process(self, name: str) -> psutil.Process | None:
        return self._find_processes([name]).get(name)

    def _find_processes(self, names: Iterable[str]) -> dict[str, psutil.Process]:
        """Return the running daemons among `names`, even managed ones with a deleted directory."""
        processes, managed = {}, None
        for name in names:
            process = pidfile.find_daemon_process(self.get_directory(name))
            if not process and name in self._children and self._children[name].poll() is None:
                process = psutil.Process(self._children[name].pid)
            if not process and self._is_persistent:
                managed = pidfile.find_managed_daemons() if managed is None else managed
                process = managed.get(self.get_directory(name).resolve())
            if process:
                processes[name] = process
        return processes

    def list_running_daemons(self) -> dict[str, psutil.Process]:
        """Return the running daemons by name, with the masters first."""
        workers_directory = Path(self.config.data_dir, "workers")
        names = set(self.list_worker_names()) | set(filter(self._is_worker, self._children))
        for directory in pidfile.find_managed_daemons() if self._is_persistent else ():
            if directory.parent == workers_directory.resolve():
                names.add(directory.name)
        return self._find_processes([*self.masters, *sorted(names), GATEWAY_NAME])

    def start_cluster(self, workers: int | None = None, with_ui: bool = False) -> list[str]:
        """Start the daemons that are not running, wait until they are ready, and return them.

        If masters on other machines are needed for a majority, the daemons are left waiting.
        """
        if self.remote_masters and not Path(self.config.key_file).exists():
            raise InvalidArgumentError(
                f"{self.config.key_file} does not exist, and all masters need the same key. Copy "
                "cluster.pem from another master, or create the cluster with `minimr init`."
            )
        remove_abandoned_directories()
        count = self.config.workers if workers is None else workers
        names = [f"worker-{number}" for number in range(1, count + 1)]
        if workers is None:  # Workers from an earlier `up` with a higher count also hold blocks.
            names += [
                n for n in self.list_worker_names() if n.startswith("worker-") and n not in names
            ]
        self._worker_count = len(names)
        for name in (*self.masters, *names):
            self._remove_exited_child(name)
        expected = [*self.masters, *names, *[GATEWAY_NAME] * with_ui]
        running = self._find_processes(expected)
        for name in running:
            if not self.get_directory(name).exists():
                raise InvalidArgumentError(
                    f"{name} is running, but {self.get_directory(name)} was deleted or unmounted. "
                    "Restore it or, to start with an empty directory, run `minimr down` first."
                )
        missing = [name for name in expected if name not in running]
        try:
            for name in missing:
                self.start_daemon(name)
            if not self.remote_masters or self._wait_for_election():
                self.wait_until_live(names)
            if with_ui:
                self._wait_for_daemons(
                    [GATEWAY_NAME],
                    lambda: [] if find_gateway_address(self.config) else [GATEWAY_NAME],
                )
        except BaseException:
            self.stop_daemons(missing)
            raise
        return missing

    def _wait_for_election(self) -> bool:
        """Wait until the local masters listen, and return whether a leader is elected soon."""
        credentials = read_credentials(self.config.key_file)

        def list_pending() -> list[str]:
            running = self._find_processes(self.masters)
            roles = probe_masters([self.masters[name] for name in running], credentials)
            return [name for name, a in self.masters.items() if roles.get(a, "down") == "down"]

        self._wait_for_daemons(list(self.masters), list_pending)
        retry = _ELECTION_POLICY.start_timer()
        while True:
            roles = list(probe_masters(self.config.masters, credentials).values())
            if "leader" in roles or retry.is_expired or roles.count("down") > len(roles) // 2:
                return "leader" in roles
            retry.sleep()

    def start_daemon(self, name: str, *options: str) -> None:
        """Start a managed daemon."""
        directory = self.get_directory(name)
        standard_options = [pidfile.MANAGED_OPTION, str(directory.resolve())]
        if name in self.masters:
            standard_options += ["--address", self.masters[name]]
        elif name != GATEWAY_NAME:
            slots = self.config.slots or configuration.compute_default_slot_count(
                self.config.task_memory, max(1, self._worker_count)
            )
            standard_options += ["--name", name, "--port", "0", "--slots", str(slots)]
        self._spawn_daemon(name, directory, [*standard_options, *options])

    def _spawn_daemon(self, name: str, directory: Path, options: Sequence[str]) -> None:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        modules = dict.fromkeys(self.masters, "minimr.master") | {GATEWAY_NAME: "minimr.client.web"}
        command = platform_support.build_python_command(modules.get(name, "minimr.worker"))
        if self.cluster_file:
            command += ["--cluster", str(self.cluster_file)]
        if not self._is_persistent:
            command += ["--parent-pid", str(os.getpid())]
        self._remove_exited_child(name)
        self._directories[name] = directory
        with (directory / "stderr.log").open("wb") as output:
            self._children[name] = subprocess.Popen(
                [*command, *options],
                cwd=directory,
                env=os.environ | {"MINIMR_BACKGROUND": "1", "PYTHONUTF8": "1"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                **platform_support.get_detach_options(),
            )

    def _remove_exited_child(self, name: str) -> None:
        if name in self._children and self._children[name].poll() is not None:
            del self._children[name]

    def restart_daemon(
        self, name: str, directory: Path | None = None, extra_options: Sequence[str] = ()
    ) -> None:
        """Start one daemon with its previous options plus `extra_options`. Wait until it listens.

        `directory` is its `--data-dir`, if it had one. The other daemons may be down.
        """
        directory = directory or self.get_directory(name)
        port_file = directory / "port"
        port_file.unlink(missing_ok=True)
        if (options := pidfile.read_manual_options(directory)) is not None:
            self._spawn_daemon(name, directory, [*options, *extra_options])
        elif directory == self.get_directory(name):
            self.start_daemon(name, *extra_options)
        else:
            raise InvalidArgumentError(
                f"{directory} has no record of {name}'s options. Start it manually."
            )
        self._wait_for_daemons([name], lambda: [] if port_file.exists() else [name])

    def wait_until_live(self, workers: Sequence[str]) -> None:
        ensure_credentials(self.config.key_file)
        # A recorded reason may refer to a previous master. The worker rewrites a current one.
        for name in workers:
            pidfile.clear_wait_reason(self.get_directory(name))
        self._wait_for_daemons(
            [*self.masters, *workers], lambda: self._list_pending_daemons(workers)
        )

    def _wait_for_daemons(
        self, names: Sequence[str], list_pending: Callable[[], list[str]]
    ) -> None:
        """Poll until `list_pending` returns []. Raise on timeout, or if one of `names` exits."""
        retry = _START_POLICY.start_timer()
        while True:
            for name in names:
                self._raise_if_exited(name)
            if not (pending := list_pending()):
                return
            if retry.is_expired:
                raise MinimrError(
                    f"{pending[0]} has not joined after {_START_POLICY.timeout_seconds:g} s. See "
                    f"the logs in {self.get_directory(pending[0])}."
                )
            retry.sleep()

    def _raise_if_exited(self, name: str) -> None:
        if name in self._children and (exit_code := self._children[name].poll()) is not None:
            log = (self._directories[name] / "stderr.log").read_text("utf-8", "replace").strip()
            reason = log or f"it {platform_support.describe_exit(exit_code)}."
            raise MinimrError(f"{name} did not start: {reason.removeprefix('minimr: ')}")

    def _list_pending_daemons(self, workers: Sequence[str]) -> list[str]:
        for name in workers:
            if reason := pidfile.read_wait_reason(self.get_directory(name)):
                raise ClusterMismatchError(f"{name} cannot join: {reason}")
        # Without this check, the request could go to an unrelated process on the master's port.
        masters = list(self.masters)
        if absent := [n for n in masters if not pidfile.find_daemon_process(self.get_directory(n))]:
            return absent
        connection = MasterClient(
            self.config.masters, read_credentials(self.config.key_file), print
        )
        try:
            status = connection.call_once(connection.cluster.Status, Empty())
        finally:
            connection.close()
        if not status:
            return masters
        synced = {status.leader, *(f.name for f in status.followers if f.is_in_sync)}
        # A standby with an empty disk is admitted only while all masters are running.
        unsynced = [name for name in masters if self.masters[name] not in synced]
        if unsynced and masters[1:] and not self.remote_masters:
            return unsynced
        live = {
            (w.registration.peer.name, w.registration.pid)
            for w in status.workers
            if w.state != "dead"
        }
        pids = {name: process.pid for name, process in self._find_processes(workers).items()}
        return [name for name in workers if (name, pids.get(name)) not in live]

    def stop_cluster(self) -> list[str]:
        """Stop the managed daemons: the standbys, the leader, and then the workers.

        So no standby takes over, and the leader records no worker failures.
        """
        running = self.list_running_daemons()
        names = [name for name in running if pidfile.get_managed_directory(running[name])]
        standbys = []
        if self.config.masters[1:] and self.masters.keys() & names:
            with contextlib.suppress(MinimrError):  # A corrupt key file must not prevent the stop.
                self.last_leader = self.find_leader()
            standbys = [n for n in self.masters if self.masters[n] != self.last_leader]
        stopped = self.stop_daemons([name for name in names if name in standbys])
        return stopped + self.stop_daemons([name for name in names if name not in standbys])

    def stop_daemons(self, names: Sequence[str]) -> list[str]:
        """Stop `names`, wait for them and their tasks to exit, and return those that ran."""
        stopped, processes = [], []
        for name in names:
            with contextlib.suppress(psutil.NoSuchProcess):
                child = self._children.get(name)
                process = psutil.Process(child.pid) if child and child.poll() is None else None
                if process := process or self.find_process(name):
                    processes += [process, *process.children(recursive=True)]
                    process.terminate()
                    pidfile.apply_to_processes(psutil.Process.resume, processes)
                    stopped.append(name)
        retry = _STOP_POLICY.start_timer()
        while processes := list(filter(pidfile.is_alive, processes)):
            if retry.is_expired:
                pidfile.apply_to_processes(psutil.Process.kill, processes)
            retry.sleep()
        for name in names:
            if name in self._children:
                self._children.pop(name).wait()
        return stopped


@contextlib.contextmanager
def start_temporary_cluster(
    workers: int, settings: Mapping[str, Any], master_count: int = 1
) -> Iterator[LocalClusterLauncher]:
    """Run a cluster in a temporary directory, and stop and delete it on exit."""
    if master_count not in (1, 3, 5):
        raise InvalidArgumentError(
            f"`masters` must be 1, 3 or 5, so that a majority can outlast a failure; got "
            f"{master_count!r}."
        )
    temporary_directory = TemporaryDirectory()
    root = temporary_directory.path
    launcher = None
    try:
        with contextlib.ExitStack() as stack:
            ports: set[int] = set()
            while len(ports) < master_count:  # Only on Linux is a reserved port never repeated.
                ports.add(stack.enter_context(platform_support.reserve_port()))
            addresses = [f"127.0.0.1:{port}" for port in sorted(ports)]
            master = addresses if master_count > 1 else addresses[0]
            options = {
                "replication": max(1, min(3, workers)),
                "min_free_space": "16MiB",
                **settings,
            }
            options |= {"master": master, "data_dir": ".", "workers": workers}
            yaml_files.convert_to_struct(options, configuration.ClusterConfig, "Cluster.embedded()")
            (root / "cluster.yaml").write_text(json.dumps(options))  # JSON is YAML.
            launcher = LocalClusterLauncher(root / "cluster.yaml", is_persistent=False)
            launcher.start_cluster()
            yield launcher
    except Exception as error:  # Attach the tracebacks before the logs are deleted.
        for log in root.glob("**/stderr.log"):
            if "Traceback" in (stderr := log.read_text("utf-8", "replace")):
                error.add_note(f"stderr of {log.parent.name}:\n{stderr[-4000:]}")
        raise
    finally:
        with _ignore_stop_signals():
            if launcher:
                launcher.stop_daemons(list(launcher.list_running_daemons()))
            temporary_directory.cleanup()


@contextlib.contextmanager
def _ignore_stop_signals() -> Iterator[None]:
    """Ignore stop signals, so that a second Ctrl-C does not interrupt the cleanup."""
    signal_numbers = (
        platform_support.get_stop_signals()
        if threading.current_thread() is threading.main_thread()
        else []
    )
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in signal_numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
