"""The choice of a data directory by `minimr worker --numbered`."""

import contextlib
import os

import filelock
import pytest
from click.testing import CliRunner

from minimr.worker.__main__ import main
from minimr.worker.numbering import reserve_worker_name


def create_directory(path, last_use_time):
    (path / "blocks").mkdir(parents=True)
    os.utime(path / "blocks", (last_use_time, last_use_time))


def test_most_recent_free_directory_is_taken_before_a_new_one(tmp_path):
    workers = tmp_path / "workers"
    for name, time in {"worker-1": 100, "worker-3": 300, "worker-4": 200, "worker-pc": 400}.items():
        create_directory(workers / name, time)
    names = []
    with contextlib.ExitStack() as locks:
        for _ in range(5):
            with reserve_worker_name(workers) as name:
                locks.enter_context(filelock.FileLock(workers / name / "lock"))
                names.append(name)
    assert names == ["worker-3", "worker-4", "worker-1", "worker-2", "worker-5"]


def test_reservation_excludes_other_workers(tmp_path):
    with reserve_worker_name(tmp_path / "data" / "workers") as name:
        assert name == "worker-1"
        with pytest.raises(filelock.Timeout):
            filelock.FileLock(tmp_path / "data" / "workers.lock").acquire(blocking=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--name", "pc"], "--numbered chooses --name and --data-dir"),
        (["--data-dir", "pc"], "--numbered chooses --name and --data-dir"),
        ([], "Cannot choose a directory in `data_dir`"),
    ],
)
def test_conflicting_option_or_unusable_data_dir_is_reported(tmp_path, options, message):
    (cluster_file := tmp_path / "cluster.yaml").write_text("data_dir: cluster.yaml")
    result = CliRunner().invoke(main, ["--numbered", "--cluster", str(cluster_file), *options])
    assert result.exit_code != 0 and message in result.output
