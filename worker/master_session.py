"""The worker's session with the master: registers, sends reports, executes commands, reconnects.

A broken stream does not stop running attempts. Each new stream starts with the worker's complete
inventory, from which the master reconciles its state.
"""

import asyncio
import contextlib
import functools
import itertools
import time
from collections.abc import Callable, Iterable
from typing import Any

import grpc
import msgspec

from minimr.config import ClusterConfig
from minimr.errors import ClusterMismatchError, InvalidArgumentError, RetryableError
from minimr.metadata.service import get_lease_time
from minimr.rpc import RECOVERING_REASON, transport
from minimr.rpc.credentials import read_credentials
from minimr.rpc.errors import decode_error, is_certificate_error, is_connection_error
from minimr.rpc.master_client import MasterClient
from minimr.rpc.pem import TlsCredentials
from minimr.rpc.retry import RetryPolicy, RetryTimer
from minimr.store.reader import BlockSource
from minimr.stubs.cluster_pb2 import (
    Heartbeat,
    Settings,
    WorkerCommand,
    WorkerMessage,
    WorkerRegistration,
)
from minimr.stubs.cluster_pb2_grpc import ClusterStub
from minimr.util import pidfile
from minimr.util.daemon import logger, run_until_first_completes
from minimr.worker.blocks.block_store import BlockStore
from minimr.worker.blocks.commands import BlockCommandExecutor
from minimr.worker.tasks.runner import TaskRunner

from .authorization import WorkerAuthorizer
from .data_directory import DataDirectory, WorkerIdentity
from .metadata_replica import MetadataReplica

type Stream = Any  # grpc.aio.StreamStreamCall[WorkerMessage, WorkerCommand]

_BLOCKS_PER_REPORT = 5000


