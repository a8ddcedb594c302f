"""Creates the store's components, and handles the requests that span several of them."""

import bisect
from collections.abc import Iterator

from minimr.errors import InvalidArgumentError, PathNotFoundError
from minimr.master.state.accounts import AccountRegistry
from minimr.master.state.context import MasterContext, MetadataReader
from minimr.master.state.membership import WorkerRegistry
from minimr.stubs.admin_pb2 import FileBlockStatus
from minimr.stubs.store_pb2 import (
    ChangeReply,
    ChangeRequest,
    InodeStatus,
    ListRequest,
    LocatedBlocks,
    LocateRequest,
    Placement,
    PlaceRequest,
    Quota,
    QuotaRequest,
)

from . import placement
from .balancer import Balancer
from .decommission import DecommissionManager
from .inodes import InodeTable
from .leases import LeaseManager
from .namespace import Namespace
from .quotas import QuotaManager
from .replicas import ReplicaMap
from .replication import ReplicationManager
from .trash import TrashManager

# Small, so that the locations are not stale when the last block is read.
_BLOCKS_PER_LOCATE = 32


class StorageManager:
    def __init__(
        self,
        context: MasterContext,
        metadata: MetadataReader,
        workers: WorkerRegistry,
        accounts: AccountRegistry,
    ) -> None:
        self._context = context
        self._workers = workers
        self.accounts = accounts
        self.quotas = QuotaManager(context, accounts)
        self.replicas = ReplicaMap(context, workers, self.quotas)
        self.inodes = InodeTable(context, metadata, self.replicas, accounts, self.quotas)
        self.namespace = Namespace(context, self.inodes, self.replicas, accounts, self.quotas)
        self.trash = TrashManager(context, self.inodes, self.namespace, self.quotas)
        self.leases = LeaseManager(context, metadata, self.replicas)
        self.replication_manager = ReplicationManager(context, workers, self.replicas)
        self.decommission_manager = DecommissionManager(
            workers, self.replicas, self.replication_manager
        )
        self.balancer = Balancer(context, workers, self.replicas, self.replication_manager)

    def apply_change(self, request: ChangeRequest) -> ChangeReply:
        namespace = self.namespace
        user = namespace.get_user(request.user)
        match request.WhichOneof("change"):
            case "make_directory":
                namespace.make_directory(
                    user, request.make_directory.path, request.make_directory.parents
                )
            case "delete" if request.delete.use_trash:
                return ChangeReply(id=self.trash.move_to_trash(user, request.delete))
            case "expunge":
                self.trash.expunge_trash(user, request.expunge.is_immediate)
            case "delete":
                namespace.delete_path(user, request.delete)
            case "rename":
                namespace.rename_path(user, request.rename.source, request.rename.target)
            case "set_attributes":
                namespace.set_attributes(user, request.set_attributes)
            case "open_lease":
                return ChangeReply(id=self.leases.open_lease(user.name))
            case "close_lease":
                self.leases.close_lease(request.close_lease.id)
            case "commit_file":
                namespace.commit_file(user, request.commit_file)
        return ChangeReply()

    def place_block(self, request: PlaceRequest) -> Placement:
        self.leases.renew_lease(request.lease_id)
        for block in request.blocks:
            if block.id in self.replicas.committed_blocks:
                raise InvalidArgumentError(f"Block {block.id} is already part of a file.")
        self.quotas.reserve_blocks(request, worker_ids=())
        result = placement.place_block(self._context, self._workers, request)
        self.quotas.reserve_blocks(request, [peer.id for peer in result.targets])
        return result

    def get_quota(self, request: QuotaRequest) -> Quota:
        if request.name != request.user:
            self.namespace.require_superuser(request.user)
        return self.quotas.get_quota(request.name)

    def locate_blocks(self, request: LocateRequest) -> LocatedBlocks:
        file = self.inodes.by_id.get(request.file_id)
        if not file or not 0 <= request.offset < file.offsets[-1]:
            raise PathNotFoundError(f"file {request.file_id}")
        if request.user:
            self.namespace.require_readable(self.namespace.get_user(request.user), file)
        first = bisect.bisect_right(file.offsets, request.offset) - 1
        blocks = file.record.blocks[first : first + (request.blocks or _BLOCKS_PER_LOCATE)]
        if not self.replicas.has_live_replicas(blocks):
            self._workers.require_recovered()
        located = (
            self.replicas.locate_block(b, file.offsets[i]) for i, b in enumerate(blocks, first)
        )
        return LocatedBlocks(blocks=located)

    def check_files(self, request: ListRequest) -> Iterator[FileBlockStatus]:
        self._workers.require_recovered()
        return map(self._get_block_status, self.namespace.list_entries(request))

    def _get_block_status(self, entry: InodeStatus) -> FileBlockStatus:
        file = self.inodes.by_id.get(entry.id)
        blocks = (
            map(self.replicas.locate_block, file.record.blocks, file.offsets, strict=False)
            if file
            else ()
        )
        return FileBlockStatus(entry=entry, blocks=blocks)

    def handle_tick(self) -> None:
        self.leases.expire_leases()
        self.trash.handle_tick()
        self.replication_manager.handle_tick()
        self.balancer.handle_tick()

    def schedule_work(self) -> None:
        self.replication_manager.schedule_work()
        self.balancer.schedule_work()
        self.replicas.send_deletions()
