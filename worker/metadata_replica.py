"""The worker's replica of the master's metadata, and the highest term that it has seen."""

import asyncio
import time
from collections.abc import Callable

from minimr.errors import ClusterMismatchError, InvalidArgumentError
from minimr.metadata.service import MetadataService, get_lease_time
from minimr.metadata.storage import DiskStorage
from minimr.stubs.cluster_pb2 import Settings
from minimr.stubs.metadata_pb2 import Leadership, ReplicaStatus
from minimr.util.daemon import logger

from .data_directory import DataDirectory, WorkerIdentity


class MetadataReplica:
    def __init__(self, directory: DataDirectory, identity: WorkerIdentity) -> None:
        self._identity = identity
        self._request_event = asyncio.Event()
        self.service = MetadataService(_open_storage(directory), identity.worker_id)
        self.service.check_leadership = self._check_cluster
        self.service.on_request = self._request_event.set
        self.service.forgets_deleted_database = True
        self.follower = self.service.follower

    def _check_cluster(self, leadership: Leadership) -> None:
        if leadership.cluster_id != self._identity.cluster_id:
            raise ClusterMismatchError("This worker has not joined the caller's cluster.")

    def get_status(self) -> ReplicaStatus:
        return self.follower.get_status(get_lease_time())

    async def accept_master(self, address: str, settings: Settings) -> bool:
        """Store the master's term. Return False if a master with a higher one has been seen."""
        leadership = Leadership(cluster_id=settings.cluster_id, term=settings.term, leader=address)
        self.follower.record_possible_master()
        try:
            return await self.service.run_on_disk_thread(
                lambda: self.follower.accept_leader(leadership, get_lease_time())
            )
        except OSError:  # A worker with a read-only disk still serves its blocks.
            self.service.storage.term = settings.term
            return True

    async def wait_until(self, condition: Callable[[], bool]) -> None:
        """Return once `condition` holds. It is evaluated after each request from a master."""
        while not condition():
            self._request_event.clear()
            await self._request_event.wait()


def _open_storage(directory: DataDirectory) -> DiskStorage:
    """A replica that cannot be opened is moved aside, because the master can send a new one."""
    try:
        return DiskStorage(directory.metadata)
    except (InvalidArgumentError, OSError) as error:
        target = directory.metadata.with_name(f"metadata-damaged-{time.time_ns() // 1_000_000}")
        logger.warning(f"Moving the metadata replica to {target}: {error}")
        directory.metadata.rename(target)
        return DiskStorage(directory.metadata)
