"""The Cluster service: the handshake, the status, and each worker's stream."""

import asyncio
import copy
import functools
import itertools
import os
from collections.abc import AsyncIterator

from minimr.master.server.registration import read_message, read_registration
from minimr.metadata.service import get_lease_time
from minimr.rpc.errors import VERSION_INFO, ServicerContext, abort_on_error
from minimr.rpc.principal import get_principal
from minimr.stubs import cluster_pb2, store_pb2
from minimr.stubs.cluster_pb2_grpc import ClusterServicer

from .base import Service


class ClusterService(Service, ClusterServicer):
    _sessions = itertools.count()

    async def Handshake(
        self, request: cluster_pb2.VersionInfo, context: ServicerContext
    ) -> cluster_pb2.Settings:
        settings = copy.copy(
            await self._execute_query(request, context, lambda: self._state_machine.settings)
        )
        settings.user = self._server.authorizer.get_user_name(get_principal(context))
        return settings

    async def Status(
        self, request: store_pb2.Empty, context: ServicerContext
    ) -> cluster_pb2.ClusterStatus:
        status = await self._execute_event(request, context, self._state_machine.get_status)
        status.MergeFrom(cluster_pb2.ClusterStatus(pid=os.getpid(), version_info=VERSION_INFO))
        leader = self._server.leader
        status.leader, status.term = leader.leadership.leader, leader.leadership.term
        status.followers.extend(leader.describe_followers(get_lease_time()))
        return status

    async def Attach(
        self, request_iterator: AsyncIterator[cluster_pb2.WorkerMessage], context: ServicerContext
    ) -> AsyncIterator[cluster_pb2.WorkerCommand]:
        reports, config = aiter(request_iterator), self._state_machine.context.config
        if not (registration := await read_registration(reports, context, config)):
            return
        if registration.cluster_id == self._state_machine.settings.cluster_id:
            self._server.leader.handle_term(registration.replica.term)
        registration.ClearField("replica")  # The registration is stored.
        session = next(self._sessions)
        commands = self._server.streams[session] = asyncio.Queue()
        receiver = None
        try:
            async with abort_on_error(context):
                self._server.apply_event(
                    lambda: self._state_machine.handle_registration(session, registration)
                )
            receiver = asyncio.create_task(self._receive_messages(session, reports))
            while command := await commands.get():
                yield command
            if receiver.done():
                async with abort_on_error(context):
                    receiver.result()
        finally:
            if receiver:
                receiver.cancel()
            del self._server.streams[session]
            self._server.apply_event(lambda: self._state_machine.handle_stream_end(session))

    async def _receive_messages(
        self, session: int, reports: AsyncIterator[cluster_pb2.WorkerMessage]
    ) -> None:
        try:
            while report := await read_message(reports):
                self._server.apply_event(
                    functools.partial(self._state_machine.handle_message, session, report)
                )
        finally:
            self._server.apply_event(lambda: self._state_machine.handle_stream_end(session))
