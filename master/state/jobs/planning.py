"""Plans a job's stages without changing any state. A large plan takes several events."""

import itertools
import traceback
from collections.abc import Callable, Iterable
from typing import NamedTuple

from minimr.errors import InvalidArgumentError, MinimrError, PathIsDirectoryError
from minimr.job import stages
from minimr.job.results import StageResult, describe_part
from minimr.job.spec import JobSpec
from minimr.job.splits import compute_default_split_size
from minimr.master.state.context import MasterContext
from minimr.master.state.operations import Operation, compute_value
from minimr.master.state.store.permissions import READ
from minimr.master.state.store.storage_manager import StorageManager
from minimr.master.state.validation import get_input_length, validate_split_offsets
from minimr.stubs.jobs_pb2 import MAP, InputFile, SubmitRequest
from minimr.stubs.records_pb2 import PlanRecord

from .model import Phase, StageState


class PlannedStage(NamedTuple):
    plan: PlanRecord
    maps: Phase
    file_ids: set[int]


def index_plan(plan: PlanRecord) -> PlannedStage:
    """Build the parts of a StageState whose cost grows with the size of `plan`."""
    maps = Phase(MAP, len(plan.splits))
    for task, split in zip(maps.tasks, plan.splits, strict=True):
        task.input_size = sum(part.end - part.start for part in split.ranges)
    return PlannedStage(plan, maps, {file.id for file in stages.iterate_stage_files(plan)} - {0})


class Planner:
    def __init__(self, context: MasterContext, store: StorageManager) -> None:
        self._context = context
        self._store = store

    def plan_first_stage(self, request: SubmitRequest) -> Operation[PlannedStage]:
        """Set the id and length of each file in `request`, and plan the job's first stage."""
        spec, namespace = JobSpec.decode(request.code_bundle.spec), self._store.namespace
        user = namespace.get_user(request.user)
        for count, file in enumerate(itertools.chain(request.inputs, request.side_files), start=1):
            if file.path:
                inode = namespace.find_inode(user, file.path, READ)
                if inode.children is not None:
                    raise PathIsDirectoryError(file.path)
                file.id, file.length = inode.record.id, get_input_length(file, inode.offsets[-1])
            validate_split_offsets(file, file.length)
            if count % self._context.max_step_size == 0:
                yield None

        def create_plan() -> PlanRecord:
            plan = (
                stages.plan_java_stage(request)
                if spec.jar
                else stages.plan_first_stage(
                    spec, request.inputs, request.side_files, request.keeps_pairs
                )
            )
            plan.MergeFrom(PlanRecord(code_bundle=request.code_bundle, overwrite=request.overwrite))
            return plan

        is_large = self._is_large(spec, len(request.java_splits), request.inputs)
        return (yield from self._compute_stage(create_plan, is_large))

    def plan_next_stage(self, job: StageState, warn: stages.Warn) -> Operation[PlannedStage]:
        """Plan what follows `job`'s stage, which must be complete and have no running attempt."""
        attempts, inodes = job.list_committed_attempts(), self._store.inodes.by_id
        counters = job.sum_stage_counters()
        parts = [
            describe_part(a.result, inodes[a.file_id].offsets[-1], file_id=a.file_id)
            for a in job.list_attempts_with_files()
            if a.file_id
        ]

        def create_plan() -> PlanRecord:
            result = StageResult([attempt.result for attempt in attempts], parts, counters)
            plan = stages.plan_next_stage(job.job_spec, job.plan, result, warn)
            plan.MergeFrom(
                PlanRecord(code_bundle=job.plan.code_bundle, overwrite=job.plan.overwrite)
            )
            return plan

        files = itertools.chain(job.plan.inputs, parts)
        is_large = self._is_large(job.job_spec, len(attempts), files)
        return (yield from self._compute_stage(create_plan, is_large))

    def _is_large(self, spec: JobSpec, task_count: int, files: Iterable[InputFile]) -> bool:
        """Return whether `task_count` and the splits of `files` may be too many for one event."""
        split_size = min(
            step.split_size or compute_default_split_size(0) for step in spec.all_steps
        )
        counts = (1 + len(file.split_offsets) + file.length // split_size for file in files)
        totals = itertools.accumulate(counts, initial=task_count)
        return any(total > self._context.max_step_size for total in totals)

    def _compute_stage(
        self, create_plan: Callable[[], PlanRecord], is_large: bool
    ) -> Operation[PlannedStage]:
        try:
            return (yield from compute_value(lambda: index_plan(create_plan()), is_large))
        except MinimrError:
            raise
        except Exception as error:  # Planning changes no state, so it affects only one job.
            self._context.log_message(traceback.format_exc())
            raise InvalidArgumentError(f"The master cannot plan this job: {error!r}") from None
