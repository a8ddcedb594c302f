"""Administrative operations, available as `cluster.admin`."""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal
lazy import unicodedata

from minimr.config import ClusterConfig
from minimr.errors import (
    InvalidArgumentError,
    MinimrError,
    PathError,
    PermissionDeniedError,
    StorageUnavailableError,
)
from minimr.rpc.master_client import MasterClient, generate_request_id
from minimr.rpc.transport import TRANSFER_TIMEOUT_SECONDS
from minimr.store import DEFAULT_BALANCE_BANDWIDTH, DEFAULT_BALANCE_THRESHOLD
from minimr.stubs.admin_pb2 import (
    AddUsersRequest,
    AdminRequest,
    AuditRequest,
    DrainRequest,
    ForgetRequest,
    RevokeRequest,
    SetQuotaRequest,
)
from minimr.stubs.store_pb2 import Empty
from minimr.util import platform_support
from minimr.util.units import Size, format_count
lazy from minimr.rpc.certificates import generate_credential_id, issue_credentials
lazy from minimr.rpc.credentials import parse_principal
lazy from minimr.rpc.pem import TlsCredentials
lazy from minimr.rpc.principal import Principal, Role
lazy from minimr.store.accounts import check_account_name

lazy from .accounts import AccountStatus, AuditEntry
lazy from .balancing import BalanceStatus, run_balancer
lazy from .cluster_status import ClusterStatus
lazy from .credential_files import UserDirectory, write_worker_files

type AddUserOutcome = Literal["added", "replaced", "reinstated", "recovered", "exists", "revoked"]


