"""Encodings, scalar types and validation errors of job.yaml and cluster.yaml."""

import pytest
from helpers import ROOT
from msgspec.structs import asdict

from minimr import config
from minimr.client.jobfile.loader import UnparsedArgument, load_job
from minimr.errors import InvalidArgumentError

VALID_JOB = "input: entrée\nreducer: sum\nreducers: 2\n"


def load_spec(directory, text, **options):
    (directory / "job.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
    return load_job(directory / "job.yaml", **options).spec


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_job_file_with_bom_and_crlf_loads(tmp_path, encoding):
    assert load_spec(tmp_path, VALID_JOB.replace("\n", "\r\n").encode(encoding)) == load_spec(
        tmp_path, VALID_JOB
    )


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (r'input: "C:\temp\new"', "forward slashes"),
        (r'input: "C:\Users\me"', "forward slashes"),
        ("reduser: sum", "Did you mean `reducer`"),
        ("input: a\ninput: b", "also on line 1"),
        ('input: ["", "/in"]', "empty path"),
        ("input:a", "space after"),
        ("input: *.txt", "in quotes"),
        ("params:\n\ta: 1", "tab"),
        ("reducers: many", "`reducers`"),
        ("reducers: 100000", "10000"),
        ("mapper: job", "FILE:NAME"),
        ("mapper: job.py:f", "no file"),
        ("combiner: mean", "cannot be a combiner"),
        ("timeout: soon", "such as 500ms"),
        (VALID_JOB.encode("latin-1"), "Save it as UTF-8"),
        ("params: " + "[" * 5000, "nested more than"),
        ("#" * (2 << 20), "1 MiB"),
        (
            "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9)),
            "100,000",
        ),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_invalid_job_file_error_states_the_cause(tmp_path, text, expected_message):
    with pytest.raises(InvalidArgumentError) as error:
        load_spec(tmp_path, text)
    assert expected_message in str(error.value)


def test_scalars_are_parsed_as_yaml_1_2(tmp_path):
    spec = load_spec(tmp_path, "output: 2024\nparams: {a: 1e-6, b: NO, c: 010, d: true}")
    assert (spec.output, spec.params) == ("2024", {"a": 1e-6, "b": "NO", "c": 10, "d": True})


def test_command_line_param_is_parsed_as_the_declared_type(tmp_path):
    text = "params: {word: x, top: 3}"
    overrides = {"word": UnparsedArgument("007"), "top": UnparsedArgument("5")}
    assert load_spec(tmp_path, text, params=overrides).params == {"word": "007", "top": 5}
    for invalid_params in ({"top": UnparsedArgument("many")}, {"tpo": UnparsedArgument("1")}):
        with pytest.raises(InvalidArgumentError, match="top"):
            load_spec(tmp_path, text, params=invalid_params)


def test_example_cluster_file_matches_the_defaults():
    assert asdict(config.load_config(ROOT / "cluster.yaml")) == asdict(config.load_config(None))
