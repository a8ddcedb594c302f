"""`minimr streaming`, with Hadoop's exit codes."""

import click

from minimr.client.cli.common import add_message_filter, connect_to_cluster, print_stderr
from minimr.client.cli.submit import follow_submitted_job
from minimr.client.jobfile.inputs import find_inputs
from minimr.client.jobfile.loader import load_job
from minimr.errors import MinimrError

from .generic_options import extract_generic_options
from .log_format import enable_log_format
from .remedies import translate_remedies
from .streaming_options import StreamingOptionTranslator, parse_options

_USAGE = """\
Usage: minimr streaming -input PATH... -output DIR -mapper COMMAND [-reducer COMMAND] [options]

  -combiner COMMAND      -numReduceTasks N      -reducer NONE | aggregate
  -file FILE...          -files A,B#ALIAS       -archives X.zip#ALIAS
  -cmdenv NAME=VALUE     -D PROPERTY=VALUE      -lazyOutput    -background
  -inputformat KeyValueTextInputFormat | NLineInputFormat
  -partitioner KeyFieldBasedPartitioner         -conf FILE.xml

Input and output are in the store. --overwrite replaces an earlier job's output.
The properties are listed in docs/streaming.md, in minimr's source."""
_EXIT_FAILED, _EXIT_NOT_LAUNCHED = 1, 5


def run_streaming_jar(arguments: list[str]) -> int:
    enable_log_format()
    return run_streaming(arguments)


def run_streaming(arguments: list[str]) -> int:
    if not arguments or {"-help", "--help", "-h", "-info"} & set(arguments):
        print(_USAGE)
        return 0 if arguments else _EXIT_FAILED
    exit_code = _EXIT_FAILED
    add_message_filter(translate_remedies)
    try:
        generic_options, arguments = extract_generic_options(arguments)
        if generic_options.cluster_file:
            click.get_current_context().meta["cluster_file"] = generic_options.cluster_file
        options = parse_options([argument for argument in arguments if argument != "--overwrite"])
        translator = StreamingOptionTranslator(options, generic_options.job_properties)
        job_keys = translator.build_job_keys()
        for warning in translator.find_warnings():
            print_stderr(warning)
        job, cluster = load_job(job_keys, warn=print_stderr), connect_to_cluster()
        exit_code = _EXIT_NOT_LAUNCHED
        if translator.needs_input_size:
            input_size = sum(file.length for file in find_inputs(cluster.fs, job.spec))
            overrides = {"split_size": translator.compute_split_size(input_size)}
            job = load_job(job_keys, overrides, warn=lambda _: None)
        submitted_job = cluster.submit(job, overwrite="--overwrite" in arguments)
        exit_code = follow_submitted_job(
            cluster, submitted_job, as_json=False, detach=bool(options["background"])
        )
    except MinimrError as error:
        print_stderr(f"minimr: {error}")
    if exit_code:
        print_stderr("Streaming Command Failed!")
    return exit_code