class Admin:
    """Accounts, quotas, the audit log, backups, workers and balancing. Requires the superuser."""

    def __init__(
        self,
        config: ClusterConfig,
        master_client: MasterClient,
        user: str,
        get_status: Callable[[], ClusterStatus],
    ) -> None:
        self._config = config
        self._master_client = master_client
        self._user = user
        self._get_status = get_status

    def backup(self, file: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Save the master's metadata in an owner-only file, for `minimr master --restore`.

        Args:
            file: The local path to write. The write is atomic.
            overwrite: Whether to replace `file` if it exists.

        Raises:
            InvalidArgumentError: `file` exists and `overwrite` is false, `file` is not a regular
                file, or its directory does not exist.
        """
        if os.path.lexists(file) and not overwrite:
            raise InvalidArgumentError(
                f"{file} exists. Choose another name, or replace it with --overwrite."
            )
        target = Path(file).resolve()
        if os.path.exists(file) and not os.path.isfile(file):
            raise InvalidArgumentError(
                f"{file} is not a regular file. Choose another name for the backup."
            )
        if not target.parent.is_dir():
            raise InvalidArgumentError(
                f"Cannot save the backup: the directory {Path(file).parent} does not exist."
            )

        def download_backup(request: AdminRequest, timeout: float) -> None:
            # The directory is owner-only, so nobody can open the file before its mode is set.
            with tempfile.TemporaryDirectory(prefix=".minimr-", dir=target.parent) as directory:
                temporary_path = Path(directory, target.name)
                with temporary_path.open("xb") as output:
                    platform_support.make_private(temporary_path)
                    chunks = self._master_client.admin.Backup(
                        request, timeout=TRANSFER_TIMEOUT_SECONDS
                    )
                    output.writelines(chunk.data for chunk in chunks)
                    output.flush()
                    platform_support.sync_file(output.fileno())
                platform_support.retry_on_sharing_violation(lambda: temporary_path.replace(target))
            platform_support.sync_directory(target.parent)

        self._master_client.call_unary(download_backup, AdminRequest(user=self._user))

    def decommission(self, worker: str, on_progress: Callable[[int], object] = bool) -> None:
        """Re-replicate a worker's blocks elsewhere, and return once it can be shut down.

        Args:
            worker: The worker's name, address or id.
            on_progress: Called about four times a second with the number of blocks left to move.

        Raises:
            StorageUnavailableError: The remaining blocks cannot be replicated, or the worker died
                or was recommissioned before it was drained.
        """
        self._send_drain_request(worker, cancel=False)
        while True:
            workers = self._get_status().workers
            matches = [w for w in workers if worker in (w.name, w.address, w.id)]
            status = min(
                matches, key=lambda w: w.state not in ("draining", "unhealthy"), default=None
            )
            if status and status.state == "drained":
                return
            if not status or status.state not in ("draining", "unhealthy"):
                raise StorageUnavailableError(
                    f"{worker} disconnected or was recommissioned before it was drained."
                )
            if status.blocks_to_move == status.blocks_stuck > 0 and status.error:
                raise StorageUnavailableError(
                    f"{worker} may hold the only replica of "
                    f"{format_count(status.blocks_stuck, 'block')}, so keep its disk: "
                    f"{status.error}"
                )
            if status.blocks_to_move == status.blocks_stuck > 0:
                raise StorageUnavailableError(
                    f"Too few workers remain: {format_count(status.blocks_stuck, 'block')} of "
                    f"{worker} cannot be fully replicated without it, so keep it running. Add a "
                    "worker, free disk space, or lower the replication with `minimr fs -setrep`; "
                    "draining continues meanwhile. To cancel, run "
                    f"`minimr admin decommission --cancel {worker}`."
                )
            on_progress(status.blocks_to_move)
            time.sleep(0.25)

    def recommission(self, worker: str) -> None:
        """Cancel the decommissioning of `worker`, which is a name, an address or an id."""
        self._send_drain_request(worker, cancel=True)

    def _send_drain_request(self, worker: str, cancel: bool) -> None:
        request = DrainRequest(user=self._user, worker=worker, cancel=cancel)
        self._master_client.call_unary(self._master_client.admin.Drain, request)

    def forget(self, worker: str, force: bool = False) -> None:
        """Remove a dead worker from the cluster, and re-replicate its blocks without delay.

        Nothing on its disk is deleted. If it is started again, it joins with its blocks.

        Args:
            worker: The worker's name, address or id.
            force: Whether to forget it even if it may hold the only replica of a block.

        Raises:
            InvalidArgumentError: The worker is live, unknown or ambiguous, or it needs `force`.
        """
        request = ForgetRequest(
            request_id=generate_request_id(), user=self._user, worker=worker, force=force
        )
        self._master_client.call_unary(self._master_client.admin.Forget, request)

    def balance(
        self,
        bandwidth: int | str = DEFAULT_BALANCE_BANDWIDTH,
        threshold: float = DEFAULT_BALANCE_THRESHOLD,
        on_progress: Callable[[BalanceStatus], object] | None = None,
    ) -> BalanceStatus:
        """Move blocks until the workers store about the same bytes, or no move can help.

        If the call is interrupted, the moves in progress finish and no others start.

        Args:
            bandwidth: Bytes per second for the whole cluster, or a size such as "20MiB".
            threshold: How far a worker's bytes may be from the mean, in percent of the mean.
            on_progress: Called about four times a second.

        Raises:
            StorageUnavailableError: No worker can take part, copies keep failing, files change as
                fast as blocks move, or another call is balancing.
        """
        return run_balancer(self._master_client, self._user, bandwidth, threshold, on_progress)

    def add_users(self, names: Iterable[str]) -> dict[str, bytes]:
        """Create an account and a private home directory for each of `names`.

        A name that has an account keeps its files, and its previous credential is revoked.

        Returns:
            The content of each user's user.pem, by name.
        """
        credentials = {name: self._issue_user_credentials(name) for name in names}
        self._register_credentials(credentials)
        return {name: each.encode() for name, each in credentials.items()}

    def write_user_files(
        self, names: Iterable[str], output_directory: str | os.PathLike[str], replace: bool = False
    ) -> dict[str, AddUserOutcome]:
        """Create accounts, and write NAME/cluster.yaml and NAME/user.pem in `output_directory`.

        After a failure, call it again with the same arguments.

        Args:
            names: The account names.
            output_directory: A local directory, which is created if necessary.
            replace: Whether a name that has an account gets a new credential, or is skipped.

        Returns:
            The outcome for each name. "exists" and "revoked" were skipped, and "recovered" got the
            credential of an interrupted call.

        Raises:
            InvalidArgumentError: A name is invalid or differs from another only in case, or a file
                to be replaced belongs to another cluster.
        """
        accounts = {account.name: account for account in self.list_users()}
        names = [unicodedata.normalize("NFC", name) for name in names]
        _check_new_names(names, accounts)
        directories = {
            name: UserDirectory(self._config, Path(output_directory), name) for name in names
        }
        outcomes: dict[str, AddUserOutcome] = {}
        for name, directory in directories.items():
            if name not in accounts:
                outcomes[name] = "added"
            elif directory.has_valid_pending_file():
                directory.commit_pending_file()
                outcomes[name] = "replaced" if replace else "recovered"
            elif accounts[name].is_revoked:
                outcomes[name] = "reinstated" if replace else "revoked"
            else:
                outcomes[name] = "replaced" if replace else "exists"
        if selected := {n: d for n, d in directories.items() if replace or n not in accounts}:
            self._issue_user_files(selected)
        return outcomes

    def _issue_user_files(self, directories: dict[str, UserDirectory]) -> None:
        for directory in directories.values():
            directory.check_replaceable(self._master_client.credentials)
        credentials = {name: self._issue_user_credentials(name) for name in directories}
        may_be_registered = False
        try:
            for name, directory in directories.items():
                directory.write_pending_file(credentials[name])
            may_be_registered = True
            try:
                self._register_credentials(credentials)
            except InvalidArgumentError, PathError, PermissionDeniedError:
                may_be_registered = False  # The master refused the whole request.
                raise
            for directory in directories.values():
                directory.commit_pending_file()
        except (MinimrError, OSError) as error:
            if not may_be_registered:
                raise
            raise MinimrError(
                f"{str(error).rstrip('.')}. The new credentials may be in effect, and are saved as "
                "user.pem.pending. Run the same command again to finish."
            ) from error
        finally:
            if not may_be_registered:
                for directory in directories.values():
                    directory.discard_pending_file()

    def _issue_user_credentials(self, name: str) -> TlsCredentials:
        principal = Principal(Role.USER, name, generate_credential_id())
        return issue_credentials(self._master_client.credentials, principal)

    def _register_credentials(self, credentials: dict[str, TlsCredentials]) -> None:
        ids = {name: parse_principal(each).credential_id for name, each in credentials.items()}
        request = AddUsersRequest(user=self._user, credential_ids=ids)
        self._master_client.call_unary(self._master_client.admin.AddUsers, request)

    def list_users(self) -> list[AccountStatus]:
        """Return the accounts, including revoked ones, sorted by name."""
        request = AdminRequest(user=self._user)
        reply = self._master_client.call_unary(self._master_client.admin.ListUsers, request)
        return [AccountStatus.from_message(account) for account in reply.accounts]

    def revoke_user(self, name: str) -> None:
        """Refuse the user's credential from now on, and kill the user's jobs. Files are kept."""
        request = RevokeRequest(user=self._user, name=name)
        self._master_client.call_unary(self._master_client.admin.Revoke, request)

    def add_worker(self, output_directory: str | os.PathLike[str]) -> None:
        """Write a cluster.yaml and a new worker.pem to the local `output_directory`."""
        write_worker_files(self._config, Path(output_directory))

    def revoke_worker(self, worker: str) -> list[str]:
        """Refuse the worker.pem of `worker`, which is a name, an address or an id.

        Returns:
            The names of all workers that use that worker.pem. Each of them exits.
        """
        client = self._master_client
        status = client.call_unary(client.cluster.Status, Empty())
        known = [*(w.registration for w in status.workers), *status.former_workers]
        client.call_unary(client.admin.Revoke, RevokeRequest(user=self._user, worker=worker))
        ids = {r.credential_id for r in known if worker in (r.peer.name, r.peer.address, r.peer.id)}
        return sorted({r.peer.name for r in known if r.credential_id in ids - {""}}) or [worker]

    def set_quota(
        self, name: str, space: int | str | None = None, files: int | str | None = None
    ) -> None:
        """Limit what the user `name` may own. "none" removes a limit, and None leaves it as it is.

        Args:
            name: The user.
            space: Bytes, or a size such as "20GiB". Each replica counts.
            files: The number of files and directories.
        """
        request = SetQuotaRequest(
            user=self._user,
            name=name,
            space_limit=_parse_limit(space, Size.parse, "a size such as 20GiB"),
            file_limit=_parse_limit(files, int, "a number of files"),
        )
        self._master_client.call_unary(self._master_client.admin.SetQuota, request)

    def read_audit_log(
        self, user: str = "", text: str = "", limit: int | None = None
    ) -> list[AuditEntry]:
        """Return entries of the audit log, oldest first.

        Args:
            user: If set, only the entries of this user.
            text: If set, only the entries whose `detail` contains it.
            limit: If set, only this many of the newest matching entries.
        """

        def download_entries(request: AuditRequest, timeout: float) -> list[AuditEntry]:
            pages = self._master_client.admin.Audit(request, timeout=TRANSFER_TIMEOUT_SECONDS)
            return [AuditEntry.from_message(entry) for page in pages for entry in page.entries]

        request = AuditRequest(user=self._user, name=user, text=text, limit=limit or 0)
        return self._master_client.call_unary(download_entries, request)[::-1]

    def purge(self) -> int:
        """Delete the blocks that are absent from the master's metadata.

        Returns:
            The number of replicas deleted.
        """
        request = AdminRequest(user=self._user)
        return self._master_client.call_unary(
            self._master_client.admin.Purge, request
        ).replica_count


def _check_new_names(names: Iterable[str], existing_names: Iterable[str]) -> None:
    """Names that differ only in case would share a local directory on Windows and macOS."""
    spellings = {name.casefold(): name for name in existing_names}
    for name in names:
        check_account_name(name)
        if (other := spellings.setdefault(name.casefold(), name)) != name:
            raise InvalidArgumentError(
                f"The names {other} and {name} differ only in case. For one person, write {other}; "
                "for two, choose another name."
            )


def _parse_limit(value: int | str | None, parse: Callable[[str], int], expected: str) -> int | None:
    """Return the value for a limit of `SetQuotaRequest`."""
    if value is None:
        return None
    if str(value).lower() == "none":
        return -1
    with contextlib.suppress(ValueError):
        if 0 <= (limit := parse(str(value))) < 1 << 63:
            return limit
    raise InvalidArgumentError(f"{value!r} is not a valid quota. Specify {expected}, or `none`.")
