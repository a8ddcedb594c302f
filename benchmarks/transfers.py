"""Compares `fs -put`, `-get` and `-ls` with the local disk, bare gRPC and Hadoop's FsShell."""

import functools
import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import data
import others
from timing import MINIMR, measure_median_seconds, print_row

from minimr.rpc import MASTER_SERVER_NAME
from minimr.rpc.credentials import read_credentials
from minimr.rpc.transport import ChannelPool

import grpc  # isort: skip  (after minimr has set its environment)
from helpers import wait_until  # isort: skip  (after `timing` has set the path)

SMALL_FILE_COUNT = 3000


def write_and_sync(path, chunks):
    with path.open("wb") as file:
        file.writelines(chunks)
        file.flush()
        os.fsync(file.fileno())


def run_sink_server(credentials, ports):
    """Run a gRPC server that discards what it receives, and put its port in the queue `ports`."""
    ChannelPool(credentials)  # Gives this process the memory settings of a worker.
    handler = grpc.stream_unary_rpc_method_handler(lambda chunks, _: b"%d" % sum(map(len, chunks)))
    server = grpc.server(
        ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("b", {"Put": handler})]
    )
    key_pair = credentials.private_key, credentials.certificate
    ports.put(server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([key_pair])))
    server.start()
    server.wait_for_termination()


def time_bare_grpc_stream(credentials, chunks, repeat):
    spawn = multiprocessing.get_context("spawn")
    ports = spawn.Queue()
    (server := spawn.Process(target=run_sink_server, args=(credentials, ports))).start()
    try:
        address = f"127.0.0.1:{ports.get(timeout=30)}"
        channel = ChannelPool(credentials).get_channel(address, MASTER_SERVER_NAME)
        return measure_median_seconds(lambda: channel.stream_unary("/b/Put")(iter(chunks)), repeat)
    finally:
        server.kill()


def time_shell_command(clusters, arguments, repeat, prepare=lambda cluster: None):
    """Return the median seconds of `minimr fs` on each cluster."""

    def time_on_cluster(cluster):
        command = [MINIMR, "fs", "--cluster", cluster.launcher.cluster_file, *arguments]
        return measure_median_seconds(
            lambda: others.run_command(*command), repeat, lambda: prepare(cluster)
        )

    return list(map(time_on_cluster, clusters))


def measure_copies(clusters, name, source, peers, repeat):
    """Time `-put` and `-get` of `source`, each to a path that does not exist."""
    copy, stored_path = source.with_name("copy"), f"/{source.name}"
    paths = list(source.iterdir()) if source.is_dir() else [source]
    size = sum(path.stat().st_size for path in paths)

    def get_used_bytes(cluster):
        return sum(worker.used_bytes for worker in cluster.status().workers)

    initial_bytes = {cluster: get_used_bytes(cluster) for cluster in clusters}

    def delete_stored_copy(cluster):
        if cluster.fs.exists(stored_path):
            cluster.fs.rm(stored_path, recursive=True)
        wait_until(lambda: get_used_bytes(cluster) <= initial_bytes[cluster])

    def delete_local_copy(_=None):
        others.run_command("rm", "-rf", copy)

    times = time_shell_command(clusters, ["-put", source, "/"], repeat, delete_stored_copy)
    print_row(f"fs -put{name}", size, times, peers)
    times = time_shell_command(clusters, ["-get", stored_path, copy], repeat, delete_local_copy)
    print_row(f"fs -get{name}", size, times, peers)
    others.run_command("diff", "-r", source, copy)
    delete_local_copy()
    for cluster in clusters:
        delete_stored_copy(cluster)


def measure_transfers(scratch_directory, clusters, repeat, is_quick):
    chunks = [os.urandom(1 << 20)] * (1000 // data.QUICK_DIVISOR if is_quick else 1000)
    source, credentials = scratch_directory / "large", read_credentials(clusters[0].config.key_file)
    baselines = {
        "bare gRPC": time_bare_grpc_stream(credentials, chunks, repeat),
        "synced write": measure_median_seconds(lambda: write_and_sync(source, chunks), repeat),
    }
    measure_copies(clusters, "", source, baselines, repeat)
    source.unlink()
    hadoop_shell = [*others.build_java_command(), "org.apache.hadoop.fs.FsShell"]
    hadoop_seconds = measure_median_seconds(
        lambda: others.run_command(*hadoop_shell, "-ls", scratch_directory), repeat
    )
    times = time_shell_command(clusters, ["-ls", "/"], repeat)
    print_row("fs -ls", 0, times, {"FsShell": hadoop_seconds})


def measure_small_files(scratch_directory, clusters, repeat, _):
    source = data.write_small_files(scratch_directory / "small", SMALL_FILE_COUNT)
    name = f" of {SMALL_FILE_COUNT:,} files"
    command = [MINIMR, "run", others.EXAMPLES / "wordcount" / "job.yaml", source, "--engine"]
    cluster_seconds, inline_seconds = (
        measure_median_seconds(functools.partial(others.run_command, *command, engine), repeat)
        for engine in ("cluster", "inline")
    )
    print_row(f"run{name}", 0, [cluster_seconds], {"inline": inline_seconds})
    measure_copies(clusters, name, source, {}, repeat)
