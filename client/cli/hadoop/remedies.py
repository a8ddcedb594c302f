"""Rewrites the job keys in a message as the options of `minimr streaming`.

Messages name a key in backticks, as `key`, `key:` or `key: value`. A key that Hadoop has no option
for becomes `-D minimr.KEY`.
"""

import re
import shlex

from minimr.job.spec import JobSpec

# Options that take the same values as the job key.
_OPTIONS = {
    "input": "-input",
    "output": "-output",
    "mapper": "-mapper",
    "combiner": "-combiner",
    "reducer": "-reducer",
    "reducers": "-numReduceTasks",
    "partitioner": "-partitioner",
    "files": "-files",
    "archives": "-archives",
    "name": "-D mapreduce.job.name",
    "recursive": "-D mapreduce.input.fileinputformat.input.dir.recursive",
    "split_size": "-D mapreduce.input.fileinputformat.split.maxsize",
    "record_delimiter": "-D textinputformat.record.delimiter",
    "lines_per_map": "-D mapreduce.input.lineinputformat.linespermap",
    "separator": "-D mapreduce.output.textoutputformat.separator",
    "max_attempts": "-D mapreduce.map.maxattempts",
    "speculation": "-D mapreduce.map.speculative",
    "order.key_fields": "-D mapreduce.partition.keycomparator.options",
    "order.separator": "-D mapreduce.map.output.key.field.separator",
    "partitioner.key_fields": "-D mapreduce.partition.keypartitioner.options",
    "partitioner.separator": "-D mapreduce.map.output.key.field.separator",
}
for _role, _task_type in (("mapper", "map"), ("combiner", "reduce"), ("reducer", "reduce")):
    _OPTIONS[f"{_role}.command"] = f"-{_role}"
    _OPTIONS[f"{_role}.key_fields"] = f"-D stream.num.{_task_type}.output.key.fields"
    _OPTIONS[f"{_role}.output_separator"] = f"-D stream.{_task_type}.output.field.separator"

# Phrases whose option takes other values than the job key, or represents one value of it.
_PHRASES = {
    "`timeout`": "`-D mapreduce.task.timeout` (in milliseconds)",
    "`compress`": "`-D mapreduce.output.fileoutputformat.compress.codec`",
    "`params`": "each -D property",
    "`order`": "`-D mapreduce.partition.keycomparator.options`",
    "`key_fields`": "A -k option",
    "`format: keyvalue`": "`-inputformat KeyValueTextInputFormat`",
    "call ctx.count()": "write reporter:status: lines to stderr",
    "with --detach": "with -background",
}
# After these phrases, the backticks contain a command, which may be named `timeout` or `mapper`.
_COMMAND = r"(?:The (?:mapper|combiner|reducer)|[Tt]he command|no program) `[^`]*`"
_USER_OUTPUT = r"Its stderr ends:\n(?s:.*)"
_KEY = r"`(?P<key>[a-z_.]+)(?::(?: (?P<value>[^`\n]+))?)?`"
_PATTERN = re.compile("|".join([_COMMAND, _USER_OUTPUT, *map(re.escape, _PHRASES), _KEY]))


def translate_remedies(message: str) -> str:
    """Return `message` with each job key replaced by the equivalent Streaming option."""
    return _PATTERN.sub(_translate_match, message)


def _translate_match(match: re.Match[str]) -> str:
    key, value = match["key"], match["value"]
    if key not in _OPTIONS and key not in JobSpec.__struct_fields__:
        return _PHRASES.get(match[0], match[0])
    option = _OPTIONS.get(key, f"-D minimr.{key}")
    if value is None:
        return f"`{option}`"
    if not re.fullmatch(r"""'.*'|".*\"""", value):
        value = shlex.quote(value)
    return f"`{option}{'=' if option.startswith('-D') else ' '}{value}`"
