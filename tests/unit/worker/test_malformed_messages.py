"""A real worker, attached to a scripted master, survives every malformed request and command."""

import contextlib
import math
import queue
import random
import subprocess
import threading
import types
from compression import zstd
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google_crc32c import value as crc32c
from grpc_health.v1 import health_pb2
from helpers import MINIMR, wait_until

from minimr.errors import (
    DataCorruptionError,
    InvalidArgumentError,
    PathNotFoundError,
    StorageUnavailableError,
)
from minimr.job.spec import JobSpec
from minimr.rpc import transport
from minimr.rpc.credentials import ensure_credentials, read_credentials
from minimr.rpc.errors import decode_error
from minimr.stubs import cluster_pb2, faults_pb2, jobs_pb2, store_pb2
from minimr.stubs.cluster_pb2 import (
    Addresses,
    Assignment,
    AttemptFailure,
    Settings,
    WorkerCommand,
    WorkerMessage,
)
from minimr.stubs.faults_pb2 import FaultState
from minimr.stubs.jobs_pb2 import Attempt, CodeBundle, FetchRequest, LogRequest, Stage
from minimr.stubs.store_pb2 import Block, ChunkRange, LocatedBlock, Packet, ReadRequest

SERVICES = [
    store_pb2.DESCRIPTOR.services_by_name["Blocks"],
    jobs_pb2.DESCRIPTOR.services_by_name["Tasks"],
    cluster_pb2.DESCRIPTOR.services_by_name["Diagnosis"],
    faults_pb2.DESCRIPTOR.services_by_name["Faults"],
    health_pb2.DESCRIPTOR.services_by_name["Health"],
]
METHODS = {f"{s.name}.{method.name}": method for s in SERVICES for method in s.methods}
BLOCK_ID, DATA = "e-1.0", b"stored"
SETTINGS_COMMAND = WorkerCommand(
    settings=Settings(cluster_id="c", worker_timeout_seconds=5, task_memory=1 << 28)
)
SEED = 7


def generate_invalid_ids():
    rng = random.Random(SEED)
    fixed_ids = [
        "",
        ".",
        "..",
        "../worker.json",
        "a/b",
        "a\\b",
        "a\0",
        "é.0",
        "e-1.0\n",
        "x" * 5000,
    ]
    return fixed_ids + [f"e{rng.choice('/ :*?\t\0')}{rng.randrange(99)}.0" for _ in range(10)]


def generate_invalid_protobufs():
    """Return byte strings that are truncated within a field or have an invalid tag."""
    rng = random.Random(SEED)
    return [
        b"\xff" * 11,
        b"\0",
        *(b"\x0a\x7f" + rng.randbytes(rng.randrange(99)) for _ in range(8)),
    ]


def build_packet(worker_id, block_id="e-2.0", length=1, data=b"x", **fields):
    defaults = {
        "lengths": [len(data)],
        "checksums": [crc32c(data)],
        "blocks": [Block(id=block_id, length=length)],
        "chain": {"targets": [{"id": worker_id}]},
    }
    return Packet(data=data, **defaults | fields)


def build_read(block_id=BLOCK_ID, first_chunk=0, chunks=1, range_count=1):
    chunk_range = ChunkRange(block_id=block_id, first_chunk=first_chunk, chunks=chunks)
    return ReadRequest(ranges=[chunk_range] * range_count)


def build_invalid_requests(worker_id):
    """Return invalid requests by method name. A list is a stream of requests."""
    ids = generate_invalid_ids()
    block_ids = [*ids, "e-1.0.damaged", "e-1.tmp"]
    first_packet = build_packet(worker_id, length=(1 << 20) + 1, data=bytes(1 << 20))
    return {
        "Blocks.Write": [
            [],
            [Packet()],
            [build_packet("other")],
            [build_packet(worker_id, checksums=[1])],
            [build_packet(worker_id, checksums=[])],
            [build_packet(worker_id, lengths=[2])],
            [build_packet(worker_id, lengths=[1, 0], checksums=[crc32c(b"x"), 0])],
            [build_packet(worker_id, is_compressed=True)],
            [build_packet(worker_id, data=zstd.compress(bytes(1 << 24)), is_compressed=True)],
            [build_packet(worker_id, blocks=[])],
            [build_packet(worker_id, blocks=[Block(id=f"e-2.{n}", length=1) for n in range(257)])],
            [build_packet(worker_id, BLOCK_ID, data=b"too long")],
            [first_packet],
            [first_packet, Packet(data=b"x", lengths=[1], checksums=[1])],
            [first_packet, b"\xff"],
            *([build_packet(worker_id, block_id)] for block_id in block_ids),
            *([build_packet(worker_id, length=n, data=b"")] for n in (0, -1, -(1 << 63), 1 << 62)),
        ],
        "Blocks.Read": [
            *(build_read(block_id) for block_id in ("e-9.0", *block_ids)),
            *(build_read(chunks=count) for count in (0, -1, -(1 << 63))),
            *(build_read(first_chunk=index) for index in (-1, 1, 1 << 62)),
            *(build_read(range_count=count) for count in (0, 257)),
        ],
        "Tasks.Fetch": [
            FetchRequest(job_id="job_1"),
            FetchRequest(job_id="job_1", attempt_ids=["e-1"], partition=-1),
            *(FetchRequest(job_id=job_id, attempt_ids=["e-1"]) for job_id in ids),
            *(FetchRequest(job_id="job_1", attempt_ids=["e-1", attempt_id]) for attempt_id in ids),
        ],
        "Tasks.ReadLog": [
            *(LogRequest(job_id=job_id, attempt_id="e-1") for job_id in ids),
            *(LogRequest(job_id="job_1", attempt_id=attempt_id) for attempt_id in ids),
        ],
        # None of these names a host and a port, so the worker opens no connection.
        "Diagnosis.Probe": [
            Addresses(addresses=addresses)
            for addresses in ([""], [":"], ["\0"], ["a b:"], ["127.0.0.1:99999"], [""] * 1000)
        ],
        "Faults.Set": [
            FaultState(slowdown=factor, is_isolated_from_peers=True)
            for factor in (0, -1, 1e9, math.inf, math.nan)
        ],
        "Health.Check": [health_pb2.HealthCheckRequest(service="unknown")],
        # These answer every well-formed request.
        "Faults.Get": [],
        "Health.List": [],
        "Health.Watch": [],
    }


