"""Removes the task processes and temporary files that a crashed worker left behind."""

import contextlib

from minimr.util import process_tree
from minimr.util.temporary_directories import remove_tree
from minimr.worker.data_directory import SCRATCH_NAME, DataDirectory


def remove_stale_attempts(directory: DataDirectory) -> None:
    """Kill every task process of `directory`, and delete the attempts' files except map outputs.

    Call it before creating a runtime, whose processes it would kill too.
    """
    if any(directory.jobs.glob("job_*")):
        process_tree.kill_by_variable(process_tree.WORKER_VARIABLE, str(directory.root))
    for scratch_directory in directory.jobs.glob(f"job_*/{SCRATCH_NAME}"):
        remove_tree(scratch_directory)
    for log_path in directory.jobs.glob("job_*/*.log"):
        with contextlib.suppress(OSError):
            log_path.unlink()
