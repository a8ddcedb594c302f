"""The state of one attempt: job spec, environment, memory limits, counters and progress."""

import contextlib
import copy
import functools
import numbers
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from minimr.engine.batch.input_schemas import InputSchemas
from minimr.engine.batch.key_value_batch import KeyValueBatch, read_pairs
from minimr.engine.batch.keys import KeyOrder
from minimr.errors import NonRetryableJobError
from minimr.job.bad_records import get_earlier_count
from minimr.job.counters import MAX_COUNTERS, MAX_NAME_LENGTH, USER, Counters
from minimr.job.key_types import KeyTypeRegistry
from minimr.job.params import decode_params
from minimr.job.side_files import SideFileCache
from minimr.job.spec import JobSpec
from minimr.job.stages import get_reducer_count
from minimr.stubs.cluster_pb2 import Assignment
from minimr.stubs.jobs_pb2 import InputFile, OutputFile, Stage
from minimr.util.units import MIB

from .bad_records import BadRecordSpool
from .named_outputs import NamedOutputSpool
from .progress import Progress


@dataclass(frozen=True)
class TaskEnvironment:
    """Resources that a runner shares between a job's attempts on one worker or process."""

    code_directory: Path  # Directory of the job's Python files.
    side_file_cache_directory: Path  # Directory that caches side files between attempts.
    memory_bytes: int
    open_file: Callable[[InputFile], IO[bytes]]  # Returns the whole file, seekable.


class JobContext:
    """The object passed to a job's function that has a parameter named `ctx`."""

    def __init__(
        self,
        params: dict[str, Any],
        stage: Stage,
        environment: TaskEnvironment,
        named_outputs: NamedOutputSpool,
    ) -> None:
        self._named_outputs: NamedOutputSpool | None = named_outputs
        self._encoded_params = params
        self.input_file: str | None = None
        self.round = stage.round
        self.counters = Counters().add_messages(stage.counters).get_user_counters()
        self.last = Counters().add_messages(stage.last_counters).get_user_counters()
        self._counts: dict[str, Any] = {}
        self._previous = read_pairs(environment.open_file, stage.previous)

    @functools.cached_property
    def params(self) -> dict[str, Any]:
        """The job's `params`, decoded lazily because a job module may define their types."""
        return decode_params(self._encoded_params)

    @functools.cached_property
    def previous(self) -> list[tuple[Any, Any]]:
        """With `reread`, the output pairs of the previous round. Empty in the first round."""
        return [pair for batch in self._previous for pair in batch.to_list()]

    def count(self, name: str, amount: float = 1) -> None:
        """Add `amount` to the counter `name`. Only each task's committed attempt is counted."""
        try:
            self._counts[name] += amount
        except KeyError:
            if not isinstance(name, str) or len(name) > MAX_NAME_LENGTH:
                raise NonRetryableJobError(
                    f"Invalid counter name {name!r:.200}: it must be a str of up to "
                    f"{MAX_NAME_LENGTH} characters."
                ) from None
            if len(self._counts) >= MAX_COUNTERS:
                raise NonRetryableJobError(
                    f"Cannot add the counter {name!r}: a job is limited to {MAX_COUNTERS} "
                    "counters. To count by key, yield pairs."
                ) from None
            self._counts[name] = 0 + amount

    def write(self, name: str, key: Any, value: Any = None) -> None:
        """Add a pair to the output `name`, which is published as a subdirectory of the output."""
        if not self._named_outputs:
            raise NonRetryableJobError(
                "Only a mapper or a reducer can call ctx.write, because a combiner or a "
                "partitioner may run any number of times."
            )
        self._named_outputs.add_pair(name, key, value)


