"""Simulated attempts: they take time, read their input, and fail as real ones do.

There is no record data. Each attempt records its lineage, from which fuzz.py verifies the output.
"""

import hashlib
import math
import random
from collections.abc import Generator, Iterable
from dataclasses import dataclass, field

from minimr.errors import MinimrError
from minimr.job import SHUFFLE_PROGRESS_FRACTION
from minimr.job.counters import USER
from minimr.job.spec import MAX_REDUCERS
from minimr.stubs.cluster_pb2 import Assignment, AttemptCompletion, AttemptFailure, Prefetch
from minimr.stubs.jobs_pb2 import MAP, Attempt, AttemptResult, Counter, InputFile, MapOutputs, Stage
from minimr.stubs.store_pb2 import Block, FileBlocks, LocateRequest, PlaceRequest, WrittenBlock

from .clock import Process
from .network import Network
from .scenario import Scenario
from .worker import SimulatedWorker

TASKS_COUNTER = "tasks"  # Every attempt adds 1.
CHANGED_COUNTER = "changed"  # For `until_zero`: 0 from round `converges_after` on.

_SAMPLE_RECORD_BYTES = 100
_START_SECONDS = 0.02
_RETRY_TIMEOUT_SECONDS = 8.0  # Retry timeout for reading or writing a block.
_PROGRESS_UPDATES = 5  # Progress updates per call of `_simulate_work`.


class _AttemptFailedError(Exception):
    def __init__(self, failure: AttemptFailure) -> None:
        self.failure = failure


@dataclass(slots=True)
class Lineage:
    """What one attempt read and wrote. Files are identified by path, and parts by block id."""

    stage: tuple[int, int, int]  # Step, round and kind.
    ranges: list[tuple[str, int, int]] = field(default_factory=list)  # File, start and end.
    boundaries: list[str] = field(default_factory=list)
    previous: list[str] = field(default_factory=list)
    shuffle_digest: str = ""  # Of the map outputs that a reduce fetched.
    part_length: int = 0


@dataclass
class _Shuffle:
    """A LocateMapOutputs response, indexed once for all the reduces that receive it."""

    located: MapOutputs
    attempt_ids: set[str]
    by_worker: dict[str, set[str]]
    digest: str
    size: float


def get_part_block_id(attempt: Attempt) -> str:
    return f"{attempt.id}.0"


