"""Passes pip's index configuration to uv, which reads only its own."""

import configparser
import os
import re
import sys
import urllib.request
from pathlib import Path

import platformdirs

_UV_INDEX_VARIABLES = ("UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL")
_UV_INDEX_SETTING = re.compile(r"^\s*(\[\[(tool\.uv\.)?index]]|(extra-)?index(-url)?\s*=)", re.M)


def build_index_settings(directory: Path, has_own_index: bool) -> tuple[list[str], dict[str, str]]:
    """Return the arguments and variables for uv in `directory`. Its own settings take precedence.

    `has_own_index` is whether the requirements have an `--index-url`. URLs are passed as variables,
    because they may hold passwords.
    """
    options = _read_pip_options()
    arguments, variables = [], {}
    if certificate := options.get("cert"):
        variables["SSL_CERT_FILE"] = certificate
    variables["UV_INSECURE_HOST"] = " ".join(options.get("trusted-host", "").split())
    variables["UV_FIND_LINKS"] = ",".join(_list_locations(options.get("find-links", "")))
    if not _has_uv_index(directory):
        variables["UV_DEFAULT_INDEX"] = "" if has_own_index else options.get("index-url", "")
        if extra_indexes := _list_locations(options.get("extra-index-url", "")):
            variables["UV_EXTRA_INDEX_URL"] = " ".join(extra_indexes)
            variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # As pip chooses.
        if options.get("no-index", "").lower() in ("1", "true", "yes", "on"):
            arguments.append("--no-index")
    own_variables = {name: value for name, value in os.environ.items() if name.startswith("UV_")}
    return arguments, {
        name: os.environ.get(name, value) for name, value in variables.items() if value
    } | own_variables


def read_uv_configuration(directory: Path) -> str:
    """Return the concatenated text of the files from which uv may read settings in `directory`."""
    user_directory = os.environ.get("APPDATA" if sys.platform == "win32" else "XDG_CONFIG_HOME")
    files = [
        Path(os.environ.get("UV_CONFIG_FILE", "")),
        *(
            d / name
            for d in (directory, *directory.parents)
            for name in ("uv.toml", "pyproject.toml")
        ),
        Path(user_directory or Path.home() / ".config", "uv", "uv.toml"),
        Path(os.environ.get("PROGRAMDATA", "/etc"), "uv", "uv.toml"),
    ]
    return "\n".join(file.read_text("utf-8", "replace") for file in files if os.path.isfile(file))


def _has_uv_index(directory: Path) -> bool:
    return any(map(os.environ.get, _UV_INDEX_VARIABLES)) or bool(
        _UV_INDEX_SETTING.search(read_uv_configuration(directory))
    )


def _list_locations(text: str) -> list[str]:
    """Split `text`, and omit missing local directories, which pip ignores and uv rejects."""
    return [
        location
        for location in text.split()
        if location.startswith(("http:", "https:"))
        or os.path.exists(
            urllib.request.url2pathname(location, require_scheme=True)
            if location.startswith("file:")
            else location
        )
    ]


def _read_pip_options() -> dict[str, str]:
    name = "pip.ini" if sys.platform == "win32" else "pip.conf"
    explicit_file = os.environ.get("PIP_CONFIG_FILE", "")
    files = [
        platformdirs.site_config_path("pip", appauthor=False) / name,
        Path("/etc", name),
        Path.home() / ("pip" if sys.platform == "win32" else ".pip") / name,
        Path.home() / ".config" / "pip" / name,
        platformdirs.user_config_path("pip", appauthor=False, roaming=True) / name,
        Path(sys.prefix, name),
        Path(explicit_file),
    ]
    parser = configparser.RawConfigParser(strict=False)
    parser.read([] if explicit_file == os.devnull else files, "utf-8-sig")
    items = [
        item
        for section in ("global", "install")
        if section in parser
        for item in parser.items(section)
    ]
    items += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in items}
