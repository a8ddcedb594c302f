"""The checks of `minimr doctor`. Each failed check reports a cause and a remedy."""

import shutil
import socket
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from minimr.client.api.admin import Admin
from minimr.client.api.cluster import Cluster
from minimr.client.api.cluster_status import ClusterStatus, WorkerStatus
from minimr.client.api.unreachable import describe_missing_leader, describe_refused_worker
from minimr.config import ClusterConfig
from minimr.errors import (
    InvalidArgumentError,
    MasterUnreachableError,
    MinimrError,
    PermissionDeniedError,
)
from minimr.java.toolchain import find_toolchain
from minimr.rpc import health
from minimr.rpc.credentials import parse_principal, read_credentials
from minimr.rpc.errors import VERSION_INFO
from minimr.rpc.principal import Role
from minimr.rpc.retry import RetryPolicy
from minimr.stubs.cluster_pb2 import Addresses
from minimr.stubs.cluster_pb2_grpc import DiagnosisStub
from minimr.util import pidfile, platform_support
from minimr.util.units import GIB, format_count, format_size

_LOW_DISK_BYTES = GIB  # The threshold for free space in excess of `min_free_space`.
_MAX_PROBED_PEERS = 8  # Per worker. In a larger cluster, it probes its successors by name.
# A follower lags briefly after each start and during each commit, which is not a problem.
_SYNC_POLICY = RetryPolicy(timeout_seconds=3, initial_delay_seconds=0.1)


class DiagnosticResult(NamedTuple):
    is_ok: bool
    text: str


def run_diagnostics(config: ClusterConfig) -> Iterator[DiagnosticResult]:
    yield _check_local_disk(config)
    yield _check_local_java()
    yield from _find_waiting_workers(config)
    try:
        cluster = Cluster(config, user=None, notify=lambda _: None, requires_user=False)
    except MasterUnreachableError as error:
        yield from _diagnose_unreachable_cluster(config, error)
        return
    except MinimrError as error:  # Missing or mismatched credentials, or a protocol mismatch.
        yield DiagnosticResult(False, str(error))
        return
    with cluster:
        principal = parse_principal(cluster.connection.credentials)
        yield DiagnosticResult(
            True,
            f"The master at {cluster.connection.address} responds, and accepts these credentials "
            f"({principal.describe()}).",
        )
        status = cluster.status()
        workers = [w for w in status.workers if w.state not in ("dead", "drained")]
        yield from _check_worker_count(status.workers, len(workers))
        for refused in status.refused_workers:
            yield DiagnosticResult(False, describe_refused_worker(refused))
        yield from _check_metadata_copies(cluster)
        yield from _check_versions(status.master.version, workers)
        if workers:
            yield _report_java_workers(workers)
            yield from _check_sandboxes(cluster, principal.role, workers)
        yield from _check_connectivity(cluster, workers)
        for worker in workers:
            if worker.error:
                yield DiagnosticResult(False, f"{worker.name} accepts no tasks: {worker.error}")
            elif worker.available_bytes < _LOW_DISK_BYTES:
                yield _report_low_disk(worker.name, worker.available_bytes, worker.data_dir)
        if missing := status.store.missing:
            yield DiagnosticResult(
                False,
                f"No live worker has a replica of {format_count(missing, 'block')}. Start any "
                "stopped workers. `minimr fsck` lists the affected files.",
            )


def _check_local_disk(config: ClusterConfig) -> DiagnosticResult:
    directory = Path(config.data_dir)
    try:
        ancestors = (path for path in (directory, *directory.parents) if path.exists())
        free_bytes = shutil.disk_usage(next(ancestors, directory)).free
    except OSError as error:
        return DiagnosticResult(
            False, f"Cannot read the free space of {directory}: {error.strerror}."
        )
    if free_bytes - config.min_free_space < _LOW_DISK_BYTES:
        return _report_low_disk(
            "This machine", max(0, free_bytes - config.min_free_space), config.data_dir
        )
    return DiagnosticResult(
        True, f"This machine has {format_size(free_bytes)} free for {directory}."
    )


def _check_local_java() -> DiagnosticResult:
    """Missing Java is not a failure, because Python jobs do not need it."""
    try:
        toolchain = find_toolchain()
    except InvalidArgumentError as error:
        return DiagnosticResult(True, f"This machine can run only Python jobs. {error}")
    return DiagnosticResult(
        True,
        f"This machine can run Java jobs, with JDK {toolchain.java_version} ({toolchain.java}) and "
        f"the jars of Hadoop {toolchain.hadoop_version}.",
    )


