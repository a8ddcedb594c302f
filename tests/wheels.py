"""Builds wheels for the tests of `requirements`, which use no package index."""

import zipfile


def write_wheel(directory, name, version="1.0", files=None, requires=(), tag="py3-none-any"):
    """Write a wheel to `directory`. Without `files`, it has one module that defines VERSION."""
    directory.mkdir(exist_ok=True)
    info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    members = (files or {f"{name}.py": f"VERSION = {version!r}"}) | {
        f"{info}/METADATA": metadata + "".join(f"Requires-Dist: {text}\n" for text in requires),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
    }
    members[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*members, f"{info}/RECORD"])
    with zipfile.ZipFile(directory / f"{name}-{version}-{tag}.whl", "w") as wheel:
        for path, content in members.items():
            wheel.writestr(path, content)
