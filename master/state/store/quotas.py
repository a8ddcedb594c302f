"""Charges every file to its owner, and enforces the owner's quotas.

HDFS sets a quota on a directory. Here it follows the owner, so it also covers files outside the
home directory, a job's intermediate files, and uploads in progress.

Space is reserved when a block is placed, before it is written, so concurrent writers cannot exceed
a quota together. Reservations are not stored, so a commit checks the quota again.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from minimr.errors import InvalidArgumentError, QuotaExceededError
from minimr.master.state.accounts import AccountRegistry
from minimr.master.state.context import MasterContext
from minimr.stubs.records_pb2 import InodeRecord
from minimr.stubs.store_pb2 import Block, FileBlocks, PlaceRequest, Quota
from minimr.util.units import format_size

# Each block takes memory on the master, whatever its length.
_BLOCKS_PER_ALLOWED_FILE = 10
_REMEDY = (
    "Delete files with `minimr fs -rm -skipTrash`, empty the trash with `minimr fs -expunge "
    "-immediate`, free the results of jobs that have no output with `minimr job release --all`, "
    "or ask the administrator for more."
)


@dataclass(slots=True)
class Usage:
    space: int = 0  # Bytes, times each file's replication.
    file_count: int = 0
    block_count: int = 0
    reserved_space: int = 0
    reserved_block_count: int = 0


@dataclass(slots=True)
class _Reservation:
    length: int
    worker_ids: set[str] = field(default_factory=set)  # The writer has a token for each.
    space: int = 0


class QuotaManager:
    def __init__(self, context: MasterContext, accounts: AccountRegistry) -> None:
        self._context = context
        self._accounts = accounts
        self.usage: defaultdict[str, Usage] = defaultdict(Usage)
        self.lease_owners: dict[str, str] = {}
        self._reservations: dict[str, dict[str, _Reservation]] = {}  # By lease, then by block.

    def get_quota(self, name: str) -> Quota:
        usage, (space_limit, file_limit) = self.usage[name], self._accounts.get_limits(name)
        return Quota(
            space_limit=space_limit,
            space_used=usage.space + usage.reserved_space,
            file_limit=file_limit,
            file_count=usage.file_count,
        )

    def list_owners(self) -> list[str]:
        return [name for name, usage in self.usage.items() if usage.file_count]

    # Accounting

    def charge_inode(self, record: InodeRecord, sign: int = 1) -> None:
        """Add the inode and its blocks to its owner's usage, or subtract them if `sign` is -1."""
        self.usage[record.owner].file_count += sign
        self.charge_blocks(record, record.blocks, sign)

    def charge_blocks(self, file: InodeRecord, blocks: Sequence[Block], sign: int = 1) -> None:
        usage = self.usage[file.owner]
        usage.space += sign * file.replication * sum(block.length for block in blocks)
        usage.block_count += sign * len(blocks)

    def open_lease(self, lease_id: str, owner: str) -> None:
        self.lease_owners[lease_id] = owner
        self._reservations[lease_id] = {}

    def close_lease(self, lease_id: str) -> None:
        for block_id in list(self._reservations[lease_id]):
            self.release_reservation(lease_id, block_id)
        del self.lease_owners[lease_id], self._reservations[lease_id]

    def reserve_blocks(self, request: PlaceRequest, worker_ids: Sequence[str]) -> None:
        """Reserve space for all blocks, which may be written to `worker_ids`, or raise."""
        owner, reservations = (
            self.lease_owners[request.lease_id],
            self._reservations[request.lease_id],
        )
        self.check_replication(owner, request.replication)
        updated, added_space = {}, 0
        for block in request.blocks:
            old = reservations.get(block.id) or _Reservation(block.length)
            self._check_length(block.id, block.length, old)
            all_ids = old.worker_ids.union(worker_ids)
            space = max(old.space, block.length * max(request.replication, len(all_ids)))
            updated[block.id] = _Reservation(block.length, all_ids, space)
            added_space += space - old.space
        added_count = sum(block_id not in reservations for block_id in updated)
        self.check_quota(owner, added_space, block_count=added_count, includes_reserved=True)
        self.usage[owner].reserved_space += added_space
        self.usage[owner].reserved_block_count += added_count
        reservations.update(updated)

    def release_reservation(self, lease_id: str, block_id: str) -> None:
        if reservation := self._reservations[lease_id].pop(block_id, None):
            usage = self.usage[self.lease_owners[lease_id]]
            usage.reserved_space -= reservation.space
            usage.reserved_block_count -= 1

    # Checks

    def check_block_length(self, lease_id: str, block: Block) -> None:
        """Raise if `block` is committed with another length than was reserved for it."""
        if reservation := self._reservations[lease_id].get(block.id):
            self._check_length(block.id, block.length, reservation)

    def _check_length(self, block_id: str, length: int, reservation: _Reservation) -> None:
        if length != reservation.length:
            raise InvalidArgumentError(
                f"Block {block_id} was placed with {reservation.length} bytes, not {length}."
            )

    def check_replication(self, name: str, replication: int) -> None:
        config = self._context.config
        limit = max(config.user_max_replication, config.replication)
        if self._accounts.is_personal(name) and replication > limit:
            raise QuotaExceededError(
                f"A replication of {replication} exceeds the limit of {limit} for {name}. Use a "
                "lower one, or ask the administrator to raise `user_max_replication`."
            )

    def check_new_files(
        self, name: str, contents: Sequence[FileBlocks], file_count: int, freed_space: int = 0
    ) -> None:
        """Raise unless `name` may own `contents`, as `file_count` more files and directories."""
        space = 0
        for content in contents:
            self.check_replication(name, content.replication)
            space += content.replication * sum(written.block.length for written in content.blocks)
        block_count = sum(len(content.blocks) for content in contents)
        self.check_quota(name, space - freed_space, file_count, block_count)

    def check_quota(
        self,
        name: str,
        space: int = 0,
        file_count: int = 0,
        block_count: int = 0,
        includes_reserved: bool = False,
    ) -> None:
        """Raise QuotaExceededError if an increase would take the user `name` above a limit."""
        usage, (space_limit, file_limit) = self.usage[name], self._accounts.get_limits(name)
        used_space = usage.space + (usage.reserved_space if includes_reserved else 0)
        if space_limit is not None and space > 0 and used_space + space > space_limit:
            raise QuotaExceededError(
                f"The space quota of {name} is exceeded: {format_size(used_space)} of "
                f"{format_size(space_limit)} are in use, counting each replica, and this write "
                f"needs {format_size(space)}. {_REMEDY}"
            )
        if file_limit is None:
            return
        if file_count > 0 and usage.file_count + file_count > file_limit:
            raise QuotaExceededError(
                f"The file quota of {name} is exceeded: {usage.file_count:,} of {file_limit:,} "
                f"files and directories are in use, and this write needs {file_count:,}. {_REMEDY}"
            )
        used_blocks = usage.block_count + (usage.reserved_block_count if includes_reserved else 0)
        if block_count > 0 and used_blocks + block_count > file_limit * _BLOCKS_PER_ALLOWED_FILE:
            raise QuotaExceededError(
                f"The file quota of {name} allows {file_limit * _BLOCKS_PER_ALLOWED_FILE:,} "
                f"blocks. Use a larger block size or fewer appends. {_REMEDY}"
            )