def _report_java_workers(workers: list[WorkerStatus]) -> DiagnosticResult:
    names_with_java = ", ".join(worker.name for worker in workers if worker.can_run_java)
    names_without_java = ", ".join(worker.name for worker in workers if not worker.can_run_java)
    if not names_without_java:
        return DiagnosticResult(True, "Every worker can run Java jobs.")
    return DiagnosticResult(
        True,
        f"Java jobs can run on {names_with_java or 'no worker'}. To run them on "
        f"{names_without_java}, install what `minimr doctor` lists there, and restart the worker.",
    )


def _check_sandboxes(
    cluster: Cluster, role: Role, workers: list[WorkerStatus]
) -> Iterator[DiagnosticResult]:
    if cluster.config.task_isolation == "none" or not _has_accounts(cluster, role):
        return
    failures = [worker for worker in workers if not worker.can_sandbox]
    if not failures:
        yield DiagnosticResult(True, "Every worker can sandbox the tasks of personal accounts.")
    for worker in failures:
        yield DiagnosticResult(
            role == Role.USER and len(failures) < len(workers),  # A user's jobs still run.
            f"{worker.name} cannot sandbox, so it runs no tasks of personal accounts unless the "
            f"master has `task_isolation: none`. {worker.sandbox_error or ''}".rstrip(),
        )


def _has_accounts(cluster: Cluster, role: Role) -> bool:
    """Only the superuser can list accounts. A user.pem or a worker.pem implies them."""
    if role != Role.CLUSTER_KEY:
        return True
    try:
        superuser = cluster.config.superuser or platform_support.get_login_name()
        admin = Admin(cluster.config, cluster.connection, superuser, cluster.status)
        return any(not account.is_revoked for account in admin.list_users())
    except PermissionDeniedError:
        return False


def _find_waiting_workers(config: ClusterConfig) -> Iterator[DiagnosticResult]:
    """Report the local workers that the master rejected, which its worker list omits."""
    for directory in sorted(Path(config.data_dir).glob("workers/*")):
        if (reason := pidfile.read_wait_reason(directory)) and pidfile.find_daemon_process(
            directory
        ):
            yield DiagnosticResult(False, f"{directory.name} cannot join: {reason}")


def _report_low_disk(host: str, available_bytes: int, directory: str) -> DiagnosticResult:
    return DiagnosticResult(
        False,
        f"{host} is low on disk: {format_size(available_bytes)} above `min_free_space` in "
        f"{directory}. Free disk space there, or set a different `data_dir`.",
    )


def _check_metadata_copies(cluster: Cluster) -> list[DiagnosticResult]:
    retry = _SYNC_POLICY.start_timer()
    while True:
        status = cluster.status()
        if status.masters[1:]:
            results = list(_check_standbys(status))
        else:
            results = list(_check_worker_replicas(cluster.config, status))
        if all(result.is_ok for result in results) or retry.is_expired:
            return results
        retry.sleep()


def _check_standbys(status: ClusterStatus) -> Iterator[DiagnosticResult]:
    standbys = status.masters[1:]
    if all(standby.in_sync for standby in standbys):
        names = ", ".join(standby.name for standby in standbys)
        yield DiagnosticResult(True, f"The standbys {names} are in sync.")
    for standby in standbys:
        if not standby.responding:
            yield DiagnosticResult(
                False,
                f"The standby {standby.name} does not respond to the leader. Start it with `minimr "
                "master`, and check its firewall. The cluster stops if it loses its majority.",
            )
        elif not standby.in_sync:
            lag = "a full copy" if standby.lag is None else format_count(standby.lag, "commit")
            yield DiagnosticResult(
                False,
                f"The standby {standby.name} is behind by {lag}. With an empty data directory, it "
                "catches up only while all masters are running. Otherwise, see the leader's log.",
            )


def _check_worker_replicas(
    config: ClusterConfig, status: ClusterStatus
) -> Iterator[DiagnosticResult]:
    synced = [replica.name for replica in status.metadata_replicas if replica.in_sync]
    live_workers = [worker for worker in status.workers if worker.state == "live"]
    expected_count = min(config.metadata_replicas, len(live_workers))
    master_host = status.master.address.rpartition(":")[0]
    # A worker on the master's machine advertises the master's host name.
    hosts = {w.address.rpartition(":")[0] for w in live_workers if w.name in synced}
    if len(synced) < expected_count:
        yield DiagnosticResult(
            False,
            f"Only {len(synced)} of {expected_count} metadata replicas are in sync. The master's "
            "log says why. Check that it can reach the workers' ports, and their free disk space.",
        )
    elif not synced:
        yield DiagnosticResult(
            True, "No worker has a metadata replica. Run `minimr admin backup` regularly."
        )
    elif config.is_loopback or hosts == {master_host}:
        remedy = "" if config.is_loopback else " Start a worker on another machine."
        yield DiagnosticResult(
            config.is_loopback,
            f"The metadata replicas on {', '.join(synced)} are in sync, but on the master's own "
            f"machine, so they would be lost with it.{remedy}",
        )
    else:
        yield DiagnosticResult(True, f"The metadata replicas on {', '.join(synced)} are in sync.")


