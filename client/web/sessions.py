"""The credentials that a browser holds for the page.

They are not cookies, because a browser sends a host's cookies to every port, including servers
of other local users. The page keeps its session key in `localStorage`, which is scoped to the
port, and sends it in a header. The signing secret exists only in this process, so a server that
binds the port after the gateway has stopped receives nothing that is still valid.
"""

import hmac
import os
import urllib.parse

SESSION_HEADER = "X-Minimr-Session"


class Sessions:
    def __init__(self) -> None:
        self._secret = os.urandom(32)

    def issue_key(self, user: str, download_path: str = "") -> str:
        """Return a session key for all pages or, with `download_path`, only for that download."""
        quoted_user = urllib.parse.quote(user, safe="")
        message = f"{quoted_user}:{download_path}".encode()
        return f"{quoted_user}:{hmac.digest(self._secret, message, 'sha256').hex()}"

    def verify_key(self, key: str, download_path: str = "") -> str | None:
        """Return the user for whom `key` was issued with this `download_path`, or None."""
        if not key.isascii():
            return None
        user = urllib.parse.unquote(key.partition(":")[0])
        return user if hmac.compare_digest(key, self.issue_key(user, download_path)) else None
