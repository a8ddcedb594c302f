"""A jar is run by `hadoop jar`, and the commands that take a job.yaml say so."""

import pytest

from minimr.client.jobfile.loader import load_job
from minimr.errors import InvalidArgumentError


@pytest.mark.parametrize("source", ["wc.jar", {"input": "in", "jar": "wc.jar"}])
def test_jar_in_place_of_a_job_file_is_refused_with_the_command(source):
    with pytest.raises(InvalidArgumentError, match="minimr hadoop jar"):
        load_job(source)
