"""Tokens that identify a user, signed with the gateway's secret.

They have the format of a Hadoop delegation token, because Hadoop's client sends no other type.
"""

import base64
import binascii
import hmac
import io
import os
from pathlib import Path

from minimr.util.atomic_files import ensure_private_file

_TOKEN_KIND = b"WEBHDFS delegation"


def _encode_field(data: bytes) -> bytes:
    """Return `data`, prefixed with its length as a Hadoop variable-length integer."""
    if len(data) < 128:
        return bytes([len(data)]) + data
    length = len(data).to_bytes((len(data).bit_length() + 7) // 8)
    return bytes([0x90 - len(length)]) + length + data


def _read_field(stream: io.BytesIO) -> bytes:
    length = int.from_bytes(stream.read(1))
    return stream.read(
        int.from_bytes(stream.read(0x90 - length)) if length in (0x8E, 0x8F) else length
    )


class TokenSigner:
    def __init__(self, directory: Path) -> None:
        ensure_private_file(directory / "secret", lambda: os.urandom(32))
        self._secret = (directory / "secret").read_bytes()

    def _encode_token(self, user: str, service: str = "") -> bytes:
        # A version, the owner, and then six fields that are left empty or zero.
        identifier = b"\0" + _encode_field(user.encode()) + bytes(6)
        password = hmac.digest(self._secret, identifier, "sha256")[:20]
        return b"".join(map(_encode_field, (identifier, password, _TOKEN_KIND, service.encode())))

    def issue_token(self, user: str) -> str:
        return base64.urlsafe_b64encode(self._encode_token(user)).decode().rstrip("=")

    def encode_token_file(self, user: str, address: str) -> bytes:
        """Return the content for $HADOOP_TOKEN_FILE_LOCATION: version 0, one token, no secrets."""
        return (
            b"HDTS\0\1"
            + _encode_field(address.encode())
            + self._encode_token(user, address)
            + b"\0"
        )

    def verify_token(self, token: str) -> str | None:
        """Return the user that `token` identifies, or None if it is invalid."""
        try:
            stream = io.BytesIO(base64.urlsafe_b64decode(token.encode() + b"=="))
            identifier, password = _read_field(stream), _read_field(stream)
        except binascii.Error, UnicodeError:
            return None
        if not hmac.compare_digest(password, hmac.digest(self._secret, identifier, "sha256")[:20]):
            return None
        return _read_field(io.BytesIO(identifier[1:])).decode()
