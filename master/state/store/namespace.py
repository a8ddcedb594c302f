"""Namespace operations. Each one runs all its checks before it changes any state."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from minimr.errors import (
    DirectoryNotEmptyError,
    InvalidArgumentError,
    PathExistsError,
    PathIsDirectoryError,
    PathNotDirectoryError,
    PathNotFoundError,
    PermissionDeniedError,
)
from minimr.job import outputs
from minimr.master.state.accounts import AccountRegistry
from minimr.master.state.context import MasterContext
from minimr.store import check_block_count, paths
from minimr.stubs.store_pb2 import (
    CommitFile,
    Delete,
    FileBlocks,
    InodeStatus,
    ListRequest,
    SetAttributes,
)

from .inodes import FILE_MODE, Inode, InodeTable
from .permissions import EXECUTE, READ, WRITE, User
from .quotas import QuotaManager
from .replicas import ReplicaMap


class _PathResolution(NamedTuple):
    """The result of resolving a path as far as it exists."""

    path: str
    inode: Inode  # The deepest existing inode.
    missing: list[str]  # The path components below `inode` that do not exist.


class Namespace:
    def __init__(
        self,
        context: MasterContext,
        inodes: InodeTable,
        replicas: ReplicaMap,
        accounts: AccountRegistry,
        quotas: QuotaManager,
    ) -> None:
        self._accounts = accounts
        self._quotas = quotas
        self._context = context
        self._inodes = inodes
        self._replicas = replicas
        # The id of the running job that will write each output path.
        self.reserved: dict[str, str] = {}

    def get_user(self, name: str) -> User:
        return User(name, name == self._context.config.superuser)

    def require_superuser(self, name: str) -> None:
        if not self.get_user(name).is_superuser:
            raise PermissionDeniedError(
                f"Access denied for user {name}: this operation requires the superuser, "
                f"{self._context.config.superuser}. Set MINIMR_USER to that name if it is yours."
            )

    def _resolve_path(self, user: User, path: str, make_home: bool = True) -> _PathResolution:
        names = paths.split_path(path)
        inode = self._inodes.root
        for depth, name in enumerate(names):
            if inode.children is None:
                raise PathNotDirectoryError(path, f"{inode.path} is a file")
            user.require_access(EXECUTE, inode)
            if name not in inode.children:
                if not make_home or depth > 1 or names[:2] != ["user", user.name]:
                    return _PathResolution(path, inode, names[depth:])
                home = (
                    self._inodes.create_directory(user.name)
                    if depth
                    else self._inodes.create_sticky_directory()
                )
                self._inodes.link_inode(home, inode, name)
            inode = inode.children[name]
        return _PathResolution(path, inode, [])

    def check_home_available(self, name: str) -> None:
        resolution = self._resolve_path(
            self._get_superuser(), paths.get_home_directory(name), False
        )
        if not resolution.missing and resolution.inode.children is None:
            raise PathNotDirectoryError(resolution.path, "move that file, and add the user again")

    def assign_home(self, name: str) -> None:
        """Create the home directory of `name`, or take over an existing one, with mode 700."""
        superuser, path = self._get_superuser(), paths.get_home_directory(name)
        if not self._inodes.root.children or "user" not in self._inodes.root.children:
            self._inodes.link_inode(
                self._inodes.create_sticky_directory(), self._inodes.root, "user"
            )
        if (resolution := self._resolve_path(superuser, path, make_home=False)).missing:
            self._link_at_path(superuser, resolution, self._inodes.create_directory(name))
        self._inodes.set_attributes(self.find_inode(superuser, path), owner=name, mode=0o700)

    def _get_superuser(self) -> User:
        return self.get_user(self._context.config.superuser)

    def find_inode(self, user: User, path: str, access: int = 0) -> Inode:
        resolution = self._resolve_path(user, path)
        if resolution.missing:
            raise PathNotFoundError(path)
        user.require_access(access, resolution.inode)
        return resolution.inode

    def require_readable(self, user: User, file: Inode) -> None:
        """Raise unless `user` may read `file`. Only its owner may read an unlinked file."""
        if file.parent:
            self.find_inode(user, file.path, READ)
        elif not user.is_owner(file):
            raise PermissionDeniedError(
                f"Permission denied: file {file.record.id} belongs to {file.record.owner}."
            )

    def list_entries(self, request: ListRequest) -> Iterator[InodeStatus]:
        """Check permissions eagerly and list lazily, so a listing may interleave with changes."""
        user = self.get_user(request.user)
        subtree_root = self.find_inode(user, request.path, request.access)
        if request.depth != ListRequest.SELF and subtree_root.children is not None:
            user.require_access(READ | EXECUTE, subtree_root)

        def iterate_entries(inode: Inode, path: str, levels: int) -> Iterator[InodeStatus]:
            entry = inode.to_status(path)
            entry.is_access_denied = entry.is_directory and not user.has_access(
                READ | EXECUTE, inode
            )
            yield entry
            if levels and inode.children and not entry.is_access_denied:
                for name, child in sorted(inode.children.items()):
                    yield from iterate_entries(child, paths.join_path(path, name), levels - 1)

        return iterate_entries(subtree_root, request.path, (0, 1, paths.MAX_DEPTH)[request.depth])

    def make_directory(self, user: User, path: str, parents: bool) -> None:
        resolution = self._resolve_path(
            user, path, make_home=path != paths.get_home_directory(user.name)
        )
        if resolution.missing:
            self._check_creatable(user, resolution, parents)
            self._quotas.check_quota(user.name, file_count=len(resolution.missing))
            self._link_at_path(user, resolution, self._inodes.create_directory(user.name))
        elif resolution.inode.children is None:
            raise PathNotDirectoryError(path)
        elif not parents:
            raise PathExistsError(path)

    def commit_file(self, user: User, request: CommitFile) -> None:
        """Create, replace or append to a file atomically."""
        self._replicas.check_committable(request.content)
        resolution = self._resolve_path(user, request.path)
        mode = request.mode & 0o1777 if request.HasField("mode") else FILE_MODE
        if resolution.missing:
            self._check_creatable(user, resolution, request.parents)
            self._quotas.check_new_files(user.name, [request.content], len(resolution.missing))
            self._link_at_path(
                user, resolution, self._inodes.create_file(user.name, request.content, mode)
            )
            return
        old = resolution.inode
        if old.children is not None:
            raise PathIsDirectoryError(request.path)
        if request.if_exists == CommitFile.REFUSE:
            raise PathExistsError(request.path)
        if request.if_exists == CommitFile.APPEND:
            user.require_access(WRITE, old)
            check_block_count(len(old.record.blocks) + len(request.content.blocks))
            appended = FileBlocks(blocks=request.content.blocks, replication=old.record.replication)
            self._quotas.check_new_files(old.record.owner, [appended], file_count=0)
            self._inodes.append_blocks(old, request.content)
        else:
            user.require_unlink(old)
            is_freed = old.record.owner == user.name and not old.reference_count
            freed_space = old.offsets[-1] * old.record.replication if is_freed else 0
            self._quotas.check_new_files(
                user.name, [request.content], int(not is_freed), freed_space
            )
            self._link_at_path(
                user,
                self._unlink_existing(old),
                self._inodes.create_file(user.name, request.content, mode),
            )

    def delete_path(self, user: User, request: Delete) -> None:
        self._inodes.unlink_subtree(self.find_deletable(user, request))

    def find_deletable(self, user: User, request: Delete) -> Inode:
        """Return the inode at `request.path`. Raise unless `user` may delete it."""
        inode = self.find_inode(user, request.path)
        if inode.children is None and request.scope == Delete.EMPTY_DIRECTORY:
            raise PathNotDirectoryError(request.path)
        if inode.children is not None and request.scope == Delete.FILE:
            raise PathIsDirectoryError(request.path)
        if not inode.parent:
            raise InvalidArgumentError(
                "Refusing to delete `/', the root of the store. Specify a path below it."
            )
        if inode.children and request.scope != Delete.TREE:
            raise DirectoryNotEmptyError(request.path)
        user.require_delete(inode)
        return inode

    def rename_path(self, user: User, source: str, target: str) -> None:
        inode = self.find_inode(user, source)
        if paths.is_within(target, source):
            reason = "are identical" if source == target else "is a subdirectory of itself"
            raise InvalidArgumentError(f"`{source}' to `{target}': {reason}")
        resolution = self._resolve_path(user, target)
        if not resolution.missing:
            raise PathExistsError(target)
        user.require_unlink(inode)
        self._check_creatable(user, resolution, parents=False)
        if len(target.encode()) > len(source.encode()) or target.count("/") > source.count("/"):
            for descendant in inode.walk_subtree():
                moved = target + descendant.path[len(source) :]
                paths.check_path_size(len(moved.encode()), moved.count("/"))
        self._link_at_path(user, resolution, inode)

    def set_attributes(self, user: User, change: SetAttributes) -> None:
        inode = self.find_inode(user, change.path)
        record = inode.record
        attributes = {
            field.name: value for field, value in change.ListFields() if field.name != "path"
        }
        if attributes.keys() & {"mode", "owner", "group"}:
            user.require_owner(inode)
        else:
            user.require_access(WRITE, inode)
        if attributes.get("owner", record.owner) != record.owner and not user.is_superuser:
            raise PermissionDeniedError(
                f"Cannot change the owner of {change.path} to {change.owner}: user "
                f"{user.name} is not the superuser."
            )
        if "replication" in attributes and record.is_directory:
            raise PathIsDirectoryError(change.path)
        if "replication" in attributes and not user.is_superuser:
            self._quotas.check_replication(user.name, change.replication)
            added_space = inode.offsets[-1] * (change.replication - record.replication)
            self._quotas.check_quota(record.owner, added_space, includes_reserved=True)
        self._inodes.set_attributes(inode, **attributes)
        if "replication" in attributes:
            self._replicas.dirty_blocks.update(dict.fromkeys(block.id for block in record.blocks))

    def check_output(
        self,
        user: User,
        path: str,
        overwrite: bool,
        inputs: Sequence[str],
        names: Collection[str] = (),
    ) -> None:
        """Raise if a job of `user` could not currently commit its output to `path`.

        `names` are the output's files, if they are known.
        """
        self._check_reservable(user, path)
        for name in (outputs.LONGEST_PART_NAME, *names, *outputs.list_marker_names(names)):
            paths.split_path(paths.join_path(path, name))  # Checks the length.
        resolution = self._resolve_path(user, path)
        if resolution.missing:
            self._check_creatable(user, resolution, parents=True)
            return
        children = resolution.inode.children
        entries = None
        if children is not None:
            entries = [(name, child.record.is_directory) for name, child in children.items()]
            entries += (
                (f"{name}/{inner_name}", inner.record.is_directory)
                for name, child in children.items()
                if outputs.NAMED_OUTPUT_MARKER in (child.children or ())
                for inner_name, inner in (child.children or {}).items()
            )
        contains_input = any(paths.is_within(file, path) for file in inputs)
        outputs.check_replaceable(path, overwrite, entries, contains_input)
        user.require_delete(resolution.inode)

    def check_output_quota(self, user: User, files: Collection[str]) -> None:
        """Raise unless `user` may own the directories and markers for the output's `files`."""
        directories = {parent for name in files for parent in PurePosixPath(name).parents}
        self._quotas.check_quota(user.name, file_count=2 * len(directories))

    def check_merged_output(self, user: User, path: str, names: Collection[str]) -> None:
        """Raise if `user` could not add files with the relative `names` to the directory `path`.

        The directory may exist, because a Java job's own OutputFormat decides whether it may.
        """
        self._check_reservable(user, path)
        all_names = dict.fromkeys([*names, outputs.SUCCESS])
        for name in all_names:
            if any(str(parent) in all_names for parent in PurePosixPath(name).parents):
                raise PathNotDirectoryError(name, "its parent is also a file of the output")
            resolution = self._resolve_path(user, paths.join_path(path, name))
            if resolution.missing:
                self._check_creatable(user, resolution, parents=True)
            elif resolution.inode.children is not None:
                raise PathIsDirectoryError(resolution.path)
            else:
                user.require_unlink(resolution.inode)

    def _check_reservable(self, user: User, path: str) -> None:
        for other, job_id in self.reserved.items():
            if paths.is_within(other, path) or paths.is_within(path, other):
                raise InvalidArgumentError(f"{job_id} is running, and will write to {other}.")
        if path in ("/", "/user", paths.get_home_directory(user.name)):
            raise InvalidArgumentError(f"The output must be a new directory, not {path} itself.")

    def commit_output(self, user: User, path: str, files: dict[str, Inode], merge: bool) -> None:
        """Link `files` and markers below `path`. Unless `merge`, first delete what is at `path`.

        The caller must first call `check_merged_output` if `merge`, and otherwise `check_output`.
        """
        if not merge and not (resolution := self._resolve_path(user, path)).missing:
            self._inodes.unlink_subtree(resolution.inode)
        config = self._context.config
        empty = FileBlocks(replication=config.replication, block_size=config.block_size)
        marker_names = outputs.list_marker_names(() if merge else files)
        markers = ((name, self._inodes.create_file(user.name, empty)) for name in marker_names)
        for name, file in itertools.chain(files.items(), markers):
            target = self._resolve_path(user, paths.join_path(path, name))
            self._link_at_path(
                user, target if target.missing else self._unlink_existing(target.inode), file
            )

    def _check_creatable(self, user: User, resolution: _PathResolution, parents: bool) -> None:
        if len(resolution.missing) > 1 and not parents:
            raise PathNotFoundError(resolution.path.rpartition("/")[0])
        user.require_access(WRITE, resolution.inode)
        if self._accounts.is_personal(user.name):
            self._check_no_foreign_home(user, resolution)
        for path, job_id in self.reserved.items():
            if paths.is_within(resolution.path, path):
                raise PathExistsError(path, f"{job_id} is running, and will write there")

    def _check_no_foreign_home(self, user: User, resolution: _PathResolution) -> None:
        """Raise if creating the path would occupy the home directory of a future user."""
        names, home = paths.split_path(resolution.path), paths.get_home_directory(user.name)
        creates_home = names[0] == "user" and len(names) - len(resolution.missing) < 2
        if creates_home and not paths.is_within(resolution.path, home):
            raise PermissionDeniedError(
                f"Permission denied: {user.name} cannot create {resolution.path}. The home "
                f"directory of this account is {home}."
            )

    def _unlink_existing(self, old: Inode) -> _PathResolution:
        assert old.parent
        resolution = _PathResolution(old.path, old.parent, [old.record.name])
        self._inodes.unlink_subtree(old)
        return resolution

    def _link_at_path(self, user: User, resolution: _PathResolution, inode: Inode) -> None:
        directory = resolution.inode
        for name in resolution.missing[:-1]:
            parent, directory = directory, self._inodes.create_directory(user.name)
            self._inodes.link_inode(directory, parent, name)
        self._inodes.link_inode(inode, directory, resolution.missing[-1])
