"""The worker's gRPC services for map output fetches, logs and probes."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterator, Sequence

from minimr.errors import InvalidArgumentError
from minimr.rpc import health
from minimr.rpc.errors import ServicerContext, abort_on_error
from minimr.rpc.pem import TlsCredentials
from minimr.stubs.cluster_pb2 import Addresses
from minimr.stubs.cluster_pb2_grpc import DiagnosisServicer
from minimr.stubs.jobs_pb2 import Bytes, FetchRequest, FetchResponse, LogRequest
from minimr.stubs.jobs_pb2_grpc import TasksServicer

from .data_directory import DataDirectory
from .fetch_messages import encode_responses
from .tasks import logs
from .threads import iterate_in_thread

_MAX_PROBE_ADDRESSES = 256
_ADDRESS_PATTERN = re.compile(r"(?:[\w.-]{1,253}|\[[\w:.%-]{2,100}\]):([0-9]{1,5})")


class TasksService(TasksServicer):
    def __init__(self, directory: DataDirectory) -> None:
        self._directory = directory

    async def Fetch(
        self, request: FetchRequest, context: ServicerContext
    ) -> AsyncIterator[FetchResponse]:
        async with abort_on_error(context):
            if request.partition < 0 or not request.attempt_ids:
                raise InvalidArgumentError(
                    f"A fetch needs partition >= 0 and at least one attempt id, not partition "
                    f"{request.partition} and {len(request.attempt_ids)} ids."
                )
            async for message in iterate_in_thread(self._generate_responses(request)):
                yield message

    def _generate_responses(self, request: FetchRequest) -> Iterator[FetchResponse]:
        paths = [
            self._directory.get_map_output_path(request.job_id, attempt_id)
            for attempt_id in request.attempt_ids
        ]
        yield from encode_responses(paths, request.partition, request.allows_compression)

    async def ReadLog(self, request: LogRequest, context: ServicerContext) -> Bytes:
        async with abort_on_error(context):
            path = self._directory.get_log_path(request.job_id, request.attempt_id)
            return Bytes(data=(await asyncio.to_thread(logs.read_tail, path)).encode())


class DiagnosisService(DiagnosisServicer):
    def __init__(self, credentials: TlsCredentials) -> None:
        self._credentials = credentials

    async def Probe(self, request: Addresses, context: ServicerContext) -> Addresses:
        async with abort_on_error(context):
            _check_addresses(request.addresses)
        unresponsive_addresses = await asyncio.to_thread(
            health.find_unresponsive_addresses, request.addresses, self._credentials
        )
        return Addresses(addresses=unresponsive_addresses)


def _check_addresses(addresses: Sequence[str]) -> None:
    if len(addresses) > _MAX_PROBE_ADDRESSES:
        raise InvalidArgumentError(
            f"A probe accepts at most {_MAX_PROBE_ADDRESSES} addresses, not {len(addresses)}."
        )
    for address in addresses:
        match = _ADDRESS_PATTERN.fullmatch(address)
        if not (match and 0 < int(match[1]) < 65536):
            raise InvalidArgumentError(f"{address[:300]!r} is not HOST:PORT.")
