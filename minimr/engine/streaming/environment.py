"""Builds a command's environment variables, as YARN and Hadoop Streaming set them."""

import os
import re
from pathlib import Path

from minimr.engine.context import AttemptContext
from minimr.job import TASK_ENVIRONMENT
from minimr.job.params import decode_params
from minimr.job.spec import Command
from minimr.stubs.jobs_pb2 import MAP, InputRange

_ASSIGNMENT = re.compile(r"""(?:^|,)\s*(\w+)=((?:"[^"]*"|'[^']*'|[^,])*)""")
_REFERENCE = re.compile(r"\$(\w+)|\$\{(\w+)\}|\{\{(\w+)\}\}")


def build_environment(
    context: AttemptContext, command: Command, input_range: InputRange | None
) -> dict[str, str]:
    attempt = context.attempt
    job = attempt.job_id.removeprefix("job_")
    task_id = f"{job}_{'m' if attempt.kind == MAP else 'r'}_{attempt.index:06}"
    task_variables: dict[str, object] = {
        "mapreduce_job_id mapred_job_id": attempt.job_id,
        "mapreduce_job_name mapred_job_name": context.spec.name,
        "mapreduce_job_reduces mapred_reduce_tasks": context.spec.reducers,
        "mapreduce_task_id mapred_tip_id": f"task_{task_id}",
        "mapreduce_task_attempt_id mapred_task_id": f"attempt_{task_id}_{attempt.number}",
        "mapreduce_task_partition mapred_task_partition": attempt.index,
        "mapreduce_task_ismap mapred_task_is_map": str(attempt.kind == MAP).lower(),
        "TMPDIR": context.scratch,
        **TASK_ENVIRONMENT,
    }
    if input_range:
        task_variables |= {
            "mapreduce_map_input_file map_input_file": input_range.file.uri
            or input_range.file.label,
            "mapreduce_map_input_start map_input_start": input_range.start,
            "mapreduce_map_input_length map_input_length": input_range.end - input_range.start,
        }
    params = decode_params(context.spec.params)
    task_variables |= {re.sub(r"\W", "_", name): value for name, value in params.items()}
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    variables |= {
        name: str(value) for names, value in task_variables.items() for name in names.split()
    }
    task_type = "map" if attempt.kind == MAP else "reduce"
    _apply_env_property(variables, command.env, task_type, context.scratch / "work")
    return variables | command.env


def _apply_env_property(
    variables: dict[str, str], properties: dict[str, str], task_type: str, working_directory: Path
) -> None:
    """Apply `mapreduce.TASK_TYPE.env` and `mapreduce.TASK_TYPE.env.NAME` to `variables`.

    The names in `properties` have underscores in place of dots. `$NAME` in a value expands to the
    worker's environment variable.
    """
    prefix = f"mapreduce_{task_type}_env"
    assignment_list = properties.get(prefix, properties.get("mapred_child_env", ""))
    assignments = [
        (name, re.sub(r"""(["'])(.*?)\1""", r"\2", value))
        for name, value in _ASSIGNMENT.findall(assignment_list)
    ]
    assignments += [
        (name.removeprefix(f"{prefix}_"), value)
        for name, value in properties.items()
        if name.startswith(f"{prefix}_")
    ]
    variables["PWD"] = str(working_directory)
    for name, value in assignments:
        variables[name] = _REFERENCE.sub(lambda m: variables.get("".join(m.groups("")), ""), value)
