"""fsspec's own test suite for file systems, against `minimr://`."""

import posixpath

import fsspec
import pytest
from fsspec.tests import abstract

pytestmark = pytest.mark.slow


class TestConformance(
    abstract.AbstractFixtures,
    abstract.AbstractCopyTests,
    abstract.AbstractGetTests,
    abstract.AbstractPutTests,
    abstract.AbstractOpenTests,
    abstract.AbstractPipeTests,
):
    @pytest.fixture
    def fs(self, cluster):
        return fsspec.filesystem("minimr", cluster=cluster)

    @pytest.fixture
    def fs_path(self, cluster):
        return cluster.fs.make_absolute(".")

    @pytest.fixture
    def fs_join(self):
        return posixpath.join
