"""The inode table: the tree of files and directories, without permission checks.

As in Unix, a file exists while it is linked or referenced. A job references its input files, so
deleting one does not affect the job, and its parts, which are linked only when the job succeeds.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from minimr.master.state.accounts import GROUP, AccountRegistry
from minimr.master.state.context import MasterContext, MetadataReader
from minimr.store import paths
from minimr.stubs.records_pb2 import ExtentRecord, InodeRecord
from minimr.stubs.store_pb2 import FileBlocks, InodeStatus

from .quotas import QuotaManager
from .replicas import ReplicaMap

ROOT_ID = 1
STICKY = 0o1000
FILE_MODE = 0o644
_PERSONAL_UMASK = 0o077  # What a personal account creates is private until its owner shares it.


@dataclass(eq=False, slots=True)
class Inode:
    record: InodeRecord
    children: dict[str, Inode] | None  # None for a file.
    parent: Inode | None = None
    reference_count: int = 0
    # The keys of its rows in table `extents`. None if the inode row contains the blocks.
    extent_keys: list[str] | None = None
    _offsets: list[int] | None = None

    @property
    def offsets(self) -> list[int]:
        """The start offset of each block, followed by the file's length."""
        if self._offsets is None:
            self._offsets = [0]
        for block in self.record.blocks[len(self._offsets) - 1 :]:  # Blocks are only appended.
            self._offsets.append(self._offsets[-1] + block.length)
        return self._offsets

    @property
    def path(self) -> str:
        return paths.join_path(self.parent.path, self.record.name) if self.parent else "/"

    def walk_subtree(self) -> Iterator[Inode]:
        """Yield this inode and its descendants in pre-order."""
        yield self
        for child in (self.children or {}).values():
            yield from child.walk_subtree()

    def to_status(self, path: str) -> InodeStatus:
        record = self.record
        return InodeStatus(
            path=path,
            id=record.id,
            is_directory=record.is_directory,
            length=self.offsets[-1],
            replication=record.replication,
            block_size=record.block_size,
            owner=record.owner,
            group=record.group,
            mode=record.mode,
            modified_ms=record.modified_ms,
            children=len(self.children or ()),
        )