class SimulatedTaskRunner:
    def __init__(
        self,
        network: Network,
        scenario: Scenario,
        workers: dict[str, SimulatedWorker],
        rng: random.Random,
    ) -> None:
        self.reducers = scenario.workers if scenario.reducers is None else scenario.reducers
        self.reducers = min(self.reducers, MAX_REDUCERS)
        self.lineages: dict[str, Lineage] = {}  # By attempt id.
        self._map_outputs: dict[str, tuple[str, float]] = {}  # Digest and size, by attempt id.
        self._network = network
        self._scenario = scenario
        self._workers = workers
        self._rng = rng
        self._shuffles: dict[str, _Shuffle] = {}
        self._prefetch_ends_at: dict[SimulatedWorker, float] = {}

    def run_attempt(self, worker: SimulatedWorker, assignment: Assignment) -> Process:
        attempt, stage = assignment.attempt, assignment.stage
        self.lineages[attempt.id] = Lineage((stage.step, stage.round, stage.kind))
        completion = AttemptCompletion(attempt_id=attempt.id)
        try:
            steps = (
                self._run_map(worker, assignment)
                if attempt.kind == MAP
                else self._run_reduce(worker, attempt)
            )
            completion.result.CopyFrom((yield from steps))
            completion.result.counters.append(Counter(group=USER, name=TASKS_COUNTER, integer=1))
            if last_round := self._scenario.converges_after:
                changed = int(stage.round < last_round)
                completion.result.counters.add(group=USER, name=CHANGED_COUNTER, integer=changed)
        except _AttemptFailedError as error:
            completion.failure.CopyFrom(error.failure)
        except MinimrError as error:
            completion.failure.CopyFrom(
                AttemptFailure(kind=AttemptFailure.STORE_UNAVAILABLE, message=str(error))
            )
        worker.finish_attempt(completion)

    def prefetch_outputs(self, worker: SimulatedWorker, command: Prefetch) -> Process:
        """Make the copies of `command`, after those of the worker's earlier commands."""
        outputs, now = command.outputs.outputs, self._network.clock.now
        size = self._sum_partition_sizes(output.attempt_id for output in outputs)
        starts_at = max(now, self._prefetch_ends_at.get(worker, now))
        ends_at = starts_at + size * len(command.partitions) / self._scenario.network_rate
        self._prefetch_ends_at[worker] = ends_at
        yield ends_at - now
        attempt_ids = {
            output.attempt_id
            for output in outputs
            if (source := self._workers[output.worker_id]).is_reachable_from(worker)
            and output.attempt_id in source.outputs
        }
        if worker.is_up and command.job_id in worker.jobs and not worker.is_full:
            for partition in command.partitions:
                key = command.job_id, command.stage, partition
                worker.copies.setdefault(key, set()).update(attempt_ids)

    def _sum_partition_sizes(self, attempt_ids: Iterable[str]) -> float:
        return math.fsum(self._map_outputs[each][1] for each in attempt_ids) / self.reducers

    def _simulate_work(
        self, worker: SimulatedWorker, attempt: Attempt, seconds: float, start: float, end: float
    ) -> Process:
        seconds *= self._rng.uniform(0.9, 1.1)
        for done in range(1, _PROGRESS_UPDATES + 1):
            yield seconds / _PROGRESS_UPDATES * worker.slowdown
            while worker.is_paused:
                yield 0.2
            if worker.is_full:
                raise MinimrError(f"The disk of {worker.name} is full.")
            worker.progress[attempt.id] = start + (end - start) * done / _PROGRESS_UPDATES

    def _get_transfer_seconds(self, worker: SimulatedWorker, size: float, rate: int) -> float:
        """Return the seconds to transfer `size` bytes at a `rate` that all attempts share."""
        return size * len(worker.running) / rate

    def _run_map(
        self, worker: SimulatedWorker, assignment: Assignment
    ) -> Generator[float, None, AttemptResult]:
        scenario, attempt, stage = self._scenario, assignment.attempt, assignment.stage
        ranges, lineage = assignment.input_ranges, self.lineages[attempt.id]
        sizes = [r.record_limit * _SAMPLE_RECORD_BYTES or r.end - r.start for r in ranges]
        size = sum(sizes)
        # Intermediate data keeps its size, which would otherwise be exponential in `rounds`.
        is_intermediate = any(r.file.is_intermediate for r in ranges)
        output_size = size * (1 if is_intermediate else scenario.shuffle_ratio)
        seconds = _START_SECONDS + size / scenario.task_rate
        seconds += self._get_transfer_seconds(worker, size + output_size, scenario.disk_rate)
        for input_range, range_size in zip(ranges, sizes, strict=True):
            file, start = input_range.file, input_range.start
            block_id, is_local = yield from self._read_block(worker, file, start)
            lineage.ranges.append((file.path or block_id, start, input_range.end))
            if not is_local:
                seconds += self._get_transfer_seconds(worker, range_size, scenario.network_rate)
        for file in stage.boundaries:
            lineage.boundaries.append((yield from self._read_block(worker, file, 0))[0])
        for file in stage.previous:
            lineage.previous.append((yield from self._read_block(worker, file, 0))[0])
        yield from self._simulate_work(worker, attempt, seconds, 0, 1)
        if stage.kind != Stage.WORK or not self.reducers:
            return (yield from self._write_part(worker, attempt, output_size))
        digest = attempt.id if scenario.random_mapper else f"{attempt.stage}/{attempt.index}"
        self._map_outputs[attempt.id] = digest, output_size
        worker.outputs[attempt.id] = attempt.job_id
        return AttemptResult(digest=digest.encode(), output_bytes=int(output_size))

    def _read_block(
        self, worker: SimulatedWorker, file: InputFile, offset: int
    ) -> Generator[float, None, tuple[str, bool]]:
        """Read the block at `offset`. Return its id, and whether the replica was local."""
        request = LocateRequest(file_id=file.id, offset=offset, blocks=1)
        deadline = self._network.clock.now + _RETRY_TIMEOUT_SECONDS
        while self._network.clock.now < deadline:
            located = yield from self._network.call_master(
                lambda state_machine: state_machine.store.locate_blocks(request),
                worker.is_connected_to_master,
            )
            block = located.blocks[0]
            if block.block.id in worker.blocks and worker.read_block(block.block.id):
                return block.block.id, True
            if worker.fetch_block(block):
                return block.block.id, False
            yield 0.5
        raise MinimrError(f"Cannot read file {request.file_id} at offset {request.offset}.")

    def _run_reduce(
        self, worker: SimulatedWorker, attempt: Attempt
    ) -> Generator[float, None, AttemptResult]:
        scenario, started_at = self._scenario, self._network.clock.now
        located = yield from self._network.call_master(
            lambda state_machine: state_machine.tracker.get_map_outputs(attempt.job_id),
            worker.is_connected_to_master,
        )
        shuffle = self._index_map_outputs(attempt.job_id, located)
        size = shuffle.size / self.reducers
        self.lineages[attempt.id].shuffle_digest = shuffle.digest
        copied_ids = worker.copies.pop((attempt.job_id, attempt.stage, attempt.index), set())
        copied_ids &= shuffle.attempt_ids
        copied_size = self._sum_partition_sizes(copied_ids)
        seconds = _START_SECONDS + self._get_transfer_seconds(
            worker, copied_size, scenario.disk_rate
        )
        seconds += self._get_transfer_seconds(worker, size - copied_size, scenario.network_rate)
        yield from self._simulate_work(
            worker, attempt, seconds, 0, SHUFFLE_PROGRESS_FRACTION * 0.99
        )
        self._fetch_map_outputs(worker, shuffle, copied_ids)
        shuffle_ms = round((self._network.clock.now - started_at) * 1000)
        seconds = size / scenario.task_rate
        seconds += self._get_transfer_seconds(
            worker, size * (scenario.replication - 1), scenario.network_rate
        )
        worker.progress[attempt.id] = SHUFFLE_PROGRESS_FRACTION
        yield from self._simulate_work(worker, attempt, seconds, SHUFFLE_PROGRESS_FRACTION, 1)
        result = yield from self._write_part(worker, attempt, size)
        result.shuffle_ms = shuffle_ms
        return result

    def compute_shuffle_digest(self, attempt_ids: Iterable[str]) -> str:
        """Return one digest of the outputs of the map attempts `attempt_ids`."""
        digests = (self._map_outputs[attempt_id][0] for attempt_id in attempt_ids)
        return hashlib.sha1(" ".join(digests).encode()).hexdigest()

    def _index_map_outputs(self, job_id: str, located: MapOutputs) -> _Shuffle:
        if job_id not in self._shuffles or self._shuffles[job_id].located is not located:
            by_worker: dict[str, set[str]] = {}
            for output in located.outputs:
                by_worker.setdefault(output.worker_id, set()).add(output.attempt_id)
            digest = self.compute_shuffle_digest(output.attempt_id for output in located.outputs)
            size = sum(self._map_outputs[output.attempt_id][1] for output in located.outputs)
            attempt_ids = {output.attempt_id for output in located.outputs}
            self._shuffles[job_id] = _Shuffle(located, attempt_ids, by_worker, digest, size)
        return self._shuffles[job_id]

    def _fetch_map_outputs(
        self, worker: SimulatedWorker, shuffle: _Shuffle, copied_ids: set[str]
    ) -> None:
        for name, attempt_ids in shuffle.by_worker.items():
            if not (expected := attempt_ids - copied_ids if copied_ids else attempt_ids):
                continue
            source = self._workers[name]
            if not source.is_reachable_from(worker):
                raise _AttemptFailedError(
                    AttemptFailure(kind=AttemptFailure.PEER_UNREACHABLE, map_worker_id=name)
                )
            if not source.outputs.keys() >= expected:
                lost_id = min(expected - source.outputs.keys())
                raise _AttemptFailedError(
                    AttemptFailure(
                        kind=AttemptFailure.MAP_OUTPUT_LOST,
                        map_worker_id=name,
                        map_attempt_id=lost_id,
                    )
                )

    def _write_part(
        self, worker: SimulatedWorker, attempt: Attempt, size: float
    ) -> Generator[float, None, AttemptResult]:
        """Write a part, which is modelled as one block of any size."""
        block = Block(id=get_part_block_id(attempt), length=int(size) + 1)
        replication = self._scenario.replication
        self.lineages[attempt.id].part_length = block.length
        request = PlaceRequest(
            lease_id=attempt.id,
            blocks=[block],
            replication=replication,
            near_worker_id=worker.name,
        )
        while len(request.written) < replication:
            placement = yield from self._network.call_master(
                lambda state_machine: state_machine.store.place_block(request),
                worker.is_connected_to_master,
            )
            if not placement.targets:
                break
            for target in (self._workers[peer.id] for peer in placement.targets):
                is_stored = target.is_reachable_from(worker) and target.store_block(block.id)
                (request.written if is_stored else request.failed).append(target.name)
        if not request.written:
            yield _RETRY_TIMEOUT_SECONDS
            raise MinimrError(f"No worker could store block {block.id}.")
        written = WrittenBlock(block=block, worker_ids=request.written)
        return AttemptResult(
            part=FileBlocks(blocks=[written], replication=replication, block_size=block.length)
        )
