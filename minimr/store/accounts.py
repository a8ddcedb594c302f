"""The names that a personal account may have."""

import ntpath
import re

from minimr.errors import InvalidArgumentError

MAX_NEW_USERS = 10_000  # In one request.
_ACCOUNT_NAME = re.compile(r"[^\W_][\w.@+-]{0,63}")


def check_account_name(name: str) -> None:
    """Raise unless `name` can name a home directory, and a local directory on every system."""
    if not _ACCOUNT_NAME.fullmatch(name) or ntpath.isreserved(name):
        raise InvalidArgumentError(
            f"{name[:100]!r} cannot name an account. A name has up to 64 letters, digits and "
            "`_.@+-`, starts with a letter or digit, and is not reserved on Windows."
        )
