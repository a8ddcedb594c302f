"""The notice that a job's output lacks replicas, which is shown only until they have been made."""

import re

from minimr.master.state.store.storage_manager import StorageManager
from minimr.stubs.jobs_pb2 import JobStatus

_STORED_NOTICE = re.compile(
    r"The output (currently )?has fewer than \d+ (replicas|copies for now)\."
)


def find_missing_replication(store: StorageManager, status: JobStatus) -> int:
    """Return the replication that a file of the job has not yet reached, or 0.

    Files that were replicated or deleted are removed from `status`, so each is checked only once.
    """
    file_ids = status.under_replicated_files
    while file_ids:
        if inode := store.inodes.by_id.get(file_ids[-1]):
            file = inode.record
            if any(len(store.replicas.get_locations(b.id)) < file.replication for b in file.blocks):
                return file.replication
        file_ids.pop()
    return 0


def add_replica_notice(store: StorageManager, status: JobStatus, reply: JobStatus) -> None:
    """Add the notice to `reply`, a copy of the stored `status`, if it is true now."""
    reply.ClearField("under_replicated_files")
    if replication := find_missing_replication(store, status):
        reply.is_under_replicated = True
        reply.notices.append(f"The output currently has fewer than {replication} replicas.")


def remove_stored_notice(status: JobStatus) -> None:
    """Remove the notice from a job of an earlier release, which stored it permanently."""
    status.notices[:] = [line for line in status.notices if not _STORED_NOTICE.fullmatch(line)]
