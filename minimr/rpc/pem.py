"""`TlsCredentials`, and their encoding as one PEM file."""

import re
from typing import NamedTuple, Self


class TlsCredentials(NamedTuple):
    private_key: bytes
    certificate: bytes
    authority: bytes  # The certificate in cluster.pem.

    @property
    def is_cluster_key(self) -> bool:
        return self.certificate == self.authority

    def encode(self) -> bytes:
        return (
            self.private_key + self.certificate + (b"" if self.is_cluster_key else self.authority)
        )

    @classmethod
    def decode(cls, content: bytes) -> Self | None:
        """Return None if `content` lacks a private key or a certificate."""
        private_keys, certificates = (
            [
                block + b"\n"
                for block in re.findall(
                    rb"-----BEGIN %s-----[^-]+-----END %s-----" % (label, label), content
                )
            ]
            for label in (b"PRIVATE KEY", b"CERTIFICATE")
        )
        if not (private_keys and certificates):
            return None
        return cls(private_keys[0], certificates[0], certificates[-1])
