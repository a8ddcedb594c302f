"""The Store service: listings, namespace changes, and block placement and locations."""

import functools
import itertools
from collections.abc import AsyncIterator, Iterable

from minimr.errors import MinimrError
from minimr.master.state.validation import validate_message
from minimr.rpc import tokens
from minimr.rpc.errors import ServicerContext, encode_error_detail
from minimr.rpc.principal import Principal, Role, get_principal
from minimr.stubs import store_pb2
from minimr.stubs.store_pb2_grpc import StoreServicer

from .base import ENTRIES_PER_PAGE, Service


class StoreService(Service, StoreServicer):
    async def List(
        self, request: store_pb2.ListRequest, context: ServicerContext
    ) -> AsyncIterator[store_pb2.InodeStatusPage]:
        namespace = self._state_machine.store.namespace
        entries = await self._execute_query(
            request, context, lambda: namespace.list_entries(request)
        )
        while page := list(itertools.islice(entries, ENTRIES_PER_PAGE)):
            await self._server.wait_for_commit()
            yield store_pb2.InodeStatusPage(entries=page)

    async def Change(
        self, request: store_pb2.ChangeRequest, context: ServicerContext
    ) -> store_pb2.ChangeReply:
        return await self._execute_event(
            request,
            context,
            lambda: self._state_machine.apply_change(request),
            _get_audit_method(request),
        )

    async def ChangeBatch(
        self, request: store_pb2.ChangeRequests, context: ServicerContext
    ) -> store_pb2.ChangeErrors:
        def apply_changes() -> store_pb2.ChangeErrors:
            errors = {}
            for index, change in enumerate(request.requests):
                apply_change = functools.partial(self._state_machine.apply_change, change)
                try:
                    validate_message(change)
                    self._run_audited(change, context, apply_change, _get_audit_method(change))
                except MinimrError as error:
                    errors[index] = encode_error_detail(error)
            return store_pb2.ChangeErrors(errors=errors)

        return await self._execute_event(request, context, apply_changes)

    async def Place(
        self, request: store_pb2.PlaceRequest, context: ServicerContext
    ) -> store_pb2.Placement:
        placement = await self._execute_event(
            request, context, lambda: self._state_machine.store.place_block(request)
        )
        for index in range(len(placement.targets)):
            holder = Principal(Role.WORKER) if index else get_principal(context)
            operation = tokens.describe_block_write(request.blocks, placement.targets[index:])
            placement.tokens.append(self._server.signer.create_token(holder, operation))
        return placement

    async def Renew(self, request: store_pb2.Lease, context: ServicerContext) -> store_pb2.Empty:
        await self._execute_event(
            request, context, lambda: self._state_machine.store.leases.renew_lease(request.id)
        )
        return store_pb2.Empty()

    async def Locate(
        self, request: store_pb2.LocateRequest, context: ServicerContext
    ) -> store_pb2.LocatedBlocks:
        located = await self._execute_query(
            request, context, lambda: self._state_machine.store.locate_blocks(request)
        )
        self._add_read_tokens(located.blocks, context)
        return located

    async def LocateBatch(
        self, request: store_pb2.LocateRequests, context: ServicerContext
    ) -> store_pb2.LocatedFiles:
        def locate_file(each: store_pb2.LocateRequest) -> store_pb2.LocatedBlocks:
            locate_blocks = functools.partial(self._state_machine.store.locate_blocks, each)
            try:
                validate_message(each)
                return self._run_audited(each, context, locate_blocks, method="")
            except MinimrError:
                return store_pb2.LocatedBlocks()

        located = await self._execute_query(
            request,
            context,
            lambda: store_pb2.LocatedFiles(files=map(locate_file, request.requests)),
        )
        self._add_read_tokens((*file.blocks for file in located.files), context)
        return located

    def _add_read_tokens(
        self, blocks: Iterable[store_pb2.LocatedBlock], context: ServicerContext
    ) -> None:
        holder = get_principal(context)
        for block in blocks:
            operation = tokens.describe_block_read(block.block.id)
            block.token = self._server.signer.create_token(holder, operation)

    async def GetQuota(
        self, request: store_pb2.QuotaRequest, context: ServicerContext
    ) -> store_pb2.Quota:
        return await self._execute_query(
            request, context, lambda: self._state_machine.store.get_quota(request)
        )


def _get_audit_method(request: store_pb2.ChangeRequest) -> str:
    return "" if request.WhichOneof("change") in ("open_lease", "close_lease") else "Change"
