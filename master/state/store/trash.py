"""The trash, as in Hadoop: a deleted path moves to /user/NAME/.Trash/Current.

`Current` becomes a checkpoint when it is `trash_interval` old, and a checkpoint is deleted when it
is. Ages are measured in the master's total uptime, so no change of the wall clock deletes early.
"""

import itertools
import re
import time
from collections.abc import Iterator

from minimr.errors import InvalidArgumentError, MinimrError
from minimr.master.state.context import MasterContext
from minimr.store import paths
from minimr.stubs.store_pb2 import Delete

from .inodes import Inode, InodeTable
from .namespace import Namespace
from .permissions import User
from .quotas import QuotaManager

_TRASH, _CURRENT = ".Trash", "Current"
_PRIVATE_MODE = 0o700
_CHECKPOINT_NAME = re.compile(r"[0-9]{12}(-[0-9]+)?")
_CHECKPOINT_EXTRA_BYTES = 16  # A checkpoint's name is longer than `Current`.
_MAX_SWEEP_PERIOD_SECONDS = 60.0  # Also the most uptime that a restart loses.
# How far the trash's own directories may exceed the file quota, so that `-rm` works at the limit.
_FILE_QUOTA_ALLOWANCE = 1000


class TrashManager:
    def __init__(
        self, context: MasterContext, inodes: InodeTable, namespace: Namespace, quotas: QuotaManager
    ) -> None:
        self._context = context
        self._inodes = inodes
        self._namespace = namespace
        self._quotas = quotas
        self._uptime_at_start = context.cluster.uptime_seconds
        self._next_sweep_at = 0.0

    def move_to_trash(self, user: User, request: Delete) -> str:
        """Return the path in the trash, or "" if the trash does not apply and it was deleted."""
        trash_path = paths.join_path(paths.get_home_directory(user.name), _TRASH)
        if not self._context.config.trash_interval or paths.is_within(request.path, trash_path):
            self._namespace.delete_path(user, request)
            return ""
        inode = self._namespace.find_deletable(user, request)
        try:
            if paths.is_within(trash_path, request.path):
                raise InvalidArgumentError("it contains the trash")
            directory, names = self._choose_target(user, inode, self._find_home(user))
        except MinimrError as error:
            raise InvalidArgumentError(
                f"Cannot move `{request.path}' to the trash: {str(error).rstrip('.')}. To delete "
                "it permanently, use -skipTrash."
            ) from None
        for name in names[:-1]:
            parent, directory = directory, self._inodes.create_directory(user.name, _PRIVATE_MODE)
            self._inodes.link_inode(directory, parent, name)
        self._inodes.link_inode(inode, directory, names[-1])
        trash = self._namespace.find_inode(user, trash_path)
        self._inodes.set_attributes(trash, mode=_PRIVATE_MODE)
        return inode.path

    def _find_home(self, user: User) -> Inode:
        """Return the home directory of `user`. Raise unless it can hold a private trash."""
        path = paths.get_home_directory(user.name)
        home = self._namespace.find_inode(user, path)
        if home.children is None:
            raise InvalidArgumentError(f"{path} is a file")
        if trash := home.children.get(_TRASH):
            if trash.children is None or trash.record.owner != user.name:
                raise InvalidArgumentError(f"{trash.path} is not a directory of {user.name}")
            if (current := trash.children.get(_CURRENT)) and current.children is None:
                raise InvalidArgumentError(f"{current.path} is a file")
        return home

    def _choose_target(self, user: User, inode: Inode, home: Inode) -> tuple[Inode, list[str]]:
        """Return an existing directory, and the missing names below it that lead to the target.

        If the full path would exceed a limit, the target is directly in `Current`.
        """
        source = inode.path
        suffixes = [descendant.path[len(source) :] for descendant in inode.walk_subtree()]
        extra_bytes = max(len(suffix.encode()) for suffix in suffixes) + _CHECKPOINT_EXTRA_BYTES
        extra_depth = max(suffix.count("/") for suffix in suffixes)
        for relative_names in (paths.split_path(source), [inode.record.name]):
            directory, names = self._resolve_collisions(home, [_TRASH, _CURRENT, *relative_names])
            target = "/".join([directory.path, *names])
            if (
                len(target.encode()) + extra_bytes > paths.MAX_PATH_BYTES
                or target.count("/") + extra_depth > paths.MAX_DEPTH
            ):
                reason = "a path in it would be too long"
            elif not self._can_add_directories(user.name, len(names) - 1):
                reason = f"{user.name} is too far above the file quota"
            else:
                return directory, names
        raise InvalidArgumentError(reason)

    def _can_add_directories(self, owner: str, count: int) -> bool:
        quota = self._quotas.get_quota(owner)
        return not (count and quota.HasField("file_limit")) or (
            quota.file_count + count <= quota.file_limit + _FILE_QUOTA_ALLOWANCE
        )

    def _resolve_collisions(self, directory: Inode, names: list[str]) -> tuple[Inode, list[str]]:
        """Follow `names` as far as they are directories, and make the next name unique."""
        while len(names) > 1 and directory.children:
            child = directory.children.get(names[0])
            if not child or child.children is None:
                break
            directory, names = child, names[1:]
        # As in Hadoop, the suffix is the time in milliseconds.
        suffixes = map(str, itertools.count(self._context.wall_ms))
        return directory, [_choose_unused_name(directory, names[0], suffixes), *names[1:]]

    def expunge_trash(self, user: User, is_immediate: bool) -> None:
        """Delete the expired checkpoints and checkpoint `Current`, or delete all of them."""
        home = self._namespace.find_inode(user, paths.get_home_directory(user.name))
        if not (trash := (home.children or {}).get(_TRASH)):
            return
        user.require_owner(trash)
        for directory in _list_managed_directories(trash):
            if is_immediate or (directory.record.name != _CURRENT and self._is_expired(directory)):
                self._inodes.unlink_subtree(directory)
            elif directory.record.name == _CURRENT:
                self._create_checkpoint(trash, directory)

    def handle_tick(self) -> None:
        context, interval = self._context, self._context.config.trash_interval
        if not interval or context.now < self._next_sweep_at:
            return
        self._next_sweep_at = context.now + min(interval / 10, _MAX_SWEEP_PERIOD_SECONDS)
        for trash in self._list_trash_directories():
            for directory in _list_managed_directories(trash):
                if not directory.record.HasField("trash_uptime_seconds"):
                    self._reset_age(directory)
                elif not self._is_expired(directory):
                    self._save_uptime()
                elif directory.record.name == _CURRENT:
                    self._create_checkpoint(trash, directory)
                else:
                    context.log_message(f"Deleted the trash checkpoint {directory.path}.")
                    self._inodes.unlink_subtree(directory)

    def _list_trash_directories(self) -> list[Inode]:
        users = (self._inodes.root.children or {}).get("user")
        homes = users.children.values() if users and users.children else ()
        return [
            home.children[_TRASH] for home in homes if home.children and _TRASH in home.children
        ]

    def _create_checkpoint(self, trash: Inode, current: Inode) -> None:
        timestamp = time.strftime("%y%m%d%H%M%S", time.gmtime(self._context.wall_ms // 1000))
        suffixes = (f"-{number}" for number in itertools.count(1))
        self._inodes.link_inode(current, trash, _choose_unused_name(trash, timestamp, suffixes))
        self._reset_age(current)

    def _get_uptime(self) -> float:
        return self._uptime_at_start + self._context.now

    def _save_uptime(self) -> None:
        self._context.cluster.uptime_seconds = self._get_uptime()
        self._context.save_cluster()

    def _reset_age(self, directory: Inode) -> None:
        directory.record.trash_uptime_seconds = self._get_uptime()
        self._inodes.save_inode(directory)
        self._save_uptime()

    def _is_expired(self, directory: Inode) -> bool:
        record = directory.record
        age = self._get_uptime() - record.trash_uptime_seconds
        return (
            record.HasField("trash_uptime_seconds") and age >= self._context.config.trash_interval
        )


def _list_managed_directories(trash: Inode) -> list[Inode]:
    """Return `Current` and the checkpoints. As in Hadoop, other entries are never deleted."""
    return [
        child
        for name, child in (trash.children or {}).items()
        if child.children is not None and (name == _CURRENT or _CHECKPOINT_NAME.fullmatch(name))
    ]


def _choose_unused_name(directory: Inode, name: str, suffixes: Iterator[str]) -> str:
    candidate = name
    while candidate in (directory.children or ()):
        suffix = next(suffixes)
        stem = name.encode()[: paths.MAX_NAME_BYTES - len(suffix)].decode(errors="ignore")
        candidate = stem + suffix
    return candidate
