"""Pipes, sockets, devices and descriptors as local sources and targets."""

import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest
from helpers import MINIMR, run_and_get_output, run_minimr, wait_until, write_job

pytestmark = [
    pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX special files"),
    pytest.mark.timeout(60),
]


def bind_socket(path):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path)


@pytest.mark.parametrize("command", ["-put", "-moveFromLocal"])
@pytest.mark.parametrize("name", ["source/special", "source/.special"])
@pytest.mark.parametrize(
    ("create", "expected"),
    [
        (os.mkfifo, "named pipe"),
        (bind_socket, "socket"),
        (lambda path: os.symlink(os.devnull, path), "character device"),
        (lambda path: os.symlink(".", path), "link"),
    ],
)
def test_special_file_in_source_directory_is_reported(
    fs, tmp_path, command, name, create, expected
):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/data").write_text("data")
    create(name)
    error = fs(f"{command} source", 1)
    assert name in error and expected in error
    assert (tmp_path / "source/data").exists()


def test_glob_ignores_special_files_that_it_does_not_match(fs, tmp_path):
    os.mkfifo("pipe")
    os.symlink("missing", "dangling")
    (tmp_path / "f.txt").write_text("data")
    fs("-put '*.txt' .")
    assert fs("-cat f.txt") == "data"


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys", [{"input": "special"}, {"input": "special/pipe"}, {"files": ["special"]}]
)
def test_job_refuses_a_pipe_as_input_or_side_file(tmp_path, keys):
    job_file = write_job(tmp_path, inputs="a\n", **keys)
    (tmp_path / "special").mkdir()
    os.mkfifo(tmp_path / "special/pipe")
    assert "pipe' is a named pipe" in run_minimr("run", job_file, expect=1, timeout=20).err


def test_hidden_pipe_is_skipped_in_input_but_refused_in_side_files(tmp_path):
    (tmp_path / "input").mkdir()
    os.mkfifo(tmp_path / "input/.pipe")
    assert run_and_get_output(tmp_path, inputs="a\n", reducer="sum") == "a\t1\n"
    job_file = write_job(tmp_path, inputs="a\n", files=["input"])
    result = run_minimr("run", job_file, "--engine", "inline", expect=1, timeout=20)
    assert ".pipe' is a named pipe" in result.err


def test_pipe_named_as_a_source_is_read(fs):
    read_end, write_end = os.pipe()
    os.write(write_end, b"piped")
    os.close(write_end)
    fs(f"-put /dev/fd/{read_end} piped")
    assert "cannot be moved" in fs(f"-moveFromLocal /dev/fd/{read_end} moved", 1)
    os.close(read_end)
    assert fs("-cat piped") == "piped"


@pytest.mark.parametrize("command", ["-getmerge d", "-get -f -p d/a"])
@pytest.mark.parametrize("mode", ["ab", "r+b"])
def test_descriptor_is_written_at_its_offset(fs, tmp_path, command, mode):
    output = tmp_path / "all.txt"
    output.write_text("before ")
    output.chmod(0o600)
    with output.open(mode, buffering=0) as file:
        file.seek(0, os.SEEK_END)
        os.symlink(f"/dev/fd/{file.fileno()}", "stdout")  # Like /dev/stdout.
        fs(f"{command} stdout")
        file.write(b" after")
    assert (output.read_text(), output.stat().st_mode & 0o777) == ("before abc after", 0o600)


def test_getmerge_appends_to_redirected_stdout(fs, cluster, tmp_path):
    (tmp_path / "all.txt").write_text("before ")
    with (tmp_path / "all.txt").open("ab") as file:
        arguments = ["fs", "-getmerge", cluster.fs.make_absolute("d"), "/dev/stdout"]
        subprocess.run([*MINIMR, *arguments], stdout=file, check=True)
    assert (tmp_path / "all.txt").read_text() == "before abc"


def interrupt_blocked_command(arguments, is_blocked, **options):
    with subprocess.Popen([*MINIMR, "fs", *arguments], **options) as process:
        try:
            wait_until(lambda: is_blocked(process))
            process.send_signal(signal.SIGINT)
            assert process.wait(5) == 130
        finally:
            process.kill()


@pytest.mark.slow
@pytest.mark.parametrize("direction", ["put", "get"])
def test_sigint_aborts_transfer_blocked_on_pipe(fs, cluster, tmp_path, direction):
    os.mkfifo("z")
    if direction == "put":
        (tmp_path / "f").write_text("f")
        interrupt_blocked_command(
            ["-put", "z", "f", "d"], lambda _: cluster.fs.exists("d/f"), env=get_env(cluster)
        )
    else:
        arguments = ["-get", "-f", "z", "d/a", "."]
        interrupt_blocked_command(
            arguments, lambda _: (tmp_path / "a").exists(), env=get_env(cluster)
        )


def get_env(cluster):
    return os.environ | {
        "MINIMR_CLUSTER": str(cluster.launcher.cluster_file),
        "MINIMR_USER": cluster.user,
    }


@pytest.mark.slow
@pytest.mark.minimr(workers=1, replication=1, block_size="1MiB")
@pytest.mark.parametrize("command", ["-put", "-get"])
@pytest.mark.parametrize("size", [10, 5 << 20])
def test_sigint_aborts_transfer_with_suspended_worker(minimr_cluster, tmp_path, command, size):
    (tmp_path / "source").mkdir()
    for name in "abc":
        (tmp_path / "source" / name).write_bytes(bytes(size))
    minimr_cluster.fs.put(tmp_path / "source")
    (status,) = minimr_cluster.status().workers
    port = int(status.address.rpartition(":")[2])

    def is_connected(process):
        connections = psutil.Process(process.pid).net_connections()
        return any(connection.raddr and connection.raddr.port == port for connection in connections)

    worker = psutil.Process(status.pid)
    worker.suspend()
    try:
        arguments = [command, "source", "copy"]
        interrupt_blocked_command(
            arguments, is_connected, cwd=tmp_path, env=get_env(minimr_cluster)
        )
    finally:
        worker.resume()
    assert not list(tmp_path.glob("copy/*"))
