"""The lab programs produce output that is byte-identical to that of Hadoop 3.5.0."""

import pytest
from helpers import CONFORMANCE, EXAMPLES, read_part_files, read_parts, run_inline, run_minimr

CASES = sorted(CONFORMANCE.glob("*/*/reducers-*"))
each_case = pytest.mark.parametrize("expected", CASES, ids=lambda p: "/".join(p.parts[-3:]))


def parse_case(expected):
    return EXAMPLES / expected.parts[-3] / "job.yaml", int(expected.name.split("-")[1])


def test_every_program_has_cases():
    assert len({case.parts[-3] for case in CASES}) == 6


@pytest.mark.slow  # Each case starts its own cluster.
@each_case
def test_run_gives_hadoops_parts(expected, tmp_path):
    job, reducers = parse_case(expected)
    run_minimr("run", job, expected.parent / "input", tmp_path / "out", "--reducers", reducers)
    assert read_part_files(tmp_path / "out") == read_part_files(expected)
    assert (tmp_path / "out" / "_SUCCESS").exists()


@each_case
def test_submit_gives_hadoops_parts_when_lines_straddle_blocks(expected, cluster, command):
    job, reducers = parse_case(expected)
    cluster.fs.block_size = 61
    cluster.fs.put(expected.parent / "input", "in")
    command("submit", job, "in", "out", "--reducers", reducers)
    parts = {e.path.rpartition("/")[2]: cluster.fs.read_bytes(e.path) for e in cluster.fs.ls("out")}
    assert parts == {"_SUCCESS": b""} | read_part_files(expected)


@each_case
def test_output_is_independent_of_split_size(expected, cluster):
    job, reducers = parse_case(expected)
    cluster.fs.put(expected.parent / "input", "in")
    submitted = cluster.submit(job, "in", reducers=reducers, split_size=397)
    submitted.wait()
    parts = read_parts(submitted.parts())
    if reducers:
        assert parts == read_part_files(expected)
    else:
        assert b"".join(parts.values()) == b"".join(read_part_files(expected).values())


@pytest.mark.parametrize("program", sorted({case.parts[-3] for case in CASES}))
def test_blank_lines_crash_no_example(program, tmp_path):
    (tmp_path / "blank.txt").write_text("\n \n\t\n\n")
    status, _ = run_inline(EXAMPLES / program, input=str(tmp_path / "blank.txt"))
    assert status.state == "SUCCEEDED"
