"""Generates cluster.pem, and signs the certificates of users, workers and tasks with it.

Every certificate is valid from 1970 to 9999, because the clocks of lab machines are unreliable.
Access ends by revocation instead.
"""

import os
from datetime import datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from minimr.errors import PermissionDeniedError

from . import MASTER_SERVER_NAME, WORKER_SERVER_NAME
from .pem import TlsCredentials
from .principal import Principal, Role


def generate_cluster_key() -> TlsCredentials:
    """Return a self-signed CA certificate, which is also the master's server certificate."""
    private_key = _generate_private_key()
    builder = (
        _start_certificate(_make_name(MASTER_SERVER_NAME), MASTER_SERVER_NAME, private_key)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(MASTER_SERVER_NAME)]), False)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
    )
    certificate = _sign_certificate(builder, private_key)
    return TlsCredentials(_encode_private_key(private_key), certificate, certificate)


def generate_credential_id() -> str:
    return os.urandom(8).hex()


def issue_credentials(cluster_key: TlsCredentials, principal: Principal) -> TlsCredentials:
    """Return a new key and a certificate for `principal`.

    Only a worker's can serve, and only under the workers' server name. A worker that holds the
    cluster's key also keeps the master's name, which health checks use.
    """
    if not cluster_key.is_cluster_key:
        raise PermissionDeniedError(
            "Only cluster.pem can issue credentials. Ask the cluster's administrator."
        )
    names: list[x509.GeneralName] = [x509.UniformResourceIdentifier(principal.uri)]
    usages = [ExtendedKeyUsageOID.CLIENT_AUTH]
    if principal.role in (Role.WORKER, Role.CLUSTER_KEY):
        names.append(x509.DNSName(WORKER_SERVER_NAME))
        usages.append(ExtendedKeyUsageOID.SERVER_AUTH)
    if principal.role == Role.CLUSTER_KEY:
        names.append(x509.DNSName(MASTER_SERVER_NAME))
    private_key = _generate_private_key()
    issuer = x509.load_pem_x509_certificate(cluster_key.certificate).subject
    builder = (
        _start_certificate(issuer, f"minimr {principal.role}", private_key)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.ExtendedKeyUsage(usages), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
    )
    issuer_key = serialization.load_pem_private_key(cluster_key.private_key, None)
    assert isinstance(issuer_key, ec.EllipticCurvePrivateKey)
    certificate = _sign_certificate(builder, issuer_key)
    return TlsCredentials(_encode_private_key(private_key), certificate, cluster_key.certificate)


def _generate_private_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())  # gRPC's handshake fails with Ed25519.


def _make_name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])


def _start_certificate(
    issuer: x509.Name, common_name: str, private_key: ec.EllipticCurvePrivateKey
) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder(
            issuer, _make_name(common_name), private_key.public_key(), x509.random_serial_number()
        )
        .not_valid_before(datetime(1970, 1, 1))
        .not_valid_after(datetime(9999, 12, 31))
    )


def _sign_certificate(builder: x509.CertificateBuilder, key: ec.EllipticCurvePrivateKey) -> bytes:
    return builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def _encode_private_key(private_key: ec.EllipticCurvePrivateKey) -> bytes:
    return private_key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
