"""Concurrent clients, while the master and workers are killed and restarted.

Each writer owns some paths and maintains a model of them. An interrupted operation may or may not
have taken effect, so the model is a set of possible states, and the next read must match one.
Readers concurrently check that every file consists of complete records.
"""

import contextlib
import hashlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import get_replica_counts, kill_daemon, list_block_files, wait_until

from minimr.client import Cluster
from minimr.errors import PathNotFoundError, StorageUnavailableError

RECORD = 2500  # A record spans more than two blocks.


class InterruptedOperationError(Exception):
    """Simulates a client crash during an operation."""


def make_record(rng):
    body = rng.randbytes(RECORD - 16)
    return body + hashlib.md5(body).digest()


def has_complete_records(data):
    records = [data[start : start + RECORD] for start in range(0, len(data), RECORD)]
    return data and all(hashlib.md5(r[:-16]).digest() == r[-16:] for r in records)


def inject_interruptions(cluster, rng):
    """Drop random requests before they are sent, and random replies after they arrive."""
    change = cluster.connection.request_change

    def call_unreliably(user, **fields):
        random_value = 1 if "open_lease" in fields else rng.random()
        reply = None if random_value < 0.05 else change(user, **fields)
        if random_value < 0.1:
            raise InterruptedOperationError
        return reply

    cluster.connection.request_change = call_unreliably


def read_directory_state(fs, directory):
    return {entry.path: fs.read_bytes(entry.path) for entry in fs.ls(directory)}


def run_writer(file, directory, seed, stop, counts):
    rng, state = random.Random(seed), {}
    with Cluster.connect(file, notify=len) as cluster:
        fs = cluster.fs
        fs.mkdir(directory)
        inject_interruptions(cluster, random.Random(seed))
        while not stop.is_set():
            path, other = (f"{directory}/{name}" for name in rng.sample("abcd", 2))
            verb = rng.choice(["put", "append", "mv", "rm", "get"]) if path in state else "put"
            after, data = dict(state), make_record(rng)
            try:
                if verb in ("put", "append"):
                    after[path] = (state[path] if verb == "append" else b"") + data
                    with fs.open(path, "ab" if verb == "append" else "wb") as target:
                        target.write(data)
                elif verb == "mv" and other not in state:
                    after[other] = after.pop(path)
                    fs.mv(path, other)
                elif verb == "rm":
                    del after[path]
                    fs.rm(path)
                else:
                    assert fs.read_bytes(path) == state[path]
            except InterruptedOperationError, StorageUnavailableError:
                verb, observed_state = "interrupted", read_directory_state(fs, directory)
                assert observed_state in (state, after)
                after = observed_state
            state = after
            counts.append(verb)
    return state


def run_reader(file, stop):
    with Cluster.connect(file, notify=len) as cluster:
        while not stop.is_set():
            for entry in cluster.fs.ls("/", recursive=True):
                with contextlib.suppress(PathNotFoundError):
                    assert entry.is_directory or has_complete_records(
                        cluster.fs.read_bytes(entry.path)
                    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 6))
def test_acknowledged_writes_are_durable(seed):
    rng, stop, counts = random.Random(seed), threading.Event(), []
    with (
        Cluster.embedded(4, block_size=1024, heal_after="500ms") as cluster,
        ThreadPoolExecutor(4) as pool,
    ):
        file = cluster.launcher.cluster_file
        directories = [f"/w{n}" for n in range(3)]
        writers = [
            pool.submit(run_writer, file, f, f"{seed}{f}", stop, counts) for f in directories
        ]
        reader = pool.submit(run_reader, file, stop)

        def wait_for_operations():
            target_count = len(counts) + rng.randint(10, 30)
            wait_until(
                lambda: len(counts) >= target_count or any(f.done() for f in (*writers, reader)), 60
            )

        try:
            for round_index in range(8):
                wait_for_operations()
                names = rng.sample(cluster.launcher.list_worker_names(), rng.randint(1, 2))
                for name in names + ["master"] * (round_index % 2):
                    kill_daemon(cluster, name)
                if round_index % 4 == 0 and len(names) == 1:
                    wait_for_operations()
                cluster.launcher.start_cluster()
        finally:
            stop.set()
        reader.result()
        for directory, writer in zip(directories, writers, strict=True):
            assert writer.result() == read_directory_state(cluster.fs, directory)
        assert set(counts) == {"put", "append", "mv", "rm", "get", "interrupted"}
        wait_until(lambda: get_replica_counts(cluster) == {3})
        cluster.fs.write_bytes("/last", b"x")
        for directory in directories:
            cluster.fs.rm(directory, recursive=True)
        # If the master lost the request that closes a lease, its blocks remain until it expires.
        wait_until(lambda: len(list_block_files(cluster)) == 3, 90)
