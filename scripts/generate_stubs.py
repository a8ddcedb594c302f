"""Regenerate minimr/stubs from proto/: `uv run scripts/generate_stubs.py`.

Stubs reject a runtime older than their generator, so keep the minimum versions of grpcio and
protobuf in pyproject.toml at or above the versions in the generated files.
"""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
protos = sorted(f"minimr/stubs/{path.name}" for path in (ROOT / "proto").glob("*.proto"))
outputs = ["--python_out=.", "--grpc_python_out=.", "--mypy_out=quiet:.", "--mypy_grpc_out=quiet:."]
protoc = [sys.executable, "-m", "grpc_tools.protoc", "-Iminimr/stubs=proto"]
# protoc looks for the mypy plugins on PATH.
search_path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
subprocess.run(
    [*protoc, *outputs, *protos], cwd=ROOT, check=True, env=os.environ | {"PATH": search_path}
)
for unused_stub in (ROOT / "minimr" / "stubs").glob("records_pb2_grpc.*"):
    unused_stub.unlink()
