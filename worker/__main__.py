"""The worker daemon: `minimr worker`, or `python -m minimr.worker`."""

import asyncio
import contextlib
import copy
import os
import re
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from minimr import config as configuration
from minimr.config import (
    DEFAULT_WORKER_PORT,
    ClusterConfig,
    compute_default_slot_count,
    load_config_or_exit,
)
from minimr.errors import InvalidArgumentError
from minimr.java.toolchain import describe_missing_java
from minimr.job.environments import Platform
from minimr.rpc import health, transport
from minimr.rpc.authorization import AuthorizationInterceptor
from minimr.rpc.credentials import ensure_credentials, read_credentials, require_role
from minimr.rpc.errors import VERSION_INFO
from minimr.rpc.master_client import MasterClient
from minimr.rpc.pem import TlsCredentials
from minimr.rpc.principal import Principal, Role
from minimr.store.reader import BlockSource
from minimr.stubs.cluster_pb2 import WorkerRegistration
from minimr.stubs.cluster_pb2_grpc import add_DiagnosisServicer_to_server
from minimr.stubs.faults_pb2_grpc import add_FaultsServicer_to_server
from minimr.stubs.jobs_pb2_grpc import add_TasksServicer_to_server
from minimr.stubs.metadata_pb2_grpc import add_MetadataServicer_to_server
from minimr.stubs.store_pb2 import WorkerAddress
from minimr.stubs.store_pb2_grpc import add_BlocksServicer_to_server
from minimr.util import daemon
from minimr.util.directory_cache import DirectoryCache
from minimr.worker.blocks.block_store import BlockStore
from minimr.worker.blocks.forwarding import Forwarder
from minimr.worker.blocks.scanner import run_block_scanner
from minimr.worker.blocks.service import BlocksService
from minimr.worker.runtimes.jvm.runtime import JvmRuntime
from minimr.worker.runtimes.python.runtime import PythonRuntime
from minimr.worker.tasks.crash_cleanup import remove_stale_attempts
from minimr.worker.tasks.runner import TaskRunner
lazy from minimr.rpc.certificates import issue_credentials

from .data_directory import OWNED_NAMES, DataDirectory
from .fault_injection import FaultInjector
from .health import HealthMonitor
from .master_session import MasterSession
from .network_isolation import enable_fault_injection
from .numbering import reserve_worker_name
from .sandbox.launcher import Sandbox
from .sandbox.support import describe_missing_sandbox
from .services import DiagnosisService, TasksService

_DISK_THREADS = 32  # They mostly wait in fsync, whose throughput grows with concurrency.


@click.command()
@click.option("--name", help="Shown in `status`; names its data directory.  [default: the host's]")
@click.option(
    "--numbered",
    is_flag=True,
    help="Take a name worker-N whose data directory is not in use. For scaled containers.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    help=f"[default: {DEFAULT_WORKER_PORT}, or any free one if the master is on loopback]",
)
@click.option(
    "--advertise",
    metavar="HOST[:PORT]",
    help="The address that peers connect to.  [default: its source address to the master]",
)
@click.option("--slots", type=click.IntRange(1, 1024), help="The number of concurrent tasks.")
@click.option("--data-dir", type=click.Path(path_type=Path), help="The worker's data directory.")
@daemon.add_daemon_options
def main(
    name: str | None,
    numbered: bool,
    port: int | None,
    advertise: str | None,
    slots: int | None,
    data_dir: Path | None,
    cluster: str | None,
    parent_pid: int | None,
) -> None:
    """Run a worker in the foreground, until Ctrl-C."""
    config = load_config_or_exit(cluster)
    reservation = click.get_current_context().with_resource(contextlib.ExitStack())
    if numbered:
        if name or data_dir:
            raise click.UsageError("--numbered chooses --name and --data-dir, so omit them.")
        try:
            name = reservation.enter_context(reserve_worker_name(Path(config.data_dir, "workers")))
        except OSError as error:
            sys.exit(f"minimr: Cannot choose a directory in `data_dir`: {error}")
    name = name or re.sub(r"[^\w.-]|^\W", "_", socket.gethostname())
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise click.BadParameter(
            f"{name!r} must be 1 to 100 letters, digits, dots, - and _.", param_hint="--name"
        )
    root = (data_dir or Path(config.data_dir, "workers", name)).expanduser().absolute()
    try:
        DataDirectory(root).check_no_foreign_files()
    except InvalidArgumentError as error:
        raise click.BadParameter(str(error), param_hint="--data-dir") from None
    sandbox_error = describe_missing_sandbox()
    registration = WorkerRegistration(
        version_info=VERSION_INFO,
        peer=WorkerAddress(name=name, address=advertise or ""),
        instance=os.urandom(8).hex(),
        host=socket.gethostname(),
        slots=slots or config.slots or compute_default_slot_count(config.task_memory),
        pid=os.getpid(),
        data_dir=str(root),
        platform=str(Platform.detect_current()),
        can_run_java=not describe_missing_java(),
        can_sandbox=not sandbox_error,
        sandbox_error=sandbox_error,
    )
    options = {
        "--name": name,
        "--port": port,
        "--advertise": advertise,
        "--slots": registration.slots,
        "--data-dir": root,
        "--cluster": configuration.find_cluster_file(cluster),
    }
    restart_options = [
        f"{option}={value}" for option, value in options.items() if value is not None
    ]

    async def run_worker() -> None:
        reservation.close()  # This process now holds the lock of `root`.
        await _run_worker(config, DataDirectory(root), registration, port)

    daemon.run_daemon(root, run_worker, parent_pid, OWNED_NAMES, restart_options)


