"""The loop that runs a job's stages in sequence, for every runner that has no master."""

from collections.abc import Callable, Sequence

from minimr.job import stages
from minimr.job.counters import Counters
from minimr.job.output_sets import OutputSets
from minimr.job.results import StageResult
from minimr.job.spec import JobSpec
from minimr.stubs.jobs_pb2 import InputFile, Stage
from minimr.stubs.records_pb2 import PlanRecord


class StageLoop:
    """One pass over a job's stages. After a failure, the attributes describe the progress made."""

    def __init__(
        self, spec: JobSpec, inputs: Sequence[InputFile], side_files: Sequence[InputFile]
    ) -> None:
        self._spec = spec
        self.plan = stages.plan_first_stage(spec, inputs, side_files)  # The current or last stage.
        self.counters = Counters()  # The totals of the completed stages.
        self.warnings: list[str] = []

    def run_stages(
        self,
        run_stage: Callable[[PlanRecord], StageResult],
        delete_parts: Callable[[list[InputFile]], None],
        skip_rewrites: bool = False,
    ) -> dict[str, InputFile]:
        """Run each stage, and return the job's result under the names of job/outputs.py.

        `delete_parts` receives the intermediate parts that no later stage reads. With
        `skip_rewrites`, stop after the last round of the last step.
        """
        while True:
            result = run_stage(self.plan)
            self.counters = stages.compute_total_counters(self.plan.stage, result.counters)
            next_plan = stages.plan_next_stage(self._spec, self.plan, result, self.warnings.append)
            delete_parts(_find_obsolete_parts(self.plan, next_plan))
            is_rewrite = next_plan.stage.kind not in (Stage.WORK, Stage.SAMPLE)
            if not next_plan.HasField("stage") or (skip_rewrites and is_rewrite):
                return OutputSets(self._spec, next_plan.output_sets).name_files()
            self.plan = next_plan


def _find_obsolete_parts(plan: PlanRecord, next_plan: PlanRecord) -> list[InputFile]:
    required_paths = {file.path for file in stages.iterate_stage_files(next_plan)}
    parts = {file.path: file for file in stages.iterate_stage_files(plan) if file.is_intermediate}
    return [file for path, file in parts.items() if path not in required_paths]
