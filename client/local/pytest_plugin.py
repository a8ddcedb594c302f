"""The `minimr_cluster` fixture, which pytest loads through minimr's entry point.

@pytest.mark.minimr(workers=4, block_size="1KiB")  # Optional: settings of cluster.yaml.
def test_job_succeeds_after_worker_failure(minimr_cluster):
    minimr_cluster.fs.put("input")
    job = minimr_cluster.submit("job.yaml")
    minimr_cluster.kill("worker-1")
    job.wait()
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .embedded import EmbeddedCluster


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "minimr(**settings): settings for minimr_cluster")


@pytest.fixture
def minimr_cluster(request: pytest.FixtureRequest) -> Iterator[EmbeddedCluster]:
    """Start a new cluster whose methods include the actions of `minimr chaos`."""
    from minimr.client.api.cluster import Cluster

    marker = request.node.get_closest_marker("minimr")
    with Cluster.embedded(**(marker.kwargs if marker else {})) as cluster:
        yield cluster
