"""The arguments and options that `run`, `submit` and `check` share."""

from collections.abc import Callable, Iterable
from typing import Any

import click

from minimr.client.jobfile.loader import JobBundle, UnparsedArgument, load_job
from minimr.util import yaml_files


def _parse_assignments(
    _: click.Context, option: click.Parameter, arguments: Iterable[str]
) -> dict[str, str]:
    if invalid := [argument for argument in arguments if "=" not in argument]:
        raise click.BadParameter(f"Expected {option.metavar}, not {invalid[0]}.")
    return dict(argument.split("=", 1) for argument in arguments)


def add_job_arguments[Command: Callable[..., Any]](command: Command) -> Command:
    def create_assignment_option(*names: str, **settings: Any) -> Callable[[Command], Command]:
        return click.option(*names, multiple=True, callback=_parse_assignments, **settings)

    for decorator in (
        create_assignment_option(
            "--set", "keys", metavar="KEY=VALUE", help="Override any key of the job."
        ),
        create_assignment_option(
            "--param", "params", metavar="NAME=VALUE", help="Set one job parameter."
        ),
        click.option("--reducers", type=int, help="Override the number of reducers."),
        click.argument("input", required=False),
        click.argument("job_file", metavar="JOB.YAML"),
    ):
        command = decorator(command)
    return command


def load_job_with_overrides(
    job_file: str, keys: dict[str, str], params: dict[str, str], **option_overrides: Any
) -> tuple[JobBundle, set[str]]:
    """Return the job with the command-line overrides applied, and the overridden keys."""
    overrides = {key: yaml_files.parse_value(key, text) for key, text in keys.items()}
    overrides |= {key: value for key, value in option_overrides.items() if value is not None}
    unparsed_params = {name: UnparsedArgument(text) for name, text in params.items()}
    return load_job(job_file, overrides, unparsed_params), set(overrides)


profile_option = click.option(
    "--profile", is_flag=True, default=None, help="Show where the tasks spend their time."
)
output_argument = click.argument("output", required=False)
overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace an earlier job's output, if this one succeeds."
)
