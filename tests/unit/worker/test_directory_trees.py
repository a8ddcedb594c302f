import sys

import pytest

from minimr.util.directory_trees import MAX_DEPTH, TreeTooDeepError, stat_tree
from minimr.util.temporary_directories import remove_tree

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


def test_traversal_enters_unreadable_directories_and_follows_no_symlink(tmp_path):
    (tmp_path / "outside").mkdir(0o500)
    (hidden := tmp_path / "tree" / "hidden").mkdir(parents=True)
    (hidden / "file").write_bytes(bytes(123))
    (hidden / "link").symlink_to(tmp_path / "outside")
    hidden.chmod(0)
    sizes = [status.st_size for status in stat_tree(tmp_path / "tree")]
    assert len(sizes) == 3 and 123 in sizes
    remove_tree(tmp_path / "tree")
    assert [(path.name, path.stat().st_mode & 0o777) for path in tmp_path.iterdir()] == [
        ("outside", 0o500)
    ]


@pytest.mark.slow
def test_tree_that_is_too_deep_to_measure_is_removed(tmp_path):
    tmp_path.joinpath(*"d" * 3 * MAX_DEPTH).mkdir(parents=True)
    with pytest.raises(TreeTooDeepError):
        list(stat_tree(tmp_path))
    remove_tree(tmp_path / "d")
    assert not list(tmp_path.iterdir())
