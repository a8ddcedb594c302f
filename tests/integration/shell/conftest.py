import io
import shlex
import sys

import pytest

from minimr.client.cli.hadoop.shell import run_shell


@pytest.fixture
def fs(cluster, tmp_path, monkeypatch, capsys):
    """Return a function that runs a shell command line.

    The home directory contains d/a (3 bytes), d/e/b (2000 bytes) and an empty file z.
    """
    monkeypatch.setenv("MINIMR_CLUSTER", str(cluster.launcher.cluster_file))
    monkeypatch.chdir(tmp_path)
    for path, data in {"d/a": b"abc", "d/e/b": b"0123456789" * 200, "z": b""}.items():
        cluster.fs.write_bytes(path, data)

    def run_command(line, expect=0, user=cluster.user, stdin=b""):
        monkeypatch.setenv("MINIMR_USER", user)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        exit_code = run_shell(shlex.split(line.replace("~", f"/user/{cluster.user}")))
        out, err = capsys.readouterr()
        assert exit_code == expect, err
        return (err if expect else out).replace(cluster.user, "me")

    return run_command
