"""Drives the state machine for one term, with the system clock and the replicated database.

Events are applied immediately, in memory. Their writes are then group-committed, and only
afterwards are their commands and replies sent. If a commit fails, the master exits, because its
in-memory state is ahead of the database.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable

from minimr.errors import MinimrError
from minimr.master.state.authorization import Authorizer
from minimr.master.state.context import TICK_SECONDS, Effects
from minimr.master.state.operations import Operation
from minimr.master.state.state_machine import MasterStateMachine
from minimr.metadata.service import MetadataService
from minimr.rpc.principal import Principal, Role
from minimr.stubs.cluster_pb2 import WorkerCommand
from minimr.util.daemon import logger, run_until_first_completes

from .access import AccessSigner, get_wall_ms
from .replicator import Replicator


class MasterServer:
    def __init__(
        self,
        state_machine: MasterStateMachine,
        replicator: Replicator,
        local: MetadataService,
        signer: AccessSigner,
    ) -> None:
        self.state_machine = state_machine
        self.leader = replicator.leader
        self.database = local.storage.database
        self.run_on_disk_thread = local.run_on_disk_thread
        self.signer = signer
        self._replicator = replicator
        self.authorizer = Authorizer(self.state_machine)
        self.streams: dict[int, asyncio.Queue[WorkerCommand | None]] = {}  # By session.
        self.job_ended: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._wakeup_event = asyncio.Event()
        self._next_commit = asyncio.Event()
        self._operations: asyncio.Queue[Operation[None]] = asyncio.Queue()
        self._fatal_error: BaseException | None = None

    async def run_forever(self) -> None:
        await run_until_first_completes(
            self._commit_forever(), self._tick_forever(), self._run_operations_forever()
        )

    def apply_event[T](self, event: Callable[[], T]) -> T:
        """Run `event` on the state machine. Call `wait_for_commit` before sending the result."""
        self.state_machine.context.set_time(time.monotonic(), get_wall_ms())
        self._wakeup_event.set()
        try:
            return event()
        except MinimrError:
            raise
        # A bug: the state may be partially updated, and must not be committed.
        except Exception as error:
            self._fatal_error = error
            raise

    def record_refusal(self, principal: Principal, method: str, error: MinimrError) -> None:
        """Add a call that the interceptor has refused to the audit log."""
        user, action = self.authorizer.get_user_name(principal), method.rpartition("/")[2].lower()
        if user or principal.role != Role.TASK:  # A task may outlive its job for a moment.
            self.apply_event(
                lambda: self.state_machine.audit.record_request(
                    principal, user, action, "", str(error)
                )
            )

    async def wait_for_commit(self) -> None:
        self._wakeup_event.set()
        await self._next_commit.wait()

    async def execute_event[T](self, event: Callable[[], T]) -> T:
        """Apply `event` and wait for its commit.

        Errors also wait, because PathExistsError, for example, may depend on an uncommitted change.
        """
        try:
            return self.apply_event(event)
        finally:
            await self.wait_for_commit()

    async def execute_query[T](self, read: Callable[[], T]) -> T:
        """Like `execute_event`, but an unexpected exception fails only this call.

        `read` must not leave the state partially updated.
        """

        def run_guarded_read() -> T:
            try:
                return read()
            except MinimrError:
                raise
            except Exception as error:
                logger.exception("A query has failed.")
                raise MinimrError(f"The query failed on the master: {error!r}") from None

        return await self.execute_event(run_guarded_read)

    async def run_operation[T](self, operation: Operation[T]) -> T:
        """Apply each step of `operation` as an event. As in `apply_event`, nothing is committed."""

        def run_step() -> Callable[[], None] | StopIteration | None:
            try:
                return next(operation)
            except StopIteration as end:
                return end

        while not isinstance(step := self.apply_event(run_step), StopIteration):
            await (asyncio.to_thread(step) if step else asyncio.sleep(0))
        value: T = step.value
        return value

    async def _run_operations_forever(self) -> None:
        while True:
            await self.run_operation(await self._operations.get())

    async def _tick_forever(self) -> None:
        while True:
            self.apply_event(self.state_machine.handle_tick)
            await asyncio.sleep(TICK_SECONDS)

    async def _commit_forever(self) -> None:
        while await self._wakeup_event.wait():
            if self._fatal_error:
                raise self._fatal_error
            self._wakeup_event.clear()
            done, self._next_commit = self._next_commit, asyncio.Event()
            await self._apply_effects(self.state_machine.take_effects())
            done.set()

    async def _apply_effects(self, effects: Effects) -> None:
        await self._replicator.commit_effects(effects)
        for session, command in effects.commands:
            if session in self.streams:
                if command:
                    self.signer.sign_command(command)
                self.streams[session].put_nowait(command)
        for operation in effects.operations:
            self._operations.put_nowait(operation)
        for job_id in effects.ended_jobs:
            self.job_ended.pop(job_id, asyncio.Event()).set()
        for line in effects.log_lines:
            logger.info(line)
