"""The Flask application: authentication, and security headers against XSS and other origins."""

import contextlib
import logging
import threading

from flask import Flask, Response, g, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException, Unauthorized
from werkzeug.routing import PathConverter

from minimr.client.api.cluster import Cluster
from minimr.config import ClusterConfig
from minimr.errors import MinimrError
from minimr.rpc.credentials import find_principal
from minimr.store import CHUNK_BYTES

from . import metrics, pages, webhdfs
from .server import extend_timeout
from .sessions import SESSION_HEADER, Sessions
from .tokens import TokenSigner

_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_RETRY_TIMEOUT_SECONDS = 5.0  # A page reports an unreachable master after this time.


class _AnyPathConverter(PathConverter):
    """Also matches a line break, so that a request for such a path is refused with the cause."""

    regex = r"[^/][\s\S]*?"
    part_isolating = False


class _ClientCache:
    """Caches one `Cluster` client for each authenticated user."""

    def __init__(self, config: ClusterConfig) -> None:
        self._config = config
        self._by_user: dict[str, Cluster] = {}
        self._lock = threading.Lock()

    def get_client(self, user: str) -> Cluster:
        with self._lock:
            if user not in self._by_user:
                self._by_user[user] = Cluster(self._config, user, logging.getLogger("minimr").info)
                self._by_user[user].connection.retry_timeout_seconds = _RETRY_TIMEOUT_SECONDS
            return self._by_user[user]


def create_app(config: ClusterConfig, tokens: TokenSigner) -> Flask:
    app = Flask(__name__)
    app.url_map.merge_slashes = False
    app.url_map.converters["path"] = _AnyPathConverter
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    app.register_blueprint(pages.blueprint)
    app.register_blueprint(metrics.blueprint)
    app.register_blueprint(webhdfs.blueprint)
    clients, sessions = _ClientCache(config), Sessions()
    # Read once, so that the gateway never acts as another user whose file replaces `key_file`.
    account_name = find_principal(config.key_file).name

    @app.before_request
    def authenticate_request() -> None:
        # Reject other host names, to prevent DNS rebinding.
        if request.host.rsplit(":", 1)[0] not in ("127.0.0.1", "localhost"):
            raise Unauthorized
        if request.endpoint == "static":
            return
        if webhdfs.is_webhdfs_request():
            user = tokens.verify_token(webhdfs.get_parameter("delegation", ""))
        elif request.blueprint == metrics.blueprint.name:
            user = tokens.verify_token(metrics.get_bearer_token())
        else:
            user = _authenticate_page_request(tokens, sessions)
        if not user:
            raise Unauthorized
        user = account_name or user
        extend_timeout(request.environ)
        g.user, g.tokens, g.sessions = user, tokens, sessions
        g.cluster = clients.get_client(user)

    @app.after_request
    def finalize_response(response: Response) -> Response:
        response.headers.update(_SECURITY_HEADERS)
        # Drain a rejected upload in chunks. The server would read the remainder into memory.
        with contextlib.suppress(HTTPException, OSError, ValueError):
            while request.stream.read(CHUNK_BYTES):
                pass
        return response

    @app.errorhandler(MinimrError)
    @app.errorhandler(HTTPException)
    def render_error(error: MinimrError | HTTPException) -> ResponseReturnValue:
        if webhdfs.is_webhdfs_request():
            return webhdfs.create_remote_exception(error)
        if not isinstance(error, Unauthorized):
            return pages.render_error(error)
        # A navigation cannot carry the session header, so it is not an error: the script of this
        # page requests the same URL again, with the header.
        is_navigation = request.headers.get("Sec-Fetch-Mode") == "navigate"
        return render_template("locked.html", is_locked=True), 200 if is_navigation else 401

    return app


def _authenticate_page_request(tokens: TokenSigner, sessions: Sessions) -> str | None:
    """Return the authenticated user, or None.

    A browser sends none of these credentials automatically, so another origin cannot use them.
    """
    if request.method in ("GET", "HEAD"):
        if user := tokens.verify_token(request.args.get("token", "")):
            g.session_key = sessions.issue_key(user)  # The page stores it.
            return user
        if (request.endpoint or "").startswith("pages.download_") and "key" in request.args:
            return sessions.verify_key(request.args["key"], request.path)
    return sessions.verify_key(request.headers.get(SESSION_HEADER, ""))
