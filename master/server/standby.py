"""A master that is not the leader: it refuses clients, and stands for election."""

import asyncio
import contextlib
import random
from collections.abc import Awaitable, Callable, Collection
from typing import Any

import grpc

from minimr.config import ClusterConfig
from minimr.master.state.consensus.election import VOTE_TIMEOUT_SECONDS, Candidate
from minimr.metadata.service import MetadataService, get_lease_time
from minimr.rpc.errors import decode_error
from minimr.stubs.metadata_pb2 import VoteRequest, VoteResponse

from .peers import PeerClient

_POLL_SECONDS = 0.05


class UnavailableInterceptor(grpc.aio.ServerInterceptor):
    """Fails every call but `served_methods` as a stopped master would, so that callers retry."""

    def __init__(self, served_methods: Collection[str], reason: str) -> None:
        self._served_methods = served_methods
        self._reason = reason

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: Any
    ) -> Any:
        async def abort_call(_: object, context: Any) -> None:
            await context.abort(grpc.StatusCode.UNAVAILABLE, self._reason)

        if handler_call_details.method in self._served_methods:
            return await continuation(handler_call_details)
        return grpc.stream_stream_rpc_method_handler(abort_call)


async def win_election(
    config: ClusterConfig, address: str, local: MetadataService, peers: PeerClient
) -> VoteRequest:
    """Return the request that a majority has granted. Until then, this master is a follower."""
    candidate = Candidate(
        address, config.masters, local.follower, config.worker_timeout, random.Random()
    )
    responded = asyncio.Event()

    async def request_vote(member: str, request: VoteRequest) -> None:
        response: VoteResponse | None = None
        is_timeout = False
        try:
            async with asyncio.timeout(VOTE_TIMEOUT_SECONDS):
                if member == address:
                    response = await local.run_on_disk_thread(
                        lambda: local.follower.handle_vote(request, get_lease_time())
                    )
                else:
                    response = await (await peers.get_stub(member)).Vote(request)
        except TimeoutError:
            is_timeout = True
        except grpc.RpcError as error:
            peers.log_error(member, decode_error(error))
        candidate.handle_response(member, request, response, get_lease_time(), is_timeout)
        responded.set()

    while True:
        for member, request in candidate.poll(get_lease_time()):
            peers.start_call(request_vote(member, request))
        if candidate.won_vote:
            return candidate.won_vote
        responded.clear()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(responded.wait(), _POLL_SECONDS)
