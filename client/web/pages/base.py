"""What all pages share: the blueprint, template filters, links and pagination."""

import time
import urllib.parse
from typing import Any

from flask import Blueprint, Response, g, request, url_for

from minimr.store.file_system import format_mode
from minimr.util.units import format_count, format_size

blueprint = Blueprint("pages", __name__)

_PAGE_SIZE = 200  # Rows per page of a paginated table.

for _name, _filter in {
    "size": format_size,
    "plural": format_count,
    "mode": format_mode,
    "timestamp": lambda ms: time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(ms // 1000)),
    "number": lambda number: f"{number:,}",
    "browse_url": lambda path: url_for("pages.show_path", path=path.lstrip("/")),
}.items():
    blueprint.add_app_template_filter(_filter, _name)  # type: ignore[arg-type]


@blueprint.app_template_global()
def build_query_url(**changes: Any) -> str:
    """Return a link to this page with `changes` to its query arguments. None removes one."""
    arguments = request.args.to_dict(flat=False) | changes | {"token": None}
    retained = {name: value for name, value in arguments.items() if value is not None}
    return f"?{urllib.parse.urlencode(retained, doseq=True)}"


@blueprint.app_template_global()
def build_download_url(endpoint: str, **values: Any) -> str:
    """Return a link to `endpoint`, whose function must have a name that starts with `download_`.

    A link cannot send the session header, so it has a key that is valid for its path only.
    """
    path = urllib.parse.unquote(urllib.parse.urlsplit(url_for(endpoint, **values)).path)
    return url_for(endpoint, **values, key=g.sessions.issue_key(g.user, path))


def set_download_name(response: Response, name: str) -> Response:
    """Make a browser save `response` as the file `name`. Return `response`."""
    quoted_name = urllib.parse.quote(name, safe="")
    response.headers["Content-Disposition"] = f"attachment; filename*=UTF-8''{quoted_name}"
    return response


def paginate_rows(rows: Any) -> dict[str, Any]:
    pages = -(-len(rows) // _PAGE_SIZE) or 1
    page = min(max(request.args.get("page", 1, type=int), 1), pages)
    return {"rows": rows[(page - 1) * _PAGE_SIZE : page * _PAGE_SIZE], "page": page, "pages": pages}
