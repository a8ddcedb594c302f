"""Serves a child JVM's calls on a loopback port, since its standard streams are the user's.

A connection starts with a secret token. A message is a field count, then each field as a length
and bytes; counts and lengths are 32-bit big-endian. A request is a method name and its arguments.
A reply is an empty field and the results, or an error type and a message.
"""

import contextlib
import hmac
import inspect
import io
import itertools
import secrets
import socket
import struct
import threading
import traceback
from collections.abc import Callable, Iterable
from typing import Any

from minimr import errors

type Fields = Iterable[object]

_LENGTH = struct.Struct(">i")
_PARSERS: dict[type, Callable[[bytes], Any]] = {
    bytes: bytes,
    str: bytes.decode,
    int: int,
    float: float,
    bool: b"true".__eq__,
}
# Bridge.java converts each type to Hadoop's exception.
_ERROR_TYPES = {
    errors.PathNotFoundError: "not_found",
    errors.PathExistsError: "exists",
    errors.PathIsDirectoryError: "exists",
    errors.PathNotDirectoryError: "not_directory",
    errors.DirectoryNotEmptyError: "not_empty",
    errors.PermissionDeniedError: "denied",
}
_EXPORTED_NAMES: set[str] = set()


def export[F: Callable[..., Fields | None]](method: F) -> F:
    """Let the JVM call `method`. Its arguments are parsed according to their annotations."""
    _EXPORTED_NAMES.add(method.__name__)
    return method


class BridgeServer:
    """Dispatches each call to the first of `services` with that method, on a thread per socket."""

    def __init__(self, *services: object) -> None:
        self.services = services
        self.last_error: Exception | None = None  # What the latest failed call raised.
        self._token = secrets.token_hex(16)
        self._listener = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self._accept_connections, daemon=True).start()

    @property
    def variables(self) -> dict[str, str]:
        """The environment variables with which a JVM connects."""
        return {"MINIMR_BRIDGE": f"{self._listener.getsockname()[1]}:{self._token}"}

    def _accept_connections(self) -> None:
        while True:
            connection, _ = self._listener.accept()
            threading.Thread(target=self._serve_connection, args=[connection], daemon=True).start()

    def _serve_connection(self, connection: socket.socket) -> None:
        # Both exceptions mean that the JVM has exited.
        with (
            contextlib.suppress(OSError, struct.error),
            connection,
            connection.makefile("rwb") as stream,
        ):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if not hmac.compare_digest(stream.read(len(self._token)), self._token.encode()):
                return
            while True:
                reply = self._dispatch_call(*_read_message(stream))
                stream.write(_LENGTH.pack(len(reply)))
                for field in reply:
                    stream.writelines((_LENGTH.pack(len(field)), field))
                stream.flush()

    def _dispatch_call(self, method_name: bytes, *fields: bytes) -> list[bytes]:
        name = method_name.decode()
        try:
            service = next((s for s in self.services if hasattr(s, name)), None)
            if not service or name not in _EXPORTED_NAMES:
                raise errors.InvalidArgumentError(f"This JVM cannot call `{name}`.")
            method = getattr(service, name)
            return [b"", *map(_encode_field, method(*_parse_arguments(method, fields)) or ())]
        except Exception as error:
            self.last_error = error
            is_expected = isinstance(error, errors.MinimrError | OSError)
            message = str(error) if is_expected else traceback.format_exc()
            return [_ERROR_TYPES.get(type(error), "other").encode(), _encode_field(message)]


def _read_message(stream: io.BufferedIOBase) -> list[bytes]:
    def read_length() -> int:
        return int(_LENGTH.unpack(stream.read(_LENGTH.size))[0])

    return [stream.read(read_length()) for _ in range(read_length())]


def _parse_arguments(method: Callable[..., object], fields: tuple[bytes, ...]) -> list[object]:
    """The last annotation applies to all remaining `fields`, for a parameter such as `*names`."""
    types = [parameter.annotation for parameter in inspect.signature(method).parameters.values()]
    all_types = itertools.chain(types, itertools.cycle(types[-1:]))
    return [_PARSERS[kind](field) for field, kind in zip(fields, all_types, strict=False)]


def _encode_field(value: object) -> bytes:
    return value if isinstance(value, bytes) else str(value).encode(errors="backslashreplace")
