"""Extracts a job's Python source files on the machine that runs its tasks."""

from pathlib import Path

from minimr.stubs.jobs_pb2 import CodeBundle


def install_code_bundle(code_bundle: CodeBundle, directory: Path) -> None:
    for name, source in code_bundle.code.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(source)
