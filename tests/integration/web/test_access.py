"""Every request requires a token, and user-supplied text is escaped."""

import socket
import stat
import sys

import pytest
import requests
from helpers import EXAMPLES, wait_until, write_job

from minimr.client.web.tokens import TokenSigner

SCRIPT_TEXT = "<script>alert(1)<"


@pytest.mark.parametrize(
    "path", ["/", "/files/", "/jobs", "/download/x", "/webhdfs/v1/?op=LISTSTATUS&user.name=admin"]
)
def test_request_without_valid_token_gets_401_with_login_command(gateway, path, tmp_path):
    forged = TokenSigner(tmp_path).issue_token("admin")
    for query in ({}, {"token": forged, "delegation": forged}, {"token": "é=", "delegation": "é="}):
        response = requests.get(gateway.url + path, query)
        assert (response.status_code, "minimr ui --" in response.text) == (401, True)


def test_gateway_binds_loopback_only_and_secret_is_private(gateway, cluster):
    listening = [
        c for c in cluster.launcher.find_process("ui").net_connections() if c.status == "LISTEN"
    ]
    assert [connection.laddr.ip for connection in listening] == ["127.0.0.1"]
    if sys.platform != "win32":
        assert (
            stat.S_IMODE((cluster.launcher.get_directory("ui") / "secret").stat().st_mode) == 0o600
        )


def test_names_contents_and_logs_are_html_escaped(gateway, page_session, cluster, tmp_path):
    cluster.fs.write_bytes(SCRIPT_TEXT, SCRIPT_TEXT.encode())
    code = "def mapper(line, ctx):\n print(line)\n ctx.count(line)\n raise ValueError(line)"
    job = cluster.submit(write_job(tmp_path, code), SCRIPT_TEXT, name=SCRIPT_TEXT, max_attempts=1)
    job.wait(check=False)
    home = f"/files/user/{cluster.user}"
    for path in (
        home,
        f"{home}/{SCRIPT_TEXT}",
        f"{home}/{SCRIPT_TEXT}x",
        "/jobs",
        f"/jobs/{job.id}",
        f"/jobs/{job.id}/attempts/m_000000_0",
    ):
        text = page_session.get(gateway.url + path).text
        assert "&lt;script&gt;alert" in text and "<script>alert" not in text, path
    response = page_session.get(f"{gateway.url}/download/user/{cluster.user}/{SCRIPT_TEXT}")
    assert (
        response.text == SCRIPT_TEXT
        and response.headers["Content-Type"] == "application/octet-stream"
    )
    assert response.headers["Content-Disposition"].startswith("attachment; filename*=UTF-8''%3C")


@pytest.mark.parametrize(
    "framing",
    [b"Content-Length: 99\r\n\r\nhalf", b"Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n"],
)
def test_truncated_upload_creates_no_file(gateway, cluster, framing):
    target = f"/webhdfs/v1/user/{cluster.user}/f?op=CREATE&data=true&delegation={gateway.token}"
    with socket.create_connection(gateway.address.split(":")) as client:
        client.sendall(f"PUT {target} HTTP/1.1\r\nHost: localhost\r\n".encode() + framing)
        client.shutdown(socket.SHUT_WR)
        assert client.recv(12).endswith(b" 400")
    assert not cluster.fs.exists("f")


@pytest.mark.slow
def test_up_prints_url_and_gateway_serves_across_master_restart(persistent_cluster):
    url = persistent_cluster("up").out.split()[-1]
    assert persistent_cluster("ui", "--url").out == persistent_cluster("ui").out == f"{url}\n"
    with requests.Session() as session:
        assert "worker-2" in session.get(url).text
        persistent_cluster("fs", "-put", EXAMPLES / "wordcount" / "input", "/in")
        assert "worker-1</span>" in session.get(url.replace("/?", "/files/in/river.txt?")).text
        persistent_cluster("chaos", "kill", "master")
        assert "does not answer" in session.get(url).text
        persistent_cluster("up")
        wait_until(lambda: "Healthy" in session.get(url).text)
    persistent_cluster("down")
    assert "minimr up" in persistent_cluster("ui", "--url", expect=1).err
