"""`Principal`: the identity in a peer's certificate."""

import enum
import functools
import urllib.parse
from dataclasses import dataclass

from .errors import ServicerContext

_URI_PREFIX = "minimr://"


class Role(enum.StrEnum):
    CLUSTER_KEY = "key"  # Holds cluster.pem, so it can issue any certificate and use any name.
    USER = "user"
    WORKER = "worker"
    TASK = "task"


@dataclass(frozen=True)
class Principal:
    role: Role
    name: str = ""  # A user's name, or a task's job id.
    credential_id: str = ""  # Random. Revocation applies to it, so the name can be issued again.

    @property
    def uri(self) -> str:
        """The subject alternative name that carries the principal in a certificate."""
        name = urllib.parse.quote(self.name, safe="")
        return f"{_URI_PREFIX}{self.role}/{name}/{self.credential_id}"

    def describe(self) -> str:
        match self.role:
            case Role.CLUSTER_KEY:
                return "the cluster's key"
            case Role.USER:
                return f"the user {self.name}"
            case Role.WORKER:
                return "a worker"
            case Role.TASK:
                return f"a task of {self.name}"


def get_principal(context: ServicerContext) -> Principal:
    """Return the caller of an RPC. TLS has verified that cluster.pem signed its certificate."""
    return parse_names(tuple(context.peer_identities() or ()))


@functools.lru_cache(maxsize=4096)
def parse_names(names: tuple[bytes, ...]) -> Principal:
    for name in map(bytes.decode, names):
        if name.startswith(_URI_PREFIX):
            role, quoted_name, credential_id = name.removeprefix(_URI_PREFIX).split("/")
            return Principal(Role(role), urllib.parse.unquote(quoted_name), credential_id)
    if names != (b"minimr",):
        raise ValueError(f"A certificate with the names {names} has no role.")
    return Principal(Role.CLUSTER_KEY)