class ScriptedMaster:
    def __init__(self):
        self.reports = []
        self.streams = []  # For each Attach call, the queue of commands to send.

    def handle_attach(self, requests, context):
        commands = queue.SimpleQueue()

        def record_reports():
            with contextlib.suppress(grpc.RpcError):
                for report in requests:
                    self.reports.append(report)
            commands.put(None)

        self.streams.append(commands)  # Before any report, which a test answers at once.
        threading.Thread(target=record_reports, daemon=True).start()
        yield from iter(commands.get, None)

    def send_command(self, command):
        self.streams[-1].put(serialize_message(command))

    def wait_for_report(self, field_name, predicate=lambda message: True):
        def find_report():
            messages = [
                getattr(r, field_name) for r in list(self.reports) if r.HasField(field_name)
            ]
            return list(filter(predicate, messages))

        return wait_until(find_report)[-1]

    def send_and_wait_for_reconnection(self, command):
        stream_count = len(self.streams)
        self.send_command(command)
        wait_until(lambda: len(self.streams) > stream_count)


def serialize_message(message):
    return message if isinstance(message, bytes) else message.SerializeToString()


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    root = tmp_path_factory.mktemp("worker")
    ensure_credentials(str(root / "cluster.pem"))
    credentials, master = read_credentials(str(root / "cluster.pem")), ScriptedMaster()
    handlers = {
        "Attach": grpc.stream_stream_rpc_method_handler(
            master.handle_attach, WorkerMessage.FromString
        )
    }
    server = grpc.server(
        ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("minimr.Cluster", handlers)]
    )
    port = server.add_secure_port(
        "127.0.0.1:0", grpc.ssl_server_credentials([credentials[:2]], credentials.certificate, True)
    )
    server.start()
    (root / "cluster.yaml").write_text(
        f"master: 127.0.0.1:{port}\ndata_dir: .\nmin_free_space: 1\n"
    )
    process = subprocess.Popen([*MINIMR, "worker", "--name", "w"], cwd=root)
    channels = transport.ChannelPool(credentials)
    try:
        peer = master.wait_for_report("registration").peer
        master.send_command(SETTINGS_COMMAND)
        master.wait_for_report("inventory")
        worker = types.SimpleNamespace(
            id=peer.id,
            master=master,
            process=process,
            root=root,
            channel=channels.get_channel(f"127.0.0.1{peer.address}"),
        )
        call_method(worker, "Blocks.Write", [build_packet(peer.id, BLOCK_ID, len(DATA), DATA)])
        worker.files = read_files(root)
        yield worker
    finally:
        channels.close()
        process.terminate()
        process.wait(30)
        server.stop(None)


def call_method(worker, name, request):
    method = METHODS[name]
    path = f"/{method.containing_service.full_name}/{method.name}"
    stream = request if isinstance(request, list) else [request]
    return list(worker.channel.stream_stream(path)(map(serialize_message, stream), timeout=20))


def read_files(root):
    """Return the files under `root`. Health checks create temporary files, so callers poll."""
    with contextlib.suppress(FileNotFoundError):
        paths = [path for path in root.rglob("*") if path.name != "daemon.log"]
        return {p: p.read_bytes() if p.is_file() and p.name != "lock" else None for p in paths}


def assert_worker_unaffected(worker):
    expected = {path: data for path, data in worker.files.items() if path.suffix != ".tmp"}
    wait_until(lambda: read_files(worker.root) == expected)
    (reply,) = call_method(worker, "Blocks.Read", build_read())
    assert Packet.FromString(reply).data == DATA
    assert not any(report.blocks.corrupt for report in worker.master.reports)
    assert worker.process.poll() is None


