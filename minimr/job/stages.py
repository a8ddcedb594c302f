"""Plans the stages of a job and their inputs. Every engine executes these plans.

Each round of each step is a stage. A stage with a range partitioner is preceded by a sampling
stage. A stage that is known to be the last writes the job's output; any other writes typed
key-value pairs. Then each output set that cannot be published as it is gets a stage to rewrite it.
"""

from collections.abc import Callable, Iterator, Sequence

from minimr.errors import NonRetryableJobError
from minimr.stubs.jobs_pb2 import InputFile, InputRange, JavaSplit, Stage, SubmitRequest
from minimr.stubs.records_pb2 import PlanRecord
from minimr.util.units import format_count

from .counters import BYTES_WRITTEN, JOB, MAP_SKIPPED, Counters
from .output_sets import OutputSets, list_schemas
from .outputs import BAD_RECORDS
from .results import StageResult
from .skew import describe_skew
from .spec import JobSpec
from .splits import Range, Split, plan_sample, plan_splits

type Warn = Callable[[str], object]


def plan_first_stage(
    spec: JobSpec,
    inputs: Sequence[InputFile],
    side_files: Sequence[InputFile],
    keeps_pairs: bool = False,
) -> PlanRecord:
    return _plan_round(spec, Stage(round=1, side_files=side_files, keeps_pairs=keeps_pairs), inputs)


def plan_java_stage(request: SubmitRequest) -> PlanRecord:
    """Return the only stage of a Java job, whose driver has computed the splits."""

    def limit_range(hint: JavaSplit.Range) -> Range:
        length = request.inputs[hint.input].length
        return Range(input=hint.input, start=min(hint.start, length), end=min(hint.end, length))

    return PlanRecord(
        stage=Stage(round=1, side_files=request.side_files, writes_output=True),
        inputs=request.inputs,
        splits=(Split(ranges=map(limit_range, split.ranges)) for split in request.java_splits),
    )


def plan_next_stage(spec: JobSpec, plan: PlanRecord, result: StageResult, warn: Warn) -> PlanRecord:
    """Return the plan that follows `plan`, whose tasks produced `result`.

    After the last stage, the plan has only `output_sets`. `warn` receives warnings for the user.
    """
    completed, parts = plan.stage, result.parts
    stage = Stage(
        number=completed.number + 1,
        step=completed.step,
        round=completed.round,
        side_files=completed.side_files,
        keeps_pairs=completed.keeps_pairs,
        counters=compute_total_counters(completed, result.counters).to_messages(),
    )
    source = describe_stage(spec, completed) or "the job"
    for index, part in enumerate(parts):
        part.is_intermediate = True
        part.label = f"part {index} of {source}"
    output_sets = OutputSets(spec, plan.output_sets)
    output_sets.add_task_files(result.results, len(plan.splits))
    next_plan = None
    if completed.kind == Stage.SAMPLE:
        stage.MergeFrom(
            Stage(
                boundaries=parts, previous=completed.previous, last_counters=completed.last_counters
            )
        )
        next_plan = _plan_work_stage(spec, stage, plan.inputs)
    elif completed.kind == Stage.WORK:
        stage.last_counters.extend(result.counters.to_messages())
        reduce_results, label = result.results[len(plan.splits) :], describe_stage(spec, completed)
        if completed.round == 1 and (skew := describe_skew(reduce_results, label)):
            warn(skew)
        next_plan = _plan_next_round(spec, stage, plan, parts, warn)
        if not next_plan:
            has_next_step = completed.step + 1 < len(spec.all_steps)
            if not has_next_step or spec.all_steps[completed.step].output:
                output_sets.add_step_parts(completed.step, parts, completed.writes_output)
            if has_next_step:
                stage.step, stage.round = completed.step + 1, 1
                next_plan = _plan_round(spec, stage, parts)
    else:
        if completed.kind == Stage.REPORT:
            warn(_describe_bad_records(int(result.counters[MAP_SKIPPED]), parts[0].schema))
            parts[0].ClearField("schema")
        output_sets.replace_files(completed, parts)
    next_plan = next_plan or _plan_rewrite(stage, output_sets) or PlanRecord()
    next_plan.output_sets.extend(output_sets.to_messages())
    return next_plan


def _describe_bad_records(count: int, first_record: bytes) -> str:
    return (
        f"Skipped {format_count(count, 'bad record')}, listed in the output's {BAD_RECORDS} "
        f"and by Job.bad_records(). The first: {first_record.decode(errors='replace')}"
    )


def _plan_next_round(
    spec: JobSpec, stage: Stage, plan: PlanRecord, parts: Sequence[InputFile], warn: Warn
) -> PlanRecord | None:
    """Return the round after `plan`, which wrote `parts`, or None if the step is complete."""
    repeat = spec.all_steps[stage.step].repeat
    if not (repeat and _has_next_round(spec, stage, warn)):
        return None
    stage.round += 1
    stage.previous.extend(parts if repeat.reread else ())
    return _plan_round(spec, stage, plan.inputs if repeat.reread else parts)