async def _run_worker(
    config: ClusterConfig,
    directory: DataDirectory,
    registration: WorkerRegistration,
    port: int | None,
) -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_DISK_THREADS))
    while True:
        await _serve_until_credentials_change(config, directory, copy.deepcopy(registration), port)
        daemon.logger.info(f"{config.key_file} has changed. Restarting with the new credentials.")


async def _serve_until_credentials_change(
    config: ClusterConfig,
    directory: DataDirectory,
    registration: WorkerRegistration,
    port: int | None,
) -> None:
    identity = directory.load_or_create_identity()
    registration.peer.id = identity.worker_id
    if config.is_loopback:
        ensure_credentials(config.key_file)
        listen_address = f"{config.master_host}:{port or 0}"
    else:
        listen_address = f"[::]:{DEFAULT_WORKER_PORT if port is None else port}"
    require_role(config.key_file, [Role.WORKER], "`minimr worker`")
    credentials = read_credentials(config.key_file)
    async with contextlib.AsyncExitStack() as stack:
        blocks = BlockStore(directory, config.min_free_space)
        monitor = HealthMonitor(
            directory, identity, blocks, lambda: daemon.renew_directory_lock(directory.root)
        )
        monitor.check_directory()
        remove_stale_attempts(directory)
        master_client = MasterClient(config.masters, credentials, daemon.logger.info)
        stack.callback(master_client.close)
        block_source = BlockSource(master_client)
        environment_cache = DirectoryCache(directory.environments, config.environment_cache_size)
        sandbox = Sandbox(_list_private_paths(config, directory))
        runtimes = [
            PythonRuntime(directory.root, environment_cache, block_source, sandbox),
            JvmRuntime(directory.root, lambda: runner.settings.task_memory, sandbox),
        ]
        for runtime in runtimes:
            stack.push_async_callback(runtime.close)
        runner: TaskRunner = TaskRunner(
            directory, config, registration.slots, blocks, monitor.check_directory, runtimes
        )
        stack.push_async_callback(runner.close)
        session = MasterSession(
            directory, identity, registration, blocks, block_source, runner, master_client
        )

        authorizer = session.authorizer
        interceptor = AuthorizationInterceptor(
            authorizer.rules, authorizer.check_principal, authorizer.log_refusal
        )
        injectors = (
            [FaultInjector(blocks, runner, identity.worker_id)] if config.allows_chaos else []
        )
        server, port = transport.create_server(
            listen_address,
            _get_server_credentials(credentials),
            "Choose another with --port.",
            [interceptor, *injectors],
        )
        forwarder = Forwarder(credentials)
        stack.push_async_callback(forwarder.close)
        add_BlocksServicer_to_server(BlocksService(blocks, identity.worker_id, forwarder), server)
        add_TasksServicer_to_server(TasksService(directory), server)
        add_DiagnosisServicer_to_server(DiagnosisService(credentials), server)
        add_MetadataServicer_to_server(session.replica.service, server)
        stack.callback(session.replica.service.close)
        health.add_health_service(server)
        for injector in injectors:
            add_FaultsServicer_to_server(injector, server)
            session.wrap_stream = injector.wrap_stream
            forwarder.faults = injector.state
            enable_fault_injection(master_client, credentials, registration.peer, injector.state)
        await server.start()
        stack.push_async_callback(server.stop, None)

        if not re.search(r":\d+$", registration.peer.address):
            registration.peer.address += f":{port}"
        daemon.announce_port("worker", directory.root, listen_address.rpartition(":")[0], port)
        await daemon.run_until_first_completes(
            session.maintain_connection(config, credentials),
            run_block_scanner(blocks),
            monitor.run_checks(),
        )


def _list_private_paths(config: ClusterConfig, directory: DataDirectory) -> list[Path]:
    """Return the keys and data of this machine's daemons, which no sandboxed task may read."""
    key_file = Path(config.key_file)
    return [key_file, *key_file.parent.glob("*.pem"), Path(config.data_dir), directory.root]


def _get_server_credentials(credentials: TlsCredentials) -> TlsCredentials:
    """cluster.pem has only the master's server name, so its holder signs itself a certificate."""
    if not credentials.is_cluster_key:
        return credentials
    return issue_credentials(credentials, Principal(Role.CLUSTER_KEY))


if __name__ == "__main__":
    main(prog_name="minimr worker")
