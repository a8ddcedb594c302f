"""The programs of Hadoop's examples jar: Hadoop's arguments, and minimr's example jobs."""

import importlib.resources
import inspect
import re
import time
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any

import click

from minimr.client.cli.common import connect_to_cluster, print_stderr
from minimr.client.cli.progress import follow_job, report_completion
from minimr.client.cli.submit import follow_submitted_job
from minimr.errors import InvalidArgumentError

from .generic_options import extract_generic_options
from .log_format import enable_log_format
from .streaming_options import resolve_deprecated_names

_EXAMPLES = Path(str(importlib.resources.files("minimr.examples")))
_EXIT_BAD_ARGUMENTS, _EXIT_BAD_PROGRAM = 2, 255
_MULTIPLIERS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "t": 10**12}

type _Properties = dict[str, str]


def run_example(arguments: list[str]) -> int:
    options, arguments = extract_generic_options(arguments)
    if options.cluster_file:
        click.get_current_context().meta["cluster_file"] = options.cluster_file
    if not arguments or arguments[0] not in _PROGRAMS:
        print_stderr(f"Unknown program '{arguments[0]}'." if arguments else "Specify a program.")
        print_stderr("Valid program names are:")
        for name, (_, usage) in _PROGRAMS.items():
            print_stderr(f"  {name} {usage}")
        return _EXIT_BAD_PROGRAM
    name, *operands = arguments
    run_program, usage = _PROGRAMS[name]
    properties = resolve_deprecated_names(options.job_properties)
    try:
        inspect.signature(run_program).bind(properties, *operands)
    except TypeError:
        print_stderr(f"Usage: {name} {usage}")
        return _EXIT_BAD_ARGUMENTS
    enable_log_format()
    return run_program(properties, *operands)


def _run_wordcount(properties: _Properties, first_input: str, path: str, *other_paths: str) -> int:
    paths = [first_input, path, *other_paths]
    reducer_count = _get_reducer_count(properties)
    return _run_job("wordcount/job.yaml", properties, paths[:-1], paths[-1], reducers=reducer_count)


def _run_grep(
    properties: _Properties, input_path: str, output: str, pattern: str, group: str = "0"
) -> int:
    try:
        group_count = re.compile(pattern).groups
    except re.PatternError as error:
        raise InvalidArgumentError(
            f"<regex> {pattern} is not a Python regular expression: {error}."
        ) from None
    if not group.isdecimal() or int(group) > group_count:
        raise InvalidArgumentError(f"<group> must be from 0 to {group_count}; got {group}.")
    params = {"pattern": pattern, "group": int(group)}
    return _run_job("grep/count_matches.yaml", properties, input_path, output, params=params)


def _run_pi(properties: _Properties, maps: str, samples: str) -> int:
    map_count, sample_count = _parse_count("<nMaps>", maps), _parse_count("<nSamples>", samples)
    print(f"Number of Maps  = {map_count}\nSamples per Map = {sample_count}", flush=True)
    start_time = time.monotonic()
    job = connect_to_cluster().submit(
        _EXAMPLES / "pi",
        {"range": map_count},
        params={"samples": sample_count},
        split_size=1,
        name=properties.get("mapreduce.job.name"),
    )
    try:
        status = follow_job(job)
    except KeyboardInterrupt:
        job.kill()
        raise
    if exit_code := report_completion(status, None, as_json=False):
        return exit_code
    estimate = Decimal(job.read().decode().split()[-1])
    job.release()
    print(f"Job Finished in {time.monotonic() - start_time:.3f} seconds")
    print(f"Estimated value of Pi is {estimate:.20f}")
    return 0


def _run_teragen(properties: _Properties, rows: str, output: str) -> int:
    row_count = _parse_count("<num rows>", rows)
    map_count = _parse_count("-D mapreduce.job.maps", properties.get("mapreduce.job.maps", "2"))
    source, split_size = {"range": row_count}, -(-row_count // map_count)
    return _run_job("terasort/generate.yaml", properties, source, output, split_size=split_size)


def _run_terasort(properties: _Properties, input_path: str, output: str) -> int:
    reducer_count = _get_reducer_count(properties)
    return _run_job("terasort/job.yaml", properties, input_path, output, reducers=reducer_count)


def _run_teravalidate(properties: _Properties, input_path: str, output: str) -> int:
    return _run_job("terasort/validate.yaml", properties, input_path, output)


def _run_job(job_file: str, properties: _Properties, source: Any, output: str, **keys: Any) -> int:
    cluster, name = connect_to_cluster(), properties.get("mapreduce.job.name")
    job = cluster.submit(_EXAMPLES / job_file, source, output, name=name, **keys)
    return follow_submitted_job(cluster, job, as_json=False, detach=False)


def _get_reducer_count(properties: _Properties) -> int:
    return _parse_count("-D mapreduce.job.reduces", properties.get("mapreduce.job.reduces", "1"))


def _parse_count(name: str, text: str) -> int:
    match = re.fullmatch(r"(\d+)([kmbt]?)", text.lower())
    if not (match and int(match[1])):
        raise InvalidArgumentError(f"{name} must be a positive integer; got {text}.")
    return int(match[1]) * _MULTIPLIERS[match[2]]


# The function and the usage of each program.
_PROGRAMS: dict[str, tuple[Callable[..., int], str]] = {
    "grep": (_run_grep, "<inDir> <outDir> <regex> [<group>]"),
    "pi": (_run_pi, "<nMaps> <nSamples>"),
    "teragen": (_run_teragen, "<num rows> <output dir>"),
    "terasort": (_run_terasort, "<in> <out>"),
    "teravalidate": (_run_teravalidate, "<out-dir> <report-dir>"),
    "wordcount": (_run_wordcount, "<in> [<in>...] <out>"),
}
