"""Reads and creates the file that `key_file` names: cluster.pem, user.pem or worker.pem.

cluster.pem is a private key and a self-signed certificate. The other two have a private key, a
certificate that cluster.pem has signed, and the certificate of cluster.pem.
"""

from collections.abc import Collection
from pathlib import Path

lazy from cryptography import x509

from minimr.errors import InvalidArgumentError
from minimr.util.atomic_files import ensure_private_file

from .pem import TlsCredentials
lazy from .certificates import generate_cluster_key
lazy from .principal import Principal, Role, parse_names


def read_credentials(file: str) -> TlsCredentials:
    """Parse the PEM file `file`. Raise InvalidArgumentError if it is unreadable or incomplete."""
    try:
        content = Path(file).read_bytes()
    except OSError as error:
        raise InvalidArgumentError(
            f"Cannot read the cluster's key {file}: {error.strerror}. Get {Path(file).name} from "
            "the cluster's administrator, or set `key_file` in cluster.yaml."
        ) from None
    if not (credentials := TlsCredentials.decode(content)):
        raise InvalidArgumentError(
            f"{file} is not a whole {Path(file).name}: it must contain a PEM private key and a "
            "certificate. Copy it again."
        )
    return credentials


def parse_principal(credentials: TlsCredentials) -> Principal:
    """Return the identity that a server sees in `credentials`. The signature is not verified."""
    if credentials.is_cluster_key:
        return Principal(Role.CLUSTER_KEY)
    try:
        extensions = x509.load_pem_x509_certificate(credentials.certificate).extensions
        names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        uris = names.get_values_for_type(x509.UniformResourceIdentifier)
        return parse_names(tuple(uri.encode() for uri in uris))
    except ValueError, x509.ExtensionNotFound:
        raise InvalidArgumentError(
            "The certificate in `key_file` is corrupt, or minimr did not issue it. Copy it again."
        ) from None


def find_principal(file: str) -> Principal:
    """Return the identity in `file`, or the cluster key's if it cannot be read.

    The master may be about to generate the file, and `down` must work with a corrupt one.
    """
    try:
        credentials = read_credentials(file)
    except InvalidArgumentError:
        return Principal(Role.CLUSTER_KEY)
    return parse_principal(credentials)


def require_role(file: str, roles: Collection[Role], command: str) -> None:
    """Raise unless `file` is the cluster key or has one of the `roles` that `command` accepts."""
    principal = find_principal(file)
    if principal.role == Role.CLUSTER_KEY or principal.role in roles:
        return
    file_names = " or ".join([*(f"a {role}.pem" for role in roles), "cluster.pem"])
    remedy = (
        "On this machine, run `minimr worker`."
        if principal.role == Role.WORKER
        else "The administrator runs the cluster, so a user has nothing to start or stop."
    )
    raise InvalidArgumentError(
        f"{command} needs {file_names}, but {file} is the credential of {principal.describe()}. "
        f"{remedy}"
    )


def ensure_credentials(file: str) -> None:
    """Generate a new cluster key in `file`, unless it exists."""
    ensure_private_file(Path(file), lambda: generate_cluster_key().encode())