class AttemptContext:
    def __init__(
        self, job: JobSpec, assignment: Assignment, environment: TaskEnvironment, scratch: Path
    ) -> None:
        """Use `scratch` as the private directory, and `scratch/work` as the working directory."""
        self.stage = stage = assignment.stage
        self.attempt = assignment.attempt
        self.input_ranges = assignment.input_ranges
        self.spec = spec = job.all_steps[stage.step]
        self.reducer_count = get_reducer_count(job, stage)
        self.environment = environment
        self.code = environment.code_directory
        self.scratch = scratch
        self.order = KeyOrder(tuple(spec.order) if isinstance(spec.order, list) else spec.order)
        # Sorting or grouping a buffer needs several times its size. The size is capped at its value
        # for the default memory, so that pairs are combined identically on every cluster.
        self.buffer_bytes = min(environment.memory_bytes // 12, 40 * MIB)
        self.batch_bytes = max(1, self.buffer_bytes // 64)
        self.last_step = job.all_steps[-1]  # Its output options apply to named outputs.
        self.named_outputs = NamedOutputSpool(scratch)
        self.all_steps = job.all_steps
        self.bad_records = BadRecordSpool(scratch, spec.max_bad_records, get_earlier_count(stage))
        self.output_files: list[OutputFile] = []
        self.job_context = JobContext(spec.params, stage, environment, self.named_outputs)
        self.input_schemas = InputSchemas(
            stage.keeps_pairs
            or any(step.output_format in ("parquet", "jsonl") for step in job.all_steps)
        )
        self.input_layouts = KeyTypeRegistry()  # Column layouts sent to commands.
        self.counters = Counters()
        self.reported_counters = Counters()  # Reported by commands on stderr.
        self.progress = Progress()
        self._saved_counts: dict[str, Any] = {}

    def get_job_context(self, role: str) -> JobContext:
        """Return the `ctx` for a function with `role`, such as "mapper"."""
        if role not in ("combiner", "partitioner"):
            return self.job_context
        restricted = copy.copy(self.job_context)  # It shares the counts.
        restricted._named_outputs = None
        return restricted

    def set_checkpoint(self) -> None:
        """Save the state of `ctx.count` and `ctx.write`, for `roll_back`."""
        self._saved_counts = self.job_context._counts.copy()
        self.named_outputs.set_checkpoint()

    def roll_back(self) -> None:
        self.job_context._counts.clear()
        self.job_context._counts.update(self._saved_counts)
        self.named_outputs.roll_back()

    @contextlib.contextmanager
    def create_output_file(self, name: str) -> Iterator[tuple[OutputFile, IO[bytes]]]:
        """Open a local file for the output set `name`. The runner stores it after the attempt."""
        path = self.scratch / f"output-{len(self.output_files)}"
        self.output_files.append(output_file := OutputFile(name=name, path=str(path)))
        with path.open("wb") as file:
            yield output_file, file
            output_file.length = file.tell()

    def install_side_files(self) -> None:
        cache = SideFileCache(
            self.environment.side_file_cache_directory,
            self.environment.open_file,
            self.progress.record_activity,
        )
        for index, file in enumerate(self.stage.side_files):
            cache.install_file(index, file, self.scratch / "work")

    def count_records(
        self, batches: Iterable[KeyValueBatch], counter: tuple[str, str]
    ) -> Iterator[KeyValueBatch]:
        self.counters.add(counter, 0)
        for batch in batches:
            self.counters.add(counter, len(batch))
            self.progress.activity_count += 1
            yield batch

    def get_activity(self) -> object:
        """Return a value that changes whenever the attempt reads, yields or counts anything."""
        progress = self.progress
        remaining_count = operator.length_hint(progress.values)
        counts = list(self.job_context._counts.values())
        return (
            progress.activity_count,
            progress.fraction,
            remaining_count,
            len(progress.emitted),
            counts,
            self.named_outputs.pair_count,
            self.bad_records.record_count,
        )

    def collect_counters(self) -> Counters:
        counters = Counters(self.counters | self.reported_counters)
        for name, total in self.job_context._counts.items():
            is_integer = isinstance(total, numbers.Integral)
            counters.add((USER, name), int(total) if is_integer else float(total))
        return counters
