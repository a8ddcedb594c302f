"""The sandbox restricts the same operations under each Landlock version that it supports."""

import json
import os
import socket
import subprocess
import sys

import pytest

from minimr.util.process_tree import kill_session
from minimr.worker.sandbox.launcher import build_sandboxed_command
from minimr.worker.sandbox.support import describe_missing_sandbox, get_landlock_abi
lazy from minimr.worker.sandbox import policy

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(bool(describe_missing_sandbox()), reason=describe_missing_sandbox()),
]

# Prints the statements that raise OSError.
SCRIPT = """
import json, multiprocessing, os, resource, socket, subprocess, sys
pid, failed_statements = int(sys.argv[1]), []
for statement in sys.argv[2:]:
    try:
        exec(statement)
    except OSError:
        failed_statements.append(statement)
print(json.dumps(failed_statements))
"""
DENIED = [
    "open('../../secret')",
    "os.listdir('../..')",
    "os.truncate('../../readable', 0)",
    "os.open('../../readable', os.O_RDONLY | os.O_TRUNC)",
    "os.chmod('../../secret', 0o666)",
    "os.fchmod(os.open('../../readable', os.O_RDONLY), 0o666)",
    "os.symlink('../../secret', 'link'); os.chmod('link', 0o666)",
    "os.utime('../../secret', (0, 0))",
    "os.setxattr('../../secret', 'user.name', b'value')",
    "os.mkfifo('../fifo')",
    "os.rename('../log', 'log')",
    "os.link('../log', 'log')",
    "os.chmod('../log', 0)",
    "os.listdir('/dev/shm')",
    "open(f'/proc/{pid}/environ').read()",
    "os.kill(pid, 15)",
    "os.killpg(pid, 15)",
    "os.setpriority(os.PRIO_PROCESS, pid, 19)",
    "os.sched_setaffinity(pid, os.sched_getaffinity(0))",
    "resource.prlimit(pid, resource.RLIMIT_NOFILE, (8, 8))",
    "socket.socket(socket.AF_UNIX).connect('../../socket')",
]
ALLOWED = [
    "open('../../readable')",
    "open('../log', 'w')",
    "open('file', 'w'); os.chmod('file', 0o751); assert os.stat('file').st_mode & 0o777 == 0o751",
    "os.utime('file', (1, 2)); assert os.stat('file').st_mtime == 2",
    "os.mkdir('directory'); os.rename('file', 'directory/file')",
    "child = subprocess.Popen(['sleep', '60']); child.kill(); assert child.wait() == -9",
    "assert subprocess.call(['timeout', '0.01', 'sleep', '60']) == 124",
    "multiprocessing.get_context('fork').Lock()",
]


@pytest.mark.parametrize(("abi", "has_namespaces"), [(2, False), (4, True), (6, False), (9, True)])
def test_only_operations_inside_the_sandbox_succeed(tmp_path, monkeypatch, abi, has_namespaces):
    if abi > get_landlock_abi():
        pytest.skip(f"needs version {abi} of Landlock")
    if not has_namespaces:
        monkeypatch.setattr(policy, "_can_mount_shared_memory", lambda: False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path.startswith(sys.prefix)])
    (scratch := tmp_path / "job" / "scratch").mkdir(parents=True)
    for name in ("secret", "readable", "job/log"):
        (tmp_path / name).write_text("content")
    channel = policy.SandboxPolicy([], abi).open_channel(
        scratch.parent, [scratch], [tmp_path / "readable"]
    )
    with (
        channel,
        socket.create_server("socket", family=socket.AF_UNIX),
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, process_group=0) as other_process,
    ):
        command = [sys.executable, "-c", SCRIPT, str(other_process.pid), *DENIED, *ALLOWED]
        output = subprocess.check_output(
            build_sandboxed_command(channel, command), cwd=scratch, pass_fds=[channel.fileno()]
        )
    assert json.loads(output) == DENIED
    assert other_process.returncode == 0
    assert os.path.getsize("readable") == len("content")


def test_kill_session_kills_an_orphan_in_another_process_group():
    code = "import subprocess; subprocess.Popen(['sleep', '60'], process_group=0)"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, start_new_session=True
    ) as leader:
        leader.wait()
        kill_session(leader.pid)
        leader.communicate(timeout=30)  # The orphan holds the pipe open until it exits.
