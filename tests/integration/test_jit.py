"""Task processes enable the JIT compiler, but do not pass that setting on to commands."""

import os
import sys

import pytest
from helpers import write_job

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not sys._jit.is_available() or sys._jit.is_enabled() or "PYTHON_JIT" in os.environ,
        reason="needs a JIT compiler that is disabled by default",
    ),
]

CODE = """
import os, sys

def report_jit(i):
    yield sys._jit.is_enabled(), os.environ.get("PYTHON_JIT", "unset")

if __name__ == "__main__":
    print(sys._jit.is_enabled(), os.environ.get("PYTHON_JIT", "unset"), sep="\\t")
"""


@pytest.mark.parametrize(
    ("mapper", "expected"),
    [
        ("job.py:report_jit", b"True\tunset\n"),
        ({"command": "python3 job.py"}, b"False\tunset\n"),
        ({"command": "python3 job.py", "env": {"PYTHON_JIT": "1"}}, b"True\t1\n"),
    ],
)
def test_jit_is_enabled_for_functions_but_not_for_commands(cluster, tmp_path, mapper, expected):
    job = cluster.submit(write_job(tmp_path, CODE, mapper=mapper, reducers=0), {"range": 1})
    job.wait()
    assert job.read() == expected