class InodeTable:
    def __init__(
        self,
        context: MasterContext,
        metadata: MetadataReader,
        replicas: ReplicaMap,
        accounts: AccountRegistry,
        quotas: QuotaManager,
    ) -> None:
        self._accounts = accounts
        self._quotas = quotas
        self._context = context
        self._replicas = replicas
        self.by_id: dict[int, Inode] = {}
        for _, data in metadata.read_rows("inodes"):
            record = InodeRecord.FromString(data)
            self.by_id[record.id] = Inode(record, {} if record.is_directory else None)
        for key, data in metadata.read_rows("extents"):
            extent = ExtentRecord.FromString(data)
            file = self.by_id[extent.inode_id]
            file.record.blocks.extend(extent.blocks)
            file.extent_keys = file.extent_keys or []
            file.extent_keys.append(key)
        for inode in self.by_id.values():
            replicas.restore_blocks(inode.record)
            quotas.charge_inode(inode.record)
            inode.parent = self.by_id.get(inode.record.parent)
            if inode.parent and inode.parent.children is not None:
                inode.parent.children[inode.record.name] = inode
        if not self.by_id:
            root = self.create_sticky_directory()
            self.link_inode(self.create_sticky_directory(), root, "user")
        self.root = self.by_id[ROOT_ID]

    def create_sticky_directory(self) -> Inode:
        """Create a world-writable directory with the sticky bit."""
        return self.create_directory(self._context.config.superuser, STICKY | 0o777)

    def create_directory(self, owner: str, mode: int = 0o755) -> Inode:
        return self._create_inode(InodeRecord(is_directory=True, owner=owner, mode=mode))

    def create_file(self, owner: str, content: FileBlocks, mode: int = FILE_MODE) -> Inode:
        """Create an unlinked file. The caller must link it or add a reference."""
        record = InodeRecord(
            owner=owner, mode=mode, replication=content.replication, block_size=content.block_size
        )
        inode = self._create_inode(record)
        self._add_blocks(inode, content)
        return inode

    def _create_inode(self, record: InodeRecord) -> Inode:
        self._context.cluster.last_inode += 1
        self._context.save_cluster()
        record.id, record.group = self._context.cluster.last_inode, GROUP
        if self._accounts.is_personal(record.owner):
            record.mode &= ~_PERSONAL_UMASK
        self._quotas.charge_inode(record)
        inode = self.by_id[record.id] = Inode(record, {} if record.is_directory else None)
        self.update_modified_time(inode)
        return inode

    def append_blocks(self, file: Inode, content: FileBlocks) -> None:
        """Store the new blocks as an extent, so that the file's other blocks are not rewritten."""
        first_index = len(file.record.blocks) if file.extent_keys else 0
        self._add_blocks(file, content)
        if blocks := file.record.blocks[first_index:]:
            key = f"{file.record.id}/{first_index:07}"
            self._context.save_record(
                "extents", key, ExtentRecord(inode_id=file.record.id, blocks=blocks)
            )
            file.extent_keys = file.extent_keys or []
            file.extent_keys.append(key)
        self.update_modified_time(file)

    def _add_blocks(self, file: Inode, content: FileBlocks) -> None:
        for written in content.blocks:
            file.record.blocks.append(written.block)
            self._replicas.commit_block(written, file.record)
        self._quotas.charge_blocks(file.record, [written.block for written in content.blocks])

    def link_inode(self, inode: Inode, directory: Inode, name: str) -> None:
        """Link `inode` into `directory` as `name`, replacing any existing link to it."""
        assert directory.children is not None and name not in directory.children
        if inode.parent:
            self._detach_from_parent(inode)
        else:
            inode.record.group = directory.record.group
        directory.children[name] = inode
        inode.parent, inode.record.parent, inode.record.name = directory, directory.record.id, name
        self.save_inode(inode)
        self.update_modified_time(directory)

    def unlink_subtree(self, subtree_root: Inode) -> None:
        """Unlink `subtree_root` and its descendants, and delete those without references."""
        for inode in reversed(list(subtree_root.walk_subtree())):
            self._detach_from_parent(inode)
            self._delete_if_unreferenced(inode)

    def _detach_from_parent(self, inode: Inode) -> None:
        assert inode.parent and inode.parent.children is not None
        del inode.parent.children[inode.record.name]
        self.update_modified_time(inode.parent)
        inode.parent, inode.record.parent = None, 0
        self.save_inode(inode)

    def add_reference(self, file_id: int) -> None:
        """Increment the reference count, which is not stored: owners add it again on recovery."""
        self.by_id[file_id].reference_count += 1

    def release_reference(self, file_id: int) -> None:
        inode = self.by_id[file_id]
        inode.reference_count -= 1
        self._delete_if_unreferenced(inode)

    def _delete_if_unreferenced(self, inode: Inode) -> None:
        if not inode.parent and not inode.reference_count:
            del self.by_id[inode.record.id]
            self._quotas.charge_inode(inode.record, sign=-1)
            self._context.save_record("inodes", str(inode.record.id), None)
            for key in inode.extent_keys or ():
                self._context.save_record("extents", key, None)
            for block in inode.record.blocks:
                self._replicas.retire_block(block.id)

    def set_attributes(self, inode: Inode, **attributes: str | int) -> None:
        self._quotas.charge_inode(inode.record, sign=-1)
        for name, value in attributes.items():
            setattr(inode.record, name, value)
        self._quotas.charge_inode(inode.record)
        self.save_inode(inode)

    def update_modified_time(self, inode: Inode) -> None:
        inode.record.modified_ms = self._context.wall_ms
        self.save_inode(inode)

    def save_inode(self, inode: Inode) -> None:
        record = inode.record
        if inode.extent_keys:
            fields = {field.name: value for field, value in record.ListFields()}
            del fields["blocks"]
            record = InodeRecord(**fields)
        self._context.save_record("inodes", str(record.id), record)