@pytest.mark.parametrize("name", METHODS)
def test_invalid_request_is_rejected_without_side_effects(worker, name):
    for request in build_invalid_requests(worker.id)[name]:
        with pytest.raises(grpc.RpcError) as caught:
            call_method(worker, name, request)
        server_error = decode_error(caught.value)
        if name == "Health.Check":
            assert caught.value.code() == grpc.StatusCode.NOT_FOUND
        else:
            assert isinstance(
                server_error,
                InvalidArgumentError
                | DataCorruptionError
                | PathNotFoundError
                | StorageUnavailableError,
            ), caught.value
    for data in generate_invalid_protobufs():
        with pytest.raises(grpc.RpcError) as caught:
            call_method(worker, name, data)
        assert caught.value.code() != grpc.StatusCode.DEADLINE_EXCEEDED
    assert_worker_unaffected(worker)


def test_fetch_of_a_missing_map_output_returns_an_error_slice(worker):
    request = FetchRequest(job_id="job_1", attempt_ids=["e-1"])
    (response,) = call_method(worker, "Tasks.Fetch", request)
    (output_slice,) = jobs_pb2.FetchResponse.FromString(response).slices
    assert "e-1.out" in output_slice.error


def test_every_service_that_the_worker_serves_is_enumerated(worker):
    files = {service.file for service in SERVICES}
    for service in {s for file in files for s in file.services_by_name.values()} - set(SERVICES):
        call = worker.channel.unary_unary(f"/{service.full_name}/{service.methods[0].name}")
        with pytest.raises(grpc.RpcError) as caught:
            call(b"", timeout=20)
        assert caught.value.code() == grpc.StatusCode.UNIMPLEMENTED


def test_invalid_commands_are_ignored(worker):
    ids = generate_invalid_ids()
    commands = {
        "settings": [Settings()],
        "access": [cluster_pb2.AccessUpdate(time_ms=-1)],
        "start": [Assignment(attempt=Attempt(id=identifier, job_id="job_1")) for identifier in ids],
        "kill_attempt": ids,
        "acknowledge": ids,
        "drop_job": ids,
        "verify_block": ids,
        "copy_block": [LocatedBlock(block=Block(id=identifier, length=1)) for identifier in ids]
        + [LocatedBlock(block=Block(id=BLOCK_ID, length=n)) for n in (-1, 0, 1, 1 << 62)],
        "delete_blocks": [cluster_pb2.BlockIds(ids=ids)],
        "prefetch": [cluster_pb2.Prefetch(job_id=job_id, partitions=[-1]) for job_id in ids],
        "drop_outputs": [cluster_pb2.OutputIds(job_id=job_id, attempt_ids=ids) for job_id in ids],
    }
    assert set(commands) == set(WorkerCommand.DESCRIPTOR.fields_by_name)
    stream_count = len(worker.master.streams)
    worker.master.send_command(WorkerCommand())
    for field_name, values in commands.items():
        for value in values:
            worker.master.send_command(WorkerCommand(**{field_name: value}))
    worker.master.send_command(WorkerCommand(verify_block=BLOCK_ID))
    assert worker.master.wait_for_report(
        "verified", lambda message: message.block_id == BLOCK_ID
    ).is_stored
    assert len(worker.master.streams) == stream_count
    assert_worker_unaffected(worker)


def test_invalid_assignment_completes_with_a_failure(worker):
    spec = JobSpec().encode()
    cases = {
        "no code bundle": {},
        "DecodeError": {"code_bundle": CodeBundle(spec=b"\xc1")},
        "IndexError": {"code_bundle": CodeBundle(spec=spec), "stage": Stage(step=9)},
        "not a relative path": {"code_bundle": CodeBundle(spec=spec, code={"../../x.py": b""})},
    }
    for index, (expected, fields) in enumerate(cases.items()):
        attempt = Attempt(id=f"a-{index}", job_id=f"job_{index}")
        worker.master.send_command(WorkerCommand(start=Assignment(attempt=attempt, **fields)))
        completion = worker.master.wait_for_report(
            "completion", lambda message, a=attempt: message.attempt_id == a.id
        )
        assert (
            completion.failure.kind == AttemptFailure.ERROR
            and expected in completion.failure.message
        )
        worker.master.send_command(WorkerCommand(drop_job=attempt.job_id))
    assert_worker_unaffected(worker)


def test_undecodable_command_or_invalid_settings_causes_a_reconnection(worker):
    nan_timeout = Settings(cluster_id="c", worker_timeout_seconds=math.nan)
    for command in (
        b"\xff" * 11,
        WorkerCommand(drop_job="job_1"),
        WorkerCommand(settings=nan_timeout),
        b"\0",
    ):
        worker.master.send_and_wait_for_reconnection(command)
    worker.master.reports.clear()
    worker.master.send_command(SETTINGS_COMMAND)
    worker.master.wait_for_report("heartbeat")
    assert_worker_unaffected(worker)
