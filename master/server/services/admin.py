"""The Admin service: block checks, workers, balancing, backups, accounts and the audit log."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path

from minimr.master.server.snapshots import create_snapshot
from minimr.master.state.audit import MAX_ENTRIES
from minimr.metadata.database import make_snapshot_directory
from minimr.rpc.errors import ServicerContext, abort_on_error
from minimr.stubs import admin_pb2, jobs_pb2, store_pb2
from minimr.stubs.admin_pb2_grpc import AdminServicer
from minimr.util.units import MIB

from .base import ENTRIES_PER_PAGE, Service


class AdminService(Service, AdminServicer):
    async def Check(
        self, request: store_pb2.ListRequest, context: ServicerContext
    ) -> AsyncIterator[admin_pb2.CheckPage]:
        entries = await self._execute_query(
            request, context, lambda: self._state_machine.store.check_files(request)
        )
        page, size = admin_pb2.CheckPage(), 0
        for entry in entries:
            page.entries.append(entry)
            size += 1 + len(entry.blocks)
            if size >= ENTRIES_PER_PAGE:
                await self._server.wait_for_commit()
                yield page
                page, size = admin_pb2.CheckPage(), 0
        await self._server.wait_for_commit()
        yield page

    async def Drain(
        self, request: admin_pb2.DrainRequest, context: ServicerContext
    ) -> store_pb2.Empty:
        await self._execute_event(
            request, context, lambda: self._state_machine.drain_worker(request), "Drain"
        )
        return store_pb2.Empty()

    async def Forget(
        self, request: admin_pb2.ForgetRequest, context: ServicerContext
    ) -> store_pb2.ChangeReply:
        return await self._execute_event(
            request, context, lambda: self._state_machine.forget_worker(request), "Forget"
        )

    async def Balance(
        self, request: admin_pb2.BalanceRequest, context: ServicerContext
    ) -> admin_pb2.BalanceProgress:
        return await self._execute_event(
            request, context, lambda: self._state_machine.balance_blocks(request), "Balance"
        )

    async def Backup(
        self, request: admin_pb2.AdminRequest, context: ServicerContext
    ) -> AsyncIterator[jobs_pb2.Bytes]:
        namespace, database = self._state_machine.store.namespace, self._server.database
        await self._execute_event(
            request, context, lambda: namespace.require_superuser(request.user), "Backup"
        )
        with make_snapshot_directory(database.file.parent) as directory:
            async with abort_on_error(context):
                file = await asyncio.to_thread(create_snapshot, database.file, Path(directory))
            with file.open("rb") as copy:
                while data := await asyncio.to_thread(copy.read, MIB):
                    yield jobs_pb2.Bytes(data=data)

    async def ListRefusedWorkers(
        self, request: store_pb2.Empty, context: ServicerContext
    ) -> admin_pb2.RefusedWorkers:
        workers = await self._execute_query(
            request, context, self._state_machine.workers.list_refused_workers
        )
        return admin_pb2.RefusedWorkers(workers=workers)

    async def Purge(
        self, request: admin_pb2.AdminRequest, context: ServicerContext
    ) -> admin_pb2.PurgeResponse:
        return admin_pb2.PurgeResponse(
            replica_count=await self._execute_event(
                request,
                context,
                lambda: self._state_machine.purge_unknown_blocks(request.user),
                "Purge",
            )
        )

    async def AddUsers(
        self, request: admin_pb2.AddUsersRequest, context: ServicerContext
    ) -> store_pb2.Empty:
        await self._execute_event(
            request, context, lambda: self._state_machine.users.add_users(request), "AddUsers"
        )
        return store_pb2.Empty()

    async def ListUsers(
        self, request: admin_pb2.AdminRequest, context: ServicerContext
    ) -> admin_pb2.Accounts:
        return await self._execute_query(
            request, context, lambda: self._state_machine.users.list_users(request.user)
        )

    async def Revoke(
        self, request: admin_pb2.RevokeRequest, context: ServicerContext
    ) -> store_pb2.Empty:
        await self._execute_event(
            request, context, lambda: self._state_machine.users.revoke_credential(request), "Revoke"
        )
        return store_pb2.Empty()

    async def SetQuota(
        self, request: admin_pb2.SetQuotaRequest, context: ServicerContext
    ) -> store_pb2.Empty:
        await self._execute_event(
            request, context, lambda: self._state_machine.users.set_quota(request), "SetQuota"
        )
        return store_pb2.Empty()

    async def Audit(
        self, request: admin_pb2.AuditRequest, context: ServicerContext
    ) -> AsyncIterator[admin_pb2.AuditPage]:
        namespace = self._state_machine.store.namespace
        await self._execute_query(
            request, context, lambda: namespace.require_superuser(request.user)
        )
        remaining_count = request.limit or MAX_ENTRIES
        for prefix in self._state_machine.audit.iterate_page_prefixes():
            rows = await self._read_rows("audit", prefix)
            entries = [
                entry
                for entry in map(admin_pb2.AuditEntry.FromString, reversed(rows.values()))
                if request.name in ("", entry.user) and request.text in entry.detail
            ]
            yield admin_pb2.AuditPage(entries=entries[:remaining_count])
            if (remaining_count := remaining_count - len(entries)) <= 0:
                return