def _plan_rewrite(stage: Stage, output_sets: OutputSets) -> PlanRecord | None:
    """Return a map-only stage that rewrites one output set, or None if all are final."""
    if not (rewrite := output_sets.find_rewrite()):
        return None
    stage.kind, output_set = rewrite
    stage.step, stage.directory, stage.writes_output = output_set.step, output_set.directory, True
    files = output_set.files
    ranges = [Range(input=index, end=file.length) for index, file in enumerate(files)]
    if stage.kind == Stage.REPORT:
        return PlanRecord(stage=stage, inputs=files, splits=[Split(ranges=ranges)])
    if stage.kind == Stage.UNIFY:
        stage.schemas.extend(list_schemas(files))
        totals = Counters().add_messages(stage.counters)
        totals.add(BYTES_WRITTEN, -sum(file.length for file in files))  # They are replaced.
        del stage.counters[:]
        stage.counters.extend(totals.to_messages())
    return PlanRecord(stage=stage, inputs=files, splits=(Split(ranges=[r]) for r in ranges))


def _has_next_round(spec: JobSpec, stage: Stage, warn: Warn) -> bool:
    """Return whether the step repeats. `stage` has the round and counters that just completed."""
    repeat = spec.all_steps[stage.step].repeat
    assert repeat
    if name := repeat.until_zero:
        user_counters = Counters().add_messages(stage.counters).get_user_counters()
        if name not in user_counters:
            raise NonRetryableJobError(
                f"`until_zero` names the counter `{name}`, which no task has incremented. "
                + (f"Existing counters: {', '.join(user_counters)}. " if user_counters else "")
                + f'If the name is correct, call ctx.count("{name}", 0) when nothing changes.'
            )
        amount = Counters().add_messages(stage.last_counters).get_user_counters().get(name)
        if not amount:
            return False
        if stage.round == repeat.times:
            warn(f"Stopped after `times: {repeat.times}` rounds, with `{name}` still at {amount}.")
    return stage.round < repeat.times


def _plan_round(spec: JobSpec, stage: Stage, inputs: Sequence[InputFile]) -> PlanRecord:
    step = spec.all_steps[stage.step]
    if step.partitioner != "range" or step.reducers < 2:
        return _plan_work_stage(spec, stage, inputs)
    stage.kind = Stage.SAMPLE
    return PlanRecord(stage=stage, inputs=inputs, splits=[plan_sample(step, inputs)])


def _plan_work_stage(spec: JobSpec, stage: Stage, inputs: Sequence[InputFile]) -> PlanRecord:
    step = spec.all_steps[stage.step]
    is_last_round = not step.repeat or stage.round == step.repeat.times
    stage.writes_output = is_last_round and step is spec.all_steps[-1]
    return PlanRecord(stage=stage, inputs=inputs, splits=plan_splits(step, inputs))


def compute_total_counters(stage: Stage, stage_counters: Counters) -> Counters:
    """Return the job's cumulative counters, including the `stage_counters` of `stage`.

    Only WORK stages add record counts, because the other kinds read the same records again.
    """
    totals = Counters().add_messages(stage.counters)
    for counter, amount in stage_counters.items():
        if counter == MAP_SKIPPED and stage.kind == Stage.REPORT:
            totals[counter] = amount
        elif counter == MAP_SKIPPED and stage.previous:
            continue  # `reread` may skip a record in every round. REPORT counts it once.
        elif stage.kind == Stage.WORK or counter[0] == JOB or counter == BYTES_WRITTEN:
            totals.add(counter, amount)
    return totals


def get_reducer_count(spec: JobSpec, stage: Stage) -> int:
    return spec.all_steps[stage.step].reducers if stage.kind == Stage.WORK else 0


def get_input_ranges(plan: PlanRecord, index: int) -> list[InputRange]:
    """Return the input ranges of map task `index`, each with its file."""
    return [
        InputRange(
            file=_omit_split_offsets(plan.inputs[input_range.input]),
            start=input_range.start,
            end=input_range.end,
            skip_count=input_range.skip_count,
            record_limit=input_range.record_limit,
        )
        for input_range in plan.splits[index].ranges
    ]


def _omit_split_offsets(file: InputFile) -> InputFile:
    """Return `file` without `split_offsets`, which would otherwise be sent to every map task."""
    if not file.split_offsets:
        return file
    return InputFile(**{f.name: v for f, v in file.ListFields() if f.name != "split_offsets"})


def iterate_stage_files(plan: PlanRecord) -> Iterator[InputFile]:
    """Yield every file that the stage of `plan` may read, or that a later stage needs."""
    for files in (plan.inputs, plan.stage.side_files, plan.stage.previous, plan.stage.boundaries):
        yield from files
    for output_set in plan.output_sets:
        yield from output_set.files


def get_round(spec: JobSpec, stage: Stage) -> int:
    """Return the round of `stage`, or 0 if its step does not repeat or it only rewrites output."""
    runs_job_code = stage.kind in (Stage.WORK, Stage.SAMPLE)
    return stage.round if spec.all_steps[stage.step].repeat and runs_job_code else 0


def describe_stage(spec: JobSpec, stage: Stage) -> str:
    """Return a label such as "step 2 of 3, round 4", or "" for a single-stage job."""
    labels = [
        spec.steps[1:] and f"step {stage.step + 1} of {len(spec.steps)}",
        get_round(spec, stage) and f"round {stage.round}",
        {
            Stage.SAMPLE: "sampling",
            Stage.EXPORT: "writing the output",
            Stage.UNIFY: "unifying the schema",
            Stage.REPORT: "listing the skipped records",
        }.get(stage.kind),
    ]
    return ", ".join(label for label in labels if isinstance(label, str))
