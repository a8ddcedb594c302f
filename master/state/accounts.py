"""Personal accounts, their limits, and the credentials that have been revoked.

Limits and the sandbox apply by user name, so they also hold when the administrator submits a
student's job under that student's name.
"""

from collections.abc import Mapping

from minimr.errors import InvalidArgumentError, PermissionDeniedError
from minimr.stubs.admin_pb2 import SetQuotaRequest
from minimr.stubs.records_pb2 import AccountRecord
from minimr.stubs.store_pb2 import Empty

from .context import MasterContext, MetadataReader

GROUP = "supergroup"  # The default group of a file. No account may have this name.
_NO_LIMIT = -1


class AccountRegistry:
    def __init__(self, context: MasterContext, metadata: MetadataReader) -> None:
        self._context = context
        self.by_name = {
            name: AccountRecord.FromString(data) for name, data in metadata.read_rows("accounts")
        }
        self.revoked_ids = {credential_id for credential_id, _ in metadata.read_rows("revocations")}

    def is_personal(self, name: str) -> bool:
        """Return whether the user `name` has, or had, a personal credential."""
        return name in self.by_name and bool(self.by_name[name].credential_id)

    def check_credential(self, name: str, credential_id: str) -> None:
        """Raise PermissionDeniedError unless it is the current credential of the user `name`."""
        if credential_id in self.revoked_ids:
            raise PermissionDeniedError(
                f"This user.pem of {name} has been revoked. Ask the cluster's administrator."
            )
        if not self.is_personal(name) or self.by_name[name].credential_id != credential_id:
            raise PermissionDeniedError(
                f"The master has no account for this user.pem of {name}. Ask the cluster's "
                "administrator for a new one."
            )
        if name == self._context.config.superuser:
            raise PermissionDeniedError(
                f"{name} is now the `superuser`, which needs cluster.pem and not a user.pem."
            )

    def check_new_names(self, credential_ids: Mapping[str, str]) -> None:
        for name in credential_ids.keys() & {self._context.config.superuser, GROUP}:
            raise InvalidArgumentError(f"The name {name} is reserved. Choose another user name.")

    def set_credential(self, name: str, credential_id: str) -> None:
        account = self._get_or_create(name)
        if account.credential_id not in ("", credential_id):
            self.revoke_credential(account.credential_id)
        account.credential_id = credential_id

    def revoke_credential(self, credential_id: str) -> None:
        self.revoked_ids.add(credential_id)
        self._context.save_record("revocations", credential_id, Empty())

    def find_account(self, name: str) -> AccountRecord:
        if not self.is_personal(name):
            raise InvalidArgumentError(
                f"There is no account {name}. `minimr admin list-users` shows the accounts."
            )
        return self.by_name[name]

    def set_limits(self, request: SetQuotaRequest) -> None:
        account = self._get_or_create(request.name)
        if request.HasField("space_limit"):
            account.space_limit = request.space_limit
        if request.HasField("file_limit"):
            account.file_limit = request.file_limit

    def get_limits(self, name: str) -> tuple[int | None, int | None]:
        """Return the user's limits on space and on files. None means no limit."""
        if not (account := self.by_name.get(name)):
            return None, None
        config = self._context.config
        defaults = (config.user_quota, config.user_max_files) if account.credential_id else (0, 0)
        space, files = (default or _NO_LIMIT for default in defaults)
        space = account.space_limit if account.HasField("space_limit") else space
        files = account.file_limit if account.HasField("file_limit") else files
        return None if space == _NO_LIMIT else space, None if files == _NO_LIMIT else files

    def _get_or_create(self, name: str) -> AccountRecord:
        """Return the account, which is saved with the changes that the caller makes to it."""
        new_account = AccountRecord(name=name, created_ms=self._context.wall_ms)
        account = self.by_name.setdefault(name, new_account)
        self._context.save_record("accounts", name, account)
        return account
