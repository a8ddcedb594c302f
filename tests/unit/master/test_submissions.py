"""The record of a job's inputs and code."""

import hashlib

import pytest
from state_machine_driver import StateMachineDriver

from minimr.client.api.submission import Submission
from minimr.errors import InvalidArgumentError
from minimr.job.spec import InputSpec, JobSpec
from minimr.master.state.jobs import history, submissions
from minimr.stubs import jobs_pb2


def read_summary(driver, job_id):
    return jobs_pb2.Submission.FromString(
        driver.database.tables["submissions"][f"{job_id}/summary"]
    )


def test_inputs_and_source_are_bounded(monkeypatch):
    monkeypatch.setattr(submissions, "MAX_SOURCE_BYTES", 12)
    driver = StateMachineDriver()
    driver.write_file("/in")
    digests = {name: hashlib.sha256(name.encode() * 10).digest() for name in "ab"}
    fields = {
        "inputs": [{"path": "/in"}] * 101,
        "side_files": [{"path": "/in", "name": n, "sha256": d} for n, d in digests.items()],
    }
    copies = {digest.hex(): name.encode() * 10 for name, digest in digests.items()}
    job_id = driver.submit_spec(JobSpec(input="/in"), side_file_copies=copies, **fields)
    summary = read_summary(driver, job_id)
    assert (len(summary.inputs), summary.input_count, summary.input_bytes) == (100, 101, 1010)
    assert [(f.path, f.is_retained) for f in summary.code_files] == [("a", True), ("b", False)]
    with pytest.raises(InvalidArgumentError, match="SHA-256"):
        driver.submit_spec(JobSpec(input="/in"), side_file_copies={"00": b"x"}, **fields)


def test_rows_are_deleted_with_the_history(monkeypatch):
    monkeypatch.setattr(history, "MAX_RETAINED_JOBS", 1)
    driver = StateMachineDriver()
    for _ in range(2):
        job_id = driver.submit_job()
        driver.complete_running_attempts()
    assert list(driver.database.tables["submissions"]) == [f"{job_id}/summary", f"{job_id}/source"]
    assert read_summary(driver, job_id).input_count == 0  # A `range` is not a file.


def test_mapper_that_an_input_entry_repeats_is_listed_once():
    entry = InputSpec(path="in", mapper="job.py:mapper")
    spec = JobSpec(input=[entry], mapper="job.py:mapper")
    submission = Submission.from_message(jobs_pb2.Submission(), spec)
    assert submission.code.functions == ["mapper: job.py:mapper"]


def test_job_of_an_earlier_release_is_described_by_its_spec():
    spec = JobSpec(input="in", mapper="job.py:mapper", params={"key": b"x"})
    submission = Submission.from_message(jobs_pb2.Submission(is_unrecorded=True), spec)
    assert (submission.inputs, submission.code.file_count) == (None, None)
    assert submission.code.functions == ["mapper: job.py:mapper"]
    assert submission.code.params == {"key": "b'x'"}
