"""Runs a Hadoop Streaming command line on the inline engine."""

import shlex

from helpers import run_inline, write_job

from minimr.client.cli.hadoop.generic_options import extract_generic_options
from minimr.client.cli.hadoop.streaming_options import StreamingOptionTranslator, parse_options

CAT = "import sys\nsys.stdout.write(sys.stdin.read())"


def parse_line(line):
    generic, arguments = extract_generic_options(
        ["-input", "input", "-output", "x", *shlex.split(line)]
    )
    return StreamingOptionTranslator(parse_options(arguments), generic.job_properties)


def translate(line):
    keys = parse_line(line).build_job_keys()
    del keys["output"]
    return keys


def run_streaming(directory, line, text, code=CAT):
    """Run a streaming command line, with `code` in job.py, and return its parts."""
    status, parts = run_inline(write_job(directory, code, text, **translate(line)))
    assert status.error is None, status.error
    return parts
