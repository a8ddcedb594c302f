"""The job-wide `max_bad_records` check, for results that arrive out of order or repeatedly."""

import pytest

from minimr.errors import NonRetryableJobError
from minimr.job.bad_records import BadRecord, BadRecordLimit, MapSummary
from minimr.stubs.jobs_pb2 import AttemptResult, OutputFile, Stage


def create_result(index):
    """Return the result of a map that read 10 lines of one file, and skipped the third."""
    record = BadRecord((0, 3), "in", "line", 3, index > 0, "ValueError", "'x'")
    summary = MapSummary((0, 1, index), index > 0, 10, 1, [record])
    return AttemptResult(files=[OutputFile(name="_bad_records", schema=summary.encode())])


def test_reexecuted_map_is_counted_once_and_lines_are_absolute():
    limit = BadRecordLimit(2, Stage())
    for index in (2, 0, 0, 2, 0):
        limit.add_result(index, create_result(index))
    with pytest.raises(NonRetryableJobError, match=r"(?s)line 3:.*line 13:.*line 23:"):
        limit.add_result(1, create_result(1))
