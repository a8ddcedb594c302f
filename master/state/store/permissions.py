"""Owners and modes, as in HDFS. authorization.py ties each request's user to its certificate.

There is no group database, so a user belongs only to the group of the same name.
"""

import stat
from dataclasses import dataclass

from minimr.errors import PermissionDeniedError

from .inodes import STICKY, Inode

READ, WRITE, EXECUTE = 4, 2, 1
_ACCESS_NAMES = {
    1: "EXECUTE",
    2: "WRITE",
    3: "WRITE_EXECUTE",
    4: "READ",
    5: "READ_EXECUTE",
    7: "ALL",
}


@dataclass(frozen=True)
class User:
    name: str
    is_superuser: bool

    def is_owner(self, inode: Inode) -> bool:
        return self.is_superuser or inode.record.owner == self.name

    def has_access(self, access: int, inode: Inode) -> bool:
        record = inode.record
        shift = 6 if record.owner == self.name else 3 if record.group == self.name else 0
        return self.is_superuser or record.mode >> shift & access == access

    def require_access(self, access: int, inode: Inode) -> None:
        if not self.has_access(access, inode):
            access_name = _ACCESS_NAMES.get(access, "READ_WRITE")
            raise PermissionDeniedError(
                f"Permission denied: user={self.name}, access={access_name}, "
                f"inode={_describe_inode(inode)}"
            )

    def require_owner(self, inode: Inode) -> None:
        if not self.is_owner(inode):
            raise PermissionDeniedError(
                f"Permission denied: user={self.name} is not the owner of "
                f"inode={_describe_inode(inode)}"
            )

    def require_unlink(self, inode: Inode) -> None:
        """Raise unless the user may remove `inode` from its directory by delete or rename."""
        assert inode.parent
        self.require_access(WRITE, inode.parent)
        if inode.parent.record.mode & STICKY and not (
            self.is_owner(inode) or self.is_owner(inode.parent)
        ):
            raise PermissionDeniedError(
                f"Permission denied by sticky bit: user={self.name}, inode={_describe_inode(inode)}"
            )

    def require_delete(self, subtree_root: Inode) -> None:
        for inode in subtree_root.walk_subtree():
            self.require_unlink(inode)
            if inode.children:
                self.require_access(READ | WRITE | EXECUTE, inode)


def _describe_inode(inode: Inode) -> str:
    record = inode.record
    mode = stat.filemode(record.mode | (stat.S_IFDIR if record.is_directory else stat.S_IFREG))
    return f'"{inode.path}":{record.owner}:{record.group}:{mode}'
