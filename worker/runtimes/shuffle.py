"""A reduce attempt's side of the shuffle: fetches its partition of every map's output."""

import collections
import contextlib
import itertools
import os
import time
from collections.abc import Iterable, Iterator

import grpc

from minimr.errors import DataCorruptionError, MinimrError
from minimr.job import frames, shuffle
from minimr.rpc.compression import is_compression_useful
from minimr.rpc.errors import describe_rpc_error, is_connection_error
from minimr.rpc.master_client import MasterClient
from minimr.rpc.tokens import TOKEN_REUSE_SECONDS
from minimr.stubs.cluster_pb2 import AttemptFailure
from minimr.stubs.jobs_pb2 import (
    Attempt,
    AttemptResult,
    FetchRequest,
    FetchResponse,
    JobRequest,
    MapOutputs,
)
from minimr.stubs.jobs_pb2_grpc import TasksStub
from minimr.worker.data_directory import DataDirectory
from minimr.worker.fetch_messages import decode_slices, parse_response, read_next_output

_MAX_OPEN_CALLS = 16  # gRPC flow control bounds the buffer of each call.


class FetchFailedError(MinimrError):
    """A map output is unavailable. The attempt fails, and the master decides what to rerun."""

    def __init__(self, failure: AttemptFailure) -> None:
        super().__init__(failure.message)
        self.failure = failure


class ShuffleFetcher:
    """Iterates over the map outputs by map index, and yields an iterator of payloads for each."""

    def __init__(self, master: MasterClient, directory: DataDirectory, attempt: Attempt) -> None:
        self._master = master
        self._directory = directory
        self._start_time = time.monotonic()
        self._elapsed_ms = 0
        self._bytes_by_source: collections.Counter[str] = collections.Counter()
        self._attempt = attempt
        response = self._locate_outputs()
        self._outputs = response.outputs
        self._peers = {peer.id: peer for peer in response.workers}
        self._copy_directory = directory.get_prefetch_directory(
            attempt.job_id, attempt.stage, attempt.index
        )
        self._copied_ids: set[str] = set()  # See worker/tasks/prefetch.py.
        with contextlib.suppress(OSError):
            self._copied_ids.update(os.listdir(self._copy_directory))

    def _locate_outputs(self) -> MapOutputs:
        request = JobRequest(job_id=self._attempt.job_id)
        response: MapOutputs = self._master.call_unary(self._master.jobs.LocateMapOutputs, request)
        self._token, self._token_expires_at = response.token, time.monotonic() + TOKEN_REUSE_SECONDS
        return response

    def __len__(self) -> int:
        return len(self._outputs)

    def __iter__(self) -> Iterator[Iterator[bytes]]:
        for indexes in self._split_into_rounds():
            attempt_ids_by_worker: dict[str, list[str]] = collections.defaultdict(list)
            for output in (self._outputs[index] for index in indexes):
                if output.attempt_id not in self._copied_ids:
                    attempt_ids_by_worker[output.worker_id].append(output.attempt_id)
            attempt_ids_by_worker.pop(self._attempt.worker.id, None)
            calls = {
                worker_id: self._start_fetch(worker_id, ids)
                for worker_id, ids in attempt_ids_by_worker.items()
            }
            for index in indexes:
                output = self._outputs[index]
                if output.attempt_id in self._copied_ids:
                    payloads = self._read_copy(index, output)
                else:
                    call = calls.get(output.worker_id)
                    chunks = read_next_output(call) if call else self._read_local_output(output)
                    payloads = self._decode_output(index, output, chunks)
                yield self._count_bytes(self._peers[output.worker_id].name, payloads)
        self._elapsed_ms = round((time.monotonic() - self._start_time) * 1000)

    def record_statistics(self, result: AttemptResult) -> None:
        """Set the duration and the bytes of the completed shuffle in `result`."""
        result.shuffle_ms = self._elapsed_ms
        result.shuffle_bytes.update(shuffle.limit_sources(self._bytes_by_source))

    def _count_bytes(self, source_name: str, payloads: Iterator[bytes]) -> Iterator[bytes]:
        for payload in payloads:
            self._bytes_by_source[source_name] += len(payload)
            yield payload

    def _split_into_rounds(self) -> Iterator[range]:
        """Yield ranges of map indexes whose outputs are on at most `_MAX_OPEN_CALLS` workers."""
        start, workers = 0, set()
        for index, output in enumerate(self._outputs):
            workers.add(output.worker_id)
            if len(workers) > _MAX_OPEN_CALLS:
                yield range(start, index)
                start, workers = index, {output.worker_id}
        yield range(start, len(self._outputs))

    def _read_local_output(self, output: MapOutputs.Output) -> Iterable[bytes]:
        path = self._directory.get_map_output_path(self._attempt.job_id, output.attempt_id)
        return frames.read_partition(path, self._attempt.index)

    def _read_copy(self, index: int, output: MapOutputs.Output) -> Iterator[bytes]:
        """Yield the payloads of a prefetched copy. From the first error on, fetch them instead."""
        chunks = frames.read_partition(self._copy_directory / output.attempt_id, 0)
        slices = decode_slices(map(parse_response, frames.decode_frames(chunks)))
        payload_count = 0
        with contextlib.suppress(DataCorruptionError, OSError):
            for payload in frames.decode_frames(read_next_output(slices)):
                yield payload
                payload_count += 1
            return
        chunks = read_next_output(self._start_fetch(output.worker_id, [output.attempt_id]))
        yield from itertools.islice(self._decode_output(index, output, chunks), payload_count, None)

    def _start_fetch(self, worker_id: str, attempt_ids: list[str]) -> Iterator[FetchResponse.Slice]:
        attempt = self._attempt
        if time.monotonic() > self._token_expires_at:
            self._locate_outputs()
        address = self._peers[worker_id].address
        stub = TasksStub(self._master.channels.get_channel(address))
        request = FetchRequest(
            job_id=attempt.job_id,
            attempt_ids=attempt_ids,
            partition=attempt.index,
            token=self._token,
            allows_compression=is_compression_useful(address),
        )
        # No RPC deadline: a stalled fetch reports no progress, so the job's `timeout` applies.
        return decode_slices(stub.Fetch(request))

    def _decode_output(
        self, index: int, output: MapOutputs.Output, chunks: Iterable[bytes]
    ) -> Iterator[bytes]:
        try:
            yield from frames.decode_frames(chunks)
            return
        except grpc.RpcError as error:
            kind = (
                AttemptFailure.PEER_UNREACHABLE
                if is_connection_error(error)
                else AttemptFailure.MAP_OUTPUT_LOST
            )
            reason = describe_rpc_error(error)
        except (DataCorruptionError, OSError) as error:
            kind, reason = AttemptFailure.MAP_OUTPUT_LOST, str(error)
        peer = self._peers[output.worker_id]
        message = f"Cannot fetch map {index} from {peer.name} at {peer.address}: {reason}."
        raise FetchFailedError(
            AttemptFailure(
                kind=kind, message=message, map_attempt_id=output.attempt_id, map_worker_id=peer.id
            )
        )
