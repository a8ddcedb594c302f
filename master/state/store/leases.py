"""Upload leases. An open lease protects uncommitted blocks from deletion."""

from minimr.master.state.context import MasterContext, MetadataReader
from minimr.store import LEASE_SECONDS
from minimr.stubs.records_pb2 import LeaseRecord

from .replicas import ReplicaMap


class LeaseManager:
    def __init__(
        self, context: MasterContext, metadata: MetadataReader, replicas: ReplicaMap
    ) -> None:
        self._context = context
        self._replicas = replicas
        self._renewed_at: dict[str, float] = {}
        for _, data in metadata.read_rows("leases"):
            self._track_lease(LeaseRecord.FromString(data))

    def open_lease(self, user: str) -> str:
        lease = LeaseRecord(id=self._context.generate_id(), user=user)
        self._context.save_record("leases", lease.id, lease)
        self._track_lease(lease)
        return lease.id

    def _track_lease(self, lease: LeaseRecord) -> None:
        self._renewed_at[lease.id] = self._context.now
        self._replicas.open_lease(lease.id, lease.user)

    def renew_lease(self, lease_id: str) -> None:
        """Renew an upload lease. An attempt's lease stays open while the attempt runs."""
        self._replicas.require_open_lease(lease_id)
        if lease_id in self._renewed_at:
            self._renewed_at[lease_id] = self._context.now

    def close_lease(self, lease_id: str) -> None:
        if self._renewed_at.pop(lease_id, None) is not None:
            self._context.save_record("leases", lease_id, None)
            self._replicas.close_lease(lease_id)

    def expire_leases(self) -> None:
        for lease_id, renewed_at in list(self._renewed_at.items()):
            if self._context.now - renewed_at > LEASE_SECONDS:
                self._context.log_message(
                    f"Lease {lease_id} expired; deleting its uncommitted blocks."
                )
                self.close_lease(lease_id)
