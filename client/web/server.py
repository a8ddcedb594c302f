"""The HTTP server: a thread for each active request, and a long timeout once it is authenticated.

An HDFS client keeps one request open for as long as its file is open, often without sending
anything. A fixed thread pool or a short socket timeout would fail such a client.
"""

import logging
import queue
import threading
from typing import Any
from wsgiref.types import WSGIApplication, WSGIEnvironment

from cheroot import wsgi
from cheroot.server import HTTPConnection

REQUEST_TIMEOUT_SECONDS = 60  # For the headers, and for a request that is not authenticated.
# A loopback client that exits closes its socket, so this limits only a hung client.
TRANSFER_TIMEOUT_SECONDS = 24 * 3600
MAX_ACTIVE_REQUESTS = 512  # Further requests get status 503. Half the usual descriptor limit.

_SOCKET_KEY = "minimr.socket"


def create_server(
    address: tuple[str, int], app: WSGIApplication, timeout: int = REQUEST_TIMEOUT_SECONDS
) -> wsgi.Server:
    server: Any = wsgi.Server(address, app, request_queue_size=128, timeout=timeout)
    server.requests = _ThreadPerRequest(server)
    server.gateway = _GatewayWithSocket
    server.max_request_header_size = 64 * 1024
    server.expiration_interval = 0.1  # The maximum delay of `stop`, in seconds.
    return server  # type: ignore[no-any-return]


def extend_timeout(environ: WSGIEnvironment) -> None:
    """Apply TRANSFER_TIMEOUT_SECONDS to the rest of this request and to its response."""
    environ[_SOCKET_KEY].settimeout(TRANSFER_TIMEOUT_SECONDS)


class _GatewayWithSocket(wsgi.Gateway_10):
    def get_environ(self) -> Any:
        gateway: Any = super()
        return gateway.get_environ() | {_SOCKET_KEY: self.req.conn.socket}


class _ThreadPerRequest:
    """Replaces cheroot's fixed-size pool, as `HTTPServer.requests`."""

    def __init__(self, server: Any) -> None:
        self._server = server
        self._capacity = threading.Semaphore(MAX_ACTIVE_REQUESTS)

    def start(self) -> None:
        """Do nothing, because `put` starts each thread."""

    def stop(self, timeout: float) -> None:
        """Do nothing, because the threads are daemons and an interrupted upload commits nothing."""

    def put(self, connection: HTTPConnection) -> None:
        if not self._capacity.acquire(blocking=False):
            raise queue.Full
        threading.Thread(target=self._serve_request, args=(connection,), daemon=True).start()

    def _serve_request(self, connection: Any) -> None:
        try:
            if connection.communicate():
                connection.socket.settimeout(self._server.timeout)
                self._server.put_conn(connection)
            else:
                _close_connection(connection)
        except Exception as error:
            if not isinstance(error, ConnectionError):
                logging.getLogger("minimr").exception("An HTTP request failed.")
            _close_connection(connection)
        finally:
            self._capacity.release()


def _close_connection(connection: Any) -> None:
    # cheroot leaves its writer open, whose finalizer would flush unsent data to a closed socket.
    connection.wfile.raw.close()
    connection.close()
