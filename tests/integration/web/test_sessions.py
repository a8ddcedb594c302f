"""The page's credentials are not sent to other ports, and each is valid only in its scope."""

import html
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests
from helpers import wait_until

from minimr.client.web.address import build_page_url


def test_login_sets_no_cookie(gateway):
    response = requests.get(gateway.url, {"token": gateway.token}, allow_redirects=False)
    assert "Set-Cookie" not in response.headers
    assert response.status_code == 200 and "worker-1" in response.text


def test_session_key_is_valid_only_as_a_header_of_page_requests(gateway, page_session, cluster):
    url = f"{gateway.url}/files/user/{cluster.user}/f"
    key = page_session.headers["X-Minimr-Session"]
    for invalid in ("", "é", key.replace(cluster.user, "admin"), gateway.token):
        assert requests.put(url, b"x", headers={"X-Minimr-Session": invalid}).status_code == 401
    assert page_session.put(url, b"x", headers={"Host": "other.test"}).status_code == 401
    assert requests.get(gateway.url, {"token": key}).status_code == 401
    for query in ({}, {"delegation": key}):
        response = page_session.get(f"{gateway.url}/webhdfs/v1/?op=LISTSTATUS", params=query)
        assert response.status_code == 401
    assert "Access-Control-Allow-Origin" not in requests.options(url).headers
    assert page_session.put(url, b"x").status_code == 201
    assert "File exists" in page_session.put(url, b"y").text
    assert cluster.fs.read_bytes("f") == b"x"


def test_download_key_is_valid_for_one_file(gateway, page_session, cluster):
    for name in ("a é%20#?", "other"):
        cluster.fs.write_bytes(name, name.encode())
    home = f"user/{cluster.user}"
    page = page_session.get(f"{gateway.url}/files/{home}/a é%2520%23%3F").text
    link = html.unescape(re.search(r'href="(/download/.*?)"', page)[1])
    assert requests.get(gateway.url + link).content.decode() == "a é%20#?"
    key = link.partition("?key=")[2]
    assert requests.get(f"{gateway.url}/download/{home}/other?key={key}").status_code == 401
    assert requests.get(gateway.url, headers={"X-Minimr-Session": key}).status_code == 401


@pytest.fixture
def other_server():
    """Another server on the same host. It records the requests that it receives."""

    class RecordingHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.received.append(f"{self.path}\n{self.headers}")
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(b"<p>Another page")

    with ThreadingHTTPServer(("127.0.0.1", 0), RecordingHandler) as server:
        server.received = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def wait_for_text(browser, text):
    wait_until(lambda: text in browser.execute_script("return document.body?.innerText ?? ''"))


@pytest.mark.slow
def test_browser_sends_no_credential_to_another_port(
    gateway, cluster, browser, other_server, tmp_path
):
    cluster.fs.write_bytes("f.txt", b"private text")
    browser.get(build_page_url(cluster.config, cluster.user))
    wait_for_text(browser, "3 of 3")
    assert browser.current_url == f"{gateway.url}/"
    other_url = f"http://127.0.0.1:{other_server.server_port}/"
    browser.execute_script("location.href = arguments[0]", other_url)
    wait_for_text(browser, "Another page")
    assert not re.search(f"(?i)cookie|minimr|{gateway.address}", "".join(other_server.received))
    assert browser.execute_script("return localStorage.length + sessionStorage.length") == 0

    browser.switch_to.new_window("tab")
    browser.get(f"{gateway.url}/files/user/{cluster.user}/f.txt")
    wait_for_text(browser, "private text")
    browser.find_element("link text", "Download").click()
    download = tmp_path / "downloads" / "f.txt"
    wait_until(lambda: download.exists() and download.read_bytes() == b"private text")
    browser.get(f"{gateway.url}/explorer.html")
    wait_for_text(browser, "Upload")


@pytest.mark.slow
def test_session_key_expires_with_the_gateway(persistent_cluster, browser):
    url = persistent_cluster("up").out.split()[-1]
    browser.get(url)
    wait_for_text(browser, "2 of 2")
    headers = {"X-Minimr-Session": browser.execute_script("return localStorage['minimr-session']")}
    assert requests.get(url.partition("?")[0], headers=headers).status_code == 200
    persistent_cluster("down")
    wait_for_text(browser, "The gateway does not answer")
    new_url = persistent_cluster("up").out.split()[-1]
    assert new_url.partition("?")[2] == url.partition("?")[2]
    assert requests.get(new_url.partition("?")[0], headers=headers).status_code == 401
    browser.get(new_url)
    wait_for_text(browser, "2 of 2")
