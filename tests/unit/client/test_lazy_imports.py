"""A command imports only the modules that it uses."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("line", "unused_modules"),
    [
        ("--help", {"grpc", "yaml", "minimr.util.platform_support", "minimr.client.cli.run"}),
        ("fs -help", {"grpc", "pyarrow", "tqdm", "xml"}),
        ("submit --help", {"numpy", "pyarrow", "tqdm"}),
    ],
)
def test_help_does_not_import_unused_modules(line, unused_modules):
    code = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    code += "; from minimr.client.cli.main import main; main()"
    command = [sys.executable, "-P", "-c", code, *line.split()]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "click" in imported and not unused_modules.intersection(imported)
