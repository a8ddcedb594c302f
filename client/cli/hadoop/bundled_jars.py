"""Hadoop's streaming and examples jars, whose programs minimr implements without Java."""

import io
import re
from pathlib import PureWindowsPath
lazy import zipfile

STREAMING_MAIN_CLASS = "org.apache.hadoop.streaming.HadoopStreaming"
EXAMPLES_MAIN_CLASS = "org.apache.hadoop.examples.ExampleDriver"
_MANIFEST_NAME = "META-INF/MANIFEST.MF"


def build_empty_jar(main_class: str = "") -> bytes:
    """Return a jar that has only a manifest."""
    manifest = "Manifest-Version: 1.0\r\n" + (f"Main-Class: {main_class}\r\n" if main_class else "")
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as jar:
        jar.writestr(zipfile.ZipInfo(_MANIFEST_NAME), f"{manifest}\r\n")
    return buffer.getvalue()


def identify_bundled_jar(path: str) -> str | None:
    """Return "streaming" or "examples" if minimr implements the jar at `path`, or else None.

    The content takes precedence. The file name identifies a jar that is absent, as when a command
    names another Hadoop version.
    """
    main_class, has_classes = _inspect_jar(path)
    if main_class == STREAMING_MAIN_CLASS:
        return "streaming"
    if has_classes:
        return None
    name = PureWindowsPath(path).name.lower()  # Splits at both kinds of slash.
    if main_class == EXAMPLES_MAIN_CLASS or re.fullmatch(r"hadoop.*examples.*\.jar", name):
        return "examples"
    return "streaming" if re.fullmatch(r"hadoop.*streaming.*\.jar", name) else None


def _inspect_jar(path: str) -> tuple[str, bool]:
    """Return the manifest's main class, or "", and whether the jar contains classes."""
    try:
        with zipfile.ZipFile(path) as jar:
            names = jar.namelist()
            manifest = jar.read(_MANIFEST_NAME) if _MANIFEST_NAME in names else b""
    except OSError, zipfile.BadZipFile:
        return "", False
    match = re.search(r"^Main-Class: *(\S+)", manifest.decode(errors="replace"), re.MULTILINE)
    return match[1] if match else "", any(name.endswith(".class") for name in names)