class MasterSession:
    def __init__(
        self,
        directory: DataDirectory,
        identity: WorkerIdentity,
        registration: WorkerRegistration,
        blocks: BlockStore,
        source: BlockSource,
        runner: TaskRunner,
        client: MasterClient,
    ) -> None:
        self.wrap_stream: Callable[[Stream], Stream] = lambda stream: stream
        self._source = source
        self._command_results: list[WorkerMessage] = []
        self._directory = directory
        self._identity = identity
        self._registration = registration
        self._blocks = blocks
        self._runner = runner
        self._client = client
        self.authorizer = WorkerAuthorizer()
        self.replica = MetadataReplica(directory, identity)
        self._changed_blocks: dict[str, None] = {}
        self._wakeup_event = asyncio.Event()
        self._warnings: set[str] = set()  # Logged since the last registration.
        self._term: int | None = (
            None  # Of the master that this stream is attached to, once that is known.
        )
        loop = asyncio.get_running_loop()
        blocks.on_change = lambda block_id: loop.call_soon_threadsafe(
            self._queue_block_change, block_id
        )
        runner.on_completion = self._wakeup_event.set

    def _queue_block_change(self, block_id: str) -> None:
        self._changed_blocks[block_id] = None
        self._wakeup_event.set()

    def _queue_command_result(self, report: WorkerMessage) -> None:
        self._command_results.append(report)
        self._wakeup_event.set()

    async def maintain_connection(self, config: ClusterConfig, credentials: TlsCredentials) -> None:
        """Reconnect until the credentials in `key_file` change. Raise on a permanent rejection."""
        masters, was_rejected = itertools.cycle(config.masters), False
        follower, known_term = self.replica.follower, self.replica.service.storage.term
        # The timeout applies only to consecutive rejections as a duplicate worker.
        retry = RetryPolicy(
            config.worker_timeout + 2,
            initial_delay_seconds=0.02,
            multiplier=1.25,
            max_delay_seconds=0.5,
        ).start_timer()
        while True:
            # A new leader announces itself. Otherwise the masters are tried in turn.
            is_announced = follower.storage.term > known_term and follower.leader in config.masters
            master = follower.leader if is_announced else next(masters)
            known_term, self._term = follower.storage.term, None
            # A new, dedicated channel, so that no transfer or gRPC reconnect backoff delays it.
            async with transport.open_aio_channel(master, credentials) as channel:
                rejection = None
                try:
                    with contextlib.suppress(asyncio.InvalidStateError):  # A write after EOF.
                        stub: Any = ClusterStub(channel)
                        await run_until_first_completes(
                            self._run_session(self.wrap_stream(stub.Attach()), master, retry),
                            self.replica.wait_until(
                                functools.partial(self._is_superseded, master, config, known_term)
                            ),
                        )
                    follower.record_possible_master()
                    self._log_warning_once(
                        f"The master at {master} closed the stream. Reconnecting."
                    )
                except grpc.RpcError as error:
                    self._record_evidence(error)
                    if is_certificate_error(error) and _has_new_credentials(
                        config.key_file, credentials
                    ):
                        return
                    rejection = self._handle_rpc_error(error, master)
                except OSError as error:
                    self._log_warning_once(f"Cannot register with the master: {error}. Retrying.")
            # A restarted worker is rejected as a duplicate until its previous session times out.
            if not (rejection and was_rejected):
                retry.reset_deadline()
            elif retry.is_expired:
                raise InvalidArgumentError(str(rejection))
            was_rejected = rejection is not None
            await retry.sleep_async()

    def _is_superseded(self, master: str, config: ClusterConfig, known_term: int) -> bool:
        """Return whether a leader other than `master` has announced itself since `known_term`."""
        follower = self.replica.follower
        if self._term is not None:
            return follower.storage.term > self._term
        is_elsewhere = follower.leader != master and follower.leader in config.masters
        return follower.storage.term > known_term and is_elsewhere

    def _record_evidence(self, error: grpc.RpcError) -> None:
        """Tell the replica whether `error` shows that no master is running, for `--recover`."""
        details = str(error.details())
        if details == RECOVERING_REASON or "refused" in details:
            self.replica.follower.record_master_absence(get_lease_time())
        elif not is_connection_error(error):
            self.replica.follower.record_possible_master()

    def _handle_rpc_error(self, error: grpc.RpcError, master: str) -> RetryableError | None:
        """Raise `error` if it is permanent, return it if it is a RetryableError, or log it."""
        rejection = decode_error(error)
        if isinstance(rejection, RetryableError):
            return rejection
        if isinstance(rejection, ClusterMismatchError):
            self._report_mismatch(str(rejection))
        elif rejection:
            raise rejection
        elif is_certificate_error(error):
            message = f"The master at {master} has another key than this worker."
            if not self._identity.cluster_id:
                raise InvalidArgumentError(
                    f"{message} Get a current `key_file` with `minimr admin add-worker`."
                )
            self._report_mismatch(
                f"{message} Start the master with the original cluster.pem, or replace this "
                "worker's `key_file` with one from `minimr admin add-worker`."
            )
        else:
            self._log_warning_once(f"The master at {master} does not answer. Retrying.")
        return None

    def _report_mismatch(self, reason: str) -> None:
        """Log and record `reason`. The worker retries, as its own master may still be restored."""
        self._log_warning_once(f"Waiting for the master of this worker's cluster. {reason}")
        pidfile.write_wait_reason(self._directory.root, reason)

    def _log_warning_once(self, message: str) -> None:
        if message not in self._warnings:
            logger.warning(message)
        self._warnings.add(message)

    async def _run_session(self, stream: Stream, master: str, retry: RetryTimer) -> None:
        self._registration.replica.CopyFrom(self.replica.get_status())
        self._registration.cluster_id = self._identity.cluster_id
        with contextlib.suppress(asyncio.InvalidStateError):  # The read raises the stream's error.
            await stream.write(WorkerMessage(registration=self._registration))
        first_command = await stream.read()
        if not isinstance(first_command, WorkerCommand) or not _is_valid_settings(
            settings := first_command.settings
        ):
            return
        if not self._identity.cluster_id:
            new_identity = msgspec.structs.replace(self._identity, cluster_id=settings.cluster_id)
            await asyncio.to_thread(self._directory.save_identity, new_identity)
            self._identity.cluster_id = settings.cluster_id
        self._term = settings.term
        if not await self.replica.accept_master(master, settings):
            return  # It stops when the next registration tells it the newer term.
        pidfile.clear_wait_reason(self._directory.root)
        self._runner.settings, self._runner.leader_address = settings, master
        logger.info(f"Joined the cluster as {self._registration.peer.name}.")
        self._warnings.clear()
        retry.reset_delay()
        await run_until_first_completes(
            self._receive_commands(stream), self._send_reports(stream, settings)
        )

    async def _send_reports(self, stream: Stream, settings: Settings) -> None:
        self._changed_blocks.clear()
        self._command_results.clear()
        await self._report_blocks(stream, await asyncio.to_thread(self._blocks.list_block_ids))
        inventory = self._runner.build_inventory()
        inventory.disk.CopyFrom(await asyncio.to_thread(self._blocks.get_disk_usage))
        await stream.write(WorkerMessage(inventory=inventory))
        interval_seconds = min(0.25, settings.worker_timeout_seconds / 10)
        next_heartbeat_time = time.monotonic() + interval_seconds
        sent_attempt_ids: set[str] = set()
        while True:
            self._wakeup_event.clear()
            changed_block_ids, self._changed_blocks = list(self._changed_blocks), {}
            command_results, self._command_results = self._command_results, []
            await self._report_blocks(stream, changed_block_ids)
            for result in command_results:  # After the block changes that they caused.
                await stream.write(result)
            sent_attempt_ids &= self._runner.completions.keys()
            completions = [
                completion
                for attempt_id, completion in self._runner.completions.items()
                if attempt_id not in sent_attempt_ids
            ]
            # A failure frees a slot, so a disk error must reach the master before it.
            has_failure = any(completion.HasField("failure") for completion in completions)
            if has_failure or time.monotonic() >= next_heartbeat_time:
                disk = self._blocks.get_disk_usage()
                heartbeat = Heartbeat(disk=disk, progress=self._runner.progress)
                await stream.write(WorkerMessage(heartbeat=heartbeat))
                next_heartbeat_time = time.monotonic() + interval_seconds
            for completion in completions:
                sent_attempt_ids.add(completion.attempt_id)
                await stream.write(WorkerMessage(completion=completion))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(next_heartbeat_time - time.monotonic()):
                    await self._wakeup_event.wait()

    async def _report_blocks(self, stream: Stream, block_ids: Iterable[str]) -> None:
        for batch in itertools.batched(block_ids, _BLOCKS_PER_REPORT, strict=False):
            page = self._blocks.build_report(batch)
            await stream.write(WorkerMessage(blocks=page))

    async def _receive_commands(self, stream: Stream) -> None:
        block_commands = BlockCommandExecutor(
            self._blocks, self._source, self._queue_command_result
        )
        try:
            while isinstance(command := await stream.read(), WorkerCommand):
                try:
                    self._execute_command(command, block_commands)
                except InvalidArgumentError as error:
                    logger.warning(
                        f"Ignored an invalid {command.WhichOneof('command')} command: {error}"
                    )
        finally:
            block_commands.cancel_commands()

    def _execute_command(
        self, command: WorkerCommand, block_commands: BlockCommandExecutor
    ) -> None:
        match command.WhichOneof("command"):
            case "start":
                self._runner.start_attempt(command.start)
            case "kill_attempt":
                self._runner.kill_attempt(command.kill_attempt)
            case "acknowledge":
                self._runner.completions.pop(command.acknowledge, None)
            case "drop_job":
                self._runner.drop_job(command.drop_job)
            case "drop_outputs":
                self._runner.drop_outputs(command.drop_outputs)
            case "prefetch":
                self._runner.prefetch_outputs(command.prefetch, self._client.channels)
            case "delete_blocks":
                block_commands.delete_blocks(command.delete_blocks.ids)
            case "copy_block":
                block_commands.copy_block(command.copy_block)
            case "access":
                self.authorizer.apply_update(command.access)
            case "verify_block":
                block_commands.verify_block(command.verify_block)


def _is_valid_settings(settings: Settings) -> bool:
    return bool(settings.cluster_id) and settings.worker_timeout_seconds > 0


def _has_new_credentials(key_file: str, credentials: TlsCredentials) -> bool:
    try:
        return read_credentials(key_file) != credentials
    except InvalidArgumentError:  # The file may be partially written.
        return False
