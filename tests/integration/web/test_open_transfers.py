"""WebHDFS transfers that stay open: many at once, and idle for a long time."""

import contextlib
import gc
import http.client
import socket
import sys
import threading
import time

import pytest
import requests
from helpers import wait_until

from minimr.client.local.gateway import get_gateway_directory
from minimr.client.web.app import create_app
from minimr.client.web.server import create_server
from minimr.client.web.tokens import TokenSigner

LARGE_DATA = bytes(range(256)) * (48 << 10)  # 12 MiB, which exceeds the socket buffers.


@pytest.fixture
def send_request(gateway, cluster):
    """Return a function that starts a request. It sends 4 of the 8 bytes of an upload."""
    with contextlib.ExitStack() as stack:

        def start_request(operation, name, address=gateway.address):
            connection = http.client.HTTPConnection(address, timeout=20)
            stack.callback(connection.close)
            query = f"op={operation}&data=true&delegation={gateway.token}"
            url = f"/webhdfs/v1/user/{cluster.user}/{name}?{query}"
            if operation == "OPEN":
                connection.request("GET", url)
            else:
                connection.request("PUT", url, b"half", {"Content-Length": "8"})
            return connection

        yield start_request


def finish_upload(connection):
    connection.send(b"rest")
    assert connection.getresponse().status == 201


def test_thirty_open_uploads_succeed(send_request, cluster):
    uploads = [send_request("CREATE", f"f{index}") for index in range(30)]
    for upload in reversed(uploads):
        finish_upload(upload)
    assert [cluster.fs.read_bytes(f"f{index}") for index in range(30)] == [b"halfrest"] * 30


@pytest.mark.slow
def test_thirty_open_downloads_succeed(send_request, cluster, gateway):
    cluster.fs.write_bytes("large", LARGE_DATA)
    downloads = [send_request("OPEN", "large").getresponse() for _ in range(30)]
    assert requests.get(gateway.url, {"token": gateway.token}, timeout=20).ok
    assert all(download.read() == LARGE_DATA for download in reversed(downloads))


@pytest.mark.slow
def test_request_timeout_applies_only_before_authentication(send_request, cluster):
    app = create_app(cluster.config, TokenSigner(get_gateway_directory(cluster.config)))
    server = create_server(("127.0.0.1", 0), app, timeout=1)
    server.prepare()
    threading.Thread(target=server.serve, daemon=True).start()
    try:
        upload = send_request("CREATE", "f", f"127.0.0.1:{server.bind_addr[1]}")
        for _ in range(2):  # The upload is idle for two timeouts.
            with socket.create_connection(server.bind_addr, timeout=20) as anonymous:
                anonymous.sendall(b"GET / HTTP/1.1\r\n")
                assert anonymous.recv(12).endswith(b" 408")
        finish_upload(upload)
    finally:
        server.stop()
    assert cluster.fs.read_bytes("f") == b"halfrest"


@pytest.mark.slow
def test_aborted_download_leaves_no_error_for_the_garbage_collector(monkeypatch):
    request_threads, errors = [], []

    def stream_forever(environ, start_response):
        request_threads.append(threading.current_thread())
        start_response("200 OK", [])
        while True:
            yield bytes(1 << 16)

    gc.collect()
    monkeypatch.setattr(sys, "unraisablehook", lambda call: errors.append(call.exc_value))
    server = create_server(("127.0.0.1", 0), stream_forever)
    server.prepare()
    threading.Thread(target=server.serve, daemon=True).start()
    try:
        with socket.create_connection(server.bind_addr, timeout=20) as client:
            client.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert client.recv(1)
        wait_until(lambda: not request_threads[0].is_alive())
    finally:
        server.stop()
    del server
    gc.collect()
    assert not [error for error in errors if isinstance(error, OSError)]


@pytest.mark.slow
def test_transfers_idle_for_seventy_seconds_succeed(send_request, cluster):
    cluster.fs.write_bytes("large", LARGE_DATA)
    upload, download = send_request("CREATE", "f"), send_request("OPEN", "large").getresponse()
    time.sleep(70)  # The input under test: longer than the request timeout and the lease.
    finish_upload(upload)
    assert cluster.fs.read_bytes("f") == b"halfrest" and download.read() == LARGE_DATA
