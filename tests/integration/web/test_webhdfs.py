"""Unmodified HDFS clients work with the WebHDFS gateway."""

import hashlib
import importlib.util
import os
import random
import subprocess
from pathlib import Path

import fsspec
import hdfs
import pytest
import requests
from helpers import EXAMPLES, ROOT

from minimr.client.local.gateway import find_gateway_address, get_gateway_directory
from minimr.client.web.tokens import TokenSigner

NAME = "a b+é%20#?.txt"


def test_hdfs_package_reads_writes_and_deletes_files(gateway, cluster, tmp_path):
    client = hdfs.TokenClient(gateway.url, gateway.token)
    client.write(f"d/{NAME}", iter([b"one ", b"two"]), replication=2, permission="600")
    client.write(f"d/{NAME}", b" three", append=True)
    with client.read(f"d/{NAME}", offset=4, length=5) as reader:
        assert reader.read() == b"two t"
    status = client.status(f"d/{NAME}")
    assert (status["length"], status["replication"], status["permission"]) == (13, 2, "600")
    with pytest.raises(hdfs.HdfsError, match="exists"):
        client.write(f"d/{NAME}", b"x")
    client.rename(f"d/{NAME}", "d/b")
    client.makedirs("d/e/f")
    assert client.list("d") == ["b", "e"] and client.content("d")["directoryCount"] == 3
    assert client.checksum("d/b")["length"] == 28
    client.download("d/b", tmp_path / "b")
    client.upload("up", str(tmp_path))
    assert cluster.fs.read_bytes("up/b") == b"one two three"
    with pytest.raises(hdfs.HdfsError, match="not empty"):
        client.delete("d")
    assert client.delete("d", recursive=True) and not client.delete("d")
    assert client.status("d", strict=False) is None


def test_fsspec_reads_writes_and_deletes_files(gateway, cluster):
    host, port = gateway.address.split(":")
    fs = fsspec.filesystem("webhdfs", host=host, port=int(port), token=gateway.token)
    home, data = fs.home_directory(), random.Random(0).randbytes(9_000_000)
    with fs.open(f"{home}/a b", "wb") as file:
        file.write(data[:-5])  # Each flush is an APPEND.
        file.write(data[-5:])
    fs.mv(f"{home}/a b", f"{home}/c")
    assert fs.ls(home) == [f"{home}/c"] and fs.cat(f"{home}/c") == data
    assert fs.cat_file(f"{home}/c", 5, 9) == data[5:9]
    with pytest.raises(PermissionError):
        fs.rm("/user", recursive=True)
    fs.rm(f"{home}/c")
    with pytest.raises(FileNotFoundError):
        fs.info(f"{home}/c")


@pytest.mark.parametrize(
    ("method", "query", "status", "expected"),
    [
        ("GET", "f?op=nonsense", 400, 'Invalid value for webhdfs parameter \\"op\\"'),
        ("GET", "f?OP=open&offset=x", 400, "offset"),
        ("GET", "f?op=OPEN&offset=9", 400, "out of the range"),
        ("GET", "f?op=OPEN&noredirect=true", 200, '"Location"'),
        ("GET", "f/g?op=GETFILESTATUS", 404, "FileNotFoundException"),
        ("GET", "f?op=GETFILESTATUS&doas=admin", 403, "AccessControlException"),
        ("POST", "g?op=APPEND", 404, "does not exist"),
        ("PUT", "g?op=RENAME&destination=/x", 200, "false"),
        ("PUT", "f?op=SETOWNER&owner=bob", 403, "superuser"),
        ("PUT", "g?op=CREATE&replication=0", 400, "out of range"),
    ],
)
def test_operation_returns_hadoop_status_and_message(
    gateway, cluster, method, query, status, expected
):
    cluster.fs.write_bytes("f", b"abc")
    url = f"{gateway.url}/webhdfs/v1/user/{cluster.user}/{query}&delegation={gateway.token}"
    response = requests.request(method, url)
    assert (response.status_code, expected in response.text) == (status, True), response.text


@pytest.mark.slow
def test_pandas_reads_a_jobs_output(gateway, cluster):
    import pandas as pd

    cluster.fs.write_bytes("in", b"b a b\n")
    cluster.submit(EXAMPLES / "wordcount", "in", "out").wait()
    url = f"webhdfs://{gateway.address}/user/{cluster.user}/out/part-r-00000"
    table = pd.read_table(url, names=["word", "n"], storage_options={"token": gateway.token})
    assert table.to_dict("list") == {"word": ["a", "b"], "n": [1, 2]}


@pytest.mark.slow
def test_hadoop_java_client_runs_shell_commands_and_a_job(gateway, cluster, command, tmp_path):
    jars = Path(importlib.util.find_spec("pyspark").origin).parent / "jars" / "*"
    root = command("ui", "--token-file", "token").out.strip()
    home = f"{root}/user/{cluster.user}"
    (tmp_path / "core-site.xml").write_text("<configuration/>")
    (tmp_path / "in.txt").write_text("b a b\n")
    lab = ROOT / "benchmarks" / "peers" / "Lab.java"
    subprocess.run(["javac", "-proc:none", "-cp", jars, "-d", tmp_path, lab], check=True)

    def run_java(*arguments, token=True):
        env = os.environ | ({"HADOOP_TOKEN_FILE_LOCATION": "token"} if token else {})
        command_line = ["java", "-cp", f"{jars}{os.pathsep}.", *arguments]
        result = subprocess.run(command_line, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert (result.returncode == 0) == token, result.stderr
        return result.stdout

    shell = "org.apache.hadoop.fs.FsShell"
    run_java(shell, "-ls", f"{root}/", token=False)
    run_java(shell, "-put", "in.txt", f"{home}/in.txt")
    assert f"{home}/in.txt" in run_java(shell, "-ls", home)
    run_java("Lab", "words", f"{home}/in.txt", f"{home}/out")
    assert run_java(shell, "-cat", f"{home}/out/part-*") == "a\t1\nb\t2\n"
    assert cluster.fs.exists("out/_SUCCESS")


@pytest.mark.slow
@pytest.mark.minimr(workers=1, web_port=0)
def test_gigabyte_transfer_uses_bounded_memory(minimr_cluster):
    cluster = minimr_cluster  # The shared gateway's memory depends on the earlier tests.
    cluster.launcher.restart_daemon("ui")
    token = TokenSigner(get_gateway_directory(cluster.config)).issue_token(cluster.user)
    client = hdfs.TokenClient(f"http://{find_gateway_address(cluster.config)}", token)
    process = cluster.launcher.find_process("ui")
    chunk, sizes, received = os.urandom(1_000_000), [], hashlib.sha1()

    def generate_chunks():
        for _ in range(1000):
            sizes.append(process.memory_info().rss >> 20)
            yield chunk

    client.write("f", generate_chunks(), replication=1)
    with client.read("f", chunk_size=len(chunk)) as reader:
        for data in reader:
            received.update(data)
            sizes.append(process.memory_info().rss >> 20)
    cluster.fs.rm("f")
    print("MiB:", sizes[0], max(sizes[:200]), max(sizes))
    assert received.digest() == hashlib.sha1(chunk * 1000).digest()
    assert max(sizes) < max(sizes[:200]) + 70 and max(sizes) < 300
