"""`Cluster.embedded()` without a `with` statement."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import asyncio, os, signal
from minimr.client import Cluster
from minimr.client.api.cluster import open_embedded_clusters

async def start_cluster():
    return Cluster.embedded(0)

closed, cluster = Cluster.embedded(0), asyncio.run(start_cluster())
assert open_embedded_clusters == [closed, cluster]
closed.close()
closed.close()
assert open_embedded_clusters == [cluster] and not os.path.exists(closed.config.data_dir)
if hasattr(os, "killpg"):
    signal.signal(signal.SIGINT, lambda *_: None)
    os.killpg(0, signal.SIGINT)
assert cluster.jobs() == []
print(cluster.config.data_dir)
"""


@pytest.mark.slow
def test_cluster_survives_an_interrupt_and_is_closed_at_exit():
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT], capture_output=True, text=True, start_new_session=True
    )
    assert result.returncode == 0, result.stderr
    assert not Path(result.stdout.strip()).exists()
