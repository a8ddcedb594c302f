"""Rules about the source tree itself."""

import importlib
import shutil
import subprocess
import sys
import sysconfig
import tomllib

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from helpers import ROOT

PROGRAMS = ("master", "worker", "client")


def test_imports_follow_the_layers(tmp_path):
    """The working directory is not the clone, whose minimr/ would hide the installed package."""
    linter = shutil.which("lint-imports", path=sysconfig.get_path("scripts"))
    command = [linter, "--no-cache", ROOT / "pyproject.toml"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stdout


def test_every_package_is_in_the_distribution():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"][
        "packages"
    ]
    present = {
        ".".join(["minimr"] * (package != "minimr") + list(path.parent.relative_to(ROOT).parts))
        for package in ("minimr", *PROGRAMS)
        for path in (ROOT / package).rglob("__init__.py")
    }
    assert present <= set(declared)


def test_the_stubs_match_the_protos(tmp_path):
    names = [f"minimr/stubs/{path.name}" for path in (ROOT / "proto").glob("*.proto")]
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-Iminimr/stubs=proto"]
    subprocess.run([*protoc, f"-o{tmp_path / 'set'}", *names], cwd=ROOT, check=True)

    def strip_json_names(messages):
        for message in messages:
            for field in message.field:
                field.ClearField("json_name")
            strip_json_names(message.nested_type)

    for file in FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file:
        strip_json_names(file.message_type)
        stub = importlib.import_module(file.name.replace("/", ".").replace(".proto", "_pb2"))
        committed = FileDescriptorProto.FromString(stub.DESCRIPTOR.serialized_pb)
        assert committed == file, "Run `uv run scripts/generate_stubs.py`."