def _diagnose_unreachable_cluster(
    config: ClusterConfig, error: MasterUnreachableError
) -> Iterator[DiagnosticResult]:
    if reason := describe_missing_leader(config):
        problems = [reason]
    else:
        diagnoses = [_diagnose_unreachable_master(config, address) for address in config.masters]
        problems = list(dict.fromkeys(diagnosis or str(error) for diagnosis in diagnoses))
    return (DiagnosticResult(False, problem) for problem in problems)


def _diagnose_unreachable_master(config: ClusterConfig, address: str) -> str | None:
    """Probe the TCP port of `address`. Return the diagnosis, or None if nothing listens on it."""
    host, _, port = address.rpartition(":")
    host = host.strip("[]")
    try:
        socket.create_connection((host, int(port)), timeout=3).close()
    except socket.gaierror:
        return f"Cannot resolve the master's host name {host}. Set its IP address in cluster.yaml."
    except ConnectionRefusedError:
        return None
    except OSError as error:
        return (
            f"The master at {address} cannot be reached ({error}). Check that its host is "
            f"running, and open TCP port {port} in its firewall."
        )
    if not Path(config.key_file).exists():
        return (
            f"A process listens at {address}, but the credentials file {config.key_file} "
            "does not exist."
        )
    return f"The process at {address} is unresponsive or is not a minimr master. Check the port."


def _check_worker_count(workers: list[WorkerStatus], live_count: int) -> Iterator[DiagnosticResult]:
    if not live_count:
        yield DiagnosticResult(
            False, "No worker is running. Start one with `minimr worker` or `minimr up`."
        )
        return
    dead_names = ", ".join(worker.name for worker in workers if worker.state == "dead")
    text = f"{format_count(live_count, 'worker')} running."
    if dead_names:
        text += f" Dead: {dead_names}. Remove one that will not return with `minimr admin forget`."
    yield DiagnosticResult(True, text)


def _check_versions(master_version: str, workers: list[WorkerStatus]) -> Iterator[DiagnosticResult]:
    for component, attribute, master_versions in (
        ("minimr", "version", [("the master", master_version)]),
        ("Python", "python", []),  # The master runs no user code.
    ):
        hosts_by_version: defaultdict[str, list[str]] = defaultdict(list)
        versions = [(worker.name, getattr(worker, attribute)) for worker in workers]
        for name, version in [
            ("this machine", getattr(VERSION_INFO, attribute)),
            *master_versions,
            *versions,
        ]:
            hosts_by_version[version].append(name)
        if len(hosts_by_version) == 1:
            yield DiagnosticResult(
                True, f"All machines run {component} {next(iter(hosts_by_version))}."
            )
        else:
            groups = "; ".join(
                f"{version} on {', '.join(names)}" for version, names in hosts_by_version.items()
            )
            yield DiagnosticResult(
                False, f"Versions of {component} differ: {groups}. Install one version everywhere."
            )


def _check_connectivity(
    cluster: Cluster, workers: list[WorkerStatus]
) -> Iterator[DiagnosticResult]:
    addresses = [worker.address for worker in workers]
    probes = {}
    can_probe = cluster.connection.credentials.is_cluster_key
    for index, worker in enumerate(workers if can_probe else ()):
        peers = [*addresses[index + 1 :], *addresses[:index]][:_MAX_PROBED_PEERS]
        stub = DiagnosisStub(cluster.connection.channels.get_channel(worker.address))
        probes[worker.name] = stub.Probe.future(Addresses(addresses=peers), timeout=8)
    failures: defaultdict[str, list[str]] = defaultdict(list)
    for address in health.find_unresponsive_addresses(
        addresses, read_credentials(cluster.config.key_file)
    ):
        failures[address].append("this machine")
    for name, probe in probes.items():
        for address in () if probe.exception() else probe.result().addresses:
            failures[address].append(name)
    for worker in workers:
        if callers := failures.get(worker.address):
            yield DiagnosticResult(
                False,
                f"{worker.name} cannot be reached at {worker.address} from "
                f"{', '.join(callers)}. Open that TCP port in its firewall, or start it with "
                "--advertise and a reachable address.",
            )
    if workers and not failures:
        callers_text = "this machine and its peers" if can_probe else "this machine"
        yield DiagnosticResult(True, f"Every worker is reachable from {callers_text}.")
