"""The packages that a task process already has, because the engine depends on them."""

import functools
import importlib.metadata
import re
from pathlib import Path

# No task imports these dependencies of minimr, so a job may bring its own versions.
_UNUSED_BY_TASKS = {"cheroot", "click", "flask", "tqdm", "uv"}


@functools.cache
def find_engine_packages() -> dict[str, importlib.metadata.Distribution]:
    """Return the installed distributions of minimr and its dependencies, by normalized name."""
    packages: dict[str, importlib.metadata.Distribution] = {}
    pending = ["minimr"]
    while pending:
        name = re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", pending.pop())[0]).lower()
        if name in packages or name in _UNUSED_BY_TASKS:
            continue
        if package := next(iter(importlib.metadata.distributions(name=name)), None):
            packages[name] = package
            # A dependency with a marker may be absent from a worker's platform.
            pending += [text for text in package.requires or () if ";" not in text]
    return dict(sorted(packages.items()))


def write_placeholders(directory: Path) -> list[Path]:
    """Write the engine packages' metadata alone, so that uv treats them as installed there."""
    paths = []
    for name, package in find_engine_packages().items():
        paths.append(path := directory / f"{name.replace('-', '_')}-{package.version}.dist-info")
        path.mkdir()
        minimal_metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {package.version}\n"
        metadata = name != "minimr" and package.read_text("METADATA")  # It defines the extras.
        (path / "METADATA").write_text(metadata or minimal_metadata, "utf-8")
        (path / "WHEEL").write_text(
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        (path / "RECORD").touch()
    return paths
