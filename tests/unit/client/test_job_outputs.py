"""Which outputs of a Java job are offered as one file."""

import pytest

from minimr.client.api.job import Job
from minimr.client.api.outputs import JobResult
from minimr.errors import InvalidArgumentError
from minimr.job.spec import JobSpec
from minimr.stubs.jobs_pb2 import JobStatus


@pytest.mark.parametrize(
    ("extensions", "expected"),
    [
        (["", ""], True),
        ([".gz", ".gz"], True),
        ([".gz", ""], False),
        ([".avro", ".avro"], False),
        ([".deflate"], True),
        ([".deflate", ".deflate"], False),
    ],
)
def test_parts_are_merged_only_if_other_tools_read_them_all(extensions, expected):
    message = JobStatus(
        state=JobStatus.SUCCEEDED,
        spec=JobSpec(jar="job.jar").encode(),
        result=[{"path": f"part-r-{n:05}{extension}"} for n, extension in enumerate(extensions)],
    )
    assert JobResult(None, message, None).outputs[""].is_mergeable == expected


def test_read_refuses_java_parts_that_cannot_be_merged(monkeypatch):
    message = JobStatus(
        state=JobStatus.SUCCEEDED,
        spec=JobSpec(jar="job.jar").encode(),
        result=[{"path": f"part-r-0000{number}.deflate"} for number in range(2)],
    )
    monkeypatch.setattr(Job, "_fetch_status", lambda *_, **__: message)
    with pytest.raises(InvalidArgumentError, match=r"part-r-00000\.deflate .* cannot merge"):
        Job(None, None, "job_1").read()
